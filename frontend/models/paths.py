"""Names the module that is being called, as in "model.layers.2.conv", for the IR's locations and profiles.

A module knows neither its parent nor its name. So the path of the outermost one starts with a variable of
the calling code that leads to it, and the modules inside it are named by their attributes.
"""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import CellType, FrameType
from typing import Any, TypeAlias

from agog.frontend.models.wrapper import ModuleWrapper
from agog.frontend.staging.captures.libraries import Watched
from agog.runtime.context import context
from agog.runtime.python.frames import Frame
from agog.runtime.python.instructions import variable_names

MOST_FRAMES = 8  # how many of the user's frames are searched for a name
SAMPLE, MOST_NESTED = 8, 3  # A container counts only if a module is among its first items, or theirs.

Paths: TypeAlias = dict[int, tuple[weakref.ref[Any], str]]  # by the id of the module


def call_named(module: Any, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a module's `forward`, with its path in the context."""
    outer = context.module, context.module_paths
    paths = {} if context.module_paths is None else context.module_paths
    if (known := paths.get(id(module))) is None or known[0]() is not module:
        for path, x in _modules(*_root_of(module), set()):
            paths[id(x)] = weakref.ref(x), path
    context.module, context.module_paths = paths[id(module)][1], paths
    try:
        return forward(*args, **kwargs)
    finally:
        context.module, context.module_paths = outer


def _is_module(x: Any) -> bool:
    return issubclass(type(x), Watched) and callable(x)  # unlike an optimiser


def _children(x: Any) -> Iterable[tuple[Any, Any]]:
    """The items of a module or a container. It runs no code of the user's, since a trace would observe it."""
    cls = type(x)
    if _is_module(x) or issubclass(cls, dict):
        return dict.items(x if issubclass(cls, dict) else object.__getattribute__(x, "__dict__"))
    base = next((each for each in (list, tuple) if issubclass(cls, each)), None)
    return enumerate(base.__iter__(x)) if base else ()


def _leads_to_module(x: Any, depth: int = MOST_NESTED) -> bool:
    if _is_module(x):
        return True
    items = itertools.islice(_children(x), SAMPLE if depth else 0)
    return any(_leads_to_module(item, depth - 1) for _, item in items)


def _modules(path: str, x: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """The modules in `x`, each under the first of its paths."""
    if id(x) not in seen and _leads_to_module(x):
        seen.add(id(x))
        if _is_module(x):
            yield path, x
        for key, child in list(_children(x)):
            if type(key) in (str, int):
                yield from _modules(f"{path}.{key}", child, seen)


def _variables(frame: FrameType) -> Iterator[tuple[str, Any]]:
    """Its variables, and the globals that it names. To ask for `f_locals` would keep their values alive."""
    code, slots = frame.f_code, Frame(frame)
    for number, name in enumerate(variable_names(code)):
        x = slots.variable(number)
        try:
            yield name, x.cell_contents if type(x) is CellType else x
        except ValueError:  # The cell is empty.
            continue
    yield from ((name, frame.f_globals[name]) for name in code.co_names if name in frame.f_globals)


def _user_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not str(frame.f_globals.get("__name__")).startswith("agog."):
            yield frame
        frame = frame.f_back


def _root_of(module: Any) -> tuple[str, Any]:
    """The largest module or container around this one that the calling code has a name for, and that name.

    The name of a parameter, or of a comprehension's variable, serves only until a caller has a better one. A
    mixed sequence, such as `(model, x)`, is the last resort. If there is no name, the class gives it.
    """
    root, name, is_named = module, ".".join(filter(None, [context.module, type(module).__name__])), False
    for frame in itertools.islice(_user_frames(), MOST_FRAMES):
        holders = [
            ((not _is_mixed(x), path.count(".")), variable, x)
            for variable, given in _variables(frame)
            if variable.isidentifier()
            for x in [given.python_function if issubclass(type(given), ModuleWrapper) else given]
            for path in _paths_to(root, x)
            if not (is_named and _is_mixed(x))
        ]
        if holders:
            _, variable, root = max(holders, key=lambda holder: holder[0])
            name, is_named = type(root).__name__ if variable == "self" else variable, True
            names, count = frame.f_code.co_varnames, frame.f_code.co_argcount
            is_comprehension = names[:1] == (".0",)
            if variable not in ("self", *(names if is_comprehension else names[:count])):
                break
    return name, root


def _is_mixed(x: Any) -> bool:
    """Whether it is a list or tuple that looks like a call's arguments, and not like a stack of layers."""
    if not issubclass(type(x), (list, tuple)):
        return False
    items = [item for _, item in itertools.islice(_children(x), SAMPLE)]
    return len(items) < 2 or not all(callable(item) or _leads_to_module(item) for item in items)


def _paths_to(target: Any, x: Any) -> list[str]:
    return [""] if x is target else [path for path, each in _modules("", x, set()) if each is target]
