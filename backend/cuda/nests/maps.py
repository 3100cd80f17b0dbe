"""Emits the kernels whose threads work independently: elementwise maps, gathers and scatters."""

from __future__ import annotations

from agog.backend.builder import Builder, gpu
from agog.backend.cuda.launch import THREADS
from agog.backend.cuda.nests.elements import Elements, Position, unrolled
from agog.backend.cuda.nests.spec import MapCode, ScatterCode
from agog.backend.cuda.params import ParamReader
from agog.backend.scalar import scattered
from agog.ir.dtypes import i64


def _computed(
    k: Builder, params: ParamReader, code: MapCode | ScatterCode, unroll: int = 1
) -> tuple[Elements, list[Position]]:
    """Evaluate the whole body at this thread's vectors. A thread that has none returns from the kernel."""
    elements = Elements(k, params, code.body)
    space = params.space(code.rank, code.body.layout_count)
    first = gpu.block_index(k) * (THREADS * unroll) + gpu.thread_index(k).astype(i64)
    with k.when(first >= space.size):
        k.ret()
    positions = [Position(space.offsets(x)) for x, _ in unrolled(first, THREADS, space.size, unroll)]
    with k.when(elements.count(positions[0]) <= 0):  # The last tile of a row may overhang it.
        k.ret()
    elements.compute(range(len(code.body.loops.nodes)), *positions)
    return elements, positions


def emit_map(k: Builder, params: ParamReader, code: MapCode) -> None:
    loops, (elements, positions) = code.body.loops, _computed(k, params, code, code.unroll)
    if loops.scatter is None:
        elements.store_results(range(len(loops.results)), *positions)
        return
    (at,) = positions
    (place, _), (update,) = elements.destination(at), at.values[loops.results[0]]
    if loops.scatter == "add":
        gpu.atomic(place, "add", update)
    elif loops.scatter == "set":
        place[0] = update
    else:
        gpu.update_atomically(place, lambda old: scattered(loops.scatter, lambda: old, update))


def emit_scatter(k: Builder, params: ParamReader, code: ScatterCode) -> None:
    elements, (at,) = _computed(k, params, code)
    (place, number), turn = elements.destination(at), at.offsets[-1]
    claim, is_clearing = params.pointer(i64) + number, params.number() != 0
    if code.job == "write":
        with k.when(claim[0] == turn):
            place[0] = at.values[code.body.loops.results[0]][0]
        return
    with k.branch(is_clearing) as (clear, bid):
        with clear:
            claim[0] = 0
        with bid:
            gpu.atomic(claim, "max", turn)
