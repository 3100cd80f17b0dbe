"""CPython's C API, for generated code. The layouts of its objects come from `runtime/python/version.py`.

Each function is called with the builder first, as `cpython.new_int(k, value)`. Reference counts are changed
inline: by `owned` and `disown` for any object, and by the cheaper `keep` and `drop` for agog's own.
"""

from __future__ import annotations

import ctypes
from ctypes import c_void_p

from agog.backend.builder import Builder, Foreign, Pointer, Value
from agog.backend.builder.layout import MemoryType
from agog.ir.dtypes import boolean, f64, i32, i64, u8
from agog.runtime.native.structs import Object, Ref, Refs, State
from agog.runtime.python.version import HAS_IMMORTAL_OBJECTS
from agog.runtime.python.version import Float as Float
from agog.runtime.python.version import List as List
from agog.runtime.python.version import Slice as Slice
from agog.runtime.python.version import Tuple as Tuple


class BufferView(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("owner", Ref), ("bytes", ctypes.c_int64), ("rest", c_void_p * 8))


def _c(name: str, result: MemoryType | None, *parameters: MemoryType) -> Foreign:
    return Foreign(name, result, parameters)


decref = _c("Py_DecRef", None, Ref)  # takes null too
destroy = _c("_Py_Dealloc", None, Ref)
object_malloc = _c("PyObject_Malloc", Ref, i64)
object_init = _c("PyObject_Init", Ref, Ref, Ref)
clear_weak_references = _c("PyObject_ClearWeakRefs", None, Ref)
untrack = _c("PyObject_GC_UnTrack", None, Ref)
type_slot = _c("PyType_GetSlot", c_void_p, Ref, i32)
is_subtype = _c("PyType_IsSubtype", i32, Ref, Ref)
vectorcall = _c("PyObject_Vectorcall", Ref, Ref, Refs, i64, Ref)
get_attribute = _c("PyObject_GetAttr", Ref, Ref, Ref)
get_item = _c("PyObject_GetItem", Ref, Ref, Ref)
contains = _c("PySequence_Contains", i32, Ref, Ref)
new_bool = _c("PyBool_FromLong", Ref, i64)
code_of = _c("PyFunction_GetCode", Ref, Ref)  # a borrowed reference
length = _c("PyObject_Size", i64, Ref)
get_buffer = _c("PyObject_GetBuffer", i32, Ref, c_void_p, i32)
release_buffer = _c("PyBuffer_Release", None, c_void_p)
cell_get = _c("PyCell_Get", Ref, Ref)
to_int = _c("PyLong_AsLongLongAndOverflow", i64, Ref, c_void_p)
new_int = _c("PyLong_FromLongLong", Ref, i64)
new_unsigned = _c("PyLong_FromUnsignedLongLong", Ref, i64)
new_float = _c("PyFloat_FromDouble", Ref, f64)
is_true = _c("PyObject_IsTrue", i32, Ref)
as_int = _c("PyNumber_Long", Ref, Ref)
as_float = _c("PyNumber_Float", Ref, Ref)
as_size = _c("PyNumber_AsSsize_t", i64, Ref, Ref)
new_bytes = _c("PyBytes_FromStringAndSize", Ref, c_void_p, i64)
new_tuple = _c("PyTuple_New", Ref, i64)
add = _c("PyNumber_Add", Ref, Ref, Ref)
check_signals = _c("PyErr_CheckSignals", i32)
dict_get = _c("PyDict_GetItem", Ref, Ref, Ref)
dict_set = _c("PyDict_SetItem", i32, Ref, Ref, Ref)
dict_clear = _c("PyDict_Clear", None, Ref)
dict_delete = _c("PyDict_DelItem", i32, Ref, Ref)
dict_next = _c("PyDict_Next", i32, Ref, c_void_p, Refs, Refs)
error_occurred = _c("PyErr_Occurred", Ref)
error_matches = _c("PyErr_ExceptionMatches", i32, Ref)
clear_error = _c("PyErr_Clear", None)
no_memory = _c("PyErr_NoMemory", Ref)
release_gil = _c("PyEval_SaveThread", c_void_p)
acquire_gil = _c("PyEval_RestoreThread", None, c_void_p)


def state(k: Builder) -> Pointer:
    """The core's globals."""
    return k.symbol("state", State, define=True)


def none(k: Builder) -> Pointer:
    return k.symbol("_Py_NoneStruct", Object)


def as_bool(truth: Value) -> Pointer:
    """A borrowed reference to True or False."""
    k = truth.k
    return k.choose(truth, k.symbol("_Py_TrueStruct", Object), k.symbol("_Py_FalseStruct", Object))


def is_temporary(x: Pointer) -> Value:
    """Whether nothing holds `x` but the expression that the interpreter is evaluating.

    An interpreter that borrows its references to locals has a function for this, since the count cannot tell.
    """
    asks = _c("PyUnstable_Object_IsUniqueReferencedTemporary", i32, Ref)
    is_unique: Value = asks(x.k, x) != 0 if hasattr(ctypes.pythonapi, asks.name) else x.refcount == 1
    return is_unique


def is_exactly(x: Pointer, builtin: str) -> Value:
    """Whether `x` is of a builtin type, such as "Float" or "Tuple", and not of a subclass."""
    same: Value = x.type == x.k.symbol(f"Py{builtin}_Type", Object)
    return same


def _counts(x: Pointer) -> Value:
    """Whether its reference count may change."""
    counts: Value = x.refcount.astype(i32) >= 0 if HAS_IMMORTAL_OBJECTS else x.k.constant(boolean, True)
    return counts


def owned(x: Pointer) -> Pointer:
    """`Py_NewRef`, inline."""
    x = x.to(Object)
    x.refcount += _counts(x).astype(i64)
    return x


def disown(x: Pointer) -> None:
    """`Py_DECREF`, inline. `decref` does the same through a call, and also takes null."""
    x = x.to(Object)
    with x.k.when(_counts(x)):
        drop(x)


def keep(x: Pointer) -> Pointer:
    """As `owned`, for an object that cannot be immortal, such as any of agog's own."""
    x.refcount += 1
    return x


def drop(x: Pointer) -> None:
    """As `disown`, for such an object."""
    x.refcount = count = x.refcount - 1
    with x.k.when(count == 0, likely=False):
        destroy(x.k, x)


def int_of(x: Pointer) -> Value:
    """The value of an int; -1 if it does not fit."""
    number: Value = to_int(x.k, x, x.k.array(i32, 1))
    return number


def call(function: Pointer, *arguments: Pointer) -> Pointer:
    """Call a Python object. Returns a new reference, or null with an exception set."""
    k = function.k
    array = k.array(Ref, len(arguments))
    for number, argument in enumerate(arguments):
        array[number] = argument
    result: Pointer = vectorcall(k, function, array, len(arguments), k.null())
    return result


def call_method(k: Builder, x: Pointer, name: str) -> Pointer:
    """`x.name()`, or null with an exception set, which may have been set before."""
    result = k.local(Ref, k.null())
    with k.when(error_occurred(k).is_null):
        method = _c("PyObject_GetAttrString", Ref, Ref, c_void_p)(k, x, k.table(u8, [*name.encode(), 0]))
        with k.when(~method.is_null):
            result.value = vectorcall(k, method, k.null(), 0, k.null())
            decref(k, method)
    returned: Pointer = result.value
    return returned


def forget_ordinary_error(k: Builder) -> None:
    """Clear an Exception, which the slow path will meet again. KeyboardInterrupt and its kind stay set."""
    exception = k.symbol("PyExc_Exception", Ref)[0]
    with k.when(error_matches(k, exception) != 0):
        clear_error(k)


def return_if_null(k: Builder, result: Pointer, returning: Pointer | int | None = None) -> None:
    """Return from the routine if `result` is null."""
    with k.when(result.is_null, likely=False):
        k.ret(result if returning is None else returning)
