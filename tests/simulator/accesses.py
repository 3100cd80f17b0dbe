"""Loads, stores, fences, and conversions between address spaces."""

import numpy as np

from simulator import transfers
from simulator.errors import Rejected
from simulator.forms import form
from simulator.memory import WINDOWS, Variable
from simulator.values import TYPES, U64, raw, reinterpret, uniform

SCOPE = "(?:cta|gpu|sys)"
SHAPE = "(?:.v([24]))?.([bsu](?:8|16|32|64)|f32|f64)"


class Argument(dict):
    """A parameter or result of an inlined call: a register for each offset that has been stored to."""


def _shape(count, type):
    """Floats move as bits. A signed type matters only in how it fills a wider register."""
    count, dtype = int(count or 1), TYPES[type]
    if count * dtype.itemsize > 16:
        raise Rejected("a vector has at most 16 bytes")
    return count, raw(dtype) if dtype.kind == "f" else dtype


@form(f"ld(?:.volatile|.(relaxed|acquire).{SCOPE})?(?:.(global|shared|local|const))?(){SHAPE}")
@form(f"ld().(global)(.nc){SHAPE}")
def _load(d, ordering, space, is_cached, count, type):
    (count, dtype), (out, place) = _shape(count, type), d.operands(2)
    address = d.address(place, space)
    slots = [d.destination(text, dtype, may_be_wider=True) for text in d.vector(out, count)]
    kind = "atomic" if ordering else "read"

    def step(g):
        found = transfers.load(
            g.batch, g.threads, space, g.read(address, U64), dtype, count, kind, not is_cached
        )
        for column, slot in enumerate(slots):
            g.registers[slot] = found[:, column]
        if ordering:
            g.batch.launch.order.atomic(g.threads)

    d.emit(step)


@form(f"st(?:.volatile|.(relaxed|release).{SCOPE})?(?:.(global|shared|local))?{SHAPE}")
def _store(d, ordering, space, count, type):
    (count, dtype), (place, given) = _shape(count, type), d.operands(2)
    address = d.address(place, space)
    slots = [d.source(text, dtype, may_be_wider=True) for text in d.vector(given, count)]

    def step(g):
        values = np.empty((len(g.threads), count), dtype)
        for column, slot in enumerate(slots):
            values[:, column] = g.read(slot, dtype)
        transfers.store(
            g.batch, g.threads, space, g.read(address, U64), values, "atomic" if ordering else "write"
        )
        if ordering == "release":
            g.batch.launch.order.fence(g.threads)
        if ordering:
            g.batch.launch.order.atomic(g.threads)

    d.emit(step)


@form(f"ld.param{SHAPE}")
def _load_parameter(d, count, type):
    name, offset = d.split_address(d.operands(2)[1])
    parameter = d.find(name)
    if not isinstance(parameter, Argument | Variable):
        return _load(d, None, "param", False, count, type)
    count, dtype = _shape(count, type)
    size = count * dtype.itemsize
    if isinstance(parameter, Variable) and not (
        parameter.space == "param"
        and 0 <= offset <= parameter.size - size
        and (parameter.offset + offset) % size == 0
    ):
        raise Rejected(f"this is no aligned part of the parameter {name}")
    for place, text in enumerate(d.vector(d.operands(2)[0], count)):
        load = _load_argument if isinstance(parameter, Argument) else _load_launch_parameter
        load(d, text, dtype, parameter, offset + place * dtype.itemsize)


def _load_launch_parameter(d, out, dtype, parameter, offset):
    slot, start = d.destination(out, dtype, may_be_wider=True), parameter.offset + offset

    def step(g):
        g.registers[slot] = np.frombuffer(g.batch.launch.parameters, dtype, 1, start)

    d.emit(step)


def _load_argument(d, out, dtype, argument, offset):
    register = argument.get(offset)
    if register is None or register.dtype.itemsize < dtype.itemsize:
        raise Rejected("it does not match a store to the parameter")
    source = d.read(register), register.dtype
    d.compute(lambda x: x.astype(dtype), d.destination(out, dtype, may_be_wider=True), source)


@form(f"st.param{SHAPE}")
def _store_parameter(d, count, type):
    (count, dtype), (place, given) = _shape(count, type), d.operands(2)
    name, offset = d.split_address(place)
    argument = d.lookup(name, Argument)
    for place, text in enumerate(d.vector(given, count)):
        register = argument.setdefault(offset + place * dtype.itemsize, d.new_register(dtype))
        source = d.source(text, dtype, may_be_wider=True), dtype
        d.compute(lambda x: reinterpret(x, raw(dtype)), d.write(register), source)


@form("cvta(.to)?.(global|shared|local|const).u64")
def _convert_address(d, from_generic, space):
    """An address of the wrong space comes out as one that no access accepts."""
    window = uniform(WINDOWS.get(space, 0) * (-1 if from_generic else 1), U64)
    d.apply((lambda x: x) if space == "global" else (lambda x: x + window), U64, U64)


@form(f"fence(?:.sc|.acq_rel)?.({SCOPE})")
@form("membar.(cta|gl|sys)")
def _fence(d, scope):
    d.operands(0)
    if scope != "cta":
        d.emit(lambda g: g.batch.launch.order.fence(g.threads))
