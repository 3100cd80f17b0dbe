"""Infers the types of a loop's carry, where it starts with Python numbers.

In `scan(lambda total, x: (total + x, None), 0, xs)`, the 0 must get the dtype of `xs`. So the body is traced
with a first guess, and traced again until the types that it returns are those that it takes.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from agog.frontend import tree
from agog.frontend.control.bodies import Body
from agog.frontend.control.matching import (
    Mismatch,
    NestedTypeError,
    as_operand,
    can_hold,
    is_number,
    named_leaves,
    type_of,
)
from agog.frontend.ops.promotion import kind_order, promote_types
from agog.frontend.tensor import Tensor
from agog.ir import Graph, TensorType, Value, ops
from agog.ir.dtypes import DType
from agog.ir.primitive import Kind


class LoopCarry:
    """The tree that a loop carries. `types` are those of its leaves, and are final once `trace` has run."""

    def __init__(self, op: str, root: str, start: Any) -> None:
        cure = "Each step must keep the structure, shapes and dtypes. Use ag.astype, or start from ag.zeros"
        self._mismatch = Mismatch(op, root, "at the start", "after a step", cure)
        self._structure = tree.flatten(start)[1]
        self._leaves = [x if is_number(x) else as_operand(x) for _, x in named_leaves(op, root, start)]
        self._numbers = [at for at, x in enumerate(self._leaves) if is_number(x)]
        self._given: Sequence[Tensor] = ()
        self.types = list(map(type_of, self._leaves))

    def rebuild(self, leaves: Sequence[Any]) -> Any:
        return tree.unflatten(self._structure, iter(leaves))

    def enter(self, leaves: Sequence[Tensor]) -> Any:
        """The carry to pass to a body that is being traced on these leaves."""
        self._given = leaves
        return self.rebuild(leaves)

    def tensors(self) -> list[Tensor]:
        """The initial leaves, with Python numbers converted to their final types."""
        pairs = zip(self._leaves, self.types, strict=True)
        return [as_operand(x, type.dtype) if is_number(x) else x for x, type in pairs]

    def trace(self, make: Callable[[], Body], state_of: Callable[[Any], Any]) -> tuple[Body, list[Any]]:
        """Call `make` until `types` reaches a fixed point. Returns the body and the carry leaves it gives.

        `state_of` picks the carry out of the body's result. A Python number is widened if the body returns a
        type that it cannot hold. Once, it may also be narrowed, as from float32 to the float16 that it is
        added to.
        """
        may_narrow, before_guess = bool(self._numbers), None
        for _ in range(2 * len(self._numbers) + 2):
            body = self._traced(make, before_guess)
            traced = list(self.types)
            pairs = list(self._mismatch.pairs(self.rebuild(self._leaves), state_of(body.result)))
            for at in self._numbers:
                if not can_hold(traced[at], pairs[at].second):
                    self._retype(at, type_of(pairs[at].second))
            before_guess = None
            if may_narrow:
                may_narrow, before_guess = False, list(self.types)
                graph = body.trace.graph
                natural = _unpromoted(graph, {graph.inputs[at]: None for at in self._numbers})
                for at in self._numbers:
                    if isinstance(new := pairs[at].second, Value) and (dtype := natural.get(new)):
                        self._retype(at, TensorType(dtype, ()))
            if self.types == traced:
                break
        for pair, type in zip(pairs, traced, strict=True):
            if can_hold(type, pair.second):
                continue
            if is_number(pair.first):
                raise self._mismatch.error(pair._replace(first=type))
            raise self._mismatch.error(pair, [(pair.first, type_of(pair.second))])
        return body, [pair.second for pair in pairs]

    def _retype(self, at: int, type: TensorType) -> bool:
        """Give a leaf this type, if it is a Python number that can have it."""
        if may := is_number(self._leaves[at]) and can_hold(type, self._leaves[at]):
            self.types[at] = type
        return may

    def _traced(self, make: Callable[[], Body], fallback: list[TensorType] | None) -> Body:
        """Trace the body with the current types, or with `fallback` if those give a TypeError."""
        if fallback is not None and fallback != self.types:
            with contextlib.suppress(TypeError):
                return self._retrying(make)
            self.types = fallback
        return self._retrying(make)

    def _retrying(self, make: Callable[[], Body]) -> Body:
        """Trace the body, and again if a branch or loop in it needs a Python number in another dtype."""
        tried = {(at, self.types[at]) for at in self._numbers}
        while True:
            try:
                return make()
            except NestedTypeError as error:
                numbers = {id(x): at for at, x in enumerate(self._given)}
                own = [(numbers[id(x)], type) for x, type in error.wanted if id(x) in numbers]
                granted = next(
                    (retyping for retyping in own if retyping not in tried and self._retype(*retyping)), None
                )
                if granted is None:
                    starts = [(self._leaves[at], type) for at, type in own if at not in self._numbers]
                    error.wanted = [*error.wanted, *starts]
                    raise
                tried.add(granted)


# Python numbers are first traced at their default dtype, which may promote other values. This maps each such
# value to the dtype that it would have had otherwise, or to None if it would have stayed a Python number.
_Natural: TypeAlias = dict[Value, DType | None]


def _unpromoted(graph: Graph, natural: _Natural) -> _Natural:
    """Propagate `natural` from the inputs to all values.

    The result is a guess, which the next trace tests.
    """

    def join(result: Value, parts: Sequence[tuple[Value, _Natural]]) -> None:
        if all(x in known for x, known in parts):
            dtypes = [dtype for x, known in parts if (dtype := known[x])]
            natural[result] = functools.reduce(promote_types, dtypes) if dtypes else None

    for op in graph.ops:
        if op.primitive.kind is Kind.CONTROL:
            sides = []
            for region in op.regions:
                pairs = zip(region.inputs, op.operands, strict=True)
                sides.append((region, _unpromoted(region, {x: natural[y] for x, y in pairs if y in natural})))
            for at, result in enumerate(op.results):
                join(result, [(region.outputs[at], known) for region, known in sides])
        elif op.primitive is ops.convert:
            source, wide = op.operands[0].dtype, op.result.dtype
            if kind_order(source) == kind_order(wide) and source.kind != "b" and source.bits < wide.bits:
                natural[op.result] = source
        elif op.primitive is ops.constant or (
            op.primitive is ops.from_parts and all(x.made_by(ops.constant) for x in op.operands)
        ):
            natural[op.result] = None
        elif op.primitive.kind in (Kind.ELEMENTWISE, Kind.VIEW, Kind.REDUCTION):
            join(op.result, [(x, natural) for x in op.operands if x.dtype is op.result.dtype])
    return natural
