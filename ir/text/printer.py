"""Prints graphs, in one syntax for every dialect. Parsing the text gives back every bit of every number."""

from __future__ import annotations

import json
import math
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from agog.ir import attributes as attr
from agog.ir import halves
from agog.ir.dtypes import DType, f32
from agog.ir.graph import Graph, Operation, Value
from agog.ir.sizes import Size
from agog.ir.types import TensorType

FORMAT_VERSION = 2  # Text with no symbolic size is of version 1.


class Line(NamedTuple):
    """A line of text, and the operation that it shows, if it does."""

    text: str
    op: Operation | None = None


def lines(graph: Graph, *, locations: bool = False) -> Iterator[Line]:
    body = list(_Printer(locations).graph(graph, "func ", ""))
    preamble = []
    if any("?" in line.text for line in body):
        from agog.ir.text import sizes

        preamble = list(sizes.preamble(used)) if (used := list(_sizes(graph))) else []
    yield Line(f"agog.ir version {FORMAT_VERSION if preamble else 1}")
    yield from map(Line, preamble)
    yield from body


def _sizes(x: Any) -> Iterator[Size]:
    """The symbolic sizes in a graph, a type or an attribute."""
    if type(x) is Size:
        yield x
    elif type(x) is Graph:
        yield from _sizes(tuple([each.type for each in x.inputs]))
        for op in x.ops:
            yield from _sizes((*op.attrs.values(), *(each.type for each in op.results)))
    elif isinstance(x, tuple):
        for each in x:
            yield from _sizes(each)


def to_text(graph: Graph, *, locations: bool = False) -> str:
    """The text of a graph; with `locations`, each line ends with the Python line that it came from."""
    return "".join([line.text + "\n" for line in lines(graph, locations=locations)])


def element(number: float, dtype: DType) -> str:
    """A constant as the text has it, but for the bits of a NaN."""
    return "nan" if number != number else _attribute(_shortest(number, dtype))


def _shortest(number: float, dtype: DType) -> float:
    """A number with the same bits in this dtype, and no more digits than those need."""
    if dtype.is_half and math.isfinite(number):
        exact = halves.to_bits(number, dtype)
        shorter = (float(f"{number:.{digits}g}") for digits in range(1, 6))
        return next((x for x in shorter if halves.to_bits(x, dtype) == exact), number)
    if dtype is not f32 or not isinstance(number, float) or not abs(number) < 1e38:
        return number
    short = float(str(np.float32(number)))
    return short if np.float32(short) == np.float32(number) else number


def _attribute(value: object) -> str:
    if isinstance(value, DType):
        return value.mnemonic
    if isinstance(value, TensorType):
        return str(value)
    if isinstance(value, bool | str) or value is None:
        return json.dumps(value)
    if isinstance(value, float) and math.isnan(value):  # A NaN's sign and payload are part of it.
        return f"nan({struct.pack('>d', value).hex()})"
    if isinstance(value, attr.Numbers):
        return _attribute(tuple([_shortest(x, value.dtype) for x in value.array.tolist()]))
    if isinstance(value, tuple):
        if fields := getattr(value, "_fields", None):
            return _attributes(dict(zip(fields, value, strict=True)))
        return f"[{', '.join(map(_attribute, value))}]"
    return repr(value)


def _attributes(attrs: dict[str, object]) -> str:
    return f"{{{', '.join(f'{name} = {_attribute(value)}' for name, value in attrs.items())}}}"


def _fields(op: Operation) -> dict[str, object]:
    """The attributes that go in braces: all but the regions and the result's type."""
    kinds = op.primitive.attributes
    return {
        name: _shortest(x, op.result.dtype) if kinds.get(name) is attr.ELEMENT else x
        for name, x in op.attrs.items()
        if kinds.get(name) is not attr.RESULT_TYPE and not isinstance(x, Graph)
    }


class _Printer:
    def __init__(self, locations: bool) -> None:
        self.locations = locations
        self.names: dict[Value, str] = {}
        self.count = 0

    def define(self, value: Value) -> str:
        self.names[value] = f"%{self.count}"
        self.count += 1
        return self.names[value]

    def uses(self, values: Sequence[Value]) -> str:
        return ",".join(f" {self.names.get(value, '%undefined')}" for value in values)

    def graph(self, graph: Graph, opening: str, indent: str) -> Iterator[Line]:
        name = graph.name and "@" + re.sub(r"\W", "_", graph.name, flags=re.ASCII)
        inputs = ", ".join(f"{self.define(value)}: {value.type}" for value in graph.inputs)
        yield Line(f"{indent}{opening}{name}({inputs}) {{")
        for op in graph.ops:
            yield from self.operation(op, indent + "  ")
        yield Line(f"{indent}  return{self.uses(graph.outputs)}")
        yield Line(f"{indent}}}")

    def operation(self, op: Operation, indent: str) -> Iterator[Line]:
        line = f"{op.primitive.name}{self.uses(op.operands)}"
        if op.results:
            line = f"{', '.join(map(self.define, op.results))} = {line}"
        if attrs := _fields(op):
            line += f" {_attributes(attrs)}"
        if op.results:
            line += f" : {', '.join(str(value.type) for value in op.results)}"
        if self.locations:
            file, number, name, module = op.location
            place = f"{json.dumps(file)}:{number}"
            place = f"{json.dumps(name)}({place})" if name or module else place
            line += f" loc({json.dumps(module)}({place}))" if module else f" loc({place})"
        yield Line(indent + line, op)
        for region in op.regions:
            yield from self.graph(region, "region ", indent + "  ")
