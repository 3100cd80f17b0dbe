"""Infers the types of a loop's carry, where it starts with Python numbers.

In `scan(lambda total, x: (total + x, None), 0, xs)`, the 0 must get the dtype of `xs`. So the body is traced
with a first guess, and traced again until the types that it returns are those that it takes. A
number that meets no tensor stays a number, as `loop_numbers.py` describes.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from agog.frontend import tree
from agog.frontend.control import loop_numbers, padded_results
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
from agog.frontend.dispatch.library import library
from agog.frontend.ops.promotion import kind_order, promote_types
from agog.frontend.tensor import Tensor
from agog.ir import Graph, TensorType, Value, ops
from agog.ir.dtypes import DType
from agog.ir.primitive import Kind
from agog.runtime.context import context


class LoopCarry:
    """The tree that a loop carries. `types` are those of its leaves, and are final once `trace` has run."""

    def __init__(self, op: str, root: str, start: Any) -> None:
        cure = "Each step must keep the structure, shapes and dtypes. Use ag.astype, or start from ag.zeros"
        self._mismatch = Mismatch(op, root, "at the start", "after a step", cure)
        if padded_results.holds_padded(start):
            start = tree.map(library.extents().settled, start)
        self._structure = tree.flatten(start)[1]
        leaves = (x for _, x in named_leaves(op, root, start))
        self._leaves: list[Any] = [x if is_number(x) else as_operand(x) for x in leaves]
        self._outer_numbers: dict[int, Tensor] = {}  # the exact tensors of those from an enclosing loop
        if outer := context.trace and context.trace.numbers:
            for at, x in enumerate(self._leaves):
                if (exact := outer.exact(x)) is not None:
                    self._leaves[at], self._outer_numbers[at] = loop_numbers.example(exact), exact
        self._numbers = [at for at, x in enumerate(self._leaves) if is_number(x)]
        # The numbers that have met no tensor so far.
        self._weak = {at for at in self._numbers if not isinstance(self._leaves[at], bool)}
        self._given: Sequence[Tensor] = ()
        self.types = [_exact_type(x) if is_number(x) else type_of(x) for x in self._leaves]

    def rebuild(self, leaves: Sequence[Any]) -> Any:
        return tree.unflatten(self._structure, iter(leaves))

    def enter(self, leaves: Sequence[Tensor]) -> Any:
        """The carry to pass to a body that is being traced on these leaves."""
        numbers = loop_numbers.of_trace()
        numbers.is_in_loop = True
        self._given = [numbers.shown(x) if at in self._weak else x for at, x in enumerate(leaves)]
        return self.rebuild(self._given)

    def tensors(self) -> list[Tensor]:
        """The initial leaves, with Python numbers converted to their final types."""
        return [
            as_operand(self._outer_numbers.get(at, x), type.dtype) if is_number(x) else x
            for at, (x, type) in enumerate(zip(self._leaves, self.types, strict=True))
        ]

    def result_type(self, number: complex) -> TensorType:
        """The type in which a number such as this one leaves the loop."""
        tensors = (type.dtype for at, type in enumerate(self.types) if at not in self._weak)
        return TensorType(loop_numbers.result_dtype(loop_numbers.exact_dtype(number), tensors), ())

    def rounded(self, last: Sequence[Value]) -> list[Value]:
        """Emit the conversion of the last carry's numbers to tensors, unless an enclosing loop takes them."""
        values = list(last)
        for at in self._weak if loop_numbers.current() is None else ():
            if (dtype := self.result_type(loop_numbers.example(last[at])).dtype) is not last[at].dtype:
                values[at] = ops.convert(last[at], dtype=dtype)
        return values

    def leave(self, leaves: Sequence[Tensor]) -> Any:
        """The loop's result, from the tensors for the `rounded` values."""
        outer = loop_numbers.current()
        return self.rebuild(
            [outer.shown(x) if outer and at in self._weak else x for at, x in enumerate(leaves)]
        )

    def trace(self, make: Callable[[], Body], state_of: Callable[[Any], Any]) -> tuple[Body, list[Any]]:
        """Call `make` until `types` reaches a fixed point. Returns the body and the carry leaves it gives.

        `state_of` picks the carry out of the body's result. A Python number is widened if the body returns a
        type that it cannot hold. Once, it may also be narrowed, as from float32 to the float16 that it is
        added to.
        """
        may_narrow, before_guess = bool(self._numbers), None
        for _ in range(3 * len(self._numbers) + 2):
            body = self._traced(make, before_guess)
            body.result = padded_results.settled(body.trace, body.result)
            traced, weak = list(self.types), set(self._weak)
            pairs = list(self._mismatch.pairs(self.rebuild(self._leaves), state_of(body.result)))
            for at in self._numbers:
                self._fit(at, body, pairs[at].second)
            before_guess = None
            if may_narrow:
                may_narrow, before_guess = False, list(self.types)
                graph = body.trace.graph
                natural = _unpromoted(graph, {graph.inputs[at]: None for at in self._numbers})
                for at in set(self._numbers) - self._weak:
                    if isinstance(new := pairs[at].second, Value) and (dtype := natural.get(new)):
                        self._retype(at, TensorType(dtype, ()))
            if (self.types, self._weak) == (traced, weak):
                break
        for at, (pair, type) in enumerate(zip(pairs, traced, strict=True)):
            if at in weak:
                if body.number_for(pair.second) is None:
                    raise self._mismatch.error(pair._replace(first=type_of(pair.first)))
            elif not can_hold(type, body.weak(pair.second)):
                if is_number(pair.first):
                    raise self._mismatch.error(pair._replace(first=type))
                raise self._mismatch.error(pair, [(pair.first, type_of(pair.second))])
        return body, [pair.second for pair in pairs]

    def _fit(self, at: int, body: Body, new: Any) -> None:
        """Change the type of a leaf that started as a number, if it must, to hold its value after a step."""
        if at not in self._weak:
            if not can_hold(self.types[at], body.weak(new)):
                self._retype(at, type_of(new))
        elif (number := body.number_for(new)) is None:
            self._retype(at, type_of(new))
        elif not can_hold(self.types[at], number):
            self.types[at] = _exact_type(number)

    def _retype(self, at: int, type: TensorType) -> bool:
        """Make a leaf a tensor of this type, if it is a Python number that can have it."""
        if may := is_number(self._leaves[at]) and can_hold(type, self._leaves[at]):
            self.types[at] = type
            self._weak.discard(at)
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
        tried = {(at, self.types[at]) for at in self._numbers if at not in self._weak}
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


def _exact_type(number: complex) -> TensorType:
    return TensorType(loop_numbers.exact_dtype(number), ())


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
            elif source.kind == wide.kind and natural.get(op.operands[0], source) is None:
                natural[op.result] = None  # a number, rounded for the body
        elif op.primitive is ops.constant or (
            op.primitive is ops.from_parts and all(x.made_by(ops.constant) for x in op.operands)
        ):
            natural[op.result] = None
        elif op.primitive.kind in (Kind.ELEMENTWISE, Kind.VIEW, Kind.REDUCTION):
            join(op.result, [(x, natural) for x in op.operands if x.dtype is op.result.dtype])
    return natural
