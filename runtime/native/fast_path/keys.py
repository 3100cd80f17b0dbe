"""Turns a call's arguments into a dispatch key and a list of leaves.

The key is a sequence of 64-bit words that holds all that a plan depends on: each tensor's spec, the structure
of containers, and static values. The *leaves* are what the plan takes at run time: the tensors, and the
numbers that are operands. For `x + 2.0` the key is `[address of x's spec, Tag.FLOAT]`, and the leaves are `x`
and the bits of 2.0.

The leaves come in the order in which `frontend/dispatch/arguments.py` finds them. A function here returns
False for an argument that it cannot describe, which sends the call down the slow path.
"""

from __future__ import annotations

import enum
from ctypes import POINTER, Structure, c_int64

from agog.backend.builder import Builder, Operand, Pointer, Value, routine
from agog.ir.dtypes import boolean, i32, i64
from agog.runtime.native import cpython
from agog.runtime.native.fast_path.numbers import from_numbers
from agog.runtime.native.fast_path.specs import mixed
from agog.runtime.native.memory import StorageRef
from agog.runtime.native.results import Leaf
from agog.runtime.native.structs import MAX_SKIPPED, Callee, Mark, Ref, Refs, Role, Storage, Words
from agog.runtime.native.tape.recording import is_watched

MAX_WORDS, MAX_LEAVES, MAX_DEPTH = 4096, 1024, 32
MAX_NUMBERS = 64
MAX_TEXTS = 1 << 14
_WORDS_PER_OBJECT = 12  # more than any one object adds, its contents aside


class Tag(enum.IntEnum):
    """The first word of an argument in a key, unless the argument is identified by an address."""

    FLOAT, INT, STATIC_FLOAT, STATIC_INT, TUPLE, LIST, DICT, END = range(1, 9)
    SLICE, MOVING_SLICE, KEYWORD, TEXT, SCOPE, SKIPPED, ANY_INT, DATA = range(9, 17)


class Key(Structure):
    """A key being built.

    It holds a reference to each leaf, and to `values`, which a prologue returned. That is null if none has
    run, and `tapes` is null if none is recording. `templates.py` sets `instance` and the `numbers`.
    """

    _fields_ = (
        *((name, c_int64) for name in ("length", "hash", "leaf_count", "call")),
        ("tapes", Ref),
        ("values", Ref),
        ("instance", Words),
        ("number_count", c_int64),
        ("numbers", c_int64 * MAX_NUMBERS),
        ("words", c_int64 * MAX_WORDS),
        ("leaves", Leaf * MAX_LEAVES),
    )


KeyRef = POINTER(Key)


def new_key(k: Builder, mode: Pointer) -> Pointer:
    key, state = k.array(Key, 1), cpython.state(k)
    state.calls = call = state.calls + MAX_LEAVES
    key.length, key.hash, key.leaf_count, key.call, key.tapes = 0, 0, 0, call, k.null()
    key.values = k.null()
    with k.when(~mode.is_null):
        tapes, scopes = (mode.to(cpython.Tuple).items[part] for part in range(2))
        key.tapes = k.choose(tapes.to(cpython.Tuple).size == 0, k.null(), tapes)
        with k.when(scopes != cpython.none(k), likely=False):
            _push(key, Tag.SCOPE, cpython.int_of(scopes))
    return key


def drop_leaves(key: Pointer, keeping: Operand = 0) -> None:
    """Release the key's references to its leaves, all but the first `keeping`."""
    k = key.k
    with k.loop(keeping, key.leaf_count) as number, k.when(~key.leaves[number].storage.is_null):
        cpython.drop(key.leaves[number].storage)
    key.leaf_count = keeping


def _push(key: Pointer, *words: Operand) -> None:
    length, hashed = key.length, key.hash
    for at, word in enumerate(words):
        key.words[length + at] = word
        hashed = mixed(hashed, word)
    key.length, key.hash = length + len(words), hashed


def _push_leaf(key: Pointer, storage: Pointer, word: Operand = 0) -> None:
    leaf = key.leaves[key.leaf_count]
    leaf.storage, leaf.word = storage, word
    key.leaf_count += 1


def _is_full(key: Pointer) -> Value:
    full: Value = (key.length > MAX_WORDS - _WORDS_PER_OBJECT) | (key.leaf_count == MAX_LEAVES)
    return full


@routine(i64, KeyRef, StorageRef)
def _first_leaf(k: Builder, key: Pointer, variable: Pointer) -> Value:
    """The number of the first leaf that is this Variable, which may be the one about to be added.

    It goes into the key, since `f(v, v)` needs another plan than `f(v, w)`.
    """
    with k.when(cpython.state(k).calls == key.call, likely=True):
        with k.when(variable.visit & -MAX_LEAVES != key.call):
            variable.visit = key.call + key.leaf_count
        k.ret(variable.visit - key.call)
    # Python code has run, and another key was begun. The visits belong to that one now.
    with k.loop(0, key.leaf_count) as number, k.when(key.leaves[number].storage == variable):
        k.ret(number)
    count: Value = key.leaf_count
    return count


@routine(None, KeyRef, StorageRef, inline=True)
def _add_storage(k: Builder, key: Pointer, x: Pointer) -> None:
    word = k.local(i64, x.spec.address | x.marks)
    with k.when(~key.tapes.is_null), k.when(is_watched(k, key.tapes, x)):
        word.value |= Mark.WATCHED
    _push(key, word.value)
    with k.when(x.marks != 0):
        _push(key, x.type.address, _first_leaf(k, key, x))
    _push_leaf(key, cpython.keep(x), x.spec.address)


def _small_int(x: Pointer) -> Value:
    """The value of an int. If it needs more than 64 bits, the routine returns False."""
    k, overflow = x.k, x.k.array(i32, 1)
    number: Value = cpython.to_int(k, x, overflow)
    with k.when(overflow[0] != 0, likely=False):
        k.ret(False)
    return number


def _add_number(key: Pointer, word: Value, role: Value, passed: Tag, static: Tag) -> None:
    """Add a number as a leaf if it is an operand or an index, and otherwise to the key.

    The emitted code then returns from the routine.
    """
    k = key.k
    with k.branch((role == Role.OPERAND) | (role == Role.INDEX)) as (at_run_time, in_key):
        with at_run_time:
            _push(key, passed)
            _push_leaf(key, k.null(), word)
        with in_key:
            _push(key, static, word)
    k.ret(True)


@routine(boolean, KeyRef, Ref)
def _add_text(k: Builder, key: Pointer, text: Pointer) -> Value:
    """Add a string. Equal strings need not be one object, so each text gets a number that is never reused."""
    state = cpython.state(k)
    number = cpython.dict_get(k, state.texts, text)
    with k.when(~number.is_null, likely=True):
        _push(key, Tag.TEXT, cpython.int_of(number))
        k.ret(True)
    with k.when(cpython.length(k, state.texts) >= MAX_TEXTS):
        cpython.dict_clear(k, state.texts)
    state.last_id += 1
    _push(key, Tag.TEXT, state.last_id)
    cpython.return_if_null(k, number := cpython.new_int(k, state.last_id), False)
    stored: Value = cpython.dict_set(k, state.texts, text, number) == 0
    cpython.decref(k, number)
    return stored


@routine(boolean, KeyRef, Ref, i64, i64)
def _add_held(k: Builder, key: Pointer, x: Pointer, role: Value, depth: Value) -> Value:
    """Add an item of a container, and hold it meanwhile, since Python code may run and remove it."""
    added: Value = _add_any(k, key, cpython.owned(x), role, depth + 1)
    cpython.disown(x)
    return added


def _add_item(key: Pointer, x: Pointer, role: Operand, depth: Value) -> None:
    with key.k.when(~_add_held(key.k, key, x, role, depth)):
        key.k.ret(False)


def _end(key: Pointer) -> None:
    with key.k.when(_is_full(key)):
        key.k.ret(False)
    _push(key, Tag.END)
    key.k.ret(True)


@routine(i64, Ref)
def _slice_bound(k: Builder, x: Pointer) -> Value:
    """The value of a Python or NumPy integer. Anything else, or one that is too large, is negative."""
    with (
        k.when(~cpython.is_exactly(x, "Long")),
        k.when(cpython.is_subtype(k, x.type, cpython.state(k).numpy_integer) == 0),
    ):
        k.ret(-1)
    return cpython.int_of(x)


@routine(boolean, KeyRef, Ref, i64, i64)
def _add_container(k: Builder, key: Pointer, x: Pointer, role: Value, depth: Value) -> int:
    with k.when(cpython.is_exactly(x, "Slice")):
        start, stop, step = (x.to(cpython.Slice).parts[part] for part in range(3))
        with k.when(role == Role.INDEX):
            first, last = _slice_bound(k, start), _slice_bound(k, stop)
            # Only the length is static, so x[i : i + n] is one plan.
            with k.when((first >= 0) & (last >= 0)):
                _push(key, Tag.MOVING_SLICE, last - first)
                _push_leaf(key, k.null(), first)
                k.ret(_add_held(k, key, step, Role.STATIC, depth))
        _push(key, Tag.SLICE)
        for part in start, stop, step:
            _add_item(key, part, Role.STATIC, depth)
        k.ret(True)
    is_tuple = cpython.is_exactly(x, "Tuple")
    # A sequence in the place of one operand is data.
    with k.when((role == Role.OPERAND) | ((role == Role.INDEX) & (~is_tuple | (depth > 0)))):
        families = cpython.state(k).list_families
        cpython.return_if_null(k, data := from_numbers(k, x, families[0], families[1]), False)
        _push(key, Tag.DATA)
        _add_storage(k, key, data)
        cpython.drop(data)
        k.ret(True)
    with k.when(is_tuple):
        _push(key, Tag.TUPLE)
        with k.loop(0, x.to(cpython.Tuple).size) as at:
            _add_item(key, x.to(cpython.Tuple).items[at], role, depth)
        _end(key)
    position = k.array(i64, 1)
    position[0] = 0
    with k.when(cpython.is_exactly(x, "List")):
        _push(key, Tag.LIST)
        with k.repeat() as loop:
            loop.leave_if(position[0] >= x.to(cpython.List).size)
            _add_item(key, x.to(cpython.List).items[position[0]], role, depth)
            position[0] += 1
        _end(key)
    _push(key, Tag.DICT)
    pair = k.array(Ref, 2)
    with k.repeat() as loop:
        loop.leave_if(cpython.dict_next(k, x, position, pair, pair + 1) == 0)
        _add_item(key, pair[0], Role.STATIC, depth)
        _add_item(key, pair[1], role, depth)
    _end(key)
    return False


@routine(boolean, KeyRef, Ref, i64, i64)
def _add_any(k: Builder, key: Pointer, x: Pointer, role: Value, depth: Value) -> Value:
    state = cpython.state(k)
    with k.when(_is_full(key) | (depth > MAX_DEPTH), likely=False):
        k.ret(False)
    with k.when(cpython.is_exactly(x, "Float")):
        _add_number(key, x.to(cpython.Float).bits, role, Tag.FLOAT, Tag.STATIC_FLOAT)
    with k.when(cpython.is_exactly(x, "Long")):
        _add_number(key, _small_int(x), role, Tag.INT, Tag.STATIC_INT)
    with k.when((x == cpython.none(k)) | cpython.is_exactly(x, "Bool")):
        _push(key, x.address)
        k.ret(True)
    with k.when(cpython.is_exactly(x, "Unicode")):
        k.ret(_add_text(k, key, x))
    tuple_or_list = cpython.is_exactly(x, "Tuple") | cpython.is_exactly(x, "List")
    with k.when(tuple_or_list | cpython.is_exactly(x, "Dict") | cpython.is_exactly(x, "Slice")):
        k.ret(_add_container(k, key, x, role, depth))
    with k.when(cpython.is_subtype(k, x.type, state.storage_type) != 0):
        with k.when(role != Role.STATIC):
            _add_storage(k, key, x)
        k.ret(role != Role.STATIC)
    expander = cpython.dict_get(k, state.expanders, x.type)
    cpython.return_if_null(k, expander, False)
    with k.when(expander == cpython.none(k)):
        _push(key, x.address)
        k.ret(True)
    number = cpython.new_int(k, role)  # small ints are never allocated
    expanded = cpython.call(cpython.owned(expander), x, number)
    cpython.decref(k, expander)
    cpython.decref(k, number)
    with k.when(expanded.is_null):
        cpython.forget_ordinary_error(k)
        k.ret(False)
    added: Value = _add_any(k, key, expanded, role, depth + 1)
    cpython.decref(k, expanded)
    return added


@routine(boolean, KeyRef, POINTER(Callee), Refs, i64, Ref, inline=True)
def add_arguments(
    k: Builder, key: Pointer, callee: Pointer, args: Pointer, count: Value, keywords: Pointer
) -> int:
    """Add the arguments of a vectorcall, each according to its parameter's `Role`."""
    total = k.local(i64, count)
    with k.when(~keywords.is_null):
        total.value += keywords.to(cpython.Tuple).size
    with k.when(total.value > MAX_LEAVES, likely=False):
        k.ret(False)
    with k.loop(0, total.value) as number:
        with k.when(_is_full(key), likely=False):
            k.ret(False)
        x, parameter = args[number], k.local(i64, number)
        with k.when(number >= count):
            name, names = keywords.to(cpython.Tuple).items[number - count], callee.names.to(cpython.Tuple)
            parameter.value = -1
            with k.loop(0, names.size) as at, k.when(names.items[at] == name):
                parameter.value = at
            _push(key, Tag.KEYWORD, parameter.value)
            with k.when(parameter.value < 0):
                with k.when((callee.roles != 0) | ~cpython.is_exactly(name, "Unicode")):
                    k.ret(False)
                with k.when(~_add_text(k, key, name)):
                    k.ret(False)
        role = callee.roles >> 2 * parameter.value.maximum(0).minimum(31) & 3
        is_tensor = (x.type == cpython.state(k).tensor_type) & (role != Role.STATIC)
        with k.branch(is_tensor, likely=True) as (tensor, other):
            with tensor:
                _add_storage(k, key, x.to(Storage))
            with other, k.branch(_is_skipped(callee, x, number, count, parameter.value)) as (skip, add):
                with skip:
                    _push(key, Tag.SKIPPED)
                with add, k.when(~_add_any(k, key, x, role, 0)):
                    k.ret(False)
    return True


def _is_skipped(callee: Pointer, x: Pointer, number: Value, count: Value, parameter: Value) -> Value:
    k, skipped = x.k, x.k.local(boolean, False)
    with k.when(callee.skipped != 0, likely=False):
        by_position = (number < MAX_SKIPPED) & (callee.skipped >> number.minimum(MAX_SKIPPED) & 1 != 0)
        is_listed = (number >= count).select(parameter >= 0, by_position)
        skipped.value = is_listed & (cpython.is_subtype(k, x.type, cpython.state(k).storage_type) == 0)
    result: Value = skipped.value
    return result


@routine(boolean, KeyRef, Ref)
def add_leaf(k: Builder, key: Pointer, x: Pointer) -> Value:
    """Add a tensor, a NumPy array or a number that is not among the arguments."""
    with k.when((x.type == cpython.state(k).tensor_type) & ~_is_full(key), likely=True):
        _add_storage(k, key, x.to(Storage))
        k.ret(True)
    added: Value = _add_any(k, key, x, Role.OPERAND, 0)
    return added


@routine(boolean, KeyRef, Ref, i64)
def add_leaves(k: Builder, key: Pointer, values: Pointer, count: Value) -> int:
    """Add the first items of a tuple."""
    with k.loop(0, count) as at, k.when(~add_leaf(k, key, values.to(cpython.Tuple).items[at])):
        k.ret(False)
    return True


def add_captures(k: Builder, key: Pointer, captures: Pointer) -> Value:
    added: Value = add_leaves(k, key, captures, captures.to(cpython.Tuple).size)
    return added
