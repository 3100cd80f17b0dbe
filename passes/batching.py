"""Batching, the transform behind `vmap`: rewrites a graph to run on a whole batch at once.

A value that differs across the batch is *batched*: it gets an extra first axis, and is recognised by its
changed type. Each op's rule is in its record. An op with no rule runs in a scan over the batch. Control flow
keeps its form if its predicate is not batched, and otherwise runs under a mask or in such a scan.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from agog.ir import ops
from agog.ir.dtypes import DType
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind
from agog.passes import control_builders
from agog.passes.analysis.effects import final_values, is_observable
from agog.passes.autodiff.control_flow import emit_pure_vjp, with_stacks
from agog.passes.autodiff.reverse import has_custom_rules
from agog.passes.control_builders import Values
from agog.passes.loop_forms import for_as_while
from agog.passes.memory.inplace import input_versions
from agog.passes.optimize.inline import expand, inline
from agog.passes.unpacking import emit_unpacked, is_worth_unpacking

FEWEST_UNPACKED = 8  # members. A smaller batch would not fill a vector, so unpacking gains nothing.
LARGE_ARRAY = 256  # elements for each member. An array this large is too costly to copy in each iteration.


def emit_batched(graph: Graph, arguments: Values, size: int) -> Values:
    """Emit `graph` for a batch of `size`. An argument with an extra first axis is batched, and the others are
    shared.

    Writes to Variables have the effect that they would have in a loop over the batch. In the example, only
    the first argument is batched.

    Before:

        func (%0: tensor<3xf32>, %1: tensor<3xf32>) {
          %2 = ag.multiply %0, %1 : tensor<3xf32>
          %3 = ag.reduce_sum %2 {axes = [0]} : tensor<f32>
          return %3
        }

    After:

        func (%0: tensor<5x3xf32>, %1: tensor<3xf32>) {
          %2 = ag.reshape %1 {shape = [1, 3]} : tensor<1x3xf32>
          %3 = ag.broadcast %2 {shape = [5, 3]} : tensor<5x3xf32>
          %4 = ag.multiply %0, %3 : tensor<5x3xf32>
          %5 = ag.reduce_sum %4 {axes = [1]} : tensor<5xf32>
          return %5
        }
    """
    graph = expand(graph)
    written, increments = final_values(graph), _increments(graph)
    if written.keys() != increments.keys():
        return _scan_over_batch(graph, arguments, size, written)
    # Every Variable written is a counter, such as the random stream's. Its value for each member of the batch
    # is start + index * increment, so no loop is needed.
    starts = list(arguments)
    for at, increment in increments.items():
        counter = arguments[at]
        counts = ops.convert(ops.positions((size, *counter.shape), 0), dtype=counter.dtype)
        starts[at] = ops.stretched(counter, counts.shape) + counts * increment
        ops.assign(counter, counter + _wrapped(size * increment, counter.dtype))
    return _batch(graph, starts, size)


def _wrapped(number: int, dtype: DType) -> int:
    """`number` after overflow in an integer dtype."""
    low, high = map(int, dtype.limits)
    return (number - low) % (high - low + 1) + low


def _increments(graph: Graph) -> dict[int, int]:
    """For each integer Variable that the graph only adds constants to, by input position: their sum."""
    counters = {x: (at, 0) for at, x in enumerate(graph.inputs) if x.dtype.is_integer}
    for op in graph.ops:
        if op.primitive is ops.assign and (known := counters.pop(op.operands[0], None)):
            add = op.operands[1].made_by(ops.add)
            step = ops.constant_value(add.operands[1]) if add and add.operands[0] is op.operands[0] else None
            if step is not None and 0 <= known[1] + step <= op.result.dtype.limits[1]:
                counters[op.result] = known[0], known[1] + step
    return {at: total for value, (at, total) in counters.items() if value.op is not None}


def _batched_positions(values: Values, originals: Values) -> set[int]:
    return {
        at for at, (x, original) in enumerate(zip(values, originals, strict=True)) if x.type != original.type
    }


def _scan_over_batch(graph: Graph, arguments: Values, size: int, written: dict[int, Value]) -> Values:
    """The fallback: run `graph` on each member of the batch in turn, carrying the
    Variables that it writes."""
    rows = sorted(_batched_positions(arguments, graph.inputs))
    whole = graph.with_ops(graph.ops, [*written.values(), *graph.outputs])

    def step(state: Values, given: Values) -> tuple[Values, Values]:
        own = dict(zip([*written, *rows], [*state, *given], strict=True))
        outputs = inline(whole, [own.get(at, x) for at, x in enumerate(arguments)])
        return outputs[: len(state)], outputs[len(state) :]

    variables = [arguments[at] for at in written]
    state, outputs = control_builders.emit_scan(step, variables, [arguments[at] for at in rows], size)
    for variable, value in zip(variables, state, strict=True):
        ops.assign(variable, value)
    return outputs


def _op_in_scan(op: Operation, operands: Values, size: int) -> Values:
    alone = control_builders.region(
        control_builders.types_of(op.operands), lambda x: op.primitive.emit(*x, **op.attrs).results
    )
    return _scan_over_batch(alone, operands, size, {})


def _batch(graph: Graph, arguments: Values, size: int) -> Values:
    renamed: dict[Value, Value] = {}

    def visit(op: Operation, operands: Values) -> Values | None:
        primitive, batched = op.primitive, _batched_positions(operands, op.operands)
        # Even with no batched operand, a custom rule may close over a batched value, and it must get each
        # member's gradient separately.
        if primitive is ops.custom_gradient:
            return _custom_gradient(op, operands, size, renamed)
        if not batched and not has_custom_rules(*op.regions):
            return None
        if primitive is ops.assign:  # of a counter
            return operands[1:]
        if primitive.kind is Kind.CONTROL:
            return _control(op, operands, size)
        if primitive is ops.vjp:
            return _vjp(op, operands, size)
        if primitive.kind is Kind.ELEMENTWISE:
            return [ops.over_leading_axes(op, size, *operands)]
        if primitive.batching is not None:
            found = primitive.batching(op, size, *operands)
            return [found] if isinstance(found, Value) else found
        return _op_in_scan(op, operands, size)

    return inline(expand(graph), arguments, visit=visit, renamed=renamed)


def _batch_all(graph: Graph, arguments: Values, size: int) -> Values:
    """As `_batch`, with the extra axis on every output."""
    outputs = _batch(graph, arguments, size)
    return [
        ops.with_batch_axis(x, original, size) for x, original in zip(outputs, graph.outputs, strict=True)
    ]


def _custom_gradient(op: Operation, operands: Values, size: int, renamed: dict[Value, Value]) -> Values:
    """Batch an `ag.custom_gradient`. Its new rule traces the old one for a single member, and batches that.

    The gradient of an argument that the batch shares is summed over the members.
    """
    rule, count = op.attrs["rule"], len(op.results)
    arguments = op.operands[count : count + op.attrs["arity"]]

    def trace(gradients: Sequence[Value | None], find: Callable[[Value], Value]) -> list[Value | None]:
        read: dict[Value, Value] = {}

        def add_read(value: Value) -> Value:
            return read.get(value) or read.setdefault(value, single.add_input(rule.find(value).type))

        with Graph() as single:
            pairs = zip(gradients, op.results, strict=True)
            pulled = rule.trace([given and single.add_input(x.type) for given, x in pairs], add_read)
        single.outputs = list(filter(None, pulled))
        if final_values(single):
            raise ValueError(f"under vmap, the gradient rule of {rule.name} cannot write a Variable")
        found = iter(_batch_all(single, [*filter(None, gradients), *map(find, read)], size))
        return [
            x and (ops.reduce_sum(next(found), axes=(0,)) if renamed[each].type == x.type else next(found))
            for x, each in zip(pulled, arguments, strict=True)
        ]

    results = [
        ops.with_batch_axis(x, original, size) for x, original in zip(operands, op.results, strict=False)
    ]
    attrs = {**op.attrs, "rule": ops.CustomRule(rule.name, trace, (*rule.renamings, renamed), rule.is_linear)}
    return ops.custom_gradient.emit(*results, *operands[count:], **attrs).results


def _vjp(op: Operation, operands: Values, size: int) -> Values:
    """The VJP of the batched region. Each member gets its own copy of the inputs that need gradients."""
    body, wanted, count = op.attrs["body"], op.attrs["wanted"], len(op.attrs["body"].inputs)
    if not _batched_positions(operands[:count], op.operands[:count]) and with_stacks(op):
        # Only the cotangents are batched, as for a Jacobian. One forward pass can then serve them all, if it
        # stacks its residuals. An undo log can be read only once.
        (pure,), free = control_builders.closed([], lambda _: emit_pure_vjp(op))
        return _batch(pure, list(map(dict(zip(op.operands, operands, strict=True)).__getitem__, free)), size)
    given = [
        ops.with_batch_axis(x, original, size) if at in wanted or at >= count else x
        for at, (x, original) in enumerate(zip(operands, op.operands, strict=True))
    ]
    batched = control_builders.region(
        control_builders.types_of(given[:count]), lambda x: _batch_all(body, x, size)
    )
    return ops.vjp.emit(*given, **op.attrs | {"body": batched}).results


def _control(op: Operation, operands: Values, size: int) -> Values:
    """Batch a control-flow op. A carried value that becomes batched in the body is batched from the start,
    so this iterates to a fixed point."""
    is_plain = all(map(ops.can_defer, op.regions))
    if is_plain and size >= FEWEST_UNPACKED and ops.is_loop(op) and is_worth_unpacking(op):
        types = control_builders.types_of(op.operands)
        return _batch(control_builders.region(types, functools.partial(emit_unpacked, op)), operands, size)
    inputs, carried = _batched_positions(operands, op.operands), set(range(ops.carried(op)))
    while inputs.isdisjoint(ops.deciding_positions(op)):
        bodies = [_batched_region(graph, inputs, size) for graph in op.regions]
        outputs = (inputs & carried).union(
            *(_batched_positions(x.outputs, op.regions[0].outputs) for x in bodies)
        )
        if is_plain and ops.is_loop(op) and _copies_its_arrays(op, bodies[0], size):
            return _op_in_scan(op, operands, size)
        if outputs & carried <= inputs:
            return _uniform_control(op, operands, size, bodies, inputs, outputs)
        inputs |= outputs & carried
    # The predicate is batched. A masked-out member has a gradient of zero, which a custom rule could turn
    # into anything, and effects cannot be masked at all.
    if not size or any(map(is_observable, op.regions)) or has_custom_rules(*op.regions):
        return _op_in_scan(op, operands, size)
    if op.primitive is ops.cond:
        return _both_branches(op, operands, size)
    if not _is_cheap_to_mask(op.attrs["body"]):
        return _op_in_scan(op, operands, size)
    if op.primitive is ops.for_loop:
        types = control_builders.types_of(op.operands)
        return _batch(control_builders.region(types, functools.partial(for_as_while, op)), operands, size)
    return _in_lockstep(op, operands, size)


def _copies_its_arrays(loop: Operation, batched: Graph, size: int) -> bool:
    """Whether the batched body rewrites all of a large array that one member only updates in place. It does
    where members take different paths through the update, since it then selects or stacks their results."""
    body, versions = loop.attrs["body"], input_versions(loop.attrs["body"])
    arrays = {
        ops.stacked(x.type, size)
        for at, x in enumerate(body.outputs[: ops.carried(loop)])
        if x.type.size >= LARGE_ARRAY and versions.get(x) == at and x is not body.inputs[at]
    }
    inside = ops.all_ops(batched) if arrays and size else ()
    merging = (
        op
        for op in inside
        if op.primitive is ops.select or (op.primitive is ops.scan and not ops.carried(op))
    )
    return any(x.type in arrays for op in merging for x in op.results)


def _batched_region(graph: Graph, inputs: set[int], size: int) -> Graph:
    types = [ops.stacked(x.type, size) if at in inputs else x.type for at, x in enumerate(graph.inputs)]
    return control_builders.region(types, lambda arguments: _batch(graph, arguments, size))


def _swapped(x: Value) -> Value:
    return ops.transpose(x, axes=(1, 0, *range(2, len(x.shape))))


def _uniform_control(
    op: Operation, operands: Values, size: int, bodies: Sequence[Graph], inputs: set[int], outputs: set[int]
) -> Values:
    """The predicate is not batched, so the whole batch takes one path. Emit the same
    op, with batched regions."""
    for body in bodies:
        with body:
            pairs = enumerate(zip(body.outputs, op.regions[0].outputs, strict=True))
            body.outputs = [
                ops.with_batch_axis(x, original, size) if at in outputs else x for at, (x, original) in pairs
            ]
    new = list(operands)
    for at in inputs:
        new[at] = (
            _swapped(new[at])
            if ops.is_sequence(op, at)
            else ops.with_batch_axis(new[at], op.operands[at], size)
        )
    first_stack = ops.carried(op) if op.primitive is ops.scan else len(op.results)
    results = ops.emit_like(op, new, bodies).results
    return [_swapped(x) if at in outputs and at >= first_stack else x for at, x in enumerate(results)]


def _where(mask: Value, chosen: Value, other: Value) -> Value:
    return ops.select(ops.spread(mask, chosen.shape, tuple(range(1, len(chosen.shape)))), chosen, other)


def _first(mask: Value) -> Value:
    """The index of the first true element, or the length if there is none."""
    return ops.reduce_min(ops.select(mask, ops.positions(mask.shape, 0), mask.shape[0]), axes=(0,))


def _run_masked(mask: Value, first: Value, graph: Graph, arguments: Values) -> Values:
    """Run a region on the whole batch, of which only the members in `mask` matter.

    The others borrow the inputs of member `first`, which is in the mask. So they fail no check, enter no
    endless loop, and put no NaN in a gradient.
    """
    own = list(arguments)
    for at in _batched_positions(arguments, graph.inputs):
        borrowed = ops.stop_gradient(control_builders.row(own[at], first))
        own[at] = _where(mask, own[at], ops.stretched(borrowed, own[at].shape))
    return _batch_all(graph, own, mask.shape[0])


def _both_branches(op: Operation, operands: Values, size: int) -> Values:
    """A cond with a batched predicate: run each branch that some member takes, and
    select between the results."""

    def unused() -> Values:
        return [ops.constant(type=ops.stacked(x.type, size), value=0) for x in op.results]

    sides = []
    for mask, graph in zip((operands[0], ops.invert(operands[0])), op.regions, strict=True):
        first = _first(mask)
        run = functools.partial(_run_masked, mask, first, graph, operands)
        sides.append(control_builders.emit_cond(ops.less(first, size), run, unused))
    return [_where(operands[0], *pair) for pair in zip(*sides, strict=True)]


def _is_cheap_to_mask(body: Graph) -> bool:
    """Whether an iteration costs about as much as masking the whole state does.

    One that touches a few elements of a large state costs far less. One with inner loops would wait for the
    slowest member each time.
    """
    return not any(ops.is_loop(op) or _touches_part(op) or op.has_effect for op in ops.all_ops(body))


def _touches_part(op: Operation) -> bool:
    return op.primitive.updates_part or (op.primitive.reads_part and op.primitive.kind is not Kind.VIEW)


def _in_lockstep(op: Operation, operands: Values, size: int) -> Values:
    """A while loop with a batched predicate: all members iterate until the last is done, and those that
    are done keep their state."""
    count = ops.carried(op)

    def flagged(state: Values) -> Values:
        return ops.reduce_max(state[0], axes=(0,)), *state

    def step(loop: Values) -> Values:
        _, *state = loop
        stepped = _run_masked(state[0], _first(state[0]), op.attrs["body"], [*state, *operands[count:]])
        return flagged([_where(state[0], new, old) for new, old in zip(stepped, state, strict=True)])

    start = [
        ops.with_batch_axis(x, original, size) for x, original in zip(operands, op.results, strict=False)
    ]
    return control_builders.emit_while(flagged(start), step)[1:]
