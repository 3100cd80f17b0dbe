"""`atom` and `red`. Threads that collide take their turns in a shuffled order."""

import numpy as np

from simulator import transfers
from simulator.errors import Rejected
from simulator.forms import form
from simulator.values import F32, TYPES, U64, raw, spread

PREFIX = "(atom|red)(?:.(relaxed|acquire|release|acq_rel))?(?:.(cta|gpu|sys))?(?:.(global|shared))?"
SMALLEST_NORMAL = np.finfo(F32).smallest_normal

UPDATES = {
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
}


def _flush(x):
    return x * (abs(x) >= SMALLEST_NORMAL)


def _add(memory, at, turns, flushes, values):
    old = memory[at]
    values = _flush(values) if flushes else values
    if len(np.unique(at)) == len(at):
        memory[at] = _flush(_flush(old) + values) if flushes else old + values
        return old
    for turn in turns:
        cell = at[turn]
        before = old[turn] = memory[cell]
        memory[cell] = _flush(_flush(before) + values[turn]) if flushes else before + values[turn]
    return old


def _update(memory, at, turns, function, *operands):
    """In each round, the threads that would change nothing go first, and then one other for each address."""
    old = memory[at]
    while len(turns):
        before = old[turns] = memory[at[turns]]
        after = function(before, *[x[turns] for x in operands])
        turns, after = turns[after != before], after[after != before]
        cells, winners = np.unique(at[turns], return_index=True)
        memory[cells] = after[winners]
        turns = np.delete(turns, winners)
    return old


@form(f"{PREFIX}.(add).(u32|s32|u64|f32|f64)")
@form(f"{PREFIX}.(min|max).([su](?:32|64))")
@form(f"{PREFIX}.(and|or|xor|exch|cas).(b32|b64)")
@form(f"{PREFIX}.(inc).(u32)")
def _atomic(d, opcode, ordering, scope, space, name, type):
    dtype = TYPES[type]
    if opcode == "red" and (name in ("exch", "cas") or ordering in ("acquire", "acq_rel")):
        raise Rejected("only atom has this form")
    if scope == "cta" and space != "shared":
        raise Rejected("outside shared memory, .cta is not atomic between blocks")
    d.has_cas |= name == "cas"
    texts = d.operands(2) if opcode == "red" else d.operands(4 if name == "cas" else 3)
    out, place, *given = ["_", *texts] if opcode == "red" else texts
    address, sources = d.address(place, space), [d.source(text, dtype) for text in given]
    slot = d.destination(out, dtype)

    def step(g):
        launch, count = g.batch.launch, len(g.threads)
        old = np.empty(count, dtype)
        for part in transfers.locate(g.batch, g.threads, space, g.read(address, U64), dtype.itemsize):
            transfers.watch(g.batch, "atomic", part, dtype.itemsize)
            at = spread(part.offsets // dtype.itemsize, len(part.threads))
            cells = part.region.data.view(dtype), at, launch.random.permutation(len(at))
            operands = [g.each(source, dtype)[part.which] for source in sources]
            if name == "add":
                old[part.which] = _add(*cells, dtype is F32 and part.region.space == "global", *operands)
            else:
                old[part.which] = _update(*cells, UPDATES[name], *operands)
        g.registers[slot] = old.view(raw(dtype))
        if ordering in ("release", "acq_rel"):
            launch.order.fence(g.threads)
        launch.order.atomic(g.threads)

    d.emit(step)
