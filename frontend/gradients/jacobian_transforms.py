"""`jacobian`, `jacfwd`, `jacrev` and `hessian`: each runs a function once under a tape, and picks a mode."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from agog.frontend import tree
from agog.frontend.control.matching import require_functions
from agog.frontend.control.numpy_leaves import released
from agog.frontend.control.transformed import copyable
from agog.frontend.gradients.jacobians import forward_jacobians
from agog.frontend.gradients.tape import GradientTape, seeds_for
from agog.frontend.gradients.transforms import as_tensors, conjugated, misuse, record
from agog.frontend.tensor import Tensor
from agog.runtime.context import context
from agog.runtime.profiling.profiles import one_step


@copyable
def jacobian(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Return a function that computes the Jacobian of `f`, of shape `result.shape + argument.shape`.

    For trees it gives a tree like the result, of trees like the argument. It works as `jacfwd` if the
    arguments have fewer elements than the result and no custom gradient is involved, and else as `jacrev`.

    Args:
        f: A function that returns real floats.
        argnums: The position of the argument to differentiate with respect to, or several positions.
        has_aux: Whether `f` returns a pair `(result, aux)`. The result is then `(jacobian, aux)`.

    Example:
        >>> ag.jacobian(lambda x: x * x)(ag.asarray([1.0, 2.0])).tolist()
        [[2.0, 0.0], [0.0, 4.0]]
    """
    return _jacobian("jacobian", f, argnums, has_aux)


@copyable
def jacfwd(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `jacobian`, in forward mode: its cost grows with the size of the arguments.

    Those must be real, and the result may be complex. It uses the transpose of a custom gradient's rule.

    Example:
        >>> ag.jacfwd(lambda slope: slope * ag.arange(3))(2.0)
        Tensor([0., 1., 2.], dtype=float32)
    """
    return _jacobian("jacfwd", f, argnums, has_aux)


@copyable
def jacrev(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `jacobian`, in reverse mode: its cost grows with the size of the result.

    Example:
        >>> ag.jacrev(lambda x: x @ x)(ag.asarray([1.0, 2.0]))
        Tensor([2., 4.], dtype=float32)
    """
    return _jacobian("jacrev", f, argnums, has_aux, is_reverse=True)


def _jacobian(
    name: str, f: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool, is_reverse: bool = False
) -> Callable[..., Any]:
    require_functions(name, f=f)

    @functools.wraps(f, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        tape = GradientTape(watch_accessed_variables=False)
        with one_step():
            result, sources = record(name, tape, f, args, kwargs, argnums, has_aux)
            targets = as_tensors(name, result[0] if has_aux else result)
            found = None if is_reverse else _in_forward_mode(name, tape, targets, sources)
            found = conjugated(tape.jacobian(targets, sources, "zero")) if found is None else found
        return (found, released(result[1])) if has_aux else found

    return evaluate


def _in_forward_mode(name: str, tape: GradientTape, targets: Any, sources: Any) -> Any:
    """The Jacobians that the transform `name` gives, or None if it should use reverse mode."""
    (ys, outer), (xs, inner) = tree.flatten(targets), tape._checked(sources, "zero")
    if name == "jacfwd":
        if wrong := [x for x in xs if x.dtype.is_complex]:
            raise misuse(name, f"an argument is {wrong[0].dtype}, but must be real", "Use ag.jacrev")
        if wrong := [y for y in ys if not y.dtype.is_inexact]:
            raise misuse(name, f"a result is {wrong[0].dtype}, but an integer or bool has no derivative")
    else:
        pays = name == "hessian" or sum(x.size for x in xs) < sum(y.size for y in ys)
        # Op callbacks and `check_numerics` report on a backward pass.
        if not pays or context.listeners or not all(x.dtype.is_float for x in (*xs, *ys)):
            return None

    def vjp(*seeds: Tensor) -> list[Tensor | None]:
        return tape._backward(seeds_for(ys, list(seeds)) if ys else {}, xs, keeps=True)

    with context.scope({"device": None}):
        rows = forward_jacobians(name, vjp, ys, xs, trusts_rules=name == "jacfwd")
    return None if rows is None else tree.unflatten(outer, (tree.unflatten(inner, iter(x)) for x in rows))


@copyable
def hessian(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Return a function that computes the second derivatives of `f`, in forward mode over reverse mode.

    The shape is `result.shape + argument.shape + argument.shape`. The arguments are as for `jacobian`.

    Example:
        >>> ag.hessian(lambda x: ag.sum(x * x))(ag.asarray([1.0, 2.0])).tolist()
        [[2.0, 0.0], [0.0, 2.0]]
    """
    return _jacobian("hessian", _jacobian("hessian", f, argnums, has_aux, is_reverse=True), argnums, has_aux)
