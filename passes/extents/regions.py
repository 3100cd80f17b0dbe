"""Drives `narrow` through a graph and its regions, and gives each stored value a scratch tensor.

A scratch tensor is made once, outside the outermost loop, and is carried through every loop and branch down
to its use. So no iteration clears or copies it, and a gradient treats it like any other carried value.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from agog.ir import Graph, Operation, TensorType, Value, ops
from agog.ir.primitive import Kind
from agog.passes.analysis.effects import final_values
from agog.passes.control_builders import Values, region, types_of
from agog.passes.extents.folding import folded
from agog.passes.extents.nests import Nests, inner_length
from agog.passes.extents.padding import Lengths, is_worth_narrowing, lengths_if_filled, lengths_of
from agog.passes.extents.planning import StorageChoices
from agog.passes.extents.selections import without_packing
from agog.passes.optimize.inline import inline
from agog.passes.optimize.trace_cleanup import drop_unused
from agog.passes.rewriting import zeros


def narrowed(graph: Graph, is_repeated: bool) -> Graph:
    return _Narrower(graph, is_repeated, is_in_loop=False).graph


def _masked(x: Value, lengths: Lengths, fill: float) -> Value:
    axes = tuple(sorted(lengths))
    return ops.mask(x, *(lengths[axis] for axis in axes), axes=axes, fill=fill) if axes else x


class _Narrower:
    """Narrows one graph. If it `is_in_loop`, the new `graph` also takes and returns its `scratch`, last."""

    def __init__(self, graph: Graph, is_repeated: bool, is_in_loop: bool) -> None:
        graph = without_packing(folded(graph))
        self._is_repeated, self._is_in_loop = is_repeated, is_in_loop
        self._choices, self._nests = StorageChoices(graph), Nests()
        self.scratch: list[Value] = []
        with Graph(graph.name, graph.inputs) as self.graph:
            outputs = inline(graph, graph.inputs, visit=self._visit)
            self._nests.check_now()
        self.graph.outputs = [*outputs, *(self.scratch if is_in_loop else ())]
        drop_unused(self.graph, 0, self.graph.outputs)

    def _new_scratch(self, type: TensorType) -> Value:
        return self.graph.add_input(type) if self._is_in_loop else zeros(type)

    def _built(
        self, type: TensorType, lengths: Lengths, fill: float, write: Callable[[Value], Value]
    ) -> Value:
        """A value of which `write` supplies the elements that are within the lengths."""
        if not lengths:
            return self._nests.versioned(write, zeros(type))
        self.scratch.append(self._nests.versioned(write, self._new_scratch(type)))
        return _masked(self.scratch[-1], lengths, fill)

    def _visit(self, op: Operation, operands: Values) -> Values | None:
        is_check = op.primitive is ops.check_index and self._is_repeated and op.attrs["size"]
        if is_check and is_worth_narrowing(op.result.shape, lengths_if_filled(operands[0], 0)):
            return [self._nests.check_later(op, operands[0])]
        if op.has_effect or op.regions:
            self._nests.check_now()
            return self._control(op, operands) if op.primitive.kind is Kind.CONTROL else None
        if not self._is_repeated or len(op.results) != 1 or op.primitive is ops.custom_gradient:
            return None
        new = op.primitive.emit(*operands, **op.attrs)
        if op.result in self._choices.lazy and not isinstance(op.primitive, ops.Reduction):
            self._nests.lazy.add(new.result)
        if op.result in self._choices.stored:
            return [self._stored(new, op.operands[0] in self._choices.deferred)]
        return [(None if op.result in self._choices.deferred else self._replaced(new)) or new.result]

    def _stored(self, op: Operation, is_deferred: bool) -> Value:
        lengths, source = lengths_of(op), op.operands[0].op
        if not op.result.type.size:
            return op.result
        write: Callable[[Value], Value] | None = functools.partial(self._nests.copied, op=op)
        if is_deferred and op.primitive is ops.mask and source is not None:
            write = self._writer(source, lengths)
        elif lengths and not is_worth_narrowing(op.result.shape, lengths):
            write = None
        return self._built(op.result.type, lengths, op.attrs.get("fill", 0), write) if write else op.result

    def _writer(self, op: Operation, lengths: Lengths) -> Callable[[Value], Value] | None:
        """What computes the part of a deferred result that is within these lengths, if a nest should."""
        nests, shape = self._nests, op.result.shape
        if op.primitive is ops.matmul:
            inner = inner_length(op)
            every = lengths | ({} if inner is None else {len(shape): inner})
            is_worth = is_worth_narrowing((*shape, op.operands[0].shape[-1]), every)
            return functools.partial(nests.multiplied, product=op, lengths=lengths) if is_worth else None
        if not is_worth_narrowing(shape, lengths) or _must_round_once(op):
            return None
        if op.primitive.updates_part:
            old = _masked(op.operands[0], lengths, 0)
            assert old.op is not None
            copy = functools.partial(nests.copied, op=old.op)
            return lambda target: nests.updated(copy(target), op)
        if op.attrs["reverse"]:  # It starts in the padding, which must then add nothing.
            padded = lengths_if_filled(op.operands[0], int(op.primitive is ops.cumulative_prod))
            if padded.get(op.attrs["axis"]) is not lengths.get(op.attrs["axis"]):
                return None
        return functools.partial(nests.accumulated, op=op, lengths=lengths)

    def _replaced(self, op: Operation) -> Value | None:
        primitive, type = op.primitive, op.result.type
        if isinstance(primitive, ops.Reduction):
            (x,), axes, identity = op.operands, op.attrs["axes"], primitive.identity(type.dtype)
            if is_worth_narrowing(x.shape, lengths := lengths_if_filled(x, identity)):
                kept = [axis for axis in range(len(x.shape)) if axis not in axes]
                left = {at: lengths[axis] for at, axis in enumerate(kept) if axis in lengths}
                write = functools.partial(self._nests.reduced, by=primitive, x=x, axes=axes, lengths=lengths)
                return self._built(type, left, identity, write)
        elif primitive is ops.matmul and (product := self._writer(op, {})) is not None:
            return self._built(type, {}, 0, product)
        elif primitive in (ops.update_window, ops.masked_scatter) and not _must_round_once(op):
            is_worth = is_worth_narrowing(op.operands[1].shape, lengths_of(op))
            write = functools.partial(self._nests.updated, op=op)
            return self._nests.versioned(write, op.operands[0]) if is_worth else None
        return None

    def _control(self, op: Operation, operands: Values) -> Values | None:
        if not any(isinstance(x.primitive, ops.ExtentOp) for each in op.regions for x in ops.all_ops(each)):
            return None
        is_loop = ops.is_loop(op)
        operands, regions = self._opened(op, operands)
        inner = [_Narrower(x, self._is_repeated or is_loop, self._is_in_loop or is_loop) for x in regions]
        types = [types_of(x.scratch) if self._is_in_loop or is_loop else [] for x in inner]
        scratch = [self._new_scratch(type) for own in types for type in own]
        # A loop's scratch follows the rest of what it carries. That of any other op comes last.
        given, taken = (ops.carried(op),) * 2 if is_loop else (len(operands), len(op.results))
        regions = [
            _passing_scratch(x.graph, types, number, given, taken) if scratch else x.graph
            for number, x in enumerate(inner)
        ]
        operands = [*operands[:given], *scratch, *operands[given:]]
        results = ops.emit_like(op, operands, regions, ops.carried(op) + len(scratch)).results
        self.scratch += results[taken : taken + len(scratch)]
        return *results[:taken], *results[taken + len(scratch) :]

    def _opened(self, op: Operation, operands: Values) -> tuple[Values, list[Graph]]:
        """Show the regions what is known of their invariant operands: which are equal, constant or masked.

        A masked scratch tensor is passed as it is, with its lengths, and is masked inside.
        """
        written = {at for graph in op.regions for at in final_values(graph)}
        invariant, new = [at for at in ops.invariant_positions(op) if at not in written], list(operands)
        masks = {at: x for at in invariant if (x := operands[at].made_by(ops.mask))}
        for at, mask in masks.items():
            new[at] = mask.operands[0]
            new += mask.operands[1:]
        extra = range(len(operands), len(new))

        def build(graph: Graph, inputs: Values) -> Values:
            inside = {new[at]: inputs[at] for at in reversed([*invariant, *extra])}
            for x in inside:
                if x.type == ops.INDEX and (number := ops.constant_value(x)) is not None:
                    inside[x] = ops.index_constant(number)
            given = [inside[new[at]] if at in invariant else inputs[at] for at in range(len(operands))]
            for at, mask in masks.items():
                given[at] = ops.mask(*(inside[x] for x in mask.operands), **mask.attrs)
            return inline(graph, given)

        types = [*types_of(op.regions[0].inputs), *(ops.INDEX for _ in extra)]
        return new, [region(types, functools.partial(build, x), x.name) for x in op.regions]


def _must_round_once(op: Operation) -> bool:
    """Whether it adds halves at indices that may repeat. Those sums are made in float32."""
    return op.primitive is ops.masked_scatter and op.attrs["accumulate"] and op.result.dtype.is_half


def _passing_scratch(
    graph: Graph, types: Sequence[Sequence[TensorType]], number: int, given: int, taken: int
) -> Graph:
    """Region `number` of an op, with the scratch of all its regions among its inputs and its outputs.

    The graph has its own last. They move to the positions `given` and `taken`, and the others pass through.
    """
    inputs, outputs = (len(x) - len(types[number]) for x in (graph.inputs, graph.outputs))
    arriving, leaving = list[Value](), list[Value]()
    for at, own in enumerate(types):
        unused = list(map(Value, own))
        arriving += graph.inputs[inputs:] if at == number else unused
        leaving += graph.outputs[outputs:] if at == number else unused
    return Graph(graph.name, [*graph.inputs[:given], *arriving, *graph.inputs[given:inputs]]).with_ops(
        graph.ops, [*graph.outputs[:taken], *leaving, *graph.outputs[taken:outputs]]
    )
