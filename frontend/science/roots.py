"""`ag.custom_root`: differentiates the solution of an equation, and not the steps that found it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from agog.frontend import tree
from agog.frontend.control.bodies import Body, Environment, run
from agog.frontend.control.matching import (
    Mismatch,
    as_operand,
    is_number,
    named_leaves,
    require_functions,
    type_of,
)
from agog.frontend.gradients.jacobians import over_unit_vectors
from agog.frontend.ops.math.elementwise import stop_gradient
from agog.frontend.ops.promotion import inexact
from agog.frontend.science.real_parts import from_real_parts, real_parts
from agog.frontend.staging.captures.notes import converted
from agog.frontend.tensor import Tensor
from agog.ir import Graph, TensorType, Value, ops
from agog.ir.dtypes import DType, f32, f64
from agog.ir.primitive import Kind
from agog.passes.analysis.activity import active_values
from agog.passes.autodiff.accumulate import or_zeros
from agog.passes.autodiff.control_flow import emit_vjp
from agog.passes.control_builders import Values, types_of
from agog.runtime.context import context
from agog.runtime.locations import user_location


def custom_root(
    f: Callable[[Any], Any], guess: Any, solve: Callable[[Callable[[Any], Any], Any], Any]
) -> Any:
    """Return `solve(f, guess)`, a root of `f`, with the derivatives of the implicit function theorem.

    It has derivatives of every order in all that `f` closes over, and none in `guess`. `solve` is never
    differentiated, and outside a trace it runs eagerly. Nothing checks that it has found a root.

    Args:
        f: Takes a tree like `guess`, and returns a tree of residuals with as many elements in all. Its
            Jacobian at the root must be invertible. Unless `f` is elementwise, a derivative factors that.
        guess: A tree of floats, where `solve` starts.
        solve: Takes `f` and `guess`, and returns a tree like `guess` at which `f` is zero.

    Example:
        >>> def newton(f, x):
        ...     return ag.fori_loop(0, 20, lambda _, x: x - f(x) / ag.grad(f)(x), x)
        >>> ag.value_and_grad(lambda a: ag.custom_root(lambda x: x * x - a, a, newton))(4.0)
        (Tensor(2., dtype=float32), Tensor(0.25, dtype=float32))
    """
    require_functions("custom_root", f=f, solve=solve)
    named_leaves("custom_root", "guess", guess)
    with context.scope({"tapes": ()}):
        root = _like_guess(guess, converted(solve)(f, guess))
    structure = tree.flatten(guess)[1]
    if context.trace is None and not context.tapes:
        return tree.unflatten(structure, iter(root))

    def flat(*leaves: Tensor) -> Any:
        return converted(f)(tree.unflatten(structure, iter(leaves)))

    body = Body("custom_root", flat, list(map(type_of, root)), [f], "at least once")
    residuals = [x for _, x in named_leaves("custom_root", "f(root)", body.result)]
    body.finish(residuals, [x._replace(dtype=inexact(x.dtype)) for x in map(type_of, residuals)])
    equations, unknowns = _count(types_of(body.graph.outputs)), _count(list(map(type_of, root)))
    if equations != unknowns:
        raise ValueError(
            f"custom_root: f gives {equations} real residuals for {unknowns} real unknowns, but needs one "
            f"for each (at {user_location()})"
        )

    def build(given: Values, outer: Environment) -> Values:
        return _with_implicit_gradient(body.graph, given, body.arguments((), outer))

    return tree.unflatten(structure, iter(run("custom_root", [body], root, build, recipe=())))


def _like_guess(guess: Any, root: Any) -> list[Tensor]:
    """The leaves of what `solve` returned, as constant tensors."""
    mismatch = Mismatch(
        "custom_root", "root", "in guess", "from solve", "It must be floats, shaped as the guess"
    )
    leaves = []
    for pair in mismatch.pairs(guess, root):
        first = type_of(pair.first)
        x = as_operand(pair.second, inexact(first.dtype) if is_number(pair.second) else None)
        if x.shape != as_operand(pair.first).shape or not x.dtype.is_inexact:
            raise mismatch.error(pair)
        leaves.append(stop_gradient(x))
    return leaves


def _count(types: Sequence[TensorType]) -> int:
    return sum(x.size * (1 + x.dtype.is_complex) for x in types)


def _with_implicit_gradient(f: Graph, root: Values, parameters: Values) -> Values:
    """Attach the rule to the root. The rule reads the op's own results, so it holds at every order."""

    def rule(gradients: Sequence[Value | None], find: Callable[[Value], Value]) -> list[Value | None]:
        point = [find(x) for x in (*results, *parameters)]
        given = [-g if g else ops.zeros_like(x) for g, x in zip(gradients, root, strict=True)]
        floats = [at for at in range(len(root), len(point)) if point[at].dtype.is_inexact]
        found = emit_vjp(f, point, dict(enumerate(_solve_transposed(f, point, given))), floats)
        return [found.get(at) for at in range(len(root), len(point))]

    attrs = {"count": len(root), "arity": len(parameters)}
    implicit = ops.CustomRule("custom_root", rule, is_linear=True)
    results: Values = ops.custom_gradient.emit(*root, *parameters, **attrs, rule=implicit).results
    return results


def _solve_transposed(f: Graph, point: Values, given: Values) -> Values:
    """The cotangents of the residuals that give these cotangents to the unknowns."""
    unknowns, types = range(len(given)), types_of(f.outputs)

    def vjp(cotangents: Values) -> Values:
        return or_zeros(emit_vjp(f, point, dict(enumerate(cotangents)), unknowns), unknowns, point)

    if types == types_of(given) and _is_diagonal(f, len(given)):
        return [given[0] / vjp([ops.constant(type=types[0], value=1.0)])[0]]
    dtype = f64 if any(x.dtype is f64 for x in real_parts(given)) else f32
    vector = _joined(given, dtype)
    (jacobian,) = over_unit_vectors(lambda unit: [_joined(vjp(_split(unit, types)), dtype)], vector.type)
    solved = ops.solve(ops.matrix_transpose(jacobian), ops.reshaped(vector, (*vector.shape, 1)))
    return _split(ops.reshaped(solved, vector.shape), types)


def _is_diagonal(f: Graph, unknowns: int) -> bool:
    """Whether there is one real tensor of unknowns, and each residual depends only on its own element."""
    active = active_values(f.inputs[:1], f.ops)
    steps = (op for op in f.ops if not active.isdisjoint(op.results))
    return (
        unknowns == 1
        and f.inputs[0].dtype.is_float
        and all(op.primitive.kind is Kind.ELEMENTWISE for op in steps)
    )


def _joined(values: Values, dtype: DType) -> Value:
    """All their real numbers, as one vector."""
    return ops.concat(
        *(ops.convert(ops.reshaped(x, (x.type.size,)), dtype=dtype) for x in real_parts(values)), axis=0
    )


def _split(vector: Value, types: Sequence[TensorType]) -> Values:
    """The inverse of `_joined`."""
    parts = [x._replace(dtype=x.dtype.part) for x in types for _ in range(1 + x.dtype.is_complex)]
    starts = itertools.accumulate((x.size for x in parts), initial=0)
    pieces = []
    for part, start in zip(parts, starts, strict=False):
        piece = ops.take_slice(vector, ops.index_constant(start), spans=(ops.Span(0, part.size),))
        pieces.append(ops.convert(ops.reshaped(piece, part.shape), dtype=part.dtype))
    return from_real_parts(pieces, types)
