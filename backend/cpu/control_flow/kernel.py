"""Emits a control-flow kernel from its graph in the `scalar` dialect, one op at a time."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import POINTER, c_int64, c_void_p
from typing import Any

from agog.backend.builder import Builder, Local, Pointer, Routine, Value
from agog.backend.cpu.nests.tiles import PARAMETERS
from agog.backend.cpu.spec import ControlFlowCode
from agog.backend.scalar import RULES
from agog.backend.target import POLL_NANOSECONDS, Runner
from agog.ir import Graph, Operation, ops, scalar, stack
from agog.ir import Value as Name
from agog.ir.dtypes import i64, u8

# The most instructions with no branch between them. LLVM's instruction selection is quadratic in that.
LONGEST_RUN = 1500


def control_flow_kernel(name: str, code: ControlFlowCode) -> Routine:
    """The kernel finds each buffer once, and passes the addresses to a function that holds the code."""
    count = sum(x.type.strides is not None for x in code.graph.inputs)

    def body(k: Builder, *arguments: Any) -> None:
        *buffers, slots, params, begin, end = arguments
        numbers = [(params + at).to(x.dtype).load() for at, x in enumerate(code.graph.inputs[count:])]
        _Emitter(k, slots, [begin, end], code.graph).emit([*buffers, *numbers])

    parameters: tuple[Any, ...] = (*[c_void_p] * count, POINTER(c_void_p), POINTER(c_int64), i64, i64)
    inner = Routine(f"{name}_body", None, parameters, body, unaliased=code.unaliased)

    def kernel(k: Builder, slots: Pointer, params: Pointer, begin: Value, end: Value, _: Pointer) -> None:
        buffers = [slots[params[2 * at]] + params[2 * at + 1] for at in range(count)]
        inner(k, *buffers, slots, params + 2 * count, begin, end)

    return Routine(name, None, PARAMETERS, kernel)


class _Emitter:
    def __init__(self, k: Builder, slots: Pointer, tasks: list[Value], graph: Graph) -> None:
        self._tasks = tasks
        self.k, self._slots, self._graph, self._runner = k, slots, graph, slots[0].to(Runner)
        self._values: dict[Name, Any] = {}
        self._until_poll = k.local(i64, POLL_NANOSECONDS)
        # The stack's top stays in a register, and is written back whenever the runner could see it.
        uses_stack = any(op.name.startswith("stack.") for op in ops.all_ops(graph))
        self._top = k.local(c_void_p, self._runner.stack.top) if uses_stack else None
        counted = (op.attrs["counter"] for op in ops.all_ops(graph) if op.primitive is scalar.count)
        self._counters = {number: k.local(i64, 0) for number in dict.fromkeys(counted)}

    def emit(self, arguments: Sequence[Value | Pointer]) -> None:
        self._block(self._graph, arguments)
        if self._top:
            self._runner.stack.top = self._top.value
        for number, counter in self._counters.items():  # Other threads may have shares of the same loop.
            (self._table + number).atomic("add", counter.value)

    def _block(self, graph: Graph, arguments: Sequence[Value | Pointer]) -> list[Value]:
        k, values = self.k, self._values
        values.update(zip(graph.inputs, arguments, strict=True))
        for op in graph.ops:
            if k.straight_run > LONGEST_RUN:
                with k.when(self._runner.error[0] != 0, likely=False):  # Never, but LLVM cannot know that.
                    k.pause()
            results = self._op(op, *[values[x] for x in op.operands])
            values.update(zip(op.results, results if isinstance(results, list) else [results], strict=False))
        return [values[x] for x in graph.outputs]

    def _op(self, op: Operation, *operands: Any) -> Any:
        k, attrs = self.k, op.attrs
        if rule := RULES.get(op.primitive):
            return rule(*operands, **attrs)
        match op.primitive:
            case ops.constant:
                return k.constant(op.result.dtype, attrs["value"])
            case ops.literal:
                return k.vector([k.constant(op.result.dtype, x) for x in attrs["values"].array.tolist()])
            case scalar.alloca:
                return k.array(u8, op.result.type.nbytes)
            case scalar.load:
                base, offset = operands[0].to(op.result.dtype), operands[1]
                return (
                    base.gather(offset)
                    if offset.lanes > 1
                    else base.inside(offset).load(0, op.result.type.size)
                )
            case scalar.store:
                x, base, offset = operands
                return base.to(x.dtype).inside(offset).store(0, x)
            case scalar.shuffle:
                return _shuffle(attrs["lanes"], *operands)
            case scalar.muladd:
                return Value.muladd(*operands)
            case scalar.check:
                return self._check(attrs["wraps"], *operands)
            case scalar.clamp:
                index, extent, low, high = operands
                return (index < 0).select(index + extent, index).maximum(low).minimum(high)
            case scalar.for_loop:
                return self._for(op, *operands)
            case scalar.while_loop:
                return self._while(op, operands)
            case scalar.branch:
                return self._branch(op, *operands)
            case scalar.tasks:
                return self._tasks
            case scalar.steps:
                with k.loop(attrs["first"], attrs["first"] + attrs["count"]) as number:
                    return self._ask_runner(self._runner.run_step, number)
            case scalar.window:
                slot, base, distance = operands
                self._slots[slot] = self._slots[base] + distance
                return None
            case scalar.poll:
                return self._poll(*operands)
            case scalar.probes:
                self._table = self._slots[operands[0]].to(i64)
                return None
            case scalar.clock:
                return k.call(self._table.to(c_void_p)[0], i64)
            case scalar.count:
                self._counters[attrs["counter"]].value += operands[0]
                return None
        return self._on_stack(op, *operands)

    def _locals(self, values: Sequence[Value]) -> list[Local]:
        return [self.k.local(x.dtype, x, x.lanes) for x in values]

    def _for(self, op: Operation, lower: Value, upper: Value, *start: Value) -> list[Value]:
        is_reversed = op.attrs["reverse"]
        counter, *state = self._locals([upper if is_reversed else lower, *start])
        with self.k.repeat() as loop:
            loop.leave_if(counter.value <= lower if is_reversed else counter.value >= upper)
            index = counter.value - 1 if is_reversed else counter.value
            _assign(state, self._block(op.attrs["body"], [index, *_read(state)]))
            counter.value = index if is_reversed else index + 1
        return _read(state)

    def _while(self, op: Operation, start: Sequence[Value]) -> list[Value]:
        state = self._locals(start)
        with self.k.repeat() as loop:
            loop.leave_if(~state[0].value)
            _assign(state, self._block(op.attrs["body"], _read(state[1:])))
        return _read(state[1:])

    def _branch(self, op: Operation, flag: Value) -> list[Value]:
        results = [self.k.local(x.dtype, 0, x.type.size) for x in op.results]
        with self.k.branch(flag) as sides:
            for side, region in zip(sides, op.regions, strict=True):
                with side:
                    _assign(results, self._block(region, ()))
        return _read(results)

    def _check(self, wraps: bool, index: Value, size: Value, code: Value) -> Value:
        """An index in bounds costs one comparison, since a negative one is huge when it is unsigned."""
        k, (result,) = self.k, self._locals([index])
        with k.when((index.as_bits("uint") >= size.as_bits("uint")).any(), likely=False):
            is_outside = (index < (-size if wraps else 0)) | (index >= size)
            with k.when(is_outside.any(), likely=False):
                error = self._runner.error
                error[0] = code
                for lane in reversed(range(index.lanes)):
                    error[1] = is_outside.lane(lane).select(index.lane(lane), error[1])
                k.ret()
            result.value = (index < 0).select(index + size, index)
        return _read([result])[0]

    def _poll(self, nanoseconds: Value) -> None:
        self._until_poll.value -= nanoseconds
        with self.k.when(self._until_poll.value < 0, likely=False):
            self._until_poll.value = POLL_NANOSECONDS
            self._ask_runner(self._runner.poll)

    def _ask_runner(self, function: Pointer, *arguments: Value) -> None:
        if self._top:
            self._runner.stack.top = self._top.value
        self.k.call(function, None, self._runner, *arguments)
        with self.k.when(self._runner.error[0] != 0, likely=False):
            self.k.ret()
        if self._top:
            self._top.value = self._runner.stack.top

    def _on_stack(self, op: Operation, *operands: Value) -> Value | None:
        assert self._top is not None
        top: Pointer = self._top.value
        match op.primitive:
            case scalar.reserve:
                with self.k.when(self._runner.stack.end.address - top.address < operands[0], likely=False):
                    self._ask_runner(self._runner.grow, *operands)
            case stack.push:
                top.store_unaligned(*operands)
                self._top.value = top + op.operands[0].type.nbytes
            case stack.pop:
                self._top.value = top = top + -op.result.type.nbytes
                return top.to(op.result.dtype).load(0, op.result.type.size)
            case stack.height:
                height: Value = top.address - self._runner.stack.base.address
                return height
            case stack.seek:
                self._top.value = self._runner.stack.base + operands[0]
        return None


def _read(variables: Sequence[Local]) -> list[Value]:
    return [x.value for x in variables]


def _assign(variables: Sequence[Local], values: Sequence[Value]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.value = value


def _shuffle(lanes: Sequence[int], *parts: Value) -> Value:
    width = parts[0].lanes
    if len(lanes) == 1:
        return parts[lanes[0] // width].lane(lanes[0] % width)
    if width > 1:
        return parts[0].shuffle(lanes, *parts[1:])
    return parts[0].splat(len(lanes)) if len(parts) == 1 else parts[0].k.vector([parts[at] for at in lanes])
