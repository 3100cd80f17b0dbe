"""Loads the native core, and exposes its entry points as Python functions.

The core is generated only if the disk cache has no copy. `state` is its globals, as a ctypes struct.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from agog.backend import jit
from agog.backend.machine import host
from agog.backend.system.process import at_fork
from agog.runtime.collector import without_collections
from agog.runtime.compile import disk_cache
from agog.runtime.native.structs import State

_METH_FASTCALL = 0x80


def immortal(x: Any) -> Any:
    """Keep `x` until the process ends, because native code points into it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(x))
    return x


def _generate() -> bytes:
    from agog.runtime.compile.kernels import with_matmul
    from agog.runtime.native.entry_points import compile_core

    return with_matmul(lambda: compile_core(host()))


def _with_room_for_frames(generate: Callable[[], bytes]) -> bytes:
    """CPython keeps frames in chunks of 16 KB, and unmaps a chunk as soon as it is empty. A generator whose
    calls keep crossing the end of one takes thousands of page faults. This function's frame is declared so
    large that it gets a chunk of 256 KB, half of which is left for the calls below it.
    """
    return generate()


_with_room_for_frames.__code__ = _with_room_for_frames.__code__.replace(co_stacksize=1 << 14)


def load_library(name: str, generate: Callable[[], bytes]) -> jit.Library:
    """Load the object code that is cached under this name, and generate it first if there is none."""
    key = disk_cache.key(name, f"{host()} {jit.VERSION}")
    code = disk_cache.load(key)
    if code is None:
        code = without_collections(lambda: _with_room_for_frames(generate))
        disk_cache.store(key, code)
    library: jit.Library = immortal(jit.Library(code))
    return library


_library = load_library("core", _generate)
address = _library.address
state = State.from_address(address("state"))


def set_object(struct: Any, field: str, *objects: object) -> None:
    """Point a field of a struct, or each item of it, at a Python object, which the caller must keep alive."""
    pointers = (ctypes.c_void_p * len(objects)).from_buffer(struct, getattr(type(struct), field).offset)
    pointers[:] = list(map(id, objects))


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _builtin(name: str) -> Any:
    definition = immortal(_MethodDefinition(name.encode(), address(name), _METH_FASTCALL))
    make = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
        ("PyCFunction_NewEx", ctypes.pythonapi)
    )
    return make(ctypes.addressof(definition), None, None)


# (x): a new Tensor with the value of x, and no id.
alias: Callable[[Any], Any] = _builtin("alias")
# (family, *shape, *strides): the one spec with those.
intern_spec: Callable[..., Any] = _builtin("intern_spec")
# (x, value): point x at the spec and the memory of value.
become: Callable[[Any, Any], None] = _builtin("become")
# (x, old, new): `become(x, new)`, only if x still has the buffer of old. Returns whether it had.
replace: Callable[[Any, Any, Any], bool] = _builtin("replace")
# (x, base): record that x is a view of base, which this does not keep alive. None undoes it.
link: Callable[[Any, Any], None] = _builtin("link")
# (x): its base, or if that has died its base's base, and so on; or None.
base_of: Callable[[Any], Any] = _builtin("base_of")
# (x): whether one of those living bases has a view that is not x, a base of x or a view of x.
has_siblings: Callable[[Any], bool] = _builtin("has_siblings")
# (): the number by which holds know this thread.
thread_number: Callable[[], int] = _builtin("this_thread")
# (*variables): hold all of them or none, and say which.
take_holds: Callable[..., bool] = _builtin("take_holds")
# (*variables): end this thread's holds on them.
end_holds: Callable[..., None] = _builtin("end_holds")
# (spec, owner, address): a Tensor on memory that the owner keeps alive, and that is never written.
borrow: Callable[[Any, object, int], Any] = _builtin("borrow")
# (array): a Tensor on the memory of a NumPy array, for one call; or None if kernels could not read that.
lend: Callable[[Any], Any] = _builtin("lend")
# (array, role): the fast path's expander for NumPy's arrays, which lends them if it can.
expand_array: Callable[[Any, int], Any] = _builtin("expand_array")
# (x): whether its memory is agog's, and no other tensor's.
is_sole_owner: Callable[[Any], bool] = _builtin("is_sole_owner")
# (spec, like, otherwise, x): an array on the memory of x, with the shape and dtype of the array `like`, if x
# is the sole owner of that memory, has this spec, and no tape or scope is open. Or else otherwise(x).
as_array: Callable[[Any, Any, Callable[[Any], Any], Any], Any] = _builtin("as_array")
# (x, whether it is writable): an array on the memory of x, which is on the host and not pending.
show: Callable[[Any, bool], np.ndarray[Any, Any]] = _builtin("show")
# (x): a read-only array on its memory; or None if x is bfloat16, or if the read must go through Python.
read_array: Callable[[Any], np.ndarray[Any, Any] | None] = _builtin("read_array")
# (x): its only element as a Python number; or None if the read must go through Python.
read_number: Callable[[Any], Any] = _builtin("read_number")
# (data, family for ints, family for floats): a Tensor for a number or for lists of them; or None for other
# data, and in a trace or a scope.
from_numbers: Callable[[Any, Any, Any], Any] = _builtin("from_numbers")
# (x): the owner that `borrow` or `lend` was given, or None if the memory is agog's.
owner_of: Callable[[Any], Any] = _builtin("owner_of")
# (spec, data): a Tensor with a copy of a contiguous buffer.
copy_in: Callable[[Any, Any], Any] = _builtin("copy_in")
# (address of a heap): give its free buffers back.
empty_pool: Callable[[int], None] = _builtin("empty_pool")
# (x): the id of x, which it gets now if it has none.
identify: Callable[[Any], int] = _builtin("identify")
# (mode): set this thread's. None is the default; `fast_path/modes.py` has the others.
set_mode: Callable[[object], None] = _builtin("set_mode")
# (address of a plan, that of a control or 0, specs, *tensors and words): the tuple of its results, or None
# if a tensor has another spec, or a Variable that it writes is held.
run: Callable[..., tuple[Any, ...] | None] = _builtin("run")
# (tape, x): have the tape watch x.
watch: Callable[[Any, Any], None] = _builtin("watch")
# (tape, x): whether it does.
watches: Callable[[Any, Any], bool] = _builtin("watches")
# (tapes, x): whether any does, once those that watch accessed variables have seen x.
is_watched: Callable[[tuple[Any, ...], Any], bool] = _builtin("is_watched")
# (address of a recording, tapes, inputs, results): put a call on the tapes.
record: Callable[[int, tuple[Any, ...], tuple[Any, ...], tuple[Any, ...]], None] = _builtin("record")
# (tape): forget its entries, and all that it watches.
clear: Callable[[Any], None] = _builtin("clear")
# (tape, whether it keeps its entries, gradients by id, ids of the sources, found): run the backward pass.
# Once a result's gradient is complete it leaves `gradients`, and is kept in `found` if its id is a key there.
walk_backward: Callable[[Any, bool, dict[int, Any], tuple[int, ...], dict[int, Any]], None]
walk_backward = _builtin("walk_backward")
# (callee, keywords, captures, whether to generalise, *arguments): the key's words, its numbers and their
# count, its hash, and how many words are the arguments'.
describe: Callable[..., bytes | None] = _builtin("describe")


def _numpy_function(number: int) -> int | None:
    """The address of a function in the table that NumPy has for extension modules."""
    table_in = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    address: int | None = table_in(sys.modules["numpy._core._multiarray_umath"]._ARRAY_API, None)[number]
    return address


if not _builtin("make_thread_keys")():
    raise ImportError("this process has no thread-local keys left")
state.first_thread = 1
_reset_pool = _builtin("reset_pool")
_reset_pool()
at_fork(after_in_child=_reset_pool)
set_object(state, "numpy_integer", np.integer)
set_object(state, "array_type", np.ndarray)
set_object(state, "lent_specs", immortal({}))
state.new_array = _numpy_function(94)
set_object(state, "texts", immortal({}))
set_object(state, "miss_name", immortal(sys.intern("_miss")))
set_object(state, "operator_miss_name", immortal(sys.intern("_miss_as_operator")))
