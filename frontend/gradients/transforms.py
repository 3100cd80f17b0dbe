"""`grad`, `value_and_grad` and `vjp`: each runs a function under a tape of its own.

They follow JAX's conventions. In particular, a complex gradient is the conjugate of what a tape gives.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from agog.frontend import tree
from agog.frontend.control.matching import Mismatch, as_leaf, named_leaves, require_functions
from agog.frontend.control.numpy_leaves import NUMPY, NumpyLeaves, call_transformed, private, released
from agog.frontend.control.transformed import copyable
from agog.frontend.conversion import stand_in_for
from agog.frontend.gradients.parameters import (
    Parameter,
    parameters_in,
    refusing_uncounted_reads,
    standing_for,
)
from agog.frontend.gradients.tape import GradientTape, seeds_for
from agog.frontend.models.module import Module
from agog.frontend.models.wrapper import ModuleWrapper
from agog.frontend.ops.creation import asarray, zeros_like
from agog.frontend.ops.math.elementwise import same_value
from agog.frontend.staging.captures.notes import note_read
from agog.frontend.tensor import Array, Tensor
from agog.runtime.context import context
from agog.runtime.locations import user_location
from agog.runtime.native import loader
from agog.runtime.profiling.profiles import one_step
from agog.runtime.python import version as python_version

_MODULES = Module, ModuleWrapper


def misuse(name: str, problem: str, cure: str = "") -> TypeError:
    return TypeError(f"{name}: {problem} (at {user_location()}){cure and '. '}{cure}")


def _own_tensor(x: Any) -> Any:
    """A new tensor for an argument, so that other uses of the same tensor add nothing to its gradient."""
    if not isinstance(x, Array) and (stand_in := stand_in_for(x)) is not None:
        x = stand_in.tensor()
    if not isinstance(x, Array):
        return x if isinstance(x, _MODULES) else asarray(x)
    if context.device is None:
        return same_value(x)
    with context.scope({"device": None}):  # It stays where it is, and its gradient goes there.
        return same_value(x)


def conjugated(gradients: Any) -> Any:
    return _conjugate(gradients) if type(gradients) is Tensor else tree.map(_conjugate, gradients)


def _conjugate(x: Tensor) -> Tensor:
    if not x.dtype.is_complex:
        return x
    with context.scope({"device": None}):
        return x.conj()


def _positions(name: str, argnums: Any, is_several: bool, count: int) -> list[int]:
    """The positions of the arguments that `argnums` names, among `count` of them."""
    found = []
    for number in argnums if is_several else [argnums]:
        if not hasattr(number, "__index__"):
            raise misuse(name, f"argnums is {argnums!r}, but must be an int or a tuple of ints")
        if not -count <= number < count:
            raise misuse(name, f"argnums is {argnums}, but {count} positional arguments were passed")
        found.append(number % count)
    return found


def record(
    name: str,
    tape: GradientTape,
    f: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    argnums: int | Sequence[int],
    has_aux: bool,
    parameters: Mapping[int, Parameter] | None = None,
) -> tuple[Any, Any]:
    """Call `f` under a tape that watches the arguments `argnums`.

    Returns the result and the watched sources. By default the `parameters` are found in those arguments.
    """
    is_several = type(argnums) is not int and isinstance(argnums, Sequence)
    numbers = _positions(name, argnums, is_several, len(args))
    arguments = list(args)
    for number in numbers:
        note_read(args[number])
        arguments[number] = tree.map(_own_tensor, args[number])
    chosen = sorted(set(numbers))
    others = [x for at in chosen for x in tree.leaves(args[at]) if type(x) is not Tensor]
    parameters = parameters_in(args, chosen) if parameters is None else parameters
    f = refusing_uncounted_reads(f, [args[at] for at in chosen])
    if parameters:
        leaves = tree.leaves([arguments[at] for at in chosen])
        for at, (variable, is_lone) in parameters.items():
            tape._watch_as(leaves[at], variable, is_fallback=is_lone)
    sources = tuple([arguments[at] for at in numbers]) if is_several else arguments[numbers[0]]
    with tape:
        try:
            tape.watch(
                tree.map(lambda x: x.parameters() if isinstance(x, _MODULES) else x, sources)
                if others
                else sources
            )
        except TypeError:
            _require_floats(name, f, args, numbers)
            raise
        # `f` gets objects of its own: if it assigns into one, the source must stay what it was.
        kept = tree.map(lambda x: x.parameters() if isinstance(x, _MODULES) else _twin(x), sources)
        for at in chosen if others else ():
            arguments[at] = tree.map(private, arguments[at], args[at])
        with standing_for(leaves, parameters) if parameters else contextlib.nullcontext():
            result = call_transformed(f, arguments, kwargs, float in [x.__class__ for x in others])
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise misuse(name, f"with has_aux=True the function must return a pair, not {type(result).__name__}")
    return result, kept


@copyable
def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Return a function that computes both the value of `f` and its gradient.

    Outside a trace `f` runs eagerly, so it may branch on tensors.

    Args:
        f: A function that returns a real scalar.
        argnums: The position of the argument to differentiate with respect to. Its gradient is a tree like
            it, and that of a Module is a list like its `parameters()`. Several positions give a tuple of
            gradients.
        has_aux: Whether `f` returns a pair `(value, aux)`. The result is then `((value, aux), gradient)`.

    Example:
        >>> ag.value_and_grad(lambda x: x * x)(3.0)
        (Tensor(9., dtype=float32), Tensor(6., dtype=float32))
    """
    require_functions("grad", f=f)

    @functools.wraps(f, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        with one_step():
            return differentiate(args, kwargs)

    def differentiate(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        tape = GradientTape(watch_accessed_variables=False)
        result, kept = record("grad", tape, f, args, kwargs, argnums, has_aux)
        value = result[0] if has_aux else result
        value = asarray(value) if type(value) is not Tensor and isinstance(value, (float, *NUMPY)) else value
        if not isinstance(value, Array) or value.shape:
            found = f"the shape {value.shape}" if isinstance(value, Array) else f"a {type(value).__name__}"
            raise misuse("grad", f"the function must return a scalar to have a gradient, not {found}")
        if value.dtype.is_complex:
            raise misuse(
                "grad",
                f"the function must return a real scalar, not {value.dtype}",
                "Use ag.vjp, or return ag.real of it",
            )
        gradients = tape.gradient(value, kept, unconnected_gradients="zero")
        return result if type(result) is Tensor else released(result), conjugated(gradients)

    return evaluate


def _require_floats(name: str, f: Callable[..., Any], args: Sequence[Any], numbers: Sequence[int]) -> None:
    """Raise an error that names the first of these arguments that is an integer or a bool, if any is."""
    for number in numbers:
        for x in tree.leaves(args[number]):
            if not isinstance(x, _MODULES) and not (dtype := asarray(x).dtype).is_inexact:
                verb = "is" if x is args[number] else "holds"
                found, cure = (
                    (repr(x), f"Pass {int(x)}.0")
                    if isinstance(x, int)
                    else (f"a tensor of {dtype}", "Cast it with ag.astype(x, ag.float32)")
                )
                argument = _argument_name(f, number)
                other = "close over it" if name == "vjp" else "choose another argument with argnums"
                problem = f"{argument} {verb} {found}, but an integer or bool has no gradient"
                raise misuse(name, problem, f"{cure}, or {other}") from None


def _argument_name(f: Callable[..., Any], number: int) -> str:
    try:
        parameter = list(python_version.signature(f).parameters.values())[number]
    except (ValueError, IndexError):
        return f"argument {number}"
    is_named = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    return f"argument {number} ({parameter.name})" if is_named else f"argument {number}"


def _twin(x: Tensor) -> Tensor:
    """A new tensor object that shares the memory of `x`, and that tapes treat as `x`."""
    twin: Tensor = loader.alias(x)
    twin._id = x._id
    return twin


@copyable
def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Return a function that computes the gradient of `f`.

    Outside a trace `f` runs eagerly, so it may branch on tensors.

    Args:
        f: A function that returns a real scalar.
        argnums: The position of the argument to differentiate with respect to. Its gradient is a tree like
            it, and that of a Module is a list like its `parameters()`. Several positions give a tuple of
            gradients. For a tree of Variables, it also counts if `f` reads them through their model.
        has_aux: Whether `f` returns a pair `(value, aux)`. The result is then `(gradient, aux)`.

    Example:
        >>> ag.grad(lambda x: ag.sum(x * x))(ag.asarray([1.0, 2.0]))
        Tensor([2., 4.], dtype=float32)
    """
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


def vjp(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """Return `f(*primals)` and its pullback, the function that computes vector-Jacobian products.

    The pullback takes a gradient of the result, and returns a tuple with the gradient of each primal. It may
    be called many times, and may itself be transformed.

    Example:
        >>> y, pullback = ag.vjp(lambda x: x * x, ag.asarray([1.0, 2.0]))
        >>> pullback(ag.asarray([1.0, 10.0]))
        (Tensor([ 2., 40.], dtype=float32),)
    """
    require_functions("vjp", f=f)
    return vjp_by(f, primals, None)


def vjp_by(
    f: Callable[..., Any], primals: Sequence[Any], parameters: Mapping[int, Parameter] | None
) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`vjp`, where some leaves of the primals may be given as the values of these parameters."""
    tape = GradientTape(watch_accessed_variables=False)
    given, sources = record("vjp", tape, f, primals, {}, range(len(primals)), False, parameters)
    with tape:  # Converting the result may run ops, as reading a Variable does.
        result = as_tensors("vjp", given)
    targets, (leaves, structure) = tree.map(_twin, result), tree.flatten(sources)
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

    return NumpyLeaves(given).restored(result), pullback
