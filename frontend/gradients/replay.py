"""Runs a backward graph one primitive at a time, so that op callbacks see each."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from agog.frontend.debugging.callbacks import Callback, fire
from agog.frontend.debugging.host_calls import call_on_host
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.program import Program, ProgramCallee, as_tuple
from agog.frontend.dispatch.statics import static_key
from agog.frontend.tensor import Tensor
from agog.ir import Graph, Operation, TensorType, Value, ops
from agog.ir.primitive import Primitive
from agog.runtime.bounded import Bounded
from agog.runtime.context import context
from agog.runtime.locations import user_location

# The names that callbacks see. Any other primitive is shown by its own name, without "ag.".
_PUBLIC_NAMES = {
    ops.reduce_sum: "sum",
    ops.reduce_prod: "prod",
    ops.reduce_max: "max",
    ops.reduce_min: "min",
    ops.broadcast: "broadcast_to",
    ops.transpose: "permute_dims",
    ops.convert: "astype",
    ops.select: "where",
    ops.bitwise_and: "bitwise_and",
    ops.bitwise_or: "bitwise_or",
    ops.invert: "bitwise_invert",
    ops.take_slice: "getitem",
    ops.gather: "getitem",
    ops.update_slice: "at",
    ops.scatter: "at",
    ops.all_reduce_sum: "all_reduce",
    ops.all_reduce_mean: "all_reduce",
    ops.broadcast_from: "broadcast",
}

_singles: Bounded[tuple[Any, ...], ProgramCallee] = Bounded(1024)


def _name(primitive: Primitive) -> str:
    return _PUBLIC_NAMES.get(primitive) or primitive.name.removeprefix("ag.")


def _single(op: Operation) -> ProgramCallee:
    """A cached program that runs just this operation."""
    key = op.primitive, tuple([x.type for x in op.operands]), static_key(list(op.attrs.items()))
    if (callee := _singles.get(key)) is None:
        with Graph(_name(op.primitive)) as graph:
            operands = [graph.add_input(x.type) for x in op.operands]
            graph.outputs = list(op.primitive.emit(*operands, **op.attrs).results)
        callee = _singles[key] = ProgramCallee(Program(graph, (), as_tuple, is_staged=False))
    return callee


def keeping_types(types: Sequence[TensorType], replaced: tuple[Tensor, ...], name: str) -> tuple[Tensor, ...]:
    """Return the gradients that op callbacks left, after checking that they kept these types."""
    for old, new in zip(types, replaced, strict=True):
        if new._spec.type != old:
            raise ValueError(
                f"an op callback replaced {old} by {new._spec.type} in {name}, but a gradient must keep its "
                f"shape and dtype (at {user_location()})"
            )
    return replaced


def replay(graph: Graph, args: Sequence[Tensor], listeners: Sequence[Callback]) -> tuple[Tensor, ...]:
    """Run the graph, and fire the callbacks for each op that has operands. Constants have none."""
    tensors = dict(zip(graph.inputs, args, strict=True))

    def show(
        name: str, inputs: tuple[Tensor, ...], attrs: dict[str, Any], outputs: tuple[Tensor, ...]
    ) -> tuple[Tensor, ...]:
        replaced = fire(listeners, name, inputs, tuple(itertools.chain(*attrs.items())), outputs)
        return keeping_types([x._spec.type for x in outputs], replaced, graph.name)

    with context.scope({"is_muted": True, "device": args[-1]._spec.device}):
        for op in graph.ops:
            inputs = tuple([tensors[x] for x in op.operands])
            if op.primitive is ops.host_call:
                call_on_host(op.attrs["function"], inputs)
                continue
            outputs = _single(op)(*inputs)
            if inputs:
                outputs = show(_name(op.primitive), inputs, op.attrs, outputs)
            tensors.update(zip(op.results, outputs, strict=True))
        gradients: list[Tensor] = []
        taken: set[Value] = set(graph.inputs)
        for value in graph.outputs:  # Each must be a tensor of its own.
            x = tensors[value]
            gradients += show("identity", (x,), {}, (library.identity(x),)) if value in taken else (x,)
            taken.add(value)
    return tuple(gradients)
