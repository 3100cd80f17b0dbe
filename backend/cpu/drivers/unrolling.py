"""A small nest as straight-line scalar code."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

from agog.backend.builder import Value
from agog.backend.cpu.code import Node
from agog.backend.cpu.drivers.code import Unrolled
from agog.backend.cpu.elements import Elements, Position
from agog.backend.scalar import RULES
from agog.ir import kernel
from agog.ir.dtypes import i64
from agog.ir.types import Shape


def unroll(nest: Unrolled, elements: Elements) -> None:
    """Each node is computed once for each point of the axes that it depends on, and all before any store."""
    k, code = elements.k, nest.code
    positions = {
        point: Position([k.constant(i64, _offset(point, strides)) for strides in nest.strides])
        for point in itertools.product(*map(range, nest.sizes))
    }
    axes: list[set[int]] = []
    for number, node in enumerate(code.nodes):
        if node.primitive in (None, kernel.index):
            axes.append({axis for axis, stride in enumerate(nest.strides[node.at]) if stride})
        else:
            axes.append(
                {axis for x in node.operands for axis in axes[x]} - set(nest.inner if node.by else ())
            )
        for point, at in positions.items():
            first = tuple([index if axis in axes[number] else 0 for axis, index in enumerate(point)])
            if first != point:
                if number in positions[first].values:
                    at.values[number] = positions[first].values[number]
            elif node.by:
                ranges = (
                    range(n) if axis in nest.inner else [point[axis]] for axis, n in enumerate(nest.sizes)
                )
                terms = [positions[each].values[node.operands[0]] for each in itertools.product(*ranges)]
                at.values[number] = _reduced(node, terms)
            else:
                elements.compute([number], at)
    if code.scatter:
        for at in positions.values():
            elements.store_results([0], at)
        return
    for result in range(len(code.results)):
        strides = nest.strides[elements.access_of(result)]
        for at in {_offset(point, strides): at for point, at in positions.items()}.values():
            elements.store_results([result], at)


def _offset(point: Shape, strides: Shape) -> int:
    return sum(map(operator.mul, point, strides))


def _reduced(node: Node, terms: Sequence[Value]) -> Value:
    """Halve the terms again and again, as the lanes of a vector are."""
    assert node.by is not None
    combine, wide = RULES[node.by.combine], node.by.accumulator(node.dtype)
    terms = [term.astype(wide) for term in terms]
    while len(terms) > 1:
        half = 1 << (len(terms) - 1).bit_length() - 1
        terms = [*map(combine, terms, terms[half:]), *terms[len(terms) - half : half]]
    total: Value = combine(terms[0], terms[0].constant(node.by.identity(node.dtype)))
    return total.astype(node.dtype)
