"""Converts between NumPy's arrays and tensors with no copy and no Python.

An array is *lent* to one call: a tensor on its memory has a spec of its own, so the plan knows not to keep
it. A result that nothing else holds is *given* to a new array. Any other tensor is *shown* to one.
"""

from __future__ import annotations

from ctypes import POINTER, Structure, c_int32, c_int64, c_void_p, sizeof

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.backend.system import libc
from agog.ir.dtypes import boolean, i32, i64
from agog.runtime.native import cpython
from agog.runtime.native.memory import StorageRef, adopt, new_tensor
from agog.runtime.native.structs import FOREIGN, LENT, Buffer, Object, Ref, Spec

_MAX_AXES, _MAX_LAYOUTS = 64, 4096
_ALIGNED, _WRITEABLE = 0x100, 0x400


class _Descriptor(Structure):
    """The start of a `PyArray_Descr`. `code` holds its kind, its byte order and its number."""

    _fields_ = (("header", Object), ("scalar_type", Ref), ("code", c_int64))


class NDArray(Structure):
    """The start of a `PyArrayObject`."""

    _fields_ = (
        ("header", Object),
        ("data", c_void_p),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("base", Ref),
        ("dtype", POINTER(_Descriptor)),
        ("flags", c_int32),
    )


@routine(Ref, POINTER(NDArray))
def _spec_for(k: Builder, array: Pointer) -> Pointer:
    """What `state.find_lent_spec` gives for arrays of this layout, or null with an exception set."""
    state, words, rank = cpython.state(k), k.array(i64, 2 + 2 * _MAX_AXES), array.rank.astype(i64)
    words[0], words[1] = array.dtype.code, array.flags.astype(i64) & (_ALIGNED | _WRITEABLE)
    with k.loop(0, rank) as axis:
        words[2 + 2 * axis], words[3 + 2 * axis] = array.shape[axis], array.strides[axis]
    cpython.return_if_null(k, layout := cpython.new_bytes(k, words, 16 + 16 * rank))
    spec = k.local(Ref, cpython.dict_get(k, state.lent_specs, layout))
    with k.branch(spec.value.is_null, likely=False) as (new, known):
        with new:
            spec.value = cpython.call(state.find_lent_spec, array.to(Object))
            with k.when(cpython.length(k, state.lent_specs) >= _MAX_LAYOUTS):
                cpython.dict_clear(k, state.lent_specs)
            with (
                k.when(~spec.value.is_null),
                k.when(cpython.dict_set(k, state.lent_specs, layout, spec.value) != 0),
            ):
                cpython.clear_error(k)
        with known:
            cpython.owned(spec.value)
    cpython.disown(layout)
    found: Pointer = spec.value
    return found


@routine(Ref, POINTER(NDArray))
def lend(k: Builder, array: Pointer) -> Pointer:
    """A tensor on the array's memory, or None if kernels could not read that."""
    cpython.return_if_null(k, spec := _spec_for(k, array))
    with k.when(spec == cpython.none(k), likely=False):
        k.ret(spec)
    buffer = libc.malloc(k, sizeof(Buffer)).to(Buffer)
    with k.when(buffer.is_null, likely=False):
        cpython.drop(spec)
        k.ret(cpython.no_memory(k))
    buffer.references, buffer.bytes, buffer.size_class, buffer.capacity = 1, 0, FOREIGN, LENT
    buffer.link, buffer.data = cpython.keep(array.to(Object)), array.data
    tensor = adopt(k, spec, buffer, array.data)
    cpython.drop(spec)
    result: Pointer = tensor.to(Object)
    return result


def _array_on(
    x: Pointer, dtype: Pointer, rank: Value, shape: Pointer, strides: Pointer, flags: Value
) -> Pointer:
    """An array on the memory of `x`, with no base yet, or null."""
    k, state = x.k, cpython.state(x.k)
    layout = cpython.owned(dtype), rank.astype(i32), shape, strides  # The array takes that reference.
    array: Pointer = k.call(state.new_array, Ref, state.array_type, *layout, x.data, flags, k.null())
    return array


@routine(Ref, StorageRef, POINTER(NDArray))
def give(k: Builder, x: Pointer, like: Pointer) -> Pointer:
    """A writable array on the memory of `x`, which is dense. It has the shape and the dtype of `like`."""
    array = _array_on(x, like.dtype, like.rank, like.shape, k.null(), k.constant(i32, _WRITEABLE))
    cpython.return_if_null(k, array)
    array.to(NDArray).base = cpython.keep(x.to(Object))
    return array


@routine(Ref, StorageRef, boolean)
def show(k: Builder, x: Pointer, is_writable: Value) -> Pointer:
    """An array on the memory of `x`, which is on the host and not pending.

    Its base is a tuple with a snapshot of `x`. So the buffer has two holders, and is not updated in place.
    """
    cpython.return_if_null(k, snapshot := new_tensor(k, x.spec, x.buffer, x.data))
    with k.when((base := cpython.new_tuple(k, 1)).is_null, likely=False):
        cpython.drop(snapshot)
        k.ret(base)
    base.to(cpython.Tuple).items[0] = snapshot
    spec, strides = snapshot.spec.to(Spec), k.array(i64, _MAX_AXES)
    with k.loop(0, spec.rank) as axis:
        strides[axis] = spec.words[spec.rank + axis] * spec.itemsize
    array = _array_on(
        snapshot, spec.stored, spec.rank, spec.words, strides, is_writable.astype(i32) * _WRITEABLE
    )
    with k.branch(array.is_null, likely=False) as (failed, made):
        with failed:
            cpython.decref(k, base)
        with made:
            array.to(NDArray).base = base
    return array
