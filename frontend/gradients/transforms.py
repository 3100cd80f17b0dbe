"""The transforms that run a function under a tape, with JAX's conventions.

One of those is that a complex gradient is the conjugate of the tape's.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from agog.frontend import tree
from agog.frontend.control.matching import Mismatch, as_leaf, named_leaves, require_functions
from agog.frontend.gradients.tape import GradientTape, seeds_for
from agog.frontend.models.module import Module
from agog.frontend.ops.creation import asarray, zeros_like
from agog.frontend.ops.math.elementwise import identity
from agog.frontend.tensor import Array, Tensor
from agog.runtime.context import context
from agog.runtime.locations import user_location
from agog.runtime.native import loader
from agog.runtime.profiling.profiles import one_step


def _error(name: str, problem: str, cure: str = "") -> TypeError:
    return TypeError(f"{name}: {problem} (at {user_location()}){cure and '. '}{cure}")


def _own_tensor(x: Any) -> Any:
    """A new tensor, so that an argument that is also passed elsewhere, or captured, counts only here."""
    if not isinstance(x, Array):
        return x if isinstance(x, Module) else asarray(x)
    if context.device is None:
        return identity(x)
    with context.scope({"device": None}):  # It stays where it is, and its gradient goes there.
        return identity(x)


def _conjugated(gradients: Any) -> Any:
    return tree.map(_conjugate, gradients)


def _conjugate(x: Tensor) -> Tensor:
    if not x.dtype.is_complex:
        return x
    with context.scope({"device": None}):
        return x.conj()


def _record(
    name: str,
    tape: GradientTape,
    f: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    argnums: int | Sequence[int],
    has_aux: bool,
) -> tuple[Any, Any]:
    """Call `f` under a tape that watches some of the arguments. Returns the result, and those sources."""
    is_several = isinstance(argnums, Sequence)
    numbers: list[Any] = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not all(hasattr(number, "__index__") for number in numbers):
        raise _error(name, f"argnums is {argnums!r}, but must be an int or a tuple of ints")
    if not all(-len(args) <= number < len(args) for number in numbers):
        raise _error(name, f"argnums is {argnums}, but {len(args)} positional arguments were passed")
    arguments = list(args)
    for number in numbers:
        arguments[number] = tree.map(_own_tensor, args[number])
    sources = tuple([arguments[at] for at in numbers]) if is_several else arguments[numbers[0]]
    with tape:
        try:
            tape.watch(tree.map(lambda x: x.parameters() if isinstance(x, Module) else x, sources))
        except TypeError:
            _require_floats(name, f, args, numbers)
            raise
        # `f` gets objects of its own: if it assigns into one, the source must stay what it was.
        kept = tree.map(lambda x: x.parameters() if isinstance(x, Module) else _same_value(x), sources)
        result = f(*arguments, **kwargs)
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise _error(name, f"with has_aux=True the function must return a pair, not {type(result).__name__}")
    return result, kept


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that returns `f`'s value, a float scalar, and its gradient with respect to an argument.

    For several `argnums` the gradient is a tuple. With `has_aux`, `f` returns `(value, anything)`, and that
    pair is the first result. Outside a trace `f` runs eagerly, so it may branch on tensors.

    The gradient of a Module is a list like its `parameters()`.
    """
    require_functions("grad", f=f)

    @functools.wraps(f, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        with one_step():
            return differentiate(args, kwargs)

    def differentiate(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        tape = GradientTape(watch_accessed_variables=False)
        result, kept = _record("grad", tape, f, args, kwargs, argnums, has_aux)
        value = result[0] if has_aux else result
        value = asarray(value) if isinstance(value, float) else value
        if not isinstance(value, Array) or value.shape:
            found = f"the shape {value.shape}" if isinstance(value, Array) else f"a {type(value).__name__}"
            raise _error("grad", f"the function must return a scalar to have a gradient, not {found}")
        if value.dtype.is_complex:
            raise _error(
                "grad",
                f"the function must return a real scalar, not {value.dtype}",
                "Use ag.vjp, or return ag.real of it",
            )
        gradients = tape.gradient(value, kept, unconnected_gradients="zero")
        return result, _conjugated(gradients)

    return evaluate


def _require_floats(name: str, f: Callable[..., Any], args: Sequence[Any], numbers: Sequence[int]) -> None:
    """Name the first of these arguments that has no gradient."""
    for number in numbers:
        for x in tree.leaves(args[number]):
            if not isinstance(x, Module) and not (dtype := asarray(x).dtype).is_inexact:
                verb = "is" if x is args[number] else "holds"
                found, cure = (
                    (repr(x), f"Pass {int(x)}.0")
                    if isinstance(x, int)
                    else (f"a tensor of {dtype}", "Cast it with ag.astype(x, ag.float32)")
                )
                argument = _argument_name(f, number % len(args))
                other = "close over it" if name == "vjp" else "choose another argument with argnums"
                problem = f"{argument} {verb} {found}, but an integer or bool has no gradient"
                raise _error(name, problem, f"{cure}, or {other}") from None


def _argument_name(f: Callable[..., Any], number: int) -> str:
    try:
        parameter = list(inspect.signature(f).parameters.values())[number]
    except (ValueError, IndexError):
        return f"argument {number}"
    is_named = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    return f"argument {number} ({parameter.name})" if is_named else f"argument {number}"


def _same_value(x: Tensor) -> Tensor:
    twin: Tensor = loader.alias(x)
    twin._id = x._id
    return twin


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `value_and_grad`, without the value. With `has_aux` the result is `(gradient, anything)`."""
    both = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        result, gradient = both(*args, **kwargs)
        return (gradient, result[1]) if has_aux else gradient

    return evaluate


def as_tensors(name: str, result: Any) -> Any:
    """A function's result, with tensors in place of numbers, arrays and Variables."""
    leaves = [as_leaf(x) for _, x in named_leaves(name, "result", result)]
    return tree.unflatten(tree.flatten(result)[1], iter(leaves))


def _giving_tensors(name: str, f: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(f, updated=())(lambda *args: as_tensors(name, f(*args)))


def vjp(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`f(*primals)`, and a function from a gradient of that result to a tuple of the primals' gradients.

    That function may be called many times, and may be transformed in turn.
    """
    require_functions("vjp", f=f)
    tape = GradientTape(persistent=True, watch_accessed_variables=False)
    result, sources = _record(
        "vjp", tape, _giving_tensors("vjp", f), primals, {}, range(len(primals)), has_aux=False
    )
    targets, (leaves, structure) = tree.map(_same_value, result), tree.flatten(sources)
    mismatch = Mismatch(
        "vjp", "result", "from the function", "in the gradient", "They must have one structure"
    )

    def pullback(gradient: Any) -> tuple[Any, ...]:
        pairs = [pair for pair in mismatch.pairs(targets, gradient) if pair.first.dtype.is_inexact]
        with context.scope({"device": None}), one_step():
            seeds = (
                seeds_for([pair.first for pair in pairs], [pair.second for pair in pairs]) if pairs else {}
            )
            seeds = {number: _conjugate(seed) for number, seed in seeds.items()}
            found = zip(leaves, tape._backward(seeds, leaves, keeps=True), strict=True)
            return tuple(
                tree.unflatten(structure, (zeros_like(x) if g is None else _conjugate(g) for x, g in found))
            )

    return result, pullback


def jacobian(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the derivative of each element of `f`'s result by each element of an argument,
    with the shape `result.shape + argument.shape`.

    For trees it gives a tree like the result, of trees like the argument. With `has_aux`, `f` returns
    `(result, anything)`, and this `(jacobian, anything)`.
    """
    return _jacobian("jacobian", f, argnums, has_aux)


def _jacobian(
    name: str, f: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool
) -> Callable[..., Any]:
    require_functions(name, f=f)

    @functools.wraps(f, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        tape = GradientTape(watch_accessed_variables=False)
        with one_step():
            result, sources = _record(name, tape, f, args, kwargs, argnums, has_aux)
            found = tape.jacobian(as_tensors(name, result[0] if has_aux else result), sources, "zero")
            found = _conjugated(found)
        return (found, result[1]) if has_aux else found

    return evaluate


def hessian(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The `jacobian` of the `jacobian`: the shape is `result.shape + argument.shape + argument.shape`."""
    return _jacobian("hessian", _jacobian("hessian", f, argnums, has_aux), argnums, has_aux)
