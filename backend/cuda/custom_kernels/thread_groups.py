"""Divides a block's threads into groups that each work on one task, and gives them a tile of shared memory to
exchange elements in.
"""

from __future__ import annotations

from collections.abc import Sequence

from agog.backend.builder import Builder, Value, gpu
from agog.backend.cuda.custom_kernels.spec import ITEMS, TILE
from agog.backend.cuda.launch import THREADS
from agog.ir.dtypes import DType, i32, i64


class ThreadGroup:
    """2**bits adjacent threads with one task.

    `member` is a thread's index in its group, and `number` the group's index in the block. A group past the
    last task must still reach the barriers, so it repeats that task and is not `is_active`.
    """

    def __init__(self, k: Builder, bits: Value, tasks: Value) -> None:
        self.bits, self.thread = bits.astype(i32), gpu.thread_index(k)
        self.size = k.constant(i32, 1) << self.bits
        self.member, self.number = self.thread & self.size - 1, self.thread >> self.bits
        task = gpu.block_index(k) * (k.constant(i64, THREADS) >> bits) + self.number.astype(i64)
        self.is_active, self.task = task < tasks, task.minimum(tasks - 1)
        self.first_slot = (self.thread - self.member) * ITEMS  # of its part of a tile

    def stripes(self) -> list[Value]:
        """This thread's positions in the group's part of a tile, striped so that global accesses coalesce."""
        return [self.member + self.size * item for item in range(ITEMS)]


class SharedTile:
    """Shared memory with ITEMS slots for each thread. It is padded by one slot for each row of banks, so
    threads that each go through adjacent slots have no bank conflicts.
    """

    def __init__(self, k: Builder, dtype: DType) -> None:
        self._row_bits = 4 if dtype.itemsize == 8 else 5
        self._data = gpu.shared_array(k, dtype, TILE + (TILE >> self._row_bits))
        self._first = gpu.thread_index(k) * ITEMS

    def __getitem__(self, slot: Value) -> Value:
        return self._data.load(slot + (slot >> self._row_bits))

    def __setitem__(self, slot: Value, value: Value) -> None:
        self._data[slot + (slot >> self._row_bits)] = value

    @property
    def own(self) -> list[Value]:
        """The adjacent slots that belong to this thread."""
        return [self[self._first + item] for item in range(ITEMS)]

    @own.setter
    def own(self, values: Sequence[Value]) -> None:
        for item, value in enumerate(values):
            self[self._first + item] = value
