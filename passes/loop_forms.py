"""Rewrites one kind of loop as another, for the transforms and passes that handle only some kinds."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from agog.ir import ops
from agog.ir.graph import Operation, Value
from agog.ir.primitive import Primitive
from agog.ir.types import TensorType
from agog.passes.control_builders import Values, emit_for, emit_scan, repeat_while, row, with_row
from agog.passes.optimize.inline import inline
from agog.passes.rewriting import use_counts


def for_as_while(loop: Operation, operands: Values) -> Values:
    """Emit a counted loop, on these operands, as a while loop that carries its index."""
    count, is_reversed = ops.carried(loop), loop.attrs["reverse"]
    lower, upper, *invariant = operands[count:]

    def step(state: Values) -> Values:
        index = state[0] - 1 if is_reversed else state[0]
        following = inline(loop.attrs["body"], [*state[1:], index, upper, *invariant])
        return index if is_reversed else index + 1, *following

    if is_reversed:
        return repeat_while(lambda state: ops.less(lower, state[0]), step, [upper, *operands[:count]])[1:]
    return repeat_while(lambda state: ops.less(state[0], upper), step, [lower, *operands[:count]])[1:]


def for_as_scan(loop: Operation) -> Values | None:
    """Emit a counted loop as a scan that carries its index. None unless its bounds are constants.

    An array that the loop only fills, a row at each step, becomes a stacked output.
    """
    body, count, is_reversed = loop.attrs["body"], ops.carried(loop), loop.attrs["reverse"]
    lower, upper = map(ops.constant_value, ops.bounds_of(loop))
    if lower is None or upper is None or lower >= upper:
        return None
    filled = {at: x for at in range(count) if (x := _new_row(loop, at, lower, upper))}
    carried = [at for at in range(count) if at not in filled]
    rows = body.with_ops(body.ops, [*(body.outputs[at] for at in carried), *filled.values()])

    def step(state: Values, _: Values) -> tuple[Values, Values]:
        own = dict(zip([count, *carried], state, strict=True))
        outputs = inline(rows, [own.get(at, x) for at, x in enumerate(loop.operands)])
        return [state[0] + (-1 if is_reversed else 1), *outputs[: len(carried)]], outputs[len(carried) :]

    start = [ops.index_constant(upper - 1 if is_reversed else lower), *(loop.operands[at] for at in carried)]
    state, stacks = emit_scan(step, start, (), upper - lower, is_reversed)
    results, span = dict(zip(carried, state[1:], strict=True)), ops.Span(0, upper - lower)
    for at, x in zip(filled, stacks, strict=True):
        x = ops.reshape(x, shape=(upper - lower, *x.shape[2:]))
        results[at] = ops.update_slice(loop.operands[at], x, ops.index_constant(lower), spans=(span,))
    return [results[at] for at in range(count)]


def _new_row(loop: Operation, position: int, lower: int, upper: int) -> Value | None:
    """The `y` in `array[index] = y`, if that is all that the body does with a carried array, and the index is
    always in bounds."""
    body = loop.attrs["body"]
    array, update = body.inputs[position], body.outputs[position].made_by(ops.update_slice)
    if update is None or update.attrs["spans"] != (ops.Span(0, 1),) or update.operands[0] is not array:
        return None
    index, check = update.operands[2], update.operands[2].made_by(ops.check_index)
    uses = use_counts(body)
    is_own_row = (check.operands[0] if check else index) is body.inputs[ops.carried(loop)]
    is_unread = uses[array] == uses[update.result] == 1
    return update.operands[1] if is_own_row and is_unread and lower >= 0 and upper <= array.shape[0] else None


def scan_as_for(scan: Operation, operands: Values, new_tensor: Callable[[TensorType], Value]) -> Values:
    """Emit a scan as a counted loop, which fills tensors from `new_tensor` with the stacked outputs."""
    body, count, length = scan.attrs["body"], ops.carried(scan), scan.attrs["length"]

    def with_a_row(type: TensorType) -> TensorType:
        """An empty stack is padded to one row, so that a scan of length 0 lowers like any other."""
        return type._replace(shape=(length or 1, *type.shape[1:]))

    def padded(sequence: Value) -> Value:
        type = with_a_row(sequence.type)
        if (number := ops.constant_value(sequence)) is not None:
            return ops.constant(type=type, value=number)
        cut = sequence.made_by(ops.take_slice)  # as are the results of another such scan
        return cut.operands[0] if cut and cut.operands[0].type == type else new_tensor(type)

    given = [padded(x) if ops.is_sequence(scan, at) and not length else x for at, x in enumerate(operands)]

    def step(index: Value, state: Values) -> Values:
        def read(x: Value, like: Value) -> Value:
            if x.type == like.type:
                return x
            return row(x, index) if (terms := progression(x)) is None else index * terms[1] + terms[0]

        outputs = inline(body, [*state[:count], *map(read, given[count:], body.inputs[count:])])
        stacks = zip(state[count:], outputs[count:], strict=True)
        return *outputs[:count], *(with_row(x, index, y) for x, y in stacks)

    start = [*operands[:count], *(new_tensor(with_a_row(x.type)) for x in scan.results[count:])]
    zero = ops.index_constant(0)
    results = list(emit_for(zero, ops.index_constant(length), step, start, scan.attrs["reverse"]))
    if not length:
        results[count:] = [ops.take_slice(x, zero, spans=(ops.Span(0, 0),)) for x in results[count:]]
    return results


def progression(x: Value) -> tuple[int, int] | None:
    """The first element and the step of a vector that `ag.arange` made, or None for any other tensor."""
    first, factor = 0, 1
    if (add := x.made_by(ops.add)) and (number := ops.constant_value(add.operands[1])) is not None:
        x, first = add.operands[0], number
    if (product := x.made_by(ops.multiply)) and (
        number := ops.constant_value(product.operands[1])
    ) is not None:
        x, factor = product.operands[0], number
    iota = x.made_by(ops.iota)
    return (first, factor) if iota and iota.attrs["steps"] == (1,) else None


class _Counting(NamedTuple):
    """How a while loop counts: the carried value at `position` moves by `step`, 1 or -1, towards `limit`."""

    position: int
    step: int
    limit: Value  # a value from outside the loop, or a constant in it
    test: Primitive


def _counting(loop: Operation) -> _Counting | None:
    body, count = loop.attrs["body"], ops.carried(loop)
    test = body.outputs[0].made_by(ops.less) or body.outputs[0].made_by(ops.less_equal)
    if test is None or test.operands[0].type != ops.INDEX:
        return None
    fixed = {x: loop.operands[at] for at, x in enumerate(body.inputs) if at >= count or body.outputs[at] is x}
    for step, (counter, limit) in (1, test.operands), (-1, test.operands[::-1]):
        if counter in body.outputs and (limit in fixed or limit.made_by(ops.constant)):
            at = body.outputs.index(counter)
            if _increment(counter, body.inputs[at]) == step:
                return _Counting(at, step, fixed.get(limit, limit), test.primitive)
    return None


def _increment(new: Value, old: Value) -> int | None:
    """`new - old`, if `new` is `old` plus or minus a constant."""
    op = new.made_by(ops.add) or new.made_by(ops.subtract)
    if op is not None and op.operands[0] is old and (number := ops.constant_value(op.operands[1])):
        return int(number if op.primitive is ops.add else -number)
    return None


def while_as_for(loop: Operation) -> Values | None:
    """Emit a counted loop for a while loop such as `while i < n: i += 1`. None if it is of another form."""
    if (counting := _counting(loop)) is None:
        return None
    (position, step, limit, test), flag, count = counting, loop.operands[0], ops.carried(loop)
    start, is_inclusive = loop.operands[position], test is ops.less_equal
    constants = [ops.constant_value(x) for x in (start, limit)]
    can_shift = constants[0] is not None and abs(constants[0]) < 1 << 62  # Adding one cannot overflow.
    first_test = flag.made_by(test)
    is_tested = first_test is not None and all(map(_is_same, first_test.operands, (start, limit)[::step]))
    if not (can_shift or (is_tested and not is_inclusive)):
        return None
    # The index lies between `begin` and `end`, and the counter is the index plus `shift`.
    end = limit if constants[1] is None else ops.index_constant(constants[1])
    begin = start if constants[0] is None else ops.index_constant(constants[0] - step * is_inclusive)
    shift = int(is_inclusive == (step > 0))
    farther = ops.maximum if step > 0 else ops.minimum
    if not is_tested:  # The flag alone decides on the first step.
        end = ops.select(flag, farther(end, begin + step), begin)
    others = [at for at in range(1, count) if at != position]

    def body(index: Value, state: Values) -> Values:
        own = {0: ops.constant(type=ops.FLAG, value=True), position: index + 1 if shift else index}
        own.update(zip(others, state, strict=True))
        outputs = inline(loop.attrs["body"], [own.get(at, x) for at, x in enumerate(loop.operands)])
        return [outputs[at] for at in others]

    lower, upper = (begin, end)[::step]
    results = dict(
        zip(others, emit_for(lower, upper, body, [loop.operands[at] for at in others], step < 0), strict=True)
    )
    results |= {
        0: ops.constant(type=ops.FLAG, value=False),
        position: farther(begin, end) + step * is_inclusive,
    }
    return [results[at] for at in range(count)]


def _is_same(x: Value, y: Value) -> bool:
    return x is y or (ops.constant_value(x) is not None and ops.constant_value(x) == ops.constant_value(y))
