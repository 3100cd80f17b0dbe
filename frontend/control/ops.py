"""`ag.cond`, `ag.switch`, `ag.while_loop`, `ag.fori_loop`, `ag.scan` and `ag.checkpoint`.

Each traces its functions into regions of one op, even when it is called eagerly. Only under
`ag.run_functions_eagerly` do they run as plain Python.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from agog.frontend import tree
from agog.frontend.control import loop_numbers
from agog.frontend.control.bodies import Body, Environment, Writes, run, with_writes
from agog.frontend.control.branches import finish_branches
from agog.frontend.control.loop_carry import LoopCarry
from agog.frontend.control.matching import (
    as_leaf,
    as_operand,
    can_hold,
    describe,
    is_number,
    named_leaves,
    require_functions,
    type_of,
    with_tensors,
)
from agog.frontend.control.transformed import copyable
from agog.frontend.dispatch.host_numbers import unwrapped
from agog.frontend.ops.promotion import as_int, promote_types
from agog.frontend.ops.shapes.joining import stack
from agog.frontend.staging.captures.notes import converted
from agog.frontend.tensor import Array, ArrayLike, Tensor
from agog.ir import TensorType, Value, ops
from agog.ir.dtypes import boolean, i64, u64
from agog.ir.ops import FLAG, INDEX
from agog.ir.sizes import same_shape
from agog.passes import control_builders
from agog.passes.control_builders import Values
from agog.runtime.context import context
from agog.runtime.locations import user_location

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")


def _runs_in_python() -> bool:
    return context.runs_eagerly and context.trace is None


def _first_state(state: Any) -> Any:
    """The carry for a loop that runs in Python. Its numbers stay Python's until they meet a tensor."""
    return tree.map(lambda x: as_leaf(x) if isinstance(x, bool) else x, with_tensors([state])[0])


def _next_state(old: Any, new: Any) -> Any:
    """The carry after a step of a loop that runs in Python. A number in place of a tensor takes its dtype."""
    leaves, structure = tree.flatten(new)
    olds = tree.leaves(old) if structure == tree.flatten(old)[1] else leaves
    for at, (x, before) in enumerate(zip(leaves, olds, strict=True)):
        if is_number(x) and not is_number(before):
            leaves[at] = as_leaf(x, type_of(before).dtype if can_hold(type_of(before), x) else None)
    return tree.unflatten(structure, iter(leaves))


def _as_results(results: Any, state: Any) -> Any:
    """The results of a loop that ran in Python, and ended with this state, as tensors."""
    beside = [type_of(x).dtype for x in tree.leaves(state) if not is_number(x)]

    def converted(x: Any) -> Tensor:
        return as_leaf(
            x, loop_numbers.result_dtype(loop_numbers.exact_dtype(x), beside) if is_number(x) else None
        )

    return tree.map(converted, results)


def _flag(op: str, what: str, x: Any) -> Tensor:
    if not isinstance(x, Array | np.ndarray | np.generic | int | float) or type_of(x).shape:
        raise TypeError(
            f"{op}: {what} must be one bool, not {describe(x)} (at {user_location()}). Reduce it with "
            "ag.any or ag.all, or choose element by element with ag.where"
        )
    return as_operand(x, None if type_of(x) == FLAG else boolean)


def _integer(op: str, what: str, x: Any) -> Tensor:
    is_leaf = isinstance(x, Array | np.ndarray | np.generic | int)
    if not is_leaf or type_of(x).shape or not type_of(x).dtype.is_integer:
        raise TypeError(f"{op}: {what} must be one integer, not {describe(x)} (at {user_location()})")
    return as_operand(x)


def _as_index(x: Value) -> Value:
    """An integer as an int64. A huge unsigned one must not turn negative."""
    if x.dtype is u64:
        x = ops.minimum(x, i64.limits[1])
    return x if x.dtype is i64 else ops.convert(x, dtype=i64)


def _as_bound(x: Value) -> Value:
    if x.dtype is u64:
        is_huge = ops.convert(ops.less(i64.limits[1], x), dtype=i64)
        message = "fori_loop: a bound does not fit int64"
        ops.check_index(is_huge, size=1, wraps=False, message=message, is_value=True)
    return _as_index(x)


def cond(pred: ArrayLike, if_true: Callable[..., R], if_false: Callable[..., R], *operands: Any) -> R:
    """Compute `if_true(*operands) if pred else if_false(*operands)`, where `pred` may be traced.

    Both functions are traced, and only one runs.

    Args:
        pred: A scalar.
        if_true: The function to run if `pred` is true.
        if_false: The function to run otherwise.
        *operands: The arguments of either function. They may also close over tensors.

    Raises:
        TypeError: If the two results differ in structure, shapes or dtypes.

    Example:
        >>> x = ag.asarray(-3.0)
        >>> ag.cond(x > 0, lambda x: x, lambda x: -x, x)
        Tensor(3., dtype=float32)
    """
    require_functions("cond", if_true=if_true, if_false=if_false)
    flag = _flag("cond", "the predicate", pred)
    if _runs_in_python():
        return _call_in_python(if_true if flag else if_false, operands)
    branches = {"if_true": if_true, "if_false": if_false}
    return _choose("cond", branches, operands, flag, lambda x, sides: control_builders.emit_cond(x, *sides))


def switch(index: ArrayLike, branches: Sequence[Callable[..., R]], *operands: Any) -> R:
    """Compute `branches[index](*operands)`, where `index` may be traced.

    All the functions are traced, and only one runs.

    Args:
        index: An integer scalar. As in JAX it is clamped: a negative one chooses the first branch, and one
            past the end chooses the last.
        branches: A list of functions.
        *operands: The arguments of any of them. They may also close over tensors.

    Raises:
        TypeError: If two results differ in structure, shapes or dtypes.

    Example:
        >>> ag.switch(ag.asarray(1), [ag.sin, ag.negative, ag.exp], ag.asarray(3.0))
        Tensor(-3., dtype=float32)
    """
    if not isinstance(branches, Iterable):
        raise TypeError(
            f"switch: branches must be a list of functions, not {describe(branches)} (at {user_location()})"
        )
    named = {f"branches[{at}]": f for at, f in enumerate(branches)}
    if not named:
        raise ValueError(f"switch: there must be at least one branch (at {user_location()})")
    require_functions("switch", **named)
    chosen = _integer("switch", "the index", index)
    if _runs_in_python():
        return _call_in_python(list(named.values())[min(max(int(chosen), 0), len(named) - 1)], operands)
    return _choose(
        "switch", named, operands, chosen, lambda x, sides: control_builders.emit_switch(_as_index(x), sides)
    )


def _call_in_python(branch: Callable[..., R], operands: Sequence[Any]) -> R:
    result: R = tree.map(as_leaf, branch(*with_tensors(operands)))
    return result


def _choose(
    name: str,
    branches: Mapping[str, Callable[..., R]],
    operands: Sequence[Any],
    selector: Tensor,
    emit: Callable[[Value, Sequence[Callable[[], Values]]], Values],
) -> R:
    """Trace the branches, and run the op that `emit` builds from the selector and from their regions."""
    bodies = {
        label: Body(name, lambda f=f: converted(f)(*with_tensors(operands)), (), (f, *operands))
        for label, f in branches.items()
    }
    weak = finish_branches(name, bodies)
    writes = Writes(*bodies.values())

    def build(given: Values, outer: Environment) -> Values:
        sides = [functools.partial(with_writes, body, (), outer, writes) for body in bodies.values()]
        return writes.commit(emit(given[0], sides), outer)

    results, in_loop = run(name, list(bodies.values()), [selector], build), loop_numbers.current()
    shown = (in_loop.shown(x) if in_loop and at in weak else x for at, x in enumerate(results))
    result: R = tree.unflatten(tree.flatten(next(iter(bodies.values())).result)[1], shown)
    return result


def while_loop(cond: Callable[[S], ArrayLike], body: Callable[[S], S], state: S) -> S:
    """Run `while cond(state): state = body(state)` as one compiled loop, and return the last state.

    Args:
        cond: Returns a scalar that says whether to go on.
        body: Returns the next state, with the same structure, shapes and dtypes.
        state: The first state, a tree of tensors. A Python number in it takes the dtype that `body` gives it.

    Example:
        >>> ag.while_loop(lambda x: x < 100, lambda x: x * 2, 1.0)
        Tensor(128., dtype=float32)
    """
    require_functions("while_loop", cond=cond, body=body)
    loop = LoopCarry("while_loop", "state", state)

    def holds(state: S) -> Tensor:
        return _flag("while_loop", "the condition", converted(cond)(state))

    if _runs_in_python():
        state = _first_state(state)
        while holds(state):
            state = _next_state(state, body(state))
        last: S = _as_results(state, state)
        return last

    def traced(function: Callable[[S], Any]) -> Body:
        return Body(
            "while_loop", lambda *leaves: converted(function)(loop.enter(leaves)), loop.types, (cond, body)
        )

    step, outputs = loop.trace(lambda: traced(body), lambda result: result)
    step.finish(outputs, loop.types)
    test = traced(holds)
    test.finish([test.result], [FLAG])
    writes = Writes(step, test)

    def flagged(state: Values, environment: Environment) -> Values:
        return *test.emit(state, environment), *state, *writes.of(environment)

    def build(given: Values, outer: Environment) -> Values:
        def following(carried: Values) -> Values:
            state, inner = writes.split(carried[1:], outer)
            return flagged(step.emit(state, inner), inner)

        last = control_builders.emit_while(flagged(given, outer), following)[1:]
        return loop.rounded(writes.commit(last, outer))

    result: S = loop.leave(run("while_loop", [step, test], loop.tensors(), build))
    return result


def fori_loop(lower: ArrayLike, upper: ArrayLike, body: Callable[[Any, S], S], state: S) -> S:
    """Run `for i in range(lower, upper): state = body(i, state)` as one compiled loop.

    Args:
        lower: The first index: an int, or an integer scalar that may be traced.
        upper: The index to stop before. If it is not above `lower`, the body never runs.
        body: Takes the index and the state, and returns the next state, with the same structure, shapes and
            dtypes. The index has the dtype of the bounds, and is int64 if they are ints.
        state: The first state, a tree of tensors. A Python number in it takes the dtype that `body` gives it.

    Returns:
        The last state.

    Example:
        >>> ag.fori_loop(1, 5, lambda i, x: x.at[i].add(x[i - 1]), ag.ones(5))
        Tensor([1., 2., 3., 4., 5.], dtype=float32)
    """
    require_functions("fori_loop", body=body)
    bounds = _integer("fori_loop", "lower", lower), _integer("fori_loop", "upper", upper)
    dtypes = [x.dtype for x, given in zip(bounds, (lower, upper), strict=True) if not is_number(given)]
    dtype = functools.reduce(promote_types, dtypes or [i64])
    dtype = dtype if dtype.is_integer else i64
    for number in filter(is_number, (lower, upper)):
        as_operand(number, dtype)  # raises if it does not fit
    loop = LoopCarry("fori_loop", "state", state)
    if _runs_in_python():
        state = _first_state(state)
        for index in range(*map(int, bounds)):
            state = _next_state(state, body(index if dtype is i64 else as_operand(index, dtype), state))
        last: S = _as_results(state, state)
        return last

    def flat(*leaves: Tensor) -> S:
        carry = loop.enter(leaves[:-1])
        index = context.trace.numbers.shown(leaves[-1]) if dtype is i64 else as_leaf(leaves[-1], dtype)
        return converted(body)(index, carry)

    step, outputs = loop.trace(lambda: Body("fori_loop", flat, [*loop.types, INDEX], [body]), lambda x: x)
    step.finish(outputs, loop.types)
    writes = Writes(step)

    def build(given: Values, outer: Environment) -> Values:
        def following(index: Value, carried: Values) -> Values:
            state, inner = writes.split(carried, outer)
            return with_writes(step, [*state, index], inner, writes)

        start = [*given[2:], *writes.of(outer)]
        last = control_builders.emit_for(_as_bound(given[0]), _as_bound(given[1]), following, start)
        return loop.rounded(writes.commit(last, outer))

    result: S = loop.leave(run("fori_loop", [step], [*bounds, *loop.tensors()], build))
    return result


def _length(sequences: Sequence[tuple[str, Tensor]], length: Any) -> int:
    sizes = {} if length is None else {"length": as_int(unwrapped(length), "scan: length")}
    for path, x in sequences:
        if not x.shape:
            raise ValueError(
                f"scan: {path} is {describe(x)}, which has no rows (at {user_location()}). A list is a tree: "
                "to scan over its items, use ag.asarray or ag.stack"
            )
        sizes[f"len({path})"] = x._spec.type.shape[0]
    lengths = list(sizes.values())
    if not lengths or not same_shape(lengths, lengths[:1] * len(lengths)) or lengths[0] < 0:
        found = (
            ", ".join(f"{name} is {size}" for name, size in sizes.items()) or "there is neither xs nor length"
        )
        raise ValueError(f"scan: needs one number of steps, but {found} (at {user_location()})")
    if (steps := next(iter(sizes.values()))) > i64.limits[1]:
        raise OverflowError(f"scan: the length {steps} does not fit int64 (at {user_location()})")
    return steps


def _as_pair(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(
            f"scan: the body must return a pair (carry, y), not {describe(result)} (at {user_location()}). "
            "With nothing to stack, return (carry, None)"
        )
    return result[0], result[1]


def scan(
    body: Callable[[S, Any], tuple[S, Any]],
    carry: S,
    xs: Any = None,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[S, Any]:
    """Run `carry, y = body(carry, x)` for each row `x` of `xs`, as one compiled loop.

    Args:
        body: Returns the next carry, with the same structure, shapes and dtypes, and a tree `y`.
        carry: The first carry, a tree of tensors. A Python number in it takes the dtype that `body` gives it.
        xs: A tree of tensors, which are sliced along their first axis.
        length: The number of steps. It is needed only if there is no `xs`.
        reverse: Whether to go from the last row to the first. Each `y` is still in the row of its `x`.

    Returns:
        The last carry, and the `y` of every step, stacked along a new first axis.

    Example:
        >>> ag.scan(lambda total, x: (total + x, total), 0.0, ag.asarray([1.0, 2.0, 3.0]))
        (Tensor(6., dtype=float32), Tensor([0., 1., 3.], dtype=float32))
    """
    require_functions("scan", body=body)
    loop, structure = LoopCarry("scan", "carry", carry), tree.flatten(xs)[1]
    named = [(path, as_operand(x)) for path, x in named_leaves("scan", "xs", xs)]
    sequences, steps, count = [x for _, x in named], _length(named, length), len(loop.types)
    if _runs_in_python() and steps:
        return _scan_in_python(body, carry, tree.unflatten(structure, iter(sequences)), steps, reverse)

    def flat(*leaves: Tensor) -> Any:
        row = tree.unflatten(structure, iter(leaves[count:]))
        return _as_pair(converted(body)(loop.enter(leaves[:count]), row))

    rows = [TensorType(x.dtype, x._spec.type.shape[1:]) for x in sequences]

    def traced() -> Body:
        return Body("scan", flat, [*loop.types, *rows], [body], "at least once" if steps else "perhaps")

    step, outputs = loop.trace(traced, lambda result: result[0])
    ys = [y for _, y in named_leaves("scan", "y", step.result[1])]
    stacked = [type_of(y) if (number := step.number_for(y)) is None else loop.result_type(number) for y in ys]
    step.finish([*outputs, *ys], [*loop.types, *stacked])
    writes = Writes(step)

    def build(given: Values, outer: Environment) -> Values:
        def following(carried: Values, rows: Values) -> tuple[Values, Values]:
            state, inner = writes.split(carried, outer)
            outputs = step.emit([*state, *rows], inner)
            return [*outputs[:count], *writes.of(inner)], outputs[count:]

        start = [*given[:count], *writes.of(outer)]
        last, stacks = control_builders.emit_scan(following, start, given[count:], steps, bool(reverse))
        return *loop.rounded(writes.commit(last, outer)), *stacks

    results = run("scan", [step], [*loop.tensors(), *sequences], build, ("length", steps, "reverse", reverse))
    return loop.leave(results[:count]), tree.unflatten(tree.flatten(step.result[1])[1], iter(results[count:]))


def _scan_in_python(
    body: Callable[..., Any], carry: Any, xs: Any, steps: int, reverse: bool
) -> tuple[Any, Any]:
    order, ys, carry = -1 if reverse else 1, [], _first_state(carry)
    for number in range(steps)[::order]:
        following, y = _as_pair(body(carry, tree.map(operator.itemgetter(number), xs)))
        carry = _next_state(carry, following)
        ys.append(_as_results(y, carry))
    return _as_results(carry, carry), tree.map(lambda *rows: stack(rows), *ys[::order])


@copyable
def checkpoint(f: Callable[P, R]) -> Callable[P, R]:
    """Wrap `f` so that its backward pass recomputes its intermediate values, and saves only its inputs.

    That trades time for memory. `f` is traced. Its prints and writes happen once, in the forward pass.

    Example:
        >>> ag.grad(ag.checkpoint(lambda x: x * x * x))(2.0)
        Tensor(12., dtype=float32)
    """
    require_functions("checkpoint", f=f)

    @functools.wraps(f, updated=())
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if _runs_in_python():
            return f(*args, **kwargs)

        given = f, *args, *kwargs.values()
        body = Body("checkpoint", lambda: converted(f)(*args, **kwargs), (), given, "once")
        body.finish_once()
        writes = Writes(body)

        def build(_: Values, outer: Environment) -> Values:
            return writes.commit(
                control_builders.emit_checkpoint(lambda: with_writes(body, (), outer, writes)), outer
            )

        result: R = body.results_once(run("checkpoint", [body], [], build))
        return result

    return call
