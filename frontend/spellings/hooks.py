"""Adds advice to the errors for missing attributes and keywords, at no cost to those that exist.

That rules out `__getattr__`, since CPython caches no attribute of a class or a module that has one. So a
class gets a descriptor for each name that it lacks, which is why those names are listed here.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

from agog.runtime.python.version import explain_missing_attributes

F = TypeVar("F", bound=Callable[..., Any])

MISSING = {
    "tensor": """
        abs add add_ assign assign_add assign_sub backward block_until_ready bool ceil chunk clamp clamp_
        clone contiguous copy_ cos cpu cuda data detach dim div div_ double eq exp expand expand_as fill fill_
        flat flip float floor gather get_shape grad half index_add index_select int is_cuda log log_softmax
        long masked_fill masked_fill_ matmul mm mul mul_ new_ones new_zeros norm numel permute pow read_value
        relu requires_grad requires_grad_ sigmoid sin softmax sort split sqrt square sub sub_ t tanh to
        tobytes topk type type_as unbind unsqueeze view view_as zero_
    """,
    "module": """
        add_module apply bfloat16 cpu cuda double float half register_buffer register_forward_hook
        register_parameter requires_grad_ trainable_variables trainable_weights zero_grad
    """,
    "optimizer": "apply_gradients minimize zero_grad",
}


def _table() -> ModuleType:
    from agog.frontend.spellings import table

    return table


class _Missing:
    """Stands for an attribute that a class lacks. Reading it raises AttributeError, so `hasattr` is false."""

    __slots__ = ("home", "kind", "name")

    def __init__(self, home: type, kind: str, name: str) -> None:
        self.home, self.kind, self.name = home, kind, name

    def __get__(self, instance: object, owner: type) -> Any:
        later = owner.__mro__[owner.__mro__.index(self.home) + 1 :]
        if any(self.name in vars(cls) for cls in later):  # A user's class may inherit it from another base.
            return getattr(super(self.home, owner if instance is None else instance), self.name)
        if instance is None and owner.__module__.partition(".")[0] == "agog":
            return None  # for tools that read every name in `dir(cls)`
        raise self._error(owner)

    def _error(self, owner: type) -> AttributeError:
        advice = _table().for_attribute(self.kind, self.name)
        return AttributeError(f"{owner.__name__!r} object has no attribute {self.name!r}. {advice}")


class _Unsettable(_Missing):
    """For objects that have no `__dict__`, where Python would say only that the attribute is read-only."""

    __slots__ = ()

    def __set__(self, instance: object, value: object) -> None:
        raise self._error(type(instance))


def _present(x: object) -> list[str]:
    """A `__dir__` that leaves out the missing names."""
    found = {name: each for cls in type(x).__mro__[::-1] for name, each in vars(cls).items()}
    found.update(getattr(x, "__dict__", {}))
    return [name for name, each in found.items() if not isinstance(each, _Missing)]


def explain_attributes(cls: Any, kind: str, unsettable: tuple[str, ...] | None = None) -> None:
    """Give advice for the `MISSING` attributes of this kind, or only for those that are `unsettable`."""
    for name in unsettable or MISSING[kind].split():
        setattr(cls, name, (_Unsettable if unsettable else _Missing)(cls, kind, name))
    cls.__dir__ = _present


def explain_names(namespace: dict[str, Any]) -> None:
    """Given the globals of a public module, give advice for the names that it lacks."""
    explain_missing_attributes(
        namespace["__spec__"], lambda name: None if name.startswith("_") else _table().for_name(name)
    )


def advised(error: Exception, function: str) -> str:
    """The error's message. If it is Python's for an unknown keyword, advice replaces Python's own guess."""
    unknown = re.match(r"\S+ got an unexpected keyword argument '(\w+)'", str(error))
    advice = unknown and _table().for_keyword(function, unknown[1])
    return f"{unknown[0]}. {advice}" if unknown and advice else str(error)


def refuse_keywords(method: str, **given: object) -> None:
    """Raise if a method was passed any of these keywords, which it has only to explain them."""
    if refused := [name for name, x in given.items() if x is not None]:
        advice = ". ".join(_table().for_keyword(method, name) for name in refused)
        raise TypeError(f"{method}() does not take {' or '.join(map(repr, refused))}. {advice}")


def explains_keywords(function: F) -> F:
    """Give advice for a function's unknown keywords. It adds a call, so it is not for what runs often."""
    name = function.__qualname__.removesuffix(".__init__")

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            if str(error).startswith(f"{function.__qualname__}() got"):
                error.args = (advised(error, name),)
            raise

    return cast(F, call)
