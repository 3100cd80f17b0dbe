"""Graphs as text, in one syntax for every dialect."""

from __future__ import annotations

import json
import math
import re
import struct
from collections.abc import Iterator, Sequence

from agog.ir.dtypes import DType
from agog.ir.graph import Graph, Operation, Value
from agog.ir.types import TensorType

FORMAT_VERSION = 1


def to_text(graph: Graph, *, locations: bool = False) -> str:
    """The text of a graph; with `locations`, each line ends with the Python line that it came from."""
    lines = _Printer(locations).graph(graph, "func ", "")
    return "\n".join([f"agog.ir version {FORMAT_VERSION}", *lines, ""])


def _attribute(value: object) -> str:
    if isinstance(value, DType):
        return value.mnemonic
    if isinstance(value, TensorType):
        return str(value)
    if isinstance(value, bool | str) or value is None:
        return json.dumps(value)
    if isinstance(value, float) and math.isnan(value):  # A NaN's sign and payload are part of it.
        return f"nan({struct.pack('>d', value).hex()})"
    if isinstance(value, tuple):
        if fields := getattr(value, "_fields", None):
            return _attributes(dict(zip(fields, value, strict=True)))
        return f"[{', '.join(map(_attribute, value))}]"
    return repr(value)


def _attributes(attrs: dict[str, object]) -> str:
    return f"{{{', '.join(f'{name} = {_attribute(value)}' for name, value in attrs.items())}}}"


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

    def graph(self, graph: Graph, opening: str, indent: str) -> Iterator[str]:
        name = graph.name and "@" + re.sub(r"\W", "_", graph.name, flags=re.ASCII)
        inputs = ", ".join(f"{self.define(value)}: {value.type}" for value in graph.inputs)
        yield f"{indent}{opening}{name}({inputs}) {{"
        for op in graph.ops:
            yield from self.operation(op, indent + "  ")
        yield f"{indent}  return{self.uses(graph.outputs)}"
        yield f"{indent}}}"

    def operation(self, op: Operation, indent: str) -> Iterator[str]:
        line = f"{op.primitive.name}{self.uses(op.operands)}"
        if op.results:
            line = f"{', '.join(map(self.define, op.results))} = {line}"
        # An attribute called `type` is the type of the result, which is printed anyway.
        attrs = {name: x for name, x in op.attrs.items() if name != "type" and not isinstance(x, Graph)}
        if attrs:
            line += f" {_attributes(attrs)}"
        if op.results:
            line += f" : {', '.join(str(value.type) for value in op.results)}"
        if self.locations:
            place, name = f"{json.dumps(op.location.file)}:{op.location.line}", op.location.name
            line += f" loc({json.dumps(name)}({place}))" if name else f" loc({place})"
        yield indent + line
        for region in op.regions:
            yield from self.graph(region, "region ", indent + "  ")
