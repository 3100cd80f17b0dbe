"""Bufferization: replaces tensors by buffers, and ops by launches that write to them.

It is deliberately naive. Each result gets a new buffer, and each update copies its operand first.
`buffer_reuse.py` then merges buffers, which removes most of those copies. Views become strides.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, cast

from agog.ir import buffer, kernel, ops, stack
from agog.ir.errors import IRError
from agog.ir.graph import UNKNOWN, Graph, Location, Operation, Value, cursor
from agog.ir.ops import Span, View
from agog.ir.primitive import Kind, Primitive
from agog.ir.types import Shape, TensorType, canonical_strides
from agog.passes.analysis.dependence import is_parallel
from agog.passes.analysis.effects import variable_results
from agog.passes.analysis.variable_liveness import dead_writes, read_after_write
from agog.passes.fusion.lower import NestBuilder
from agog.passes.memory.calling_convention import Boundary
from agog.passes.memory.inplace import replaced_operands
from agog.passes.memory.layouts import result_types, takes_any_order


def bufferize(graph: Graph, boundary: Boundary) -> Graph:
    """Convert a fused graph to the `buffer` dialect, for inputs with the strides in `boundary`.

    Before:

        func (%0: tensor<8xf32>) {
          %1 = kernel.generic %0 {nest = {sizes = [8], inner = null,
              reads = [[0]], writes = [[0]]}} : tensor<8xf32>
            region (%2: tensor<f32>) {
              %3 = ag.exp %2 : tensor<f32>
              return %3
            }
          return %1
        }

    After:

        func (%0: buffer<8xf32>) {
          %1 = buffer.alloc : buffer<8xf32>
          buffer.launch %0, %1 {nest = {sizes = [8], inner = null, reads = [[0]], writes = [[0]]}}
            region (%2: tensor<f32>) {
              %3 = ag.exp %2 : tensor<f32>
              return %3
            }
          return %1
        }
    """
    with Graph(graph.name) as result:
        state = _Bufferizer(dead_writes(graph), takes_any_order(graph), graph.outputs)
        for value, strides in zip(graph.inputs, boundary.strides, strict=True):
            state.buffers[value] = result.add_input(TensorType(value.dtype, value.shape, strides))
        transient = {result.inputs[index] for index in boundary.transient}
        for op in graph.ops:
            cursor.location = op.location
            if transient and _calls_host(op):  # Python may keep what it is given.
                for x in op.operands:
                    if buffer.storage_of(state.buffer(x)) in transient:
                        state.buffers[x] = dense_copy(state.buffers[x])
            state.visit(op)
        for value in graph.outputs:
            with _located_at(value):
                output = state.buffer(value)
                result.outputs.append(
                    dense_copy(output) if buffer.storage_of(output) in transient else output
                )
    return result


def _calls_host(op: Operation) -> bool:
    return op.primitive is ops.host_call or any(_calls_host(x) for region in op.regions for x in region.ops)


def _location_of(x: Value) -> Location:
    """Where `x` was computed. A fused kernel has a different place for each result, which its body knows."""
    if x.op is None:
        return UNKNOWN
    if x.op.primitive in (kernel.generic, kernel.matmul):
        scalar = x.op.attrs["body"].outputs[x.op.results.index(x)]
        if scalar.op is not None and scalar.op.location is not UNKNOWN:
            return cast(Location, scalar.op.location)
    return x.op.location


@contextlib.contextmanager
def _located_at(x: Value) -> Iterator[None]:
    """Give the ops that are emitted for `x` the location of the op that computed it."""
    outer, cursor.location = cursor.location, _location_of(x)
    yield
    cursor.location = outer


def _alloc_result(x: Value, layout: TensorType | None = None) -> Value:
    with _located_at(x):
        return buffer.alloc(type=layout or x.type.dense())


def _alloc(type: TensorType) -> Value:
    return buffer.alloc(type=type.dense())


def _view(x: Value, shape: Shape, strides: Shape, shift: int = 0) -> Value:
    type = TensorType(x.dtype, shape, canonical_strides(shape, strides), x.type.offset + shift)
    return x if type == x.type else buffer.view(buffer.base_of(x), type=type)


def dense_copy(x: Value) -> Value:
    """A new dense buffer with the elements of `x`, which is a buffer or the result of a source."""
    result = _alloc(x.type)
    if x.type.strides is not None and x.type.is_dense:
        buffer.copy.emit(x, result)
        return result
    nest = NestBuilder(x.shape)
    with nest.body:
        attrs = nest.attrs([nest.read(x)])
    buffer.launch.emit(*nest.operands, result, **attrs)
    return result


class _Bufferizer:
    def __init__(self, dead: set[Value], unordered: set[Value], outputs: Sequence[Value]) -> None:
        self.buffers: dict[Value, Value] = {}
        self._variables: dict[Value, Value] = {}  # for the result of each write, the input written
        self._dead_writes, self._unordered, self._outputs = dead, unordered, outputs

    def buffer(self, x: Value) -> Value:
        if x not in self.buffers:  # A constant or an iota gets memory only when something needs it.
            with _located_at(x):
                self.buffers[x] = dense_copy(x)
        return self.buffers[x]

    def visit(self, op: Operation) -> None:
        if op.primitive.kind is not Kind.SOURCE:
            self.buffers.update(zip(op.results, self._results(op), strict=True))

    def _results(self, op: Operation) -> Sequence[Value]:
        primitive, operands, attrs = op.primitive, op.operands, op.attrs
        match primitive:
            case ops.take_slice:
                return [self._slice(self.buffer(operands[0]), operands[1:], attrs["spans"])]
            case View():
                x = self.buffer(operands[0])
                if (strides := primitive.restride(x.type, **attrs)) is None:
                    x = dense_copy(x)
                    strides = op.result.type.layout
                return [_view(x, op.result.shape, strides)]
            case ops.assign:
                return [self._assign(op)]
            case ops.while_loop | ops.for_loop | ops.cond:
                return self._control(op)
            case stack.push:
                x = self.buffer(operands[0])
                return buffer.push.emit(x if x.type.is_dense else dense_copy(x)).results
            case stack.seek:
                return self._step(buffer.seek, operands, [])
            case ops.host_call:
                return self._step(buffer.host_call, operands, [], **attrs)
            case kernel.empty:
                return [_alloc(op.result.type)]
            case kernel.insert:
                result, count = self._updatable(operands[0]), len(attrs["spans"])
                part = self._slice(result, operands[1 : 1 + count], attrs["spans"])
                self._step(
                    buffer.launch, operands[1 + count :], [part], nest=attrs["nest"], body=attrs["body"]
                )
                return [result]
            case kernel.scatter:
                return self._step(buffer.launch, operands[1:], [self._updatable(operands[0])], **attrs)
            case kernel.generic if (view := self._part_of_input(op)) is not None:
                return [view]
            case kernel.generic:
                layouts = result_types(op, [self.buffer(x).type for x in operands], self._unordered)
                results = list(map(_alloc_result, op.results, layouts))
                return self._step(buffer.launch, operands, results, **attrs)
        results = list(map(_alloc_result, op.results))
        match primitive:
            case stack.pop | stack.height:
                return self._step(buffer.pop if primitive is stack.pop else buffer.height, (), results)
            case ops.literal:
                return self._step(buffer.fill, (), results, values=attrs["values"])
            case ops.matmul:
                return self._step(buffer.matmul, operands, results)
            case kernel.matmul:
                a, b, *rest = map(self.buffer, operands)
                product = _alloc(TensorType(a.dtype, a.shape[:-1] + b.shape[-1:]))
                buffer.matmul.emit(a, b, product, *rest, *results, **attrs)
                return results
            case ops.HostFallback():
                # A single number may be a Python scalar of the call. That lies in no buffer that Python could
                # hold, so copy it.
                given = [x if any(x.type.layout) else dense_copy(x) for x in map(self.buffer, operands)]
                buffer.hosted.emit(*given, *results, of=primitive, arity=len(given), **attrs)
                return results
            case ops.CustomKernel():
                scratch = map(_alloc, primitive.scratch(*(x.type for x in operands)))
                return self._step(buffer.procedure, operands, [*results, *scratch], of=primitive, **attrs)[:1]
        raise IRError(f"{op.location}: {primitive} must be lowered before buffers are planned")

    def _step(self, step: Any, operands: Sequence[Value], results: list[Value], **attrs: Any) -> list[Value]:
        step.emit(*map(self.buffer, operands), *results, **attrs)
        return results

    def _part_of_input(self, op: Operation) -> Value | None:
        """A view for a nest that only copies the real or the imaginary part of an input to an output."""
        nest, (taken, *rest) = op.attrs["nest"], op.attrs["body"].ops or [None]
        if rest or not taken or taken.primitive not in (ops.real_part, ops.imag_part):
            return None
        z, result = op.operands[0], op.results[0]
        is_plain = nest.reads == nest.writes and z.shape == result.shape and z.op is None
        if not is_plain or result not in self._outputs:
            return None
        return buffer.parts_of(self.buffer(z))[taken.primitive is ops.imag_part]

    def _updatable(self, x: Value) -> Value:
        return dense_copy(self.buffers.get(x, x))

    def _slice(self, x: Value, starts: Sequence[Value], spans: tuple[Span, ...]) -> Value:
        shape, shift = list(x.shape), 0
        strides = ops.take_slice.restride(x.type, spans=spans)
        assert strides is not None
        for start, span in zip(starts, spans, strict=True):
            extent, stride = x.shape[span.axis], x.type.layout[span.axis]
            if (known := ops.constant_value(start)) is not None:
                shift += span.clamp(known, extent) * stride
            else:
                x = buffer.window(x, self.buffer(start), span=span, stride=stride, extent=extent)
            shape[span.axis] = span.size
        return _view(x, tuple(shape), strides, shift)

    def _variable(self, x: Value) -> Value:
        """The input that `x` is a value of."""
        return self._variables.get(x) or self.buffers[x]

    def _assign(self, op: Operation) -> Value:
        previous, value = op.operands
        variable = self._variables[op.result] = self._variable(previous)
        new = self.buffer(value)
        if op.result not in self._dead_writes:
            buffer.commit.emit(variable, new := _whole(new))
        return new

    def _mutable_buffers(self, values: Sequence[Value]) -> list[Value]:
        """Buffers that hold these values of Variables, and that the very next op may overwrite
        to write those Variables."""
        mutables = list(map(self._updatable, values))
        for x, mutable in zip(values, mutables, strict=True):
            buffer.commit.emit(self._variable(x), mutable, is_early=True)
        return mutables

    def _control(self, op: Operation) -> Sequence[Value]:
        """Bufferize a loop or a branch. Each result gets a *target*: an operand of the new op that its
        regions store to.

        A result that is a new version of an operand starts as a copy of it, in that operand's position. Any
        other gets a new buffer, as an extra operand.
        """
        replaced, variables = replaced_operands(op), variable_results(op).values()
        copied = set(replaced.values()).difference(variables)
        if op.primitive is ops.for_loop:
            copied.add(ops.carried(op))  # The lower bound becomes the index.
        operands = [
            self._updatable(x) if at in copied else self.buffer(x) for at, x in enumerate(op.operands)
        ]
        for at, mutable in zip(
            variables, self._mutable_buffers([op.operands[at] for at in variables]), strict=True
        ):
            operands[at] = mutable
        targets = []
        for at, result in enumerate(op.results):
            targets.append(replaced.get(at, len(operands)))
            operands += [] if at in replaced else [_alloc(result.type)]
        regions = {
            name: _region(x, operands, targets) for name, x in op.attrs.items() if isinstance(x, Graph)
        }
        _CONTROL[op.primitive].emit(*operands, targets=tuple(targets), **self._counting(op), **regions)
        return [operands[at] for at in targets]

    def _counting(self, op: Operation) -> dict[str, Any]:
        """The attributes that only a counted loop has. Only an outermost one may run on several threads."""
        if op.primitive is not ops.for_loop:
            return {}
        bounds = zip(("lower", "upper"), map(ops.constant_value, ops.bounds_of(op)), strict=True)
        attrs = {"reverse": op.attrs["reverse"], **{name: x for name, x in bounds if x is not None}}
        is_outermost = not isinstance(self, _RegionBufferizer)
        return attrs | {"is_parallel": True} if is_outermost and is_parallel(op) else attrs


_CONTROL: dict[Primitive, Primitive] = {
    ops.while_loop: buffer.loop,
    ops.for_loop: buffer.for_loop,
    ops.cond: buffer.branch,
}


def _whole(x: Value) -> Value:
    """`x` if it is the whole of a dense buffer that the graph allocated, and otherwise such a copy of it."""
    base = buffer.base_of(x)
    return (
        x
        if base.made_by(buffer.alloc) and x.type.is_dense and x.type.size == base.type.size
        else dense_copy(x)
    )


def _region(graph: Graph, operands: Sequence[Value], targets: Sequence[int]) -> Graph:
    with Graph() as result:
        inputs = [result.add_input(x.type._replace(offset=0)) for x in operands]
        state = _RegionBufferizer(graph, inputs)
        for op in graph.ops:
            cursor.location = op.location
            state.visit(op)
        # All are read before any is stored, since one may be a view of another's target.
        pairs = [(state.buffers.get(x, x), inputs[at]) for x, at in zip(graph.outputs, targets, strict=True)]
        stores = []
        for x, (new, target) in zip(graph.outputs, pairs, strict=True):
            if new is not target:
                with _located_at(x):
                    stores.append((_whole(new), target, cursor.location))
        for new, target, cursor.location in stores:
            buffer.store.emit(new, target, is_variable=False)
    return result


class _RegionBufferizer(_Bufferizer):
    """In a region, a Variable is one mutable buffer that each write overwrites. An old value that is
    read later is copied."""

    def __init__(self, graph: Graph, inputs: Sequence[Value]) -> None:
        super().__init__(set(), set(), ())
        self._read_after_write = read_after_write(graph)
        for x, mutable in zip(graph.inputs, inputs, strict=False):
            self._variables[x], self.buffers[x] = mutable, self._held(x, mutable)

    def _held(self, x: Value, mutable: Value) -> Value:
        return dense_copy(mutable) if x in self._read_after_write else mutable

    def _mutable_buffers(self, values: Sequence[Value]) -> list[Value]:
        return list(map(self._variable, values))

    def _control(self, op: Operation) -> Sequence[Value]:
        return list(map(self._held, op.results, super()._control(op)))

    def _assign(self, op: Operation) -> Value:
        mutable = self._variables[op.result] = self._variable(op.operands[0])
        if (new := self.buffers.get(op.operands[1], op.operands[1])) is not mutable:
            buffer.store.emit(_whole(new), mutable, is_variable=True)
        return self._held(op.result, mutable)
