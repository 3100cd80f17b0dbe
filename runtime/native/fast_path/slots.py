"""The type slots of tensors that call an op: the operators, and `x[index] = value`."""

from __future__ import annotations

from agog.backend.builder import Builder, Pointer, Routine, Value, routine
from agog.ir.dtypes import boolean, i32, i64
from agog.runtime.native import cpython, holds
from agog.runtime.native.fast_path import modes, numbers
from agog.runtime.native.fast_path.dispatch import dispatch
from agog.runtime.native.memory import StorageRef, is_sole_owner, live_base, point_at
from agog.runtime.native.structs import OPERATORS, Object, Ref, Refs, Spec, Storage

REUSED_FROM = 1 << 19  # bytes. On a smaller temporary, proving that it is one costs more than it saves.


def _is_large(x: Pointer) -> Value:
    k, is_large = x.k, x.k.local(boolean, False)
    with k.when(x.type == cpython.state(k).tensor_type):
        is_large.value = x.to(Storage).buffer.bytes >= REUSED_FROM
    result: Value = is_large.value
    return result


def _may_be_overwritten(x: Pointer) -> Value:
    """Whether a large tensor has one reference, and its memory, which is the host's, has no other holder."""
    is_alone = cpython.is_temporary(x) & x.weak_references.is_null & (x.view_count == 0)
    result: Value = is_alone & is_sole_owner(x) & x.buffer.heap.obtain.is_null
    return result


@routine(Ref, Ref, Refs, i64)
def _call_op(k: Builder, op: Pointer, args: Pointer, count: Value) -> Pointer:
    return dispatch(k, op, args, count, k.null(), cpython.state(k).miss_name)


@routine(Ref, i64, Ref, Ref)
def _call_arithmetic(k: Builder, number: Value, x: Pointer, y: Pointer) -> Pointer:
    """Call an operator's op, or if an operand is a temporary, the form of it that writes the result there.

    `find_reusing_op(number, position of the operand, *operands)` gives that form, or None. `y` may be null.
    """
    state, asked, count = cpython.state(k), k.array(Ref, 4), 2 - y.is_null.astype(i64)
    args = asked + 2
    args[0], args[1] = x, y
    with (
        k.when(_is_large(x) | _is_large(k.choose(y.is_null, x, y)), likely=False),
        k.when(modes.current(k).is_null),
        k.loop(0, count) as at,
        k.when(_is_large(args[at])),
        k.when(_may_be_overwritten(operand := args[at].to(Storage))),
    ):
        asked[0], asked[1] = cpython.new_int(k, number), cpython.new_int(k, at)  # Neither is allocated.
        reusing = cpython.vectorcall(k, state.find_reusing_op, asked, 2 + count, k.null())
        cpython.decref(k, asked[0])
        cpython.decref(k, asked[1])
        cpython.return_if_null(k, reusing)
        cpython.decref(k, reusing)  # A cache keeps it.
        with k.when((reusing != cpython.none(k)) & _may_be_overwritten(operand)):  # A debugger may have it.
            operand.is_temporary = 1
            result = _call_op(k, reusing, args, count)
            operand.is_temporary = 0
            k.ret(result)
    return dispatch(k, state.operators[number], args, count, k.null(), state.operator_miss_name)


def _call_operator(k: Builder, number: Value | int, x: Pointer, y: Pointer | None = None) -> Pointer:
    if y is None or (isinstance(number, int) and OPERATORS[number][0] not in ("matmul", "getitem")):
        result: Pointer = _call_arithmetic(k, number, x, k.null() if y is None else y)
        return result
    state, args = cpython.state(k), k.array(Ref, 2)
    args[0], args[1] = x, y
    return dispatch(k, state.operators[number], args, 2, k.null(), state.operator_miss_name)


@routine(boolean, StorageRef)
def _may_update(k: Builder, x: Pointer) -> Value:
    """Call `check_in_place(x, the farthest of its bases that is alive)`. False means that it raised."""
    root = k.local(StorageRef, live_base(k, x))
    cpython.return_if_null(k, root.value, True)
    with k.repeat() as loop:
        loop.leave_if((base := live_base(k, root.value)).is_null)
        root.value = base
    is_element = (x.spec.to(Spec).rank == 0) & ~x.spec.to(Spec).family.is_null
    with k.when(is_element & ~root.value.spec.to(Spec).family.is_null):  # It passes, as in `x[i] += 1`.
        k.ret(True)
    checked = cpython.call(cpython.state(k).check_in_place, x, cpython.keep(root.value))
    cpython.drop(root.value)
    cpython.decref(k, checked)
    succeeded: Value = ~checked.is_null
    return succeeded


def in_place_slot(number: int) -> Routine:
    """The type slot for `x += y` or the like. It gives `x + y`, after a check if `x` is a view."""
    name, _, arity = OPERATORS[number]

    def body(k: Builder, x: Pointer, y: Pointer, *_: Pointer) -> Pointer:
        with k.when(~x.to(Storage).base.is_null, likely=False), k.when(~_may_update(k, x)):
            k.ret(k.null())
        return _call_operator(k, number, x, y)

    return Routine(f"slot_in_place_{name}", Ref, (Ref,) * arity, body)


def operator_slot(number: int) -> Routine:
    """The type slot, such as `nb_add`, that calls the op for one of the `OPERATORS`."""
    name, _, arity = OPERATORS[number]

    def body(k: Builder, *operands: Pointer) -> Pointer:
        if arity == 3:  # pow(x, y, modulus)
            with k.when(operands[2] != cpython.none(k)):
                k.ret(cpython.owned(k.symbol("_Py_NotImplementedStruct", Object)))
        return _call_operator(k, number, *operands[:2])

    return Routine(f"slot_{name}", Ref, (Ref,) * arity, body)


@routine(Ref, Ref, Ref, i32)
def slot_compare(k: Builder, x: Pointer, y: Pointer, comparison: Value) -> Pointer:
    return _call_operator(k, len(OPERATORS) + comparison.astype(i64), x, y)


@routine(i32, StorageRef, Ref, Ref)
def _set_item_by_op(k: Builder, x: Pointer, index: Pointer, value: Pointer) -> int:
    """`x[index] = value` for a Variable, or for a Tensor that no thread holds."""
    args, is_variable = k.array(Ref, 3), x.marks != 0
    args[0], args[1], args[2] = x, index, value
    with k.when(~is_variable):
        x.writer = holds.thread_number(k)
    new = _call_op(k, cpython.state(k).item_updates[is_variable.astype(i64)], args, 3).to(Storage)
    with k.when(~is_variable):
        with k.when(~new.is_null, likely=True):
            x.id = new.id
            point_at(x, new.spec, new.buffer, new.data)
        x.writer = 0
    cpython.return_if_null(k, new, -1)
    cpython.disown(new)
    return 0


@routine(i32, StorageRef, Ref, Ref)
def slot_set_item(k: Builder, x: Pointer, index: Pointer, value: Pointer) -> int:
    """Calls `set_item(x, whether x is a temporary, index[, value])`, unless that has nothing to check."""
    is_temporary, mode = cpython.is_temporary(x), modes.current(k)
    is_own = (x.type == cpython.state(k).tensor_type) & ~is_temporary & live_base(k, x).is_null
    may_write = (is_own | (x.marks != 0)) & holds.are_free(k.constant(i64, 1), lambda _: x)
    with k.when(may_write & ~value.is_null & modes.has_only_tapes(mode), likely=True):
        is_unobserved = mode.is_null & (cpython.state(k).is_all_slow == 0)
        with k.when(is_unobserved), k.when(numbers.set_element(k, x, index, value)):
            k.ret(0)
        k.ret(_set_item_by_op(k, x, index, value))
    args = k.array(Ref, 4)
    args[0], args[1], args[2], args[3] = x, cpython.as_bool(is_temporary), index, value
    result = cpython.vectorcall(k, cpython.state(k).set_item, args, 4 - value.is_null.astype(i64), k.null())
    cpython.return_if_null(k, result, -1)
    cpython.decref(k, result)
    return 0
