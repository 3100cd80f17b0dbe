"""The state of a loop: traces the body until the Python numbers in it have found their dtypes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from agog.frontend import tree
from agog.frontend.control.bodies import Body
from agog.frontend.control.matching import (
    Mismatch,
    as_leaf,
    can_hold,
    is_number,
    named_leaves,
    type_of,
)
from agog.frontend.ops.promotion import promote_types
from agog.frontend.tensor import Tensor
from agog.ir import Graph, TensorType, Value, ops
from agog.ir.dtypes import DType
from agog.ir.primitive import Kind
from agog.passes.inline import inline_calls


class State:
    """`types` are those of the leaves, once `trace` has settled them."""

    def __init__(self, op: str, root: str, start: Any) -> None:
        cure = "Each step must keep the structure, shapes and dtypes. Use ag.astype, or start from ag.zeros"
        self._mismatch = Mismatch(op, root, "at the start", "after a step", cure)
        self._start, self._structure = start, tree.flatten(start)[1]
        self._leaves = [x if is_number(x) else as_leaf(x) for _, x in named_leaves(op, root, start)]
        self._start = self.rebuild(self._leaves)
        self.types = list(map(type_of, self._leaves))

    def rebuild(self, leaves: Sequence[Any]) -> Any:
        return tree.unflatten(self._structure, iter(leaves))

    def tensors(self) -> list[Tensor]:
        pairs = zip(self._leaves, self.types, strict=True)
        return [as_leaf(x, type.dtype) if is_number(x) else x for x, type in pairs]

    def trace(self, make: Callable[[], Body], state_of: Callable[[Any], Any]) -> tuple[Body, list[Any]]:
        """The body, made for the final `types`, and the leaves of the state that it returns."""
        numbers = [at for at, x in enumerate(self._leaves) if is_number(x)]
        for attempt in range(2 * len(numbers) + 2):
            body = make()
            pairs = list(self._mismatch.pairs(self._start, state_of(body.result)))
            narrow = _unpromoted(body.trace.graph, numbers) if numbers and not attempt else {}
            traced = list(self.types)
            for at in numbers:
                new = pairs[at].second
                if not can_hold(traced[at], new) or (isinstance(new, Value) and new in narrow):
                    type = (
                        TensorType(narrow[new], ())
                        if isinstance(new, Value) and new in narrow
                        else type_of(new)
                    )
                    self.types[at] = type if can_hold(type, self._leaves[at]) else traced[at]
            if self.types == traced:
                break
        for pair, type in zip(pairs, traced, strict=True):
            if not can_hold(type, pair.second):
                raise self._mismatch.error(pair._replace(first=type) if is_number(pair.first) else pair)
        return body, [pair.second for pair in pairs]


def _unpromoted(graph: Graph, numbers: Sequence[int]) -> dict[Value, DType]:
    """The values that seem to be wide only because these inputs are, with the dtype that each would have if
    the inputs were Python numbers. It is a guess, which the next trace tests."""
    weak, narrow = {graph.inputs[at] for at in numbers}, dict[Value, DType]()
    for op in graph.ops:
        if op.primitive is ops.call:
            body = inline_calls(op.attrs["body"])
            inner = _unpromoted(body, [at for at, x in enumerate(op.operands) if x in weak])
            narrow.update((x, inner[y]) for x, y in zip(op.results, body.outputs, strict=True) if y in inner)
        elif op.primitive is ops.convert:
            source, result = op.operands[0].dtype, op.result.dtype
            if source.is_float == result.is_float and source.kind != "b" and source.bits < result.bits:
                narrow[op.result] = source
        elif op.primitive is ops.constant:
            weak.add(op.result)
        elif op.primitive.kind in (Kind.ELEMENTWISE, Kind.VIEW, Kind.REDUCTION):
            alike = [x for x in op.operands if x.dtype is op.result.dtype and x not in weak]
            if not alike:
                weak.add(op.result)
            elif all(x in narrow for x in alike):
                narrow[op.result] = functools.reduce(promote_types, [narrow[x] for x in alike])
    return narrow
