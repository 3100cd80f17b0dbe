"""`Tensor`, and `Array`, the base class that it shares with `Variable`.

The instances are structs of the native core, and their operators are native slots that call ops directly.
This module imports no op: methods such as `sum` go through `dispatch/library.py`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.numpy_hooks import NumpyHook
from agog.frontend.dispatch.views import refuse_if_stale
from agog.frontend.methods import Methods
from agog.frontend.spellings.hooks import explain_attributes, refuse_keywords
from agog.ir.dtypes import DType, named
from agog.ir.types import Shape, TensorType
from agog.runtime.arrays import tensor_of, to_numbers, to_numpy, to_stored
from agog.runtime.context import context
from agog.runtime.devices.device import ANYWHERE, CPU, Device, find_device, is_cpu_alone
from agog.runtime.errors import DeviceError
from agog.runtime.native import loader, structs
from agog.runtime.native.classes import COMPARE, DEALLOC, LENGTHS, SET_ITEM, native_class
from agog.runtime.storage import Storage, spec_of

ArrayLike: TypeAlias = "Array | np.ndarray[Any, Any] | np.generic | complex | Sequence[Any]"
DTypeLike: TypeAlias = "DType | np.dtype[Any] | type | str"
Axes: TypeAlias = "int | Sequence[int] | None"
Index: TypeAlias = Any
Out: TypeAlias = "Array | None"

PICKLE_VERSION = 1

_SLOTS = {number: f"slot_{name}" for name, number, _ in structs.OPERATORS}
_SLOTS |= {COMPARE: "slot_compare", SET_ITEM: "slot_set_item", DEALLOC: "destroy_storage"}
_SLOTS |= {number: f"slot_{name}" for name, number in structs.CONVERSION_SLOTS.items()}
_SLOTS |= dict.fromkeys(LENGTHS, "slot_length")
_TENSOR_SLOTS = {number: f"slot_in_place_{name}" for name, number in structs.IN_PLACE_SLOTS.items()}
_TENSOR_SLOTS |= {DEALLOC: "destroy_storage"}


@native_class(structs.Storage, _SLOTS)
class Array(Methods):
    """The base class of `Tensor` and `Variable`, which has their common attributes and methods.

    Both take Python's arithmetic, bitwise and comparison operators and `@`, and NumPy's indices.

    Example:
        >>> x = ag.asarray([1.0, 2.0, 3.0])
        >>> (x * 2 + 1)[1:]
        Tensor([5., 7.], dtype=float32)
    """

    __array_priority__ = 1000  # so that NumPy on the left of an operator leaves it to us
    __array_ufunc__, __array_function__ = NumpyHook("__array_ufunc__"), NumpyHook("__array_function__")

    @property
    def shape(self) -> Shape:
        """The size of each axis, as a tuple."""
        return self._spec.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._spec.dtype

    @property
    def device(self) -> Device:
        """The device that holds the elements.

        In a trace it is not known yet, and is `anywhere`, unless the CPU is the only device.
        """
        device = self._spec.device
        if device is None:
            return CPU if is_cpu_alone() else ANYWHERE
        return ANYWHERE if device.number < 0 else device

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._spec.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._spec.shape)

    @property
    def itemsize(self) -> int:
        """The number of bytes in an element."""
        return self._spec.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """`size * itemsize`."""
        return self.size * self.itemsize

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed."""
        return library.permute_dims(self)

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes swapped."""
        return library.matrix_transpose(self)

    @property
    def real(self) -> Tensor:
        """The real part of each element. See `ag.real`."""
        return library.real(self)

    @property
    def imag(self) -> Tensor:
        """The imaginary part of each element. See `ag.imag`."""
        return library.imag(self)

    @property
    def at(self) -> At:
        """Updates that return a new tensor: `x.at[index].set(v)`, `add`, `multiply`, `max`, `min`.

        Example:
            >>> ag.zeros(3).at[1].set(5)
            Tensor([0., 5., 0.], dtype=float32)
        """
        return At(self)

    def _read(self, how: str, read: Callable[[Storage], Any] = to_numbers) -> np.ndarray[Any, Any]:
        """The elements, as a NumPy array. `how` names the operation, in case a trace must refuse it."""
        if (ready := loader.read_array(self)) is not None:
            return ready
        x = self if context.interposer is None else context.interposer.read(self)
        if x._spec.device is None or context.trace is not None:
            library.allow_read(x, how)
        array: np.ndarray[Any, Any] = read(x)
        return array

    def _convert(self, how: str, read: Callable[[Storage], Any] = to_numbers) -> np.ndarray[Any, Any]:
        """As `_read`, for an implicit conversion. It refuses a watched tensor, whose gradient it loses."""
        if context.tapes or context.trace is not None:
            return library.convert(self, how, read)
        return self._read(how, read)

    def _number(self, how: str, error: type[Exception] = TypeError, *, converts: bool = False) -> Any:
        array = self._convert(how) if converts else self._read(how)
        if array.size != 1:
            raise error(f"{how} needs a tensor of one element, not one of shape {self.shape}")
        return array.item()

    def numpy(self) -> np.ndarray[Any, Any]:
        """Return the elements as a read-only NumPy array.

        The array shares the tensor's memory, or is a copy if the tensor is on a GPU. bfloat16 needs the
        package ml_dtypes.

        Raises:
            TraceError: If the tensor is traced.

        Example:
            >>> ag.asarray([1.0, 2.0]).numpy()
            array([1., 2.], dtype=float32)
        """
        return self._read("numpy()", to_numpy)

    def item(self) -> Any:
        """Return the only element, as a Python number.

        Raises:
            ValueError: If the tensor does not have exactly one element.

        Example:
            >>> ag.asarray([2.5]).item()
            2.5
        """
        number = loader.read_number(self)
        return self._number("item()", ValueError) if number is None else number

    def tolist(self) -> Any:
        """Return the elements as nested lists of Python numbers.

        Example:
            >>> ag.asarray([[1, 2], [3, 4]]).tolist()
            [[1, 2], [3, 4]]
        """
        return self._read("tolist()").tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False and not self.device.is_host:
            raise ValueError(f"reading from {self.device} needs a copy, but copy=False")
        read = to_numpy if dtype is None or self.dtype == dtype or copy is False else to_numbers
        return np.array(self._convert("np.asarray()", read), dtype, copy=copy)

    @property
    def __numpy_dtype__(self) -> np.dtype[Any]:
        """The dtype for `np.result_type(x)` and `jnp.asarray(x)`, since `x.dtype` is not one of NumPy's."""
        return self.dtype.dtype

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Return a DLPack capsule that shares this tensor's memory. The consumer must not write to it."""
        return library.interchange().to_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        code: tuple[int, int] = library.interchange().device_code(self)
        return code

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        interface: dict[str, Any] = library.interchange().cuda_interface(self)
        return interface

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._number("round()"), ndigits)

    def __floor__(self) -> int:
        number: float = self._number("int()")
        return math.floor(number)

    def __ceil__(self) -> int:
        number: float = self._number("int()")
        return math.ceil(number)

    def __complex__(self) -> complex:
        return complex(self._number("complex()", converts=True))

    # The native slots for `bool`, `float`, `int`, `operator.index` and `len` fall back on these.

    def _as_bool(self) -> bool:
        return bool(self._number("bool()", ValueError))

    def _as_float(self) -> float:
        return float(self._number("float()", converts=True))

    def _as_int(self) -> int:
        return int(self._number("int()"))

    def _as_index(self) -> int:
        if self.shape or not self.dtype.is_integer:
            raise TypeError(f"only an integer tensor of rank 0 is a Python index, not {self._spec.type}")
        return operator.index(self._number("using it as a Python int"))

    def _length(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __reversed__(self) -> Iterator[Tensor]:
        return (self[row] for row in reversed(range(len(self))))

    def __contains__(self, value: ArrayLike) -> bool:
        return bool(library.any(self == value))

    def __divmod__(self, other: ArrayLike) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: ArrayLike) -> tuple[Tensor, Tensor]:
        return library.floor_divide(other, self), library.remainder(other, self)

    def _show(self, *more: str) -> str:
        refuse_if_stale(self)
        prefix = f"{type(self).__name__}("
        is_traced = self._spec.device is None or (self._marks and context.trace is not None)
        text = "<traced>" if is_traced else np.array2string(to_numbers(self), separator=", ", prefix=prefix)
        shape = [f"shape={self.shape}"] if is_traced or "..." in text or not self.size else []
        device = [] if self._spec.device in (None, CPU) else [f"device={self.device}"]
        return f"{prefix}{', '.join([text, *shape, f'dtype={self.dtype}', *device, *more])})"

    def __repr__(self) -> str:
        return self._show()

    def __format__(self, format_spec: str) -> str:
        if format_spec:
            return format(self._number("formatting"), format_spec)
        return str(self if self.shape or context.trace or not self._spec.device else to_numbers(self))

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        """Return the module `agog`, as the Array API asks."""
        return library.namespace_for(api_version)

    def to_device(self, device: Device | str, /, *, stream: None = None) -> Tensor:
        """Return this value on a device. agog orders its own work, so `stream` must be None.

        Example:
            >>> print(ag.ones(2).to_device("cpu").device)
            cpu:0
        """
        if stream is not None:
            raise ValueError(f"to_device: agog orders its own work, so `stream` must be None, not {stream!r}")
        return library.to_device(self, device)

    def astype(self, dtype: DTypeLike, /, *, copy: bool = True) -> Tensor:
        """Cast the elements to a dtype. See `ag.astype`.

        Example:
            >>> ag.asarray([1.5, 2.5]).astype(ag.int32)
            Tensor([1, 2], dtype=int32)
        """
        return library.astype(self, dtype, copy=copy)

    def conj(self) -> Tensor:
        """Return the complex conjugate of each element. See `ag.conj`.

        Example:
            >>> ag.asarray(1 + 2j).conj().item()
            (1-2j)
        """
        return library.conj(self)

    def copy(self) -> Tensor:
        """Return a tensor with the same elements, in memory of its own. Gradients flow through it.

        Copy a slice, a reshape or a transpose before you assign into it, if the original is still needed.

        Example:
            >>> x = ag.zeros((2, 2))
            >>> row = x[0].copy()
            >>> row[1] = 5
            >>> row.tolist(), x[0].tolist()
            ([0.0, 5.0], [0.0, 0.0])
        """
        return library.copy(self)

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """Return the same elements in a new shape, given as a tuple or size by size. See `ag.reshape`.

        Example:
            >>> ag.zeros(6).reshape(2, -1).shape
            (2, 3)
        """
        return library.reshape(self, shape[0] if len(shape) == 1 else shape)

    # These reductions take PyTorch's keywords in order to refuse them with advice, since `**keywords` would
    # slow every call. For speed too, they leave out the keywords that have their defaults.

    def sum(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: Out = None,
        keepdims: bool = False,
        dim: None = None,
        keepdim: None = None,
    ) -> Tensor:
        """Return the sum of the elements. See `ag.sum`. `dim` and `keepdim` must be None.

        Example:
            >>> ag.asarray([[1.0, 2.0], [3.0, 4.0]]).sum(axis=1)
            Tensor([3., 7.], dtype=float32)
        """
        if out is not None or dim is not None or keepdim is not None:
            refuse_keywords("sum", dim=dim, keepdim=keepdim)
            return library.sum(self, axis, dtype=dtype, keepdims=keepdims, out=out)
        if dtype is None and keepdims is False:
            return library.sum(self, axis)
        return library.sum(self, axis, dtype=dtype, keepdims=keepdims)

    def mean(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: Out = None,
        keepdims: bool = False,
        dim: None = None,
        keepdim: None = None,
    ) -> Tensor:
        """Return the mean, after a cast to `dtype`. See `ag.mean`. `dim` and `keepdim` must be None.

        Example:
            >>> ag.asarray([1.0, 2.0]).mean()
            Tensor(1.5, dtype=float32)
        """
        x = self if dtype is None else self.astype(dtype, copy=False)
        if out is not None or dim is not None or keepdim is not None:
            refuse_keywords("mean", dim=dim, keepdim=keepdim)
            return library.mean(x, axis, keepdims=keepdims, out=out)
        if keepdims is False:
            return library.mean(x, axis)
        return library.mean(x, axis, keepdims=keepdims)

    def max(
        self,
        axis: Axes = None,
        out: Out = None,
        keepdims: bool = False,
        dim: None = None,
        keepdim: None = None,
    ) -> Tensor:
        """Return the greatest element. See `ag.max`. `dim` and `keepdim` must be None.

        Example:
            >>> ag.asarray([1.0, 3.0, 2.0]).max()
            Tensor(3., dtype=float32)
        """
        if out is not None or dim is not None or keepdim is not None:
            refuse_keywords("max", dim=dim, keepdim=keepdim)
            return library.max(self, axis, keepdims=keepdims, out=out)
        if keepdims is False:
            return library.max(self, axis)
        return library.max(self, axis, keepdims=keepdims)

    def min(
        self,
        axis: Axes = None,
        out: Out = None,
        keepdims: bool = False,
        dim: None = None,
        keepdim: None = None,
    ) -> Tensor:
        """Return the least element. See `ag.min`. `dim` and `keepdim` must be None.

        Example:
            >>> ag.asarray([1.0, 3.0, 2.0]).min()
            Tensor(1., dtype=float32)
        """
        if out is not None or dim is not None or keepdim is not None:
            refuse_keywords("min", dim=dim, keepdim=keepdim)
            return library.min(self, axis, keepdims=keepdims, out=out)
        if keepdims is False:
            return library.min(self, axis)
        return library.min(self, axis, keepdims=keepdims)

    def argmax(
        self,
        axis: int | None = None,
        out: Out = None,
        keepdims: bool = False,
        dim: None = None,
        keepdim: None = None,
    ) -> Tensor:
        """Return the index of the greatest element. See `ag.argmax`. `dim` and `keepdim` must be None.

        Example:
            >>> ag.asarray([1.0, 3.0, 2.0]).argmax()
            Tensor(1, dtype=int64)
        """
        if out is not None or dim is not None or keepdim is not None:
            refuse_keywords("argmax", dim=dim, keepdim=keepdim)
            return library.argmax(self, axis, keepdims=keepdims, out=out)
        if keepdims is False:
            return library.argmax(self, axis)
        return library.argmax(self, axis, keepdims=keepdims)

    def argmin(
        self,
        axis: int | None = None,
        out: Out = None,
        keepdims: bool = False,
        dim: None = None,
        keepdim: None = None,
    ) -> Tensor:
        """Return the index of the least element. See `ag.argmin`. `dim` and `keepdim` must be None.

        Example:
            >>> ag.asarray([1.0, 3.0, 2.0]).argmin()
            Tensor(0, dtype=int64)
        """
        if out is not None or dim is not None or keepdim is not None:
            refuse_keywords("argmin", dim=dim, keepdim=keepdim)
            return library.argmin(self, axis, keepdims=keepdims, out=out)
        if keepdims is False:
            return library.argmin(self, axis)
        return library.argmin(self, axis, keepdims=keepdims)

    def _pickled(self) -> tuple[int, str, Shape, bytes, str]:
        little_endian = self.dtype.storage.newbyteorder("<")
        # A watched tensor is refused. A Variable is not: its copy is new state, as in a checkpoint.
        read = self._read if self._marks else self._convert
        return (
            PICKLE_VERSION,
            self.dtype.name,
            self.shape,
            read("pickling", to_stored).astype(little_endian).tobytes(),
            self.device.name,
        )

    if TYPE_CHECKING:  # The native slots, declared for type checkers.

        def _binary(self, other: ArrayLike, /) -> Tensor: ...
        def _unary(self) -> Tensor: ...
        def __bool__(self) -> bool: ...
        def __float__(self) -> float: ...
        def __int__(self) -> int: ...
        def __index__(self) -> int: ...
        def __len__(self) -> int: ...
        def __getitem__(self, index: Index, /) -> Tensor: ...
        def __setitem__(self, index: Index, value: ArrayLike, /) -> None: ...
        def __eq__(self, other: ArrayLike, /) -> Tensor: ...  # type: ignore[override]
        def __ne__(self, other: ArrayLike, /) -> Tensor: ...  # type: ignore[override]

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __matmul__ = __rmatmul__ = _binary
        __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _binary
        __pow__ = __rpow__ = __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _binary
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = _binary
        __neg__ = __pos__ = __abs__ = __invert__ = _unary


class At:
    """What `x.at` returns. Index it, and then call `set`, `add`, `multiply`, `max` or `min`.

    Example:
        >>> ag.zeros(3).at[1:].add(2)
        Tensor([0., 2., 2.], dtype=float32)
    """

    __slots__ = ("_index", "_x")
    __iter__ = None  # or Python would index it with 0, 1, 2 and so on for ever

    def __init__(self, x: Array, index: Index = ...) -> None:
        self._x, self._index = x, index

    def __getitem__(self, index: Index) -> At:
        if self._index is not ...:
            raise TypeError("x.at takes one index: write x.at[i, j], not x.at[i][j]")
        return At(self._x, index)

    def set(self, value: ArrayLike) -> Tensor:
        """Return a copy of `x` with `value` at the index. Where an index repeats, the last value wins.

        Example:
            >>> ag.zeros(3).at[[0, 0]].set([1.0, 2.0])
            Tensor([2., 0., 0.], dtype=float32)
        """
        return library.updated(self._x, self._index, value, False)

    def add(self, value: ArrayLike) -> Tensor:
        """Return a copy of `x` with `value` added at the index. Where an index repeats, the values add up.

        Example:
            >>> ag.zeros(3).at[[0, 0]].add([1.0, 2.0])
            Tensor([3., 0., 0.], dtype=float32)
        """
        return library.updated(self._x, self._index, value, True)

    def multiply(self, value: ArrayLike) -> Tensor:
        """Return a copy of `x` multiplied by `value` at the index, once for each time that an index occurs.

        Example:
            >>> ag.ones(3).at[[0, 0]].multiply([2.0, 3.0])
            Tensor([6., 1., 1.], dtype=float32)
        """
        return library.combined(self._x, self._index, value, "multiply")

    def max(self, value: ArrayLike) -> Tensor:
        """Return a copy of `x` that has, at the index, the greatest of the old element and its values.

        Example:
            >>> ag.zeros(3).at[[0, 0]].max([2.0, 1.0])
            Tensor([2., 0., 0.], dtype=float32)
        """
        return library.combined(self._x, self._index, value, "maximum")

    def min(self, value: ArrayLike) -> Tensor:
        """Return a copy of `x` that has, at the index, the least of the old element and its values.

        Example:
            >>> ag.ones(3).at[[0, 0]].min([2.0, 0.0])
            Tensor([0., 1., 1.], dtype=float32)
        """
        return library.combined(self._x, self._index, value, "minimum")


@native_class(structs.Storage, _TENSOR_SLOTS, is_final=True)
class Tensor(Array):
    """An n-dimensional array of numbers. Make one with `ag.asarray`, `ag.zeros` or another op.

    A tensor is a value: a write to one tensor never changes another, not even a slice or a reshape of it.
    Code that assigns into a slice and then reads the original expects otherwise, and gets a TypeError.

    Example:
        >>> x = ag.asarray([1.0, 2.0, 3.0])
        >>> y = x[:2]
        >>> x[0] = 9
        >>> x, y
        (Tensor([9., 2., 3.], dtype=float32), Tensor([1., 2.], dtype=float32))
    """

    __module__ = "agog"

    def __new__(cls, *args: object, **kwargs: object) -> Tensor:
        raise TypeError("make a Tensor with ag.asarray(...)")

    def __copy__(self) -> Tensor:
        with context.scope({"device": None}):
            return library.identity(self)

    def __deepcopy__(self, memo: object) -> Tensor:
        with context.scope({"device": None}):
            return library.copy(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor._unpickle, self._pickled()

    @staticmethod
    def _unpickle(version: int, dtype: str, shape: Shape, data: bytes, device: str = CPU.name) -> Tensor:
        """Stored pickles name this method, so it must stay. If the device is absent, the CPU is used."""
        if version != PICKLE_VERSION:
            raise ValueError(f"this tensor was pickled in format {version}, by a newer agog")
        type = TensorType(named(dtype), tuple(shape))
        if len(data) != type.nbytes:
            raise ValueError(f"the pickle of a {type} holds {len(data)} bytes")
        try:
            home = find_device(device)
        except DeviceError:
            home = CPU
        tensor: Tensor = tensor_of(data, spec_of(type, home))
        return tensor


Tensor._unpickle.__module__ = "agog"
loader.set_object(loader.state, "tensor_type", Tensor)


explain_attributes(Storage, "tensor")
explain_attributes(Tensor, "tensor", unsettable=("data", "grad", "requires_grad"))
