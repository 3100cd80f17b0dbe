"""The function that a built library exports. It binds the caller's pointers to slots, runs the steps, and
copies each result that is not yet in the caller's memory.

The methods here emit native code through the builder `k`, and do not themselves run on each call.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from ctypes import c_void_p

from agog.backend.builder import Builder, Pointer, Routine, Value
from agog.backend.objects import embedded_data, word_table
from agog.backend.system import libc
from agog.ir import TensorType
from agog.ir.dtypes import boolean, i32, i64
from agog.runtime.compile.serialised_plan import Check, SerialisedPlan
from agog.runtime.native.workers import thread_scratch
from agog.runtime.standalone import process
from agog.runtime.standalone.header import NO_MEMORY, NULL_POINTER
from agog.runtime.standalone.layout import Layout, type_of
from agog.runtime.standalone.steps import plan_table, run_steps

# Kernels load from any address, but store only to one that suits the dtype. An output's buffer may hold
# another dtype before its own, so it must suit them all.
_STORE_ALIGNMENT = 8


class EntryPoint:
    """The first of the `checks` gets the error code 1."""

    def __init__(self, plan: SerialisedPlan, layout: Layout, checks: Sequence[Check]) -> None:
        self._plan, self._layout, self._arguments = plan, layout, len(layout.copies)
        self._codes = {check: code for code, check in enumerate(checks, 1)}

    def routine(self) -> Routine:
        return Routine("entry.point", i32, (c_void_p,) * len(self._layout.sizes), self._body)

    def _body(self, k: Builder, *pointers: Pointer) -> Value:
        layout, given = self._layout, k.array(c_void_p, len(pointers))
        for at, (pointer, size) in enumerate(zip(pointers, layout.sizes, strict=True)):
            given[at] = pointer
            if size:
                _return_if(k, pointer.is_null, NULL_POINTER)
        _return_if(k, ~process.start(k), NO_MEMORY)
        scratch = k.null()
        if self._plan.needs_scratch:
            _return_if(k, (scratch := thread_scratch(k)).is_null, NO_MEMORY)
        _return_if(k, (block := process.take_block(k, layout.block_bytes)).is_null, NO_MEMORY)
        slots, outputs = block.data.to(c_void_p), pointers[self._arguments :]
        self._bind_arguments(k, slots, given, block.data)
        self._bind_own(k, slots, outputs, block.data)
        error = run_steps(k, plan_table(k, self._plan), slots, scratch)
        with k.when(error == 0, likely=True):
            for result, output in zip(self._plan.results, outputs, strict=True):
                _copy_out(k, slots[result.slot] + result.offset, type_of(result), output)
        process.release_block(k, block, layout.block_bytes)
        # The only failure that is not a check is that a loop could get no memory.
        codes = word_table(k, [NO_MEMORY, 0, *(self._codes[check] for check in self._plan.checks)])
        code: Value = codes[error.maximum(-1) + 1]
        return code.astype(i32)

    def _bind_arguments(self, k: Builder, slots: Pointer, given: Pointer, block: Pointer) -> None:
        """An argument that overlaps an output is copied first, since writing that would change it."""
        sizes, copies = word_table(k, self._layout.sizes), word_table(k, self._layout.copies)
        with k.loop(0, self._arguments) as at:
            start, overlaps = given[at].address, k.local(boolean, False)
            with k.loop(self._arguments, len(self._layout.sizes)) as other:
                output = given[other].address
                overlaps.value |= (start < output + sizes[other]) & (output < start + sizes[at])
            slots[1 + at] = given[at]
            with k.when(overlaps.value, likely=False):
                slots[1 + at] = libc.memcpy(k, block + copies[at], given[at], sizes[at])

    def _bind_own(self, k: Builder, slots: Pointer, outputs: Sequence[Pointer], block: Pointer) -> None:
        """Give the weights and the allocations their slots."""
        layout = self._layout
        for first, base, offsets in (
            (1 + self._arguments, embedded_data(k, layout.weight_bytes), layout.weights),
            (1 + self._plan.input_count, block, layout.allocations),
        ):
            table = word_table(k, offsets)
            with k.loop(0, len(offsets)) as at:
                slots[first + at] = base + table[at]
        for slot, number in layout.in_place.items():
            with k.when(outputs[number].address & _STORE_ALIGNMENT - 1 == 0, likely=True):
                slots[slot] = outputs[number]


def _return_if(k: Builder, condition: Value, code: int) -> None:
    with k.when(condition, likely=False):
        k.ret(code)


def _copy_out(k: Builder, source: Pointer, type: TensorType, output: Pointer) -> None:
    """Copy a result, which may be any view, to contiguous memory. The axes that are contiguous already are
    copied as one run."""
    if not type.size:
        return
    itemsize, run = type.dtype.itemsize, 1
    axes = [(size, stride) for size, stride in zip(type.shape, type.layout, strict=True) if size > 1]
    while axes and axes[-1][1] == run:
        run *= axes.pop()[0]
    with contextlib.ExitStack() as nest:
        if not axes:
            nest.enter_context(k.when(source != output))
        position = k.constant(i64, 0)
        for size, stride in axes:
            index = nest.enter_context(k.loop(0, size))
            source, position = source + index * (stride * itemsize), position * size + index
        libc.memcpy(k, output + position * (run * itemsize), source, run * itemsize)
