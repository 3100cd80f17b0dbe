"""`jacobian`, `jacfwd`, `jacrev` and `hessian`: each runs a function once under a tape, and picks a mode."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from agog.frontend import tree
from agog.frontend.control.matching import require_functions
from agog.frontend.control.numpy_leaves import released
from agog.frontend.control.transformed import copyable
from agog.frontend.dispatch.op import named_op
from agog.frontend.gradients.jacobians import forward_jacobians, goes_by_rows
from agog.frontend.gradients.tape import GradientTape, seeds_for
from agog.frontend.gradients.transforms import as_tensors, conjugated, misuse, record
from agog.frontend.ops.math.comparisons import isfinite
from agog.frontend.tensor import Array, ArrayLike, Tensor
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
        with one_step():
            call = _Call(name, f, args, kwargs, argnums, has_aux)
            return call.with_aux(call.in_reverse_mode() if is_reverse else call.in_best_mode())

    return evaluate


class _Call:
    """A call of a function under a tape. Its methods give the Jacobians of the `targets` by the `sources`."""

    def __init__(
        self,
        name: str,
        f: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        argnums: int | Sequence[int],
        has_aux: bool,
    ) -> None:
        self.name, self.tape = name, GradientTape(watch_accessed_variables=False)
        result, self.sources = record(name, self.tape, f, args, kwargs, argnums, has_aux)
        self.targets = as_tensors(name, result[0] if has_aux else result)
        self._aux = result[1:] if has_aux else ()

    def with_aux(self, found: Any) -> Any:
        return (found, released(self._aux[0])) if self._aux else found

    def in_reverse_mode(self, is_trial: bool = False) -> Any:
        return conjugated(self.tape._jacobian(self.targets, self.sources, "zero", False, is_trial))

    def in_best_mode(self) -> Any:
        found = _in_forward_mode(self.name, self.tape, self.targets, self.sources)
        return self.in_reverse_mode() if found is None else found

    def has_small_hessian(self) -> bool:
        """Whether both derivatives may take a backward pass for each row. Call it under the outer tape."""
        ys, xs = tree.leaves(self.targets), tree.leaves(self.sources)
        if context.trace is not None or not all(isinstance(x, Array) for x in (*xs, *ys)):
            return False
        rows = sum(y.size for y in ys) * sum(x.size for x in xs)
        return goes_by_rows(self.tape._tape, ys, rows, recorders=1)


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
    require_functions("hessian", f=f)

    @functools.wraps(f, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        trials: list[_Call] = []

        @functools.wraps(f, updated=())
        def first_derivatives(*args: Any, **kwargs: Any) -> Any:
            inner = _Call("hessian", f, args, kwargs, argnums, has_aux)
            if inner.has_small_hessian():
                trials.append(inner)
            return inner.with_aux(inner.in_reverse_mode(is_trial=bool(trials)))

        with one_step():
            outer = _Call("hessian", first_derivatives, args, kwargs, argnums, has_aux)
            # A pass for each row needs no trace, but spreads NaN further. So only a finite result is kept.
            if trials:
                found = outer.in_reverse_mode(is_trial=True)
                if all(map(_is_finite, tree.leaves(found))):
                    return outer.with_aux(found)
                with outer.tape:
                    outer.targets = trials[0].in_reverse_mode()
            return outer.with_aux(outer.in_best_mode())

    return evaluate


@named_op("hessian")
def _is_finite(x: ArrayLike) -> Tensor:
    return isfinite(x).all()
