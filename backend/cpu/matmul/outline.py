"""Outlining: makes an emitter a generated function of its own, so that each use is a call and not a copy."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from agog.backend.builder import Builder, Pointer, Routine, Value

Emitter = TypeVar("Emitter", bound=Callable[..., None])


def outlined(emit: Emitter) -> Emitter:
    """Make `emit(k, *arguments, **options)` emit a call instead of its body.

    Arguments are scalars, pointers and named tuples of them. Options are Python constants, and each
    choice of them makes another function. Within a module, every call must pass the same types.
    """

    @functools.wraps(emit)
    def call(k: Builder, *arguments: Any, **options: int) -> None:
        def body(inner: Builder, *parameters: Value | Pointer) -> None:
            remaining = iter(parameters)
            emit(inner, *(_rebuild(argument, remaining) for argument in arguments), **options)

        leaves = list(_leaves(arguments))
        types = tuple(ctypes.c_void_p if isinstance(x, Pointer) else x.dtype for x in leaves)
        routines = k.module.defined
        routines.setdefault((emit, *options.items()), Routine(emit.__name__, None, types, body))(k, *leaves)

    return cast(Emitter, call)


def _leaves(argument: Any) -> Iterator[Value | Pointer]:
    if isinstance(argument, tuple):
        for part in argument:
            yield from _leaves(part)
    else:
        yield argument


def _rebuild(model: Any, leaves: Iterator[Any]) -> Any:
    """The next `leaves`, arranged and typed like `model`."""
    if isinstance(model, tuple):
        return type(model)(*(_rebuild(part, leaves) for part in model))
    return next(leaves).to(model.element) if isinstance(model, Pointer) else next(leaves)
