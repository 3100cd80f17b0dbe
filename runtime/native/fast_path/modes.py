"""Reads a thread's *mode*, in which `runtime/context.py` sums up its scopes.

It is null by default, or False to ask for the slow path, or else a tuple of three:

- The tapes that are recording.
- None, or a number that stands for the scopes that a plan depends on, such as the device.
- None, or if there are op callbacks, a list whose one item says whether they are muted.
"""

from __future__ import annotations

from agog.backend.builder import Builder, Pointer, Value
from agog.backend.system import libc
from agog.ir.dtypes import boolean
from agog.runtime.native import cpython
from agog.runtime.native.structs import Object, Spec


def current(k: Builder) -> Pointer:
    mode: Pointer = libc.thread_get(k, cpython.state(k).mode_key).to(Object)
    return mode


def _false(k: Builder) -> Pointer:
    return k.symbol("_Py_FalseStruct", Object)


def is_slow(k: Builder, mode: Pointer) -> Value:
    """Whether this thread's calls must take the slow path now."""
    slow = k.local(boolean, cpython.state(k).is_all_slow != 0)
    with k.when(~mode.is_null), k.branch(mode == _false(k)) as (asked, triple):
        with asked:
            slow.value = True
        with triple, k.when((muted := mode.to(cpython.Tuple).items[2]) != cpython.none(k), likely=False):
            slow.value |= muted.to(cpython.List).items[0] == _false(k)
    result: Value = slow.value
    return result


def has_only_tapes(mode: Pointer) -> Value:
    """Whether its thread has no trace, scope or callback."""
    k = mode.k
    is_plain = k.local(boolean, mode != _false(k))
    with k.when(~mode.is_null & is_plain.value):
        scopes, muted = (mode.to(cpython.Tuple).items[part] for part in (1, 2))
        is_plain.value = (scopes == cpython.none(k)) & (muted == cpython.none(k))
    result: Value = is_plain.value
    return result


def may_read(x: Pointer) -> Value:
    """Whether NumPy could read the elements of `x` where they lie, and no trace or the like need know."""
    k = x.k
    is_allowed = k.local(boolean, ~x.spec.is_null & (current(k) != _false(k)))
    with k.when(is_allowed.value, likely=True):
        is_allowed.value = x.spec.to(Spec).element_code != 0
    result: Value = is_allowed.value
    return result
