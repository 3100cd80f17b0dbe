"""Modules: objects whose Variables, and those of the modules in them, have names."""

from __future__ import annotations

import inspect
import reprlib
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from types import FunctionType
from typing import Any, Self, overload

from agog.frontend import tree
from agog.frontend.conversion import as_dtype
from agog.frontend.errors import TraceError
from agog.frontend.models import state
from agog.frontend.ops.creation import DeviceLike
from agog.frontend.staging.captures.libraries import Watched
from agog.frontend.tensor import Array, ArrayLike, DTypeLike, Tensor
from agog.frontend.variable import Variable
from agog.ir.dtypes import BY_NAME
from agog.runtime.callee import Callee
from agog.runtime.context import context
from agog.runtime.devices.device import Device, find_device

PICKLE_VERSION = 1

_SETTINGS = int, float, str, type(None)
# The modules whose `train` is running. One inside may link back to them.
_switching: ContextVar[tuple[int, ...]] = ContextVar("switching", default=())


class Versioned:
    """Pickled as its attributes, with a version."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "__version__": PICKLE_VERSION}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        if (version := attributes.get("__version__", PICKLE_VERSION)) != PICKLE_VERSION:
            raise ValueError(f"this {type(self).__name__} was pickled in format {version}, by a newer agog")
        vars(self).update({name: x for name, x in attributes.items() if name != "__version__"})


class Module(Watched, Versioned):
    """A part of a model. A subclass keeps Variables and modules in its attributes, alone or in lists, dicts
    and other trees, and defines `forward`, which calling it runs.

    Its trainable Variables are its parameters, and the others its buffers.
    """

    __module__ = "agog.nn"
    training = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the module computes."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def named_parameters(self) -> list[tuple[str, Variable]]:
        """Each trainable Variable once, with its first name, such as "blocks.0.weight"."""
        return [(name, x) for name, x in _once(_walk(self), Variable) if x.trainable]

    def named_buffers(self) -> list[tuple[str, Variable]]:
        """As `named_parameters`, for the Variables that are not trainable."""
        return [(name, x) for name, x in _once(_walk(self), Variable) if not x.trainable]

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, whose name is empty, and each one in it at any depth."""
        return _once(_walk(self), Module)

    def named_children(self) -> list[tuple[str, Module]]:
        """The modules that it holds itself."""
        return _once(_walk(self, is_deep=False), Module)[1:]

    def parameters(self) -> list[Variable]:
        """Each trainable Variable once."""
        return [x for _, x in self.named_parameters()]

    def buffers(self) -> list[Variable]:
        """Each Variable that is not trainable, once."""
        return [x for _, x in self.named_buffers()]

    def modules(self) -> list[Module]:
        """This module, and each one in it at any depth."""
        return [x for _, x in self.named_modules()]

    def children(self) -> list[Module]:
        """The modules that it holds itself."""
        return [x for _, x in self.named_children()]

    def state_dict(self) -> dict[str, Tensor]:
        """The value of each parameter and buffer now, under each of its names. Nothing is copied."""
        return state.snapshots(_variables(self))

    def load_state_dict(self, state_dict: Mapping[str, ArrayLike], strict: bool = True) -> state.Mismatches:
        """Give the parameters and buffers these values, in their own dtypes and on their own devices.

        A wrong shape is a ValueError that changes nothing; so is a missing or unexpected name, if `strict`.
        Returns those names, as `missing_keys` and `unexpected_keys`. A tensor that needs no conversion
        shares its memory with its Variable until that is written.
        """
        return state.restore(type(self).__name__, _variables(self), state_dict, strict)

    def train(self, mode: bool = True) -> Self:
        """Set `training`, here and in each module inside."""
        if not isinstance(mode, bool):
            raise TypeError(f"the mode is True or False, not {mode!r}")
        self.training = mode
        outer = _switching.set((*_switching.get(), id(self)))
        try:
            for child in self.children():
                if id(child) not in _switching.get():
                    child.train(mode)
        finally:
            _switching.reset(outer)
        return self

    def eval(self) -> Self:
        """`train(False)`: dropout stops, and batch norm uses its running statistics."""
        return self.train(False)

    def to(self, device: DeviceLike | DTypeLike = None, dtype: DTypeLike | None = None) -> Self:
        """Move to a device, or give the floats another dtype, or both. The Variables stay the same objects.

        A tensor that is an attribute goes along.
        """
        if context.trace is not None:
            raise TraceError("Module.to cannot be staged: call it before the function")
        if dtype is None and not _is_device(device):
            device, dtype = None, device
        place = None if device is None else find_device(device)  # type: ignore[arg-type]
        wanted = None if dtype is None else as_dtype(dtype)
        if wanted is not None and not wanted.is_float:
            raise TypeError(f"a module can be converted to a float dtype, not to {wanted}")

        def moved(x: Array) -> Tensor:
            return state.converted(x, wanted if wanted and x.dtype.is_float else x.dtype, place or x.device)

        constants = [
            (module, name, moved(x))
            for module in self.modules()
            for name, x in vars(module).items()
            if isinstance(x, Tensor) and x._spec.device is not None  # A trace may have left one behind.
        ]
        state.replace({x: moved(x) for _, x in _once(_walk(self), Variable)})
        for module, name, tensor in constants:
            setattr(module, name, tensor)
        return self

    def _watched(self) -> Iterable[str]:
        """Those that hold, or could come to hold, Variables. The survey finds what `forward` reads."""
        held = (name for name, x in vars(self).items() if x is None or _may_hold_state(x))
        return "forward", "training", *held

    def _shown(self) -> list[str]:
        """The lines of its `repr`."""
        return [
            f"({name}): {x!r}" if isinstance(x, Module) else f"({name}): {x.dtype}{list(x.shape)}"
            for name, x in _walk(self, is_deep=False)[1:]
        ]

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        body = textwrap.indent("\n".join(self._shown()), "  ")
        return f"{type(self).__name__}(\n{body}\n)" if body else f"{type(self).__name__}()"


class Layer(Module):
    """A module whose `forward` is agog's. It keeps its constructor's arguments under their own names."""

    def _watched(self) -> Iterable[str]:
        return "forward", "training", *vars(self)

    def __repr__(self) -> str:
        own = next(cls for cls in type(self).__mro__ if Layer in cls.__bases__)
        shown = []
        for name, parameter in inspect.signature(own).parameters.items():
            x = getattr(self, name, parameter.default)
            x = isinstance(x, Array) or bool(x) if name == "bias" else x
            if x not in (parameter.default, (parameter.default,) * 2):
                shown.append(repr(x) if parameter.default is parameter.empty else f"{name}={x!r}")
        return f"{type(self).__name__}({', '.join(shown)})"


class Sequential(Module):
    """Modules and plain functions, each applied to the result of the one before.

    They are named "0", "1" and so on, or by the keys if they are given as one dict.
    """

    __module__ = "agog.nn"

    def __init__(self, *layers: Callable[..., Any] | Mapping[str, Callable[..., Any]]) -> None:
        named = layers[0] if len(layers) == 1 and isinstance(layers[0], Mapping) else dict(enumerate(layers))
        for name, layer in named.items():
            if hasattr(self, str(name)):
                raise ValueError(f"a Sequential cannot have an entry called {name!r}: the name is taken")
            setattr(self, str(name), _callable(layer))

    def forward(self, x: Any) -> Any:
        """The result of the last entry."""
        for layer in self:
            x = layer(x)
        return x

    def append(self, layer: Callable[..., Any]) -> Self:
        """Add an entry at the end."""
        numbers = [int(name) + 1 for name in vars(self) if name.isdecimal()]
        setattr(self, str(max([len(self), *numbers])), _callable(layer))
        return self

    def _entries(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if callable(x)}

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries().values())

    def __len__(self) -> int:
        return len(self._entries())

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Sequential: ...
    def __getitem__(self, index: int | slice) -> Any:
        entries = list(self._entries().items())
        return Sequential(dict(entries[index])) if isinstance(index, slice) else entries[index][1]

    def __setitem__(self, index: int, layer: Callable[..., Any]) -> None:
        setattr(self, list(self._entries())[index], _callable(layer))

    def _watched(self) -> Iterable[str]:
        return *super()._watched(), *self._entries()

    def _shown(self) -> list[str]:
        return [f"({name}): {getattr(x, '__name__', None) or repr(x)}" for name, x in self._entries().items()]


def _callable(layer: Any) -> Any:
    if not callable(layer) or isinstance(layer, type):
        found = f"the class {layer.__name__}" if isinstance(layer, type) else f"a {type(layer).__name__}"
        raise TypeError(f"an entry of a Sequential is a module or a function, not {found}")
    return layer


def _is_device(x: object) -> bool:
    return isinstance(x, Device) or (isinstance(x, str) and x not in BY_NAME)


def parts_of(x: Any) -> Iterable[tuple[Any, Any]] | None:
    """The children of a module or a container, with their keys. None for anything else."""
    if isinstance(x, Module):
        return vars(x).items()
    if isinstance(x, dict):
        return x.items()
    if isinstance(x, list | tuple):
        return zip(x._fields, x, strict=True) if hasattr(x, "_fields") else enumerate(x)
    if (kind := tree.node_type(type(x))) is None:
        return None
    children, data = kind.split(x)
    return zip(data, children, strict=True) if hasattr(x, "__dataclass_fields__") else enumerate(children)  # type: ignore[call-overload]


def _walk(root: Any, is_deep: bool = True) -> list[tuple[str, Module | Variable]]:
    """The modules and Variables under each of their names. A link back to an ancestor is not followed."""
    return list(_visit("", root, (), is_deep))


def _visit(
    name: str, x: Any, ancestors: tuple[int, ...], is_deep: bool
) -> Iterator[tuple[str, Module | Variable]]:
    if isinstance(x, Module | Variable):
        yield name, x
        if isinstance(x, Variable) or (ancestors and not is_deep):
            return
    ancestors = *ancestors, id(x)
    for key, part in parts_of(x) or ():
        if not isinstance(part, _SETTINGS) and id(inner := _unwrapped(part)) not in ancestors:
            yield from _visit(f"{name}.{key}" if name else str(key), inner, ancestors, is_deep)


def _unwrapped(x: Any) -> Any:
    """The module in `ag.checkpoint(module)`, `ag.function(module)` or the like, or else `x`."""
    inner = x
    while isinstance(inner, FunctionType | Callee):
        inner = getattr(inner, "__wrapped__", None)
    return inner if isinstance(inner, Module) else x


def _once(found: Iterable[tuple[str, Any]], cls: type) -> list[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for name, x in found:
        if isinstance(x, cls):
            first.setdefault(id(x), (name, x))
    return list(first.values())


def _variables(module: Module) -> dict[str, Variable]:
    variables: dict[str, Variable] = {}
    for name, x in _walk(module):
        if isinstance(x, Variable) and variables.setdefault(name, x) is not x:
            raise ValueError(f"two Variables of this {type(module).__name__} have the name {name!r}")
    return variables


def _may_hold_state(x: Any) -> bool:
    return any(_visit("", _unwrapped(x), (), False)) or (isinstance(x, list | dict) and not x)
