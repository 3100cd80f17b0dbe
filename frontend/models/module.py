"""`Module`, `Sequential`, and the base class of the built-in layers.

A module registers nothing. Each time that it is asked for its Variables or submodules, `_walk` searches its
attributes, and names what it finds by its path, such as "blocks.0.weight".
"""

from __future__ import annotations

import collections
import functools
import reprlib
import textwrap
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import FunctionType, MappingProxyType, SimpleNamespace
from typing import Any, Self, overload

import numpy as np

from agog.frontend import tree
from agog.frontend.control.transformed import Transformed
from agog.frontend.conversion import as_dtype
from agog.frontend.errors import TraceError
from agog.frontend.models import state
from agog.frontend.ops.creation import DeviceLike
from agog.frontend.spellings.hooks import explain_attributes
from agog.frontend.staging.captures.libraries import Watched
from agog.frontend.staging.captures.notes import converted
from agog.frontend.tensor import Array, ArrayLike, DTypeLike, Tensor
from agog.frontend.variable import Variable
from agog.ir.dtypes import BY_NAME
from agog.ir.types import Shape
from agog.runtime.callee import Callee
from agog.runtime.context import context, settings
from agog.runtime.devices.device import Device, find_device
from agog.runtime.locations import user_location
from agog.runtime.profiling.profiles import open_profiles
from agog.runtime.python import version as python_version

PICKLE_VERSION = 1

_SETTINGS = int, float, str, type(None)
_IN_A_SET = "{...}"  # the key of each item of a set, which has no order to number them by
# The ids of the modules whose `train` is running. It stops the recursion if a child refers to its parent.
_in_train: ContextVar[tuple[int, ...]] = ContextVar("in_train", default=())
# A write to a list or a dict cannot be seen as it happens. So this has the Variables that the containers of
# each module held when last seen: `_contained[id(module)][attribute][path]` is a Variable's `_id` and shape.
_contained: dict[int, dict[str, dict[str, tuple[int, Shape]]]] = {}


class Versioned:
    """A mixin that pickles an object as its attributes and a format version, and refuses a newer version."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "__version__": PICKLE_VERSION}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        if (version := attributes.get("__version__", PICKLE_VERSION)) != PICKLE_VERSION:
            raise ValueError(f"this {type(self).__name__} was pickled in format {version}, by a newer agog")
        vars(self).update({name: x for name, x in attributes.items() if name != "__version__"})


class Module(Watched, Versioned):
    """The base class of models and of their parts.

    A subclass keeps Variables and other modules in its attributes, alone or in lists, dicts, deques and other
    containers, and defines `forward`. Calling the module calls `forward`. There is no need to call
    `super().__init__()`.

    Its trainable Variables are its parameters, and its other Variables are its buffers. A plain tensor in an
    attribute is a constant, and is not saved. So it is a TypeError to put one in the place of a Variable.

    Attributes:
        training: Whether it is in training mode, as it is at first. `train` and `eval` set it.

    Example:
        >>> class Scale(ag.nn.Module):
        ...     def __init__(self):
        ...         self.gain = ag.Variable(2.0)
        ...
        ...     def forward(self, x):
        ...         return self.gain * x
        >>> model = Scale()
        >>> model(ag.ones(2))
        Tensor([2., 2.], dtype=float32)
        >>> model.parameters()
        [Variable(2., dtype=float32)]
    """

    __module__ = "agog.nn"
    training = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the module computes. A subclass defines it, and users call the module itself."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if context.trace is None and not (settings.profiles and open_profiles()):
            return self.forward(*args, **kwargs)
        from agog.frontend.models.paths import call_named

        return call_named(
            self, self.forward if context.trace is None else converted(self.forward), args, kwargs
        )

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if not isinstance(old, (Tensor, *_SETTINGS)) and (path := _dropped(old, value, name)):
            raise _dropped_error(self, path)
        super().__setattr__(name, value)
        _note_contents(self, name, value)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        from agog.frontend.models.copying import deep_copy

        twin: Self = deep_copy(self, {id(x) for _, x in _visit("", self, (), True)}, memo)
        return twin

    def named_parameters(self) -> list[tuple[str, Variable]]:
        """A `(name, Variable)` pair for each of the `parameters`. A shared one has the first of its names.

        Example:
            >>> model = ag.nn.Sequential(ag.nn.Linear(2, 3))
            >>> [name for name, _ in model.named_parameters()]
            ['0.weight', '0.bias']
        """
        return [(name, x) for name, x in _distinct(_walk(self), Variable) if x.trainable]

    def named_buffers(self) -> list[tuple[str, Variable]]:
        """A `(name, Variable)` pair for each of the `buffers`.

        Example:
            >>> [name for name, _ in ag.nn.BatchNorm(3).named_buffers()]
            ['running_mean', 'running_var', 'num_batches_tracked']
        """
        return [(name, x) for name, x in _distinct(_walk(self), Variable) if not x.trainable]

    def named_modules(self) -> list[tuple[str, Module]]:
        """A `(name, module)` pair for each of the `modules`. This module's own name is empty.

        Example:
            >>> model = ag.nn.Sequential(ag.nn.Sequential(ag.nn.Dropout()))
            >>> [name for name, _ in model.named_modules()]
            ['', '0', '0.0']
        """
        return _distinct(_walk(self), Module)

    def named_children(self) -> list[tuple[str, Module]]:
        """A `(name, module)` pair for each of the `children`.

        Example:
            >>> ag.nn.Sequential(ag.nn.Dropout()).named_children()
            [('0', Dropout())]
        """
        return _distinct(_walk(self, is_deep=False), Module)[1:]

    def parameters(self) -> list[Variable]:
        """The trainable Variables of this module and of those inside it. A shared one is listed once.

        Example:
            >>> [x.shape for x in ag.nn.Linear(2, 3).parameters()]
            [(3, 2), (3,)]
        """
        return [x for _, x in self.named_parameters()]

    def buffers(self) -> list[Variable]:
        """The Variables that are not trainable, here and in the modules inside. A shared one is listed once.

        Example:
            >>> [x.shape for x in ag.nn.BatchNorm(3).buffers()]
            [(3,), (3,), ()]
        """
        return [x for _, x in self.named_buffers()]

    def modules(self) -> list[Module]:
        """This module, and each one inside it at any depth.

        Example:
            >>> len(ag.nn.Sequential(ag.nn.Sequential(ag.nn.Dropout())).modules())
            3
        """
        return [x for _, x in self.named_modules()]

    def children(self) -> list[Module]:
        """The modules directly inside this one.

        Example:
            >>> ag.nn.Sequential(ag.nn.Linear(2, 3), ag.nn.relu).children()
            [Linear(2, 3)]
        """
        return [x for _, x in self.named_children()]

    def state_dict(self) -> dict[str, Tensor]:
        """The current value of each parameter and buffer, by name. A shared one is under each of its names.

        Nothing is copied, and yet later updates leave these tensors alone, unlike in PyTorch.

        Example:
            >>> list(ag.nn.Linear(2, 3).state_dict())
            ['weight', 'bias']
        """
        return state.snapshots(_variables(self))

    def load_state_dict(self, state_dict: Mapping[str, ArrayLike], strict: bool = True) -> state.Mismatches:
        """Give the parameters and buffers new values. Each keeps its dtype and its device.

        A tensor that needs no conversion shares its memory with its Variable, until that is written.

        Args:
            state_dict: Tensors or arrays by name. A Variable that has several names needs only one of them.
            strict: Whether a missing or unexpected name is an error.

        Returns:
            The named tuple `(missing_keys, unexpected_keys)`.

        Raises:
            ValueError: If a value has the wrong shape, or a dtype of too high a kind; or, if `strict`, a name
                is missing or unexpected. Nothing is changed then.

        Example:
            >>> layer = ag.nn.Linear(2, 1)
            >>> layer.load_state_dict({"weight": ag.ones((1, 2))}, strict=False)
            Mismatches(missing_keys=['bias'], unexpected_keys=[])
        """
        return state.restore(type(self).__name__, _variables(self), state_dict, strict)

    def train(self, mode: bool = True) -> Self:
        """Set `training` to `mode`, here and in each module inside, and return this module.

        Example:
            >>> ag.nn.Dropout().eval().train().training
            True
        """
        if not isinstance(mode, bool):
            raise TypeError(f"the mode is True or False, not {mode!r}")
        self.training = mode
        outer = _in_train.set((*_in_train.get(), id(self)))
        try:
            for child in self.children():
                if id(child) not in _in_train.get():
                    child.train(mode)
        finally:
            _in_train.reset(outer)
        return self

    def eval(self) -> Self:
        """`train(False)`: dropout stops, and batch norm uses its running statistics. Returns this module.

        Example:
            >>> ag.nn.Dropout().eval().training
            False
        """
        return self.train(False)

    def to(self, device: DeviceLike | DTypeLike = None, dtype: DTypeLike | None = None) -> Self:
        """Move the module to a device, or convert its floats to a dtype, or both, and return it.

        The Variables stay the same objects, so an optimiser that holds them keeps working. Tensors that are
        attributes are converted too.

        Args:
            device: The device. A dtype may be given here, if it is the only argument.
            dtype: A real float dtype. Integers, bools and complex numbers keep theirs, and the running
                statistics of a `BatchNorm` stay at least float32.

        Raises:
            TraceError: Inside a staged function.

        Example:
            >>> ag.nn.Linear(2, 3).to(ag.float16).weight.dtype
            float16
        """
        if context.trace is not None:
            raise TraceError("Module.to cannot be staged: call it before the function")
        if dtype is None and not _is_device(device):
            device, dtype = None, device
        destination = None if device is None else find_device(device)  # type: ignore[arg-type]
        wanted = None if dtype is None else as_dtype(dtype)
        if wanted is not None and not wanted.is_float:
            raise TypeError(f"a module can be converted to a float dtype, not to {wanted}")

        statistics = {id(x) for module in self.modules() for x in module._running_statistics()}

        def moved(x: Array) -> Tensor:
            new = wanted if wanted and x.dtype.is_float else x.dtype
            return state.converted(x, new.wide if id(x) in statistics else new, destination or x.device)

        constants = [
            (module, name, moved(x))
            for module in self.modules()
            for name, x in vars(module).items()
            if isinstance(x, Tensor) and x._spec.device is not None  # not one left over from a trace
        ]
        state.replace("to", [x for _, x in _distinct(_walk(self), Variable)], moved)
        for module, name, tensor in constants:
            setattr(module, name, tensor)
        return self

    def _running_statistics(self) -> list[Variable]:
        """Its own buffers that accumulate, and so are never converted to half precision."""
        return []

    def _watched(self) -> Iterable[str]:
        """The attributes that capture analysis must guard, because agog's own methods read them.

        They are those that hold Variables, or could come to. The analysis finds what a user's `forward` reads
        by itself.
        """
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


explain_attributes(Module, "module")


_NO_CONTAINERS = Module, Array, *_SETTINGS


class Layer(Module):
    """The base class of the built-in layers.

    Capture analysis does not read agog's code, so a layer has all its attributes guarded. It keeps its
    constructor's arguments under their own names, from which `repr` is made.
    """

    def _watched(self) -> Iterable[str]:
        return "forward", "training", *vars(self)

    def __repr__(self) -> str:
        own = next(cls for cls in type(self).__mro__ if Layer in cls.__bases__)
        shown = []
        for name, parameter in python_version.signature(own).parameters.items():
            x = getattr(self, name, parameter.default)
            x = isinstance(x, Array) or bool(x) if name == "bias" else x
            if x not in (parameter.default, (parameter.default,) * 2):
                shown.append(repr(x) if parameter.default is parameter.empty else f"{name}={x!r}")
        return f"{type(self).__name__}({', '.join(shown)})"


class Sequential(Module):
    """A chain of modules and plain functions, each applied to the result of the one before.

    It can be iterated, indexed and sliced like a list.

    Args:
        *layers: The entries, which are named "0", "1" and so on. Or one dict of them, whose keys are the
            names.

    Example:
        >>> model = ag.nn.Sequential(ag.nn.Linear(2, 8), ag.nn.relu, ag.nn.Linear(8, 1))
        >>> model(ag.ones((5, 2))).shape
        (5, 1)
        >>> model[2]
        Linear(8, 1)
    """

    __module__ = "agog.nn"

    def __init__(self, *layers: Callable[..., Any] | Mapping[str, Callable[..., Any]]) -> None:
        named = layers[0] if len(layers) == 1 and isinstance(layers[0], Mapping) else dict(enumerate(layers))
        for name, layer in named.items():
            if hasattr(self, str(name)):
                raise ValueError(f"a Sequential cannot have an entry called {name!r}: the name is taken")
            setattr(self, str(name), _callable(layer))

    def forward(self, x: Any) -> Any:
        """Pass `x` through each entry in turn."""
        for layer in self:
            x = (layer if context.trace is None else converted(layer))(x)
        return x

    def append(self, layer: Callable[..., Any]) -> Self:
        """Add a module or a function at the end, and return this `Sequential`.

        Example:
            >>> len(ag.nn.Sequential(ag.nn.Linear(2, 3)).append(ag.nn.relu))
            2
        """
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
        return None if isinstance(x, Array) else _parts_of_other(x)
    children, data = kind.split(x)
    return zip(data, children, strict=True) if hasattr(x, "__dataclass_fields__") else enumerate(children)  # type: ignore[call-overload]


def _parts_of_other(x: Any) -> Iterable[tuple[Any, Any]] | None:
    """The children of a container that is no tree."""
    if isinstance(x, MappingProxyType | collections.ChainMap | collections.UserDict):
        return x.items()
    if isinstance(x, collections.deque | collections.UserList):
        return enumerate(list(x))
    if isinstance(x, Callee):  # A loaded function has Variables of its own.
        return vars(x).get("_variables", {}).items() or None
    if isinstance(x, set | frozenset):
        return [(_IN_A_SET, item) for item in x]
    if isinstance(x, np.ndarray) and x.dtype == object:
        return enumerate(x.flat)
    # A user's own container may make its items on demand, as a data set does. So only what it stores counts.
    is_container = isinstance(x, SimpleNamespace | Mapping | Sequence)
    return getattr(x, "__dict__", {}).items() if is_container else None


def _dropped(old: Any, new: Any, path: str) -> str | None:
    """The path of a Variable in `old` in whose place `new` has a tensor or other data, if there is one."""
    if isinstance(old, Variable):
        is_state = new is None or any(_visit("", _unwrapped(new), (), False))
        return None if is_state else path
    if old is new or isinstance(old, Module) or not any(_visit("", old, (), False)):
        return None
    parts = dict(parts_of(new) or ())
    paths = (_dropped(x, parts[key], f"{path}.{key}") for key, x in parts_of(old) or () if key in parts)
    return next(filter(None, paths), None)


def _dropped_error(module: Module, path: str) -> TypeError:
    return TypeError(
        f"{type(module).__name__}.{path} is a Variable, and a plain value in its place would not be trained "
        f"or saved (at {user_location()}). Write it with .assign(value), or put a new ag.Variable(value) "
        "there. To make it a constant, `del` the attribute first"
    )


def _note_contents(module: Module, name: str, x: Any) -> None:
    """Remember the Variables in the attribute `name`, if its value `x` is a container."""
    if found := _contents(module, name, x):
        if id(module) not in _contained:
            weakref.finalize(module, _contained.pop, id(module), None)
        _contained.setdefault(id(module), {})[name] = found
    elif id(module) in _contained:
        _contained[id(module)].pop(name, None)


def _contents(module: Module, name: str, x: Any) -> dict[str, tuple[int, Shape]]:
    inside = () if isinstance(x, _NO_CONTAINERS) else _visit(name, x, (id(module),), False)
    return {path: (each._id, each.shape) for path, each in inside if isinstance(each, Variable)}


def _check_contents(module: Module) -> None:
    """Raise if a write such as `m.weights[0] = m.weights[0] * 2` has put data in the place of a Variable."""
    known = _contained.get(id(module), {})
    for name, x in vars(module).items():
        if isinstance(x, _NO_CONTAINERS):
            continue
        if before := known.get(name):
            kept = set(_contents(module, name, x).values())
            for path, (number, shape) in before.items():
                if (number, shape) not in kept and _has_data_at(name, x, path, shape):
                    raise _dropped_error(module, path)
        _note_contents(module, name, x)


def _has_data_at(name: str, x: Any, path: str, shape: Shape) -> bool:
    if name == path:
        return isinstance(x, Tensor | np.ndarray) and x.shape == shape
    parts = parts_of(x) if path.startswith(f"{name}.") else None
    return any(_has_data_at(f"{name}.{key}", part, path, shape) for key, part in parts or ())


def _walk(root: Any, is_deep: bool = True) -> list[tuple[str, Module | Variable]]:
    """The modules and Variables in `root`, under each of their names, starting with `root` itself.

    Unless `is_deep`, it does not look inside submodules. A reference back to an ancestor is not followed.
    """
    found = list(_visit("", root, (), is_deep))
    named = {id(x) for name, x in found if _IN_A_SET not in name}
    found = [(name, x) for name, x in found if _IN_A_SET not in name or id(x) not in named]
    for name, x in found:
        if is_deep and isinstance(x, Module):
            _check_contents(x)
        if is_deep and _IN_A_SET in name and isinstance(x, Variable):
            raise TypeError(
                f"{type(root).__name__}.{name} is in a set, which has no order to name it by (at "
                f"{user_location()}). Keep it in a list or a dict"
            )
    return found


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
    while isinstance(inner, FunctionType | Callee | Transformed | functools.partial):
        inner = inner.func if isinstance(inner, functools.partial) else getattr(inner, "__wrapped__", None)
    return inner if isinstance(inner, Module) else x


def _distinct(found: Iterable[tuple[str, Any]], cls: type) -> list[tuple[str, Any]]:
    """The items of one class, each under only the first of its names."""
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
    return any(_visit("", _unwrapped(x), (), False)) or (
        isinstance(x, list | dict | collections.deque) and not x
    )
