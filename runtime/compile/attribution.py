"""Finds the lines that each op of the `buffer` dialect comes from, and estimates their shares of its work.

A fused kernel has one time. A profile divides that among the ops in it, in proportion to these estimates.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Hashable, Iterable, Iterator

from agog.backend.nests.spec import BodyNode
from agog.ir import Graph, Operation, Value, buffer, kernel, ops
from agog.ir.graph import UNKNOWN, Location
from agog.ir.primitive import Kind
from agog.ir.sizes import example_of
from agog.runtime.profiling.anatomy import _Part, _Source

COSTLY_WORK = 20  # of an op such as `exp`, where an addition is 1
INDIRECT_WORK = 10  # of an access at an index that comes from data, which often misses the cache
USUAL_STEPS = 10  # of a loop whose length is not known
LEAST_COPY = 1024  # bytes. A smaller copy costs about as much as any other step.


def work_of(op: Operation) -> int:
    """The estimated work of a scalar op."""
    if op.primitive.kind is Kind.ELEMENTWISE and BodyNode(op.primitive, op.result.dtype).is_costly:
        return COSTLY_WORK
    return INDIRECT_WORK if op.primitive is kernel.load else int(op.primitive is not ops.constant)


def merged(parts: Iterable[_Part], outer: Location) -> list[_Part]:
    """One part for each location. Code that the compiler added has none, and counts as the `outer` op's."""
    found: dict[tuple[Location, str], _Part] = {}
    for location, work, size, problem in parts:
        key = outer if location == UNKNOWN else location, problem
        if old := found.get(key):
            work, size = old.work + work, old.bytes + size
        found[key] = _Part(key[0], work, size, problem)
    return list(found.values())


def launch_key(op: Operation) -> Hashable:
    """Identifies a launch, and also the new op by which a control-flow kernel runs its epilogue alone."""
    return id(op.attrs), op.operands[-1:]


class Attribution:
    """Gives the `_Source` of each op of one graph."""

    def __init__(self, graph: Graph) -> None:
        self._numbers = {op: at for at, op in enumerate(buffer.all_steps(graph))}
        self._outer: dict[Operation, Operation] = {
            inner: op
            for op in self._numbers
            if op.primitive.kind is Kind.CONTROL
            for region in op.regions
            for inner in region.ops
        }

    def source(self, op: Operation, name: str, enters_python: bool) -> _Source:
        around = [op]
        while around[-1] in self._outer:
            around.append(self._outer[around[-1]])
        location = next((x.location for x in around if x.location != UNKNOWN), UNKNOWN)
        parts = merged(_parts(op, any(map(buffer.is_loop, around[1:]))), location)
        if op.primitive is buffer.hosted and not enters_python:  # The target has a kernel for it.
            parts = [part._replace(problem="") for part in parts]
        return _Source(self._numbers[op], name, parts)


def _parts(op: Operation, is_in_loop: bool) -> Iterator[_Part]:
    if op.primitive.kind is Kind.CONTROL:
        yield from _control_parts(op, is_in_loop)
        return
    if op.primitive is buffer.matmul:
        a, _, product = op.operands[:3]
        work = _elements(product) * example_of(a.shape[-1])
        yield _Part(op.location, work, 0 if "nest" in op.attrs else product.type.nbytes)
    if "nest" in op.attrs:
        yield from _nest_parts(op, is_in_loop)
    elif op.primitive.has_effect and op.primitive is not buffer.matmul:
        size = sum(x.type.nbytes for x in _written(op))
        yield _Part(op.location, 1 + sum(map(_elements, op.operands)), size, _problem(op, is_in_loop))


def _control_parts(op: Operation, is_in_loop: bool) -> Iterator[_Part]:
    """The parts of a loop or branch.

    The first stands for the state that it carries. The others estimate its body, and are used only where
    there are no probes, as on a GPU.
    """
    yield _Part(op.location, 1, sum(op.operands[at].type.nbytes for at in op.attrs["targets"]))
    steps = USUAL_STEPS if buffer.is_loop(op) else 1
    if "lower" in op.attrs and "upper" in op.attrs:
        steps = max(0, example_of(op.attrs["upper"]) - example_of(op.attrs["lower"]))
    for inner in (x for region in op.regions for x in region.ops):
        for part in _parts(inner, is_in_loop or buffer.is_loop(op)):
            yield part._replace(work=part.work * steps)


def _nest_parts(op: Operation, is_in_loop: bool) -> Iterator[_Part]:
    body, sizes = op.attrs["body"], op.attrs["nest"].sizes
    points, problem = math.prod(map(example_of, sizes)) or 1, _problem(op, is_in_loop)
    for scalar in body.ops:
        if work := work_of(scalar):
            yield _Part(scalar.location, points * work)
    for x, result in zip(body.outputs, buffer.nest_operands(op)[1], strict=False):
        size = math.prod(sizes) * x.dtype.itemsize if "accumulate" in op.attrs else result.type.nbytes
        is_computed = x.op is not None and work_of(x.op) and x.op.location != UNKNOWN
        yield _Part(x.op.location if is_computed else op.location, _elements(result, points), size, problem)


def _elements(x: Value, most: float = math.inf) -> float:
    return min(math.prod(map(example_of, x.shape)), most)


def _written(op: Operation) -> tuple[Value, ...]:
    """What an op with no nest writes."""
    match op.primitive:
        case buffer.hosted:
            return op.operands[op.attrs["arity"] :]
        case buffer.procedure:  # What it writes follows the operands that its type rule names.
            parameters = inspect.signature(op.attrs["of"].infer).parameters.values()
            return op.operands[sum(x.kind is x.POSITIONAL_OR_KEYWORD for x in parameters) or -1 :]
        case buffer.host_call | buffer.commit:
            return ()
    return op.operands[-1:]


def _problem(op: Operation, is_in_loop: bool) -> str:
    if op.primitive is buffer.host_call:
        return "callback"
    if op.primitive is buffer.hosted and not isinstance(op.attrs["of"], ops.Collective):
        return "fallback"
    is_plain_nest = op.primitive is buffer.launch and len(op.operands) == 2 and not op.attrs["body"].ops
    if is_in_loop and (is_plain_nest or op.primitive in (buffer.copy, buffer.store)):
        return "copy" * all(map(_is_whole_array, op.operands))
    return ""


def _is_whole_array(x: Value) -> bool:
    size = _elements(x)
    return size == _elements(buffer.storage_of(x)) and size * x.dtype.itemsize >= LEAST_COPY
