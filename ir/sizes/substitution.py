"""Replaces symbols by ints or by other sizes, in a graph or in any tuple."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from agog.ir.graph import Graph, Operation, Value
from agog.ir.sizes.symbols import OPERATIONS, Size, Symbols


def map_sizes(x: Any, convert: Callable[[Any], Any], values: dict[Value, Value] | None = None) -> Any:
    """A copy of a graph, or of tuples, lists and dicts, with `convert` applied to each size."""
    cls = type(x)
    if cls is Size:
        return convert(x)
    if cls is Graph:
        return _mapped_graph(x, convert, {} if values is None else values)
    if cls is dict:
        return {name: map_sizes(each, convert, values) for name, each in x.items()}
    if cls is list or issubclass(cls, tuple):
        items = [each if type(each) is int else map_sizes(each, convert, values) for each in x]
        return cls(items) if cls in (tuple, list) else tuple.__new__(cls, items)
    return x


def _mapped_graph(graph: Graph, convert: Callable[[Any], Any], values: dict[Value, Value]) -> Graph:
    result = Graph(graph.name)
    result.input_names = graph.input_names
    for x in graph.inputs:
        result.inputs.append(new := copy.copy(x))  # It may be of a subclass, which marks it.
        new.type, values[x] = map_sizes(x.type, convert), new
    for op in graph.ops:
        operands, types = tuple([values[x] for x in op.operands]), [x.type for x in op.results]
        attrs = map_sizes(op.attrs, convert, values)
        result.ops.append(
            made := Operation(op.primitive, operands, attrs, map_sizes(types, convert), op.location)
        )
        values.update(zip(op.results, made.results, strict=True))
    result.outputs = [values[x] for x in graph.outputs]
    return result


def sizes_in(x: Any) -> list[Size]:
    """The distinct sizes in a graph, or in tuples, lists and dicts."""
    found: dict[int, Size] = {}
    map_sizes(x, lambda size: found.setdefault(id(size), size))
    return list(found.values())


def needed_for(sizes: Iterable[Size]) -> list[Size]:
    """These sizes and all from which they are computed, each after its operands."""
    found, pending = dict[int, Size](), list(sizes)
    while pending:
        if (size := pending.pop()).number not in found:
            found[size.number] = size
            pending += [x for x in size.operands if type(x) is Size]
    return [found[number] for number in sorted(found)]


class Substitution:
    """Computes the sizes of some `Symbols` from a value for each symbol, which is an int or another size.

    The values go by the symbols' numbers. A size that needs a symbol which has none is None.
    """

    def __init__(self, symbols: Symbols, values: Mapping[int, Any]) -> None:
        self._symbols, self.values = symbols, values
        self._found: dict[int, Any] = dict(values)

    def __call__(self, size: Any) -> Any:
        if type(size) is not Size:
            return size
        found, pending = self._found, [size]
        while size.number not in found:  # A recursion could be as deep as a plan is long.
            last = pending[-1]
            if missing := [x for x in last.operands if type(x) is Size and x.number not in found]:
                pending += missing
            else:
                found[pending.pop().number] = self._computed(last)
        return found[size.number]

    def _computed(self, size: Size) -> Any:
        operands = [self._found[x.number] if type(x) is Size else x for x in size.operands]
        if not operands or any(x is None for x in operands):
            return size.example if size.low == size.high else None
        symbols = next((x.symbols for x in operands if type(x) is Size), None)
        return OPERATIONS[size.name](*operands) if symbols is None else symbols.apply(size.name, *operands)

    def passes_guards(self) -> bool:
        """Whether the guards hold. If the values are sizes, the guards become theirs too."""
        pairs = ((size, self(size)) for size in list(self._symbols.guarded.values()))
        return all(value is None or size.low <= value <= size.high for size, value in pairs)

    def apply(self, x: Any) -> Any:
        return map_sizes(x, self)
