"""Emits a small nest as straight-line code, on scalars or on vectors along its last axis."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Sequence

from agog.backend.builder import Value
from agog.backend.cpu.control_flow.spec import Unrolled
from agog.backend.cpu.nests.elements import Elements, Position
from agog.backend.nests.spec import BodyNode
from agog.backend.scalar import RULES
from agog.ir import kernel
from agog.ir.dtypes import i64
from agog.ir.types import Shape


def unroll(nest: Unrolled, elements: Elements) -> None:
    """Each node is computed once for each point of the axes that it depends on, and all before any store."""
    k, code, last = elements.k, nest.code, len(nest.sizes) - 1
    ranges: list[Sequence[int]] = list(map(range, nest.sizes))
    lanes = dict(zip(itertools.accumulate(nest.runs, initial=0), nest.runs, strict=False))
    if lanes:
        ranges[last] = list(lanes)
    positions = {
        point: Position(
            [k.constant(i64, offset_of(point, strides)) for strides in nest.strides],
            lanes[point[last]] if lanes else 1,
        )
        for point in itertools.product(*ranges)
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
                reduced = (each if axis in nest.inner else [point[axis]] for axis, each in enumerate(ranges))
                places = [positions[each] for each in itertools.product(*reduced)]
                terms = [place.values[node.operands[0]] for place in places]
                if lanes and last in nest.inner:
                    runs = [term.splat(place.lanes) for term, place in zip(terms, places, strict=True)]
                    at.values[number] = _reduced_across_lanes(node, runs)
                else:
                    at.values[number] = _reduced(node, terms)
            elif node.primitive is kernel.index and at.lanes == 1:
                at.values[number] = at.offsets[node.at]
            else:
                elements.compute([number], at)
    if code.scatter:
        for at in positions.values():
            elements.store_results([0], at)
        return
    for result in range(len(code.results)):
        strides = nest.strides[elements.access_of(result)]
        for at in {offset_of(point, strides): at for point, at in positions.items()}.values():
            elements.store_results(
                [result], at if lanes and strides[last] else dataclasses.replace(at, lanes=1)
            )


def offset_of(point: Shape, strides: Shape) -> int:
    return sum(map(operator.mul, point, strides))


def _reduced(node: BodyNode, terms: Sequence[Value]) -> Value:
    """Halve the terms again and again, as the lanes of a vector are."""
    assert node.by is not None
    combine, wide = RULES[node.by.combine], node.by.accumulator(node.dtype)
    terms = [term.astype(wide) for term in terms]
    while len(terms) > 1:
        half = 1 << (len(terms) - 1).bit_length() - 1
        terms = [*map(combine, terms, terms[half:]), *terms[len(terms) - half : half]]
    total: Value = combine(terms[0], terms[0].constant(node.by.identity(node.dtype)))
    return total.astype(node.dtype)


def _reduced_across_lanes(node: BodyNode, runs: Sequence[Value]) -> Value:
    """What `_reduced` makes of all their lanes. They are laid end to end, and padded with the identity."""
    assert node.by is not None
    combine, wide = RULES[node.by.combine], node.by.accumulator(node.dtype)
    size, start = 1 << (sum(run.lanes for run in runs) - 1).bit_length(), 0
    identity = runs[0].k.constant(wide, node.by.identity(node.dtype))
    whole = identity.splat(size)
    for run in runs:
        end, run = start + run.lanes, run.astype(wide)
        spread = run.splat(size) if run.lanes == 1 else run.shuffle([at % run.lanes for at in range(size)])
        whole = whole.shuffle([size + at - start if start <= at < end else at for at in range(size)], spread)
        start = end
    total: Value = combine(whole.reduce(combine), identity)
    return total.astype(node.dtype)
