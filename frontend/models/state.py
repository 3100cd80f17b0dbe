"""Initialises, converts and loads the Variables of modules and optimisers.

Parameters are initialised lazily, on their first read, and a loaded tensor shares its memory with its
Variable. So a model that is built and then loaded holds its weights once.
This file swaps a Variable's storage directly (`loader.become`), which no op can do.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from agog.frontend.conversion import as_dtype
from agog.frontend.dispatch.op import named_op
from agog.frontend.models import files
from agog.frontend.ops import random
from agog.frontend.ops.creation import DeviceLike, asarray, full
from agog.frontend.ops.math import reductions
from agog.frontend.ops.math.comparisons import equal, isnan
from agog.frontend.ops.math.elementwise import astype, same_value
from agog.frontend.ops.promotion import kind_order
from agog.frontend.settings import release_memory
from agog.frontend.tensor import Array, ArrayLike, DTypeLike, Tensor
from agog.frontend.variable import Variable
from agog.ir.dtypes import DType
from agog.ir.types import MAX_SIZE, Shape, TensorType
from agog.runtime.context import UNSEEN, context
from agog.runtime.devices.copies import copied
from agog.runtime.devices.device import ANYWHERE, CPU, Device, find_device
from agog.runtime.devices.placement import default_device
from agog.runtime.executor import writers
from agog.runtime.executor.executor import Executor
from agog.runtime.executor.futures import DONE, Future, resolved_value
from agog.runtime.executor.host_callbacks import refuse_unseen_write
from agog.runtime.native import loader
from agog.runtime.storage import spec_of

MAX_NAMES_SHOWN = 20
# Older checkpoints of PyTorch lack this buffer of a batch norm, and PyTorch loads them anyway.
OPTIONAL_NAME = "num_batches_tracked"


def immediate_scope(device: Device | None) -> Any:
    """A scope in which ops run synchronously on this device, outside the caller's traces and tapes."""
    plain = {"executor": Executor(asynchronous=False), "is_async": False, "managers": (), "profiles": ()}
    return context.scope({**UNSEEN, **plain, "device": device, "policy": "silent"})


class _LazyValue(Future):
    """A future that is computed by whoever first reads its value."""

    def __init__(self, compute: Callable[[], Tensor], device: Device) -> None:
        self.outcome, self._compute, self._device = DONE, compute, device
        self._value: Tensor | None = None

    @property
    def value(self) -> Tensor:  # type: ignore[override]
        if self._value is None:  # Two threads may both compute it, with the same result.
            with immediate_scope(self._device):
                self._value = self._compute()
        return self._value


def _lazy_tensor(compute: Callable[[], Tensor], type: TensorType, device: Device) -> Tensor:
    tensor: Tensor = _LazyValue(compute, device).tensor(spec_of(type, device))
    return tensor


class Initializer:
    """Makes a layer's Variables, on one device and in one dtype. Each is initialised on its first read."""

    def __init__(self, device: DeviceLike, dtype: DTypeLike | None) -> None:
        self._device = default_device() if device in (None, ANYWHERE) else find_device(device or CPU)
        self.dtype = as_dtype(float if dtype is None else dtype)
        if not self.dtype.is_float:
            raise TypeError(f"a layer needs a float dtype, not {self.dtype}")

    def full(
        self, shape: Shape, value: float, *, dtype: DType | None = None, trainable: bool = True
    ) -> Variable:
        type = TensorType(dtype or self.dtype, shape)
        return self._variable(lambda: full(shape, value, type.dtype), type, trainable)

    def uniform(self, shape: Shape, bound: float) -> Variable:
        return self.drawn(
            shape, lambda dtype, key: (2 * random.uniform(shape, dtype=dtype, key=key) - 1) * bound
        )

    def drawn(self, shape: Shape, draw: Callable[[DType, Tensor], Tensor]) -> Variable:
        """A parameter with the value `draw(dtype, key)`.

        The key is taken from the global stream now, so that no value depends on when, or whether, others are
        read.
        """
        dtype = self.dtype
        with context.scope({"is_muted": True}):
            key = resolved_value(random.next_key()) if context.trace is None else random.next_key()
        return self._variable(lambda: astype(draw(dtype.wide, key), dtype), TensorType(dtype, shape), True)

    def _variable(self, compute: Callable[[], Tensor], type: TensorType, trainable: bool) -> Variable:
        if type.nbytes >= MAX_SIZE:
            raise MemoryError(f"a tensor of shape {type.shape} is too large")
        if context.trace is None:
            return Variable._holding(
                _lazy_tensor(compute, type, self._device), trainable=trainable, name=None
            )
        variable = Variable(compute(), trainable=trainable)  # The trace must know of it.
        loader.become(variable, converted(variable, type.dtype, self._device))
        return variable


def converted(x: Array, dtype: DType, device: Device) -> Tensor:
    """The value of `x` in this dtype and on this device, fit to be the storage of a Variable.

    That is, it is contiguous, and in memory that no other library can write. A lazy value stays lazy.
    """
    type, snapshot = TensorType(dtype, x.shape), loader.alias(x)
    if isinstance(loader.owner_of(snapshot), _LazyValue):
        return _lazy_tensor(functools.partial(_converted_now, snapshot, dtype, device), type, device)
    return _converted_now(snapshot, dtype, device)


def _converted_now(x: Array, dtype: DType, device: Device) -> Tensor:
    value: Tensor = resolved_value(x)
    wanted = spec_of(TensorType(dtype, x.shape), device)
    if value._spec is wanted and (loader.owner_of(value) is None or files.is_loaded(value)):
        return value
    with immediate_scope(CPU if device is ANYWHERE else device):
        result = astype(value, dtype)
    if result._spec is not wanted:
        result = copied(result, device)
    files.evict(value)
    return result


def snapshots(variables: Mapping[str, Variable]) -> dict[str, Tensor]:
    with context.scope({"device": None}):
        return {name: same_value(x) for name, x in variables.items()}


class Mismatches(NamedTuple):
    """The result of `Module.load_state_dict`: the names that it lacked, and those that it had no use for."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def restore(
    owner: str, variables: Mapping[str, Variable], state: Mapping[str, Any], strict: bool
) -> Mismatches:
    """Give the Variables the values in `state`, or else raise a ValueError and change none of them.

    A Variable that has several names needs a value under only one. `owner` is for the error's message.
    """
    state = as_mapping(state)
    given = {name: as_array(repr(name), state[name]) for name in variables if name in state}
    first_names = {variables[name]: name for name in reversed(given)}
    absent = [name for name, variable in variables.items() if variable not in first_names]
    missing = [name for name in absent if name.rpartition(".")[2] != OPTIONAL_NAME]
    unexpected = [name for name in state if name not in variables]
    problems = [f"{name!r} is missing" for name in missing] if strict else []
    problems += [f"{name!r} is unexpected" for name in unexpected] if strict else []
    for name, x in given.items():
        variable, first = variables[name], first_names[variables[name]]
        if x.shape != variable.shape:
            problems.append(f"{name!r} has the shape {x.shape}, not {variable.shape}")
        elif kind_order(x.dtype) > kind_order(variable.dtype):
            problems.append(f"{name!r} is {x.dtype}, which {variable.dtype} cannot hold")
        elif name != first and context.trace is None and not _are_equal(x, given[first]):
            problems.append(f"{name!r} and {first!r} are one Variable, but are given different values")
    if problems:
        more = [f"and {len(problems) - MAX_NAMES_SHOWN} more"] * (len(problems) > MAX_NAMES_SHOWN)
        raise ValueError(f"cannot load the state of {owner}: {'; '.join(problems[:MAX_NAMES_SHOWN] + more)}")
    if context.trace is not None:
        for variable, name in first_names.items():
            variable.assign(given[name])
    else:
        replace("load_state_dict", first_names, lambda x: converted(given[first_names[x]], x.dtype, x.device))
        if any(map(files.is_loaded, first_names)):
            release_memory()  # Otherwise the pool would keep the old buffers, beside the loaded ones.
    return Mismatches(missing, unexpected)


def replace(name: str, variables: Iterable[Variable], value_for: Callable[[Variable], Tensor]) -> None:
    """Point each Variable at a `converted` value. It stays the same object, for optimisers and traces.

    No other thread writes them meanwhile. If `value_for` raises, none changes. `name` is for errors.
    """
    variables = list(variables)

    def replace_all() -> None:
        for variable, value in [(x, value_for(x)) for x in variables]:
            loader.become(variable, value)

    if context.host_depth:
        refuse_unseen_write(name, variables)
    writers.while_holding(name, variables, replace_all)


def as_mapping(state: Any) -> Mapping[str, Any]:
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict needs a dict of tensors by name, not a {type(state).__name__}")
    return state


def as_array(what: str, x: Any) -> Array:
    try:
        return x if isinstance(x, Array) else asarray(np.float64(x) if isinstance(x, float) else x)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{what} is a {type(x).__name__}, not a tensor: {error}") from None


def _are_equal(x: Array, y: Array) -> bool:
    if x.shape != y.shape or (x._spec is y._spec and x._address and x._address == y._address):
        return x.shape == y.shape
    with immediate_scope(x.device):
        is_equal = bool(_all_equal(x, y))
    files.evict(x)
    return is_equal


@named_op("equal")
def _all_equal(x: ArrayLike, y: ArrayLike) -> Tensor:
    return reductions.all(equal(x, y) | isnan(x) & isnan(y))
