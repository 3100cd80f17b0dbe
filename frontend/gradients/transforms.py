"""`grad` and `value_and_grad`, with JAX's conventions."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from agog.frontend import tree
from agog.frontend.gradients.tape import GradientTape
from agog.frontend.ops.creation import asarray
from agog.frontend.ops.elementwise import identity
from agog.frontend.tensor import Array, Tensor
from agog.runtime.context import context
from agog.runtime.native import loader
from agog.runtime.profiles import one_step


def _own_tensor(x: Any) -> Tensor:
    """A new tensor, so that an argument that is also passed elsewhere, or captured, counts only here."""
    if not isinstance(x, Array):
        return asarray(x)
    if context.device is None:
        return identity(x)
    with context.scope({"device": None}):  # It stays where it is, and its gradient goes there.
        return identity(x)


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that returns `f`'s value, a float scalar, and its gradient with respect to an argument.

    For several `argnums` the gradient is a tuple. With `has_aux`, `f` returns `(value, anything)`, and that
    pair is the first result. Outside a trace `f` runs eagerly, so it may branch on tensors.
    """
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)
    if not callable(f):
        raise TypeError(f"needs a function, not {type(f).__name__}")

    @functools.wraps(f, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        with one_step():
            return differentiate(args, kwargs)

    def differentiate(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        if not all(-len(args) <= number < len(args) for number in numbers):
            raise TypeError(f"argnums is {argnums}, but {len(args)} positional arguments were passed")
        arguments = list(args)
        for number in numbers:
            arguments[number] = tree.map(_own_tensor, args[number])
        sources = arguments[argnums] if isinstance(argnums, int) else tuple([arguments[at] for at in numbers])
        with GradientTape(watch_accessed_variables=False) as tape:
            try:
                tape.watch(sources)
            except TypeError:
                _require_floats(f, args, numbers)
                raise
            # `f` gets objects of its own: if it assigns into one, the source must stay what it was.
            kept = tree.map(_same_value, sources)
            result = f(*arguments, **kwargs)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"with has_aux=True the function must return a pair, not {type(result).__name__}")
        value = result[0] if has_aux else result
        value = asarray(value) if isinstance(value, float) else value
        if not isinstance(value, Array) or value.shape:
            found = f"the shape {value.shape}" if isinstance(value, Array) else f"a {type(value).__name__}"
            raise TypeError(f"the function must return a scalar to have a gradient, not {found}")
        return result, tape.gradient(value, kept, unconnected_gradients="zero")

    return evaluate


def _require_floats(f: Callable[..., Any], args: Sequence[Any], numbers: Sequence[int]) -> None:
    """Name the first of these arguments that has no gradient."""
    for number in numbers:
        for x in tree.leaves(args[number]):
            if not (dtype := asarray(x).dtype).is_float:
                verb = "is" if x is args[number] else "holds"
                found, cure = (
                    (repr(x), f"Pass {int(x)}.0")
                    if isinstance(x, int)
                    else (f"a tensor of {dtype}", "Cast it with ag.astype(x, ag.float32)")
                )
                raise TypeError(
                    f"grad: {_argument_name(f, number % len(args))} {verb} {found}, but an integer or bool "
                    f"has no gradient. {cure}, or choose another argument with argnums"
                ) from None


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
