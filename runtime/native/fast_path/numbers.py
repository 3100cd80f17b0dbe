"""Converts natively between Python's numbers and tensors: `float(x)`, `x[i] = 1.0`, and lists as data.

Only the plain cases are here. For any other the caller goes to Python, which has the rules and the errors.
"""

from __future__ import annotations

from ctypes import POINTER, c_void_p

from agog.backend.builder import Builder, Pointer, Routine, Value, routine
from agog.backend.system import libc
from agog.ir.dtypes import DType, boolean, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64
from agog.runtime.native import cpython
from agog.runtime.native.fast_path import modes
from agog.runtime.native.fast_path.specs import SpecRef, intern_spec
from agog.runtime.native.memory import StorageRef, adopt, allocate, is_sole_owner, release
from agog.runtime.native.structs import Ref, Spec, Storage, Words, element_code

_MAX_AXES, _MAX_ELEMENTS = 8, 1 << 24  # of nested lists
_INTS, _FLOATS, _OTHERS = 1, 2, 4  # flags for what they hold


def _as_object(x: Value) -> Pointer:
    k, made = x.k, {"b": cpython.new_bool, "i": cpython.new_int, "u": cpython.new_unsigned}
    is_float = x.dtype.is_float
    number: Pointer = (
        cpython.new_float(k, x.astype(f64)) if is_float else made[x.dtype.kind](k, x.astype(i64))
    )
    return number


@routine(Ref, StorageRef)
def only_element(k: Builder, x: Pointer) -> Pointer:
    """The one element of `x`, as a Python number. Null with no exception set leaves the read to Python."""
    with k.when(~modes.may_read(x), likely=False):
        k.ret(k.null())
    spec = x.spec.to(Spec)
    with k.loop(0, spec.rank) as axis, k.when(spec.words[axis] != 1):
        k.ret(k.null())
    for dtype in f32, f64, i64, boolean, i32, i16, i8, u64, u32, u16, u8:
        with k.when(spec.element_code == element_code(dtype)):
            k.ret(_as_object(x.data.to(dtype)[0]))
    return k.null()


def conversion_slot(name: str) -> Routine:
    """The type slot for `bool(x)`, `float(x)`, `int(x)` or `operator.index(x)`. It falls back on a method."""

    def body(k: Builder, x: Pointer) -> Pointer | Value:
        number = k.local(Ref, only_element(k, x))
        if name in ("float", "index"):
            with k.when(~number.value.is_null), k.when(~_is_allowed(name, x, number.value), likely=False):
                cpython.disown(number.value)
                number.value = k.null()
        with k.when(number.value.is_null, likely=False):
            number.value = cpython.call_method(k, x, f"_as_{name}")
            cpython.return_if_null(k, number.value, -1 if name == "bool" else None)
        convert = {"bool": cpython.is_true, "float": cpython.as_float}.get(name, cpython.as_int)
        result: Pointer | Value = convert(k, number.value)
        cpython.disown(number.value)
        return result

    return Routine(f"slot_{name}", i32 if name == "bool" else Ref, (StorageRef,), body)


def _is_allowed(name: str, x: Pointer, number: Pointer) -> Value:
    """`float(x)` goes to Python under a tape, since it may cut a gradient. An index must be a scalar int."""
    if name == "float":
        return modes.current(x.k).is_null
    is_index: Value = (x.spec.to(Spec).rank == 0) & cpython.is_exactly(number, "Long")
    return is_index


@routine(i64, StorageRef)
def slot_length(k: Builder, x: Pointer) -> Value:
    with k.when(~(spec := x.spec.to(Spec)).is_null), k.when(spec.rank != 0, likely=True):
        k.ret(spec.words[0])
    cpython.return_if_null(k, found := cpython.call_method(k, x, "_length"), -1)
    length: Value = cpython.as_size(k, found, k.null())
    cpython.decref(k, found)
    return length


def _items(x: Pointer) -> tuple[Value, Pointer]:
    """The length and the items of a list or a tuple. Anything else has the length -1."""
    k = x.k
    length, items = k.local(i64, -1), k.local(POINTER(Ref), k.null())
    for name, struct in ("List", cpython.List), ("Tuple", cpython.Tuple):
        with k.when(cpython.is_exactly(x, name)):
            length.value, items.value = x.to(struct).size, x.to(struct).items
    return length.value, items.value


def _store(cursor: Pointer, element: Value, number: Value) -> None:
    """Append a number. An int that becomes a float32 is a float64 first, as in NumPy."""
    dtypes: tuple[DType, ...] = (f32, f64) if number.dtype is f64 else (f32, f64, i64)
    for dtype in dtypes:
        with cursor.k.when(element == element_code(dtype)):
            cursor[0].to(dtype)[0] = number if dtype is i64 else number.astype(f64).astype(dtype)
            cursor[0] += dtype.itemsize


def _takes(spec: Pointer, held: Value) -> Value:
    """Whether `_store` can put such numbers in a tensor of this spec."""
    is_float = (spec.element_code == element_code(f32)) | (spec.element_code == element_code(f64))
    takes: Value = (held < _OTHERS) & (
        is_float | ((held == _INTS) & (spec.element_code == element_code(i64)))
    )
    return takes


@routine(i64, Ref, i64, Words, i64, POINTER(c_void_p))
def _walk(k: Builder, x: Pointer, rank: Value, shape: Pointer, element: Value, cursor: Pointer) -> Value:
    """The flags for what data of this shape holds. Unless `element` is 0, its numbers are stored too."""
    with k.when(rank == 0):
        with k.when(cpython.is_exactly(x, "Float")):
            _store(cursor, element, x.to(cpython.Float).bits.bitcast(f64))
            k.ret(_FLOATS)
        with k.when(~cpython.is_exactly(x, "Long")):
            k.ret(_OTHERS)
        _store(cursor, element, cpython.to_int(k, x, overflow := k.array(i32, 1)))
        k.ret((overflow[0] == 0).select(k.constant(i64, _INTS), _OTHERS))
    length, items = _items(x)
    with k.when(length != shape[0]):
        k.ret(_OTHERS)
    found = k.local(i64, 0)
    with k.loop(0, length) as at:
        found.value |= _walk(k, items[at], rank - 1, shape + 1, element, cursor)
    flags: Value = found.value
    return flags


@routine(StorageRef, Ref, SpecRef, SpecRef)
def from_numbers(k: Builder, data: Pointer, for_ints: Pointer, for_floats: Pointer) -> Pointer:
    """A tensor for an int, a float, or lists and tuples of those; or null, with no exception for other data.

    It is of the family `for_floats` if there is any float, and otherwise of the family `for_ints`.
    """
    layout, rank, count = k.array(i64, 2 * _MAX_AXES), k.local(i64, 0), k.local(i64, 1)
    first = k.local(Ref, data)
    with k.repeat() as loop:
        length, items = _items(first.value)
        loop.leave_if((length <= 0) | (rank.value == _MAX_AXES))
        layout[rank.value], first.value = length, items[0]
        rank.value += 1
        count.value *= length.minimum(_MAX_ELEMENTS)
        with k.when(count.value >= _MAX_ELEMENTS):
            k.ret(k.null())
    cursor = k.array(c_void_p, 1)
    held = _walk(k, data, rank.value, layout, 0, cursor)
    family = k.choose(held == _INTS, for_ints, for_floats)
    with k.when(~_takes(family, held)):
        k.ret(k.null())
    cpython.return_if_null(k, buffer := allocate(k, cpython.state(k).heap, count.value * family.itemsize))
    cursor[0] = buffer.data
    _walk(k, data, rank.value, layout, family.element_code, cursor)  # No Python has run since the first walk.
    with k.loop(0, rank.value) as axis:
        count.value //= layout[axis]
        layout[rank.value + axis] = (layout[axis] == 1).select(0, count.value)
    with k.when((spec := intern_spec(k, family, rank.value, layout)).is_null, likely=False):
        release(buffer)
        k.ret(k.null())
    tensor = adopt(k, spec, buffer, buffer.data)
    cpython.drop(spec)
    return tensor


@routine(boolean, StorageRef, Ref, Ref, inline=True)
def set_element(k: Builder, x: Pointer, index: Pointer, value: Pointer) -> int:
    """Do `x[index] = value` in place, if that is one element and an op would add nothing. Say if it was done.

    The caller has checked that no tape or scope is open, and that no thread holds `x`.
    """
    spec, is_tuple = x.spec.to(Spec), cpython.is_exactly(index, "Tuple")
    count, items = k.local(i64, 1), k.local(POINTER(Ref), k.array(Ref, 1))
    items.value[0] = index
    with k.when(is_tuple):
        count.value, items.value = index.to(cpython.Tuple).size, index.to(cpython.Tuple).items
    with k.when((spec.element_code == 0) | (spec.rank != count.value) | ~is_sole_owner(x)):
        k.ret(False)
    offset, step, overflow = k.local(i64, 0), k.local(i64, 1), k.array(i32, 1)
    with k.loop(0, count.value) as from_last:
        axis = count.value - 1 - from_last
        size, stride = spec.words[axis], spec.words[count.value + axis]
        # Unless it is dense, as a broadcast is not, several elements may lie in one place.
        with k.when(~cpython.is_exactly(items.value[axis], "Long") | ((stride != step.value) & (size != 1))):
            k.ret(False)
        at = cpython.to_int(k, items.value[axis], overflow)
        with k.when((overflow[0] != 0) | (at < 0 - size) | (at >= size)):
            k.ret(False)
        offset.value += (at < 0).select(at + size, at) * step.value
        step.value *= size
    cursor = k.array(c_void_p, 1)
    cursor[0] = x.data + offset.value * spec.itemsize
    with k.branch(value.type == cpython.state(k).tensor_type) as (tensor, number):
        with tensor:
            given = value.to(Storage).spec.to(Spec)
            with k.when((given.family != spec.family) | (given.rank != 0) | (value == x)):
                k.ret(False)
            libc.memcpy(k, cursor[0], value.to(Storage).data, spec.itemsize)
        with number:
            with k.when(~_takes(spec, held := _walk(k, value, 0, k.null(), 0, cursor))):
                k.ret(False)
            with k.when(held == _INTS), k.when(abs(cpython.int_of(value).astype(f64)) >= 2.0**53):
                k.ret(False)  # An op rounds it only once.
            _walk(k, value, 0, k.null(), spec.element_code, cursor)
    with k.when(x.marks == 0):
        x.id = 0  # To a tape it is another value.
    return True
