"""A tape's log: entries of varying size, end to end in one block of memory."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from ctypes import POINTER, sizeof

from agog.backend.builder import Builder, Operand, Pointer, Value, routine
from agog.backend.system import libc
from agog.ir.dtypes import boolean, i64, u8
from agog.runtime.native import cpython
from agog.runtime.native.memory import release, retain
from agog.runtime.native.structs import Log, LogEntry, Saved

LogRef = POINTER(Log)


class EntryParts:
    """The parts of the entry at an offset. They are valid until the log grows."""

    def __init__(self, log: Pointer, offset: Value) -> None:
        self.header = header = (log.data + offset).to(LogEntry)
        self.inputs = (header + 1).to(i64)
        self.outputs = self.inputs + header.input_count
        self.saved = (self.outputs + header.output_count).to(Saved)


def entry_size(inputs: Value, outputs: Value, saved: Value) -> Value:
    return sizeof(LogEntry) + 8 * (inputs + outputs) + sizeof(Saved) * saved


@contextlib.contextmanager
def each_entry(log: Pointer) -> Iterator[EntryParts]:
    offset = log.k.local(i64, 0)
    with log.k.repeat() as loop:
        loop.leave_if(offset.value == log.size)
        entry = EntryParts(log, offset.value)
        yield entry
        offset.value += entry_size(
            entry.header.input_count, entry.header.output_count, entry.header.saved_count
        )


@routine(boolean, LogRef, i64)
def _grow(k: Builder, log: Pointer, size: Value) -> int:
    capacity = (2 * size).maximum(2048)
    data = libc.realloc(k, log.data, capacity)
    with k.when(data.is_null):
        cpython.no_memory(k)
        k.ret(False)
    log.data, log.capacity = data, capacity
    return True


def reserve(log: Pointer, size: Operand) -> None:
    """Make room for more bytes, or return False from the routine with MemoryError set."""
    k = log.k
    with k.when(log.size + size > log.capacity, likely=False), k.when(~_grow(k, log, log.size + size)):
        k.ret(False)


@routine(None, LogRef)
def pop(k: Builder, log: Pointer) -> None:
    """Drop the last entry. That can run Python code, so no tape may be using this log."""
    entry = EntryParts(log, log.last)
    log.size, log.last = log.last, entry.header.previous
    with k.loop(0, entry.header.saved_count) as number:
        release(entry.saved[number].buffer)
        cpython.drop(entry.saved[number].spec)
    cpython.drop(entry.header.pullbacks)


@routine(None, LogRef)
def discard(k: Builder, log: Pointer) -> None:
    with k.repeat() as loop:
        loop.leave_if(log.size == 0)
        pop(k, log)
    libc.free(k, log.data)


def taken(log: Pointer) -> Pointer:
    """A log on the stack with all the entries of this one, which is left empty."""
    own = log.k.array(Log, 1)
    own.data, own.size, own.capacity, own.last = log.data, log.size, log.capacity, log.last
    log.data, log.size, log.capacity = log.k.null(), 0, 0
    return own


@routine(boolean, LogRef, LogRef)
def copy(k: Builder, source: Pointer, empty: Pointer) -> int:
    reserve(empty, source.size + 1)
    libc.memcpy(k, empty.data, source.data.to(u8), source.size)
    empty.size, empty.last = source.size, source.last
    with each_entry(empty) as entry:
        cpython.keep(entry.header.pullbacks)
        with k.loop(0, entry.header.saved_count) as number:
            retain(entry.saved[number].buffer)
            cpython.keep(entry.saved[number].spec)
    return True
