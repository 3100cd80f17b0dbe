"""`ag.odeint`: checks its arguments, traces the user's function, and gives the solution its derivatives.

Derivatives are those of the solver's own steps, so they exist in both modes and to any order. But steps
that suit a solution may be far too long for its derivatives, as they are at an equilibrium. So derivatives
come from a second solve, whose steps also keep a tangent in a generic direction accurate. Each of the two is
compiled only if something uses it.

A higher derivative of that loop is taken through its JVP, which carries the tangents of that tangent too. The
op `ag.tangent_error` then gives their error, so the steps keep those accurate as well.

`jumps.py` finds the derivatives that would be wrong because `f` is discontinuous, and those raise an error.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from agog.frontend import tree
from agog.frontend.control.bodies import Body, Environment, run
from agog.frontend.control.matching import (
    Mismatch,
    as_operand,
    describe,
    is_number,
    named_leaves,
    require_functions,
    require_leaf,
    type_of,
    with_tensors,
)
from agog.frontend.ops.creation import asarray
from agog.frontend.ops.promotion import inexact, kind_order, promote_types
from agog.frontend.science.dormand_prince import (
    Field,
    Limits,
    Sensitivity,
    as_dtype,
    broadcast,
    checksum,
    detached,
    integrate,
    irregular,
)
from agog.frontend.science.jumps import JumpMonitor, Switches
from agog.frontend.science.real_parts import from_real_parts, real_parts
from agog.frontend.staging.captures.notes import converted
from agog.frontend.tensor import ArrayLike, Tensor
from agog.ir import Graph, Operation, TensorType, Value, errors, ops
from agog.ir.dtypes import DType, f64, i64
from agog.passes.analysis.effects import unobservable
from agog.passes.autodiff.forward import emit_jvp
from agog.passes.control_builders import Values, closed, region, row, types_of
from agog.passes.optimize.inline import expand, inline
from agog.passes.rewriting import everywhere, rewrite_graph
from agog.runtime.context import settings
from agog.runtime.locations import user_location

_SMALL = 0.01  # A smaller input gets a tangent of about 1, since one of its own size could be below `atol`.
_HUGE = 1e30  # A larger tangent counts as infinite. Sums of smaller ones still fit float32.
_REFUSALS = {  # by the order of the derivative
    1: "odeint: f jumps at a place that depends on what is being differentiated, and the derivative would "
    "miss that. Solve up to the jump and start again from there, or smooth it. To hold it still, use "
    "ag.stop_gradient in its condition",
    2: "odeint: f has a kink at a place that depends on what is being differentiated, and the second "
    "derivative would miss that. Solve up to the kink and start again from there, or smooth it",
}


def odeint(
    f: Callable[..., Any],
    y0: Any,
    times: ArrayLike,
    *args: Any,
    rtol: ArrayLike = 1.4e-8,
    atol: ArrayLike = 1.4e-8,
    mxstep: ArrayLike = 1_000_000,
    hmax: ArrayLike = math.inf,
) -> Any:
    """Solve `dy/dt = f(y, t, *args)` by the adaptive Dormand-Prince method, which suits non-stiff equations.

    The solution has derivatives in `y0`, `times`, `args` and all that `f` closes over. If it blows up, turns
    NaN, or needs a step that is too small or too many, it is NaN from there on, and so are its gradients.

    Args:
        f: Returns the derivative of the state, a tree like `y0`. It is traced, and cannot write Variables.
        y0: The state at `times[0]`: a tree of real or complex tensors. A list is a tree too.
        times: A vector of finite times, which never decrease or never increase. `f` is not evaluated
            outside their range.
        *args: Further arguments of `f`.
        rtol: The error of each step, in each element `y`, is held to `atol + rtol * abs(y)`. It is raised
            to four times the epsilon of the dtype, if it is less.
        atol: See `rtol`. Lower it for a state whose elements are tiny.
        mxstep: The most steps to try between two of the times.
        hmax: The longest step. Set it if a step could pass over a brief pulse in `f`.

    Returns:
        A tree like `y0`, whose leaves have a new first axis for the times.

    Raises:
        ValueError: If the times are out of order or not finite, or an option is negative. Or from a
            derivative, if the solution crosses a jump in `f` that would move. For a second derivative, a
            kink counts too.

    Example:
        >>> ys = ag.odeint(lambda y, t, rate: -rate * y, 1.0, [0.0, 1.0, 2.0], 0.5)
        >>> ys.numpy().round(4)
        array([1.    , 0.6065, 0.3679], dtype=float32)
    """
    require_functions("odeint", f=f)
    leaves, structure = [x for _, x in named_leaves("odeint", "y0", y0)], tree.flatten(y0)[1]
    clock = _real("times", times, rank=1)
    limits = [_real(name, x, 0) for name, x in zip(Limits._fields, (rtol, atol, mxstep, hmax), strict=True)]
    if not leaves or not clock.shape[0]:
        raise ValueError(f"odeint: {'times' if leaves else 'y0'} is empty (at {user_location()})")
    others, layout = tree.flatten(args)
    default = _widest_float([*leaves, times, *others])
    start = [_as_state(x, default) for x in leaves]
    types = [x._spec.type._replace(dtype=x.dtype.wide) for x in start]
    real = _widest_float(start).wide
    # As operands, floats that change from call to call leave the program as it is.
    floats = {at: as_operand(x, real) for at, x in enumerate(others) if is_number(x) and isinstance(x, float)}

    def flat(time: Tensor, *given: Tensor) -> Any:
        own = dict(zip(floats, given[len(start) :], strict=True))
        rest = tree.unflatten(layout, (own.get(at, x) for at, x in enumerate(others))) if own else args
        state = tree.unflatten(structure, iter(given))
        slope = converted(f)(state, time, *with_tensors(rest))
        if type(slope) in (list, tuple) and type(state) in (Tensor, list, tuple):  # as SciPy's users write it
            return asarray(slope) if isinstance(state, Tensor) else type(state)(slope)
        return slope

    time = TensorType(_widest_float([*start, times]).wide, ())
    body = Body("odeint", flat, [time, *types, *map(type_of, floats.values())], (f, *args), "at least once")
    body.finish(_slopes(tree.unflatten(structure, iter(start)), body.result), types)
    if body.written:
        raise ValueError(
            "odeint: f cannot write a Variable or draw from the global random stream, since it is evaluated "
            f"at trial points (at {user_location()})"
        )

    def build(given: Values, outer: Environment) -> Values:
        options, state, numbers = given[1:5], given[5 : 5 + len(start)], given[5 + len(start) :]
        wide = [as_dtype(x, x.dtype.wide) for x in state]
        found = _solution(
            body.graph, wide, given[0], body.arguments(numbers, outer), Limits(*detached(options))
        )
        return [as_dtype(x, first.dtype) for x, first in zip(found, state, strict=True)]

    results = run("odeint", [body], [clock, *limits, *start, *floats.values()], build, recipe=())
    return tree.unflatten(structure, iter(results))


def _real(name: str, x: Any, rank: int) -> Tensor:
    """An argument as float64."""
    if not isinstance(x, list | tuple | range):
        require_leaf("odeint", name, x)
    own = as_operand(x, f64 if isinstance(x, list | tuple | range) or type(x) in (int, float) else None)
    if own.ndim != rank or own.dtype.is_complex:
        wanted = "a vector of real numbers" if rank else "one real number"
        raise TypeError(f"odeint: {name} must be {wanted}, not {describe(own)} (at {user_location()})")
    return own if own.dtype is f64 else as_operand(own, f64)


def _widest_float(values: Sequence[Any]) -> DType:
    """The real dtype that the float and complex arrays among these promote to, or else the default."""
    dtypes = [type_of(x).dtype for x in values if hasattr(x, "dtype")]
    parts = [x.part for x in dtypes if x.is_inexact]
    return functools.reduce(promote_types, parts) if parts else settings.default_float


def _as_state(x: Any, default: DType) -> Tensor:
    """A Python number or an integer takes the precision of the other arguments."""
    dtype = type_of(x).dtype
    if dtype.is_inexact and not is_number(x):
        return as_operand(x)
    return as_operand(x, default.complex if dtype.is_complex else default)


def _slopes(state: Any, result: Any) -> list[Any]:
    mismatch = Mismatch(
        "odeint", "y", "in y0", "from f", "A derivative has the shape of its state, and is real if that is"
    )
    pairs = list(mismatch.pairs(state, result))
    for pair in pairs:
        own, found = type_of(pair.first), type_of(pair.second)
        fits = is_number(pair.second) or own.shape == found.shape
        if not fits or kind_order(inexact(found.dtype)) > kind_order(own.dtype):
            raise mismatch.error(pair)
    return [pair.second for pair in pairs]


def _require(holds: Value, message: str) -> None:
    fails = ops.convert(ops.invert(holds), dtype=i64)
    ops.check_index(
        fails, size=1, wraps=False, message=f"odeint: {message}", raises=errors.name_for(ValueError)
    )


def _solution(f: Graph, start: Values, times: Value, parameters: Values, limits: Limits) -> Values:
    """Emit both solves, and return the values of the first with the derivatives of the second.

    `f` takes the time, the state and the parameters.
    """
    count, types = times.shape[0], types_of(start)
    first, last = (row(times, ops.index_constant(at)) for at in (0, count - 1))
    sign = ops.select(ops.less(last, first), -1.0, ops.constant(type=first.type, value=1.0))
    elapsed = (times - broadcast(first, times)) * broadcast(sign, times)
    earlier = ops.gather(elapsed, ops.positions((count,), 0) - 1)  # The index is clamped.
    is_ordered = ops.bitwise_and(ops.less_equal(earlier, elapsed), ops.less(elapsed, math.inf))
    _require(
        ops.reduce_min(is_ordered, axes=(0,)),
        "the times must be finite, and never decrease or never increase",
    )
    _require(
        ops.less_equal(0.0, functools.reduce(ops.minimum, limits)),
        "rtol, atol, mxstep and hmax cannot be negative",
    )
    bounds = detached([ops.minimum(first, last), ops.maximum(first, last)])

    def arguments(outer: Values, state: Values, clock: Value) -> Values:
        """The inputs of `f` at a time of the clock. `outer` has the first time and the parameters."""
        time = outer[0] + sign * clock
        # Rounding must not take it out of the range of the times. Clamping leaves its derivative alone.
        time = ops.stand_in(time, ops.minimum(ops.maximum(time, bounds[0]), bounds[1]))
        return as_dtype(time, f.inputs[0].dtype), *from_real_parts(state, types), *outer[1:]

    def field(graph: Graph, *outer: Value) -> Field:
        return lambda state, clock: [
            x * broadcast(sign, x) for x in real_parts(inline(graph, arguments(outer, state, clock)))
        ]

    state, fixed = real_parts(start), detached([first, *parameters])
    plain = everywhere(_without_rules)(quiet := unobservable(f))
    jumps, kinks = (
        JumpMonitor(Switches(x), functools.partial(arguments, fixed), limits.atol)
        for x in (plain, _differential(plain))
    )
    # Kinks matter only to second derivatives. The first solve looks for them, so a gradient does not pay.
    values, has_kinks = integrate(
        field(f, *fixed), detached(state), ops.stop_gradient(elapsed), limits, kinks
    )
    tangent = _tangent(functools.partial(field, plain, first), state, parameters)
    sensitivity = Sensitivity(*tangent, _gauge([first, *state, *parameters]))
    differentiable, has_jumps = integrate(
        field(quiet, first, *parameters), state, elapsed, limits, jumps, sensitivity
    )
    inputs = [first, *from_real_parts(differentiable, types), *parameters]
    for order, monitor, flags in (1, jumps, has_jumps), (2, kinks, has_kinks):
        for group, is_crossed in zip(monitor.switches.groups, flags, strict=True):
            movers = [inputs[at] for at in group]
            differentiable = ops.refusing_derivatives(
                differentiable, movers, is_crossed, _REFUSALS[order], order
            )
    return from_real_parts(list(map(ops.stand_in, differentiable, values)), types)


def _without_rules(graph: Graph) -> Graph:
    """The graph without its custom gradients, for the tangents that the solver takes for itself.

    A user's rule may have no JVP, and must not run when only the solution is wanted.
    """

    def plain(op: Operation) -> Values | None:
        return op.operands[: len(op.results)] if op.primitive is ops.custom_gradient else None

    return rewrite_graph(expand(graph), plain)


def _direction(values: Values) -> dict[int, Value]:
    """A generic tangent for each inexact value, by its position, with elements about as large as its own."""
    moved = {at: x for at, x in enumerate(detached(values)) if x.dtype.is_inexact}
    parts = real_parts(list(moved.values()))
    scales = (ops.select(ops.less(ops.absolute(x), _SMALL), 1.0, x) for x in parts)
    sizes = [x * irregular(x.type, number) for number, x in enumerate(scales)]
    return dict(zip(moved, from_real_parts(sizes, types_of(list(moved.values()))), strict=True))


def _differential(f: Graph) -> Graph:
    """A graph with the inputs of `f`, which gives the tangents of its outputs."""
    return region(types_of(f.inputs), lambda x: list(emit_jvp(f, x, _direction(x))[1].values()))


def _tangent(field_for: Callable[..., Field], start: Values, parameters: Values) -> tuple[Field, Values]:
    """The field and the start of the tangent for a change in the state and the parameters."""
    own, changes = len(start), _direction([*(ops.absolute(x) + 1.0 for x in start), *parameters])

    def slopes(both: Values, clock: Value) -> Values:
        state = both[:own]
        (graph,), free = closed(
            types_of([*state, *parameters]), lambda x: field_for(*x[own:])(x[:own], clock)
        )
        values, found = emit_jvp(graph, [*state, *parameters, *free], changes | dict(enumerate(both[own:])))
        tangents = (found.get(at) or ops.zeros_like(x) for at, x in enumerate(values))
        # A derivative that is infinite may be one that nobody wants, so it must not stop the solver.
        return *values, *(ops.select(ops.less(ops.absolute(x), _HUGE), x, 0.0) for x in tangents)

    return slopes, [changes[at] for at in range(own)]


def _gauge(inputs: Values) -> Value:
    """`Sensitivity.gauge`: it is `exp(s - stop_gradient(s))`, where `s` is a weighted sum of the inputs."""
    parts = (as_dtype(x, f64) for x in real_parts(inputs) if x.dtype.is_float)
    first, *rest = (checksum(x, number) for number, x in enumerate(parts))
    return ops.exp(ops.stand_in(sum(rest, first), ops.zeros_like(first)))
