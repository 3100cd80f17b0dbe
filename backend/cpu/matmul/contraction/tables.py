"""Turns the lists of axes that the schedule makes into tables of offsets, and reads A, inside a kernel."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from agog.backend.builder import Builder, Pointer, Value
from agog.backend.cpu.matmul.outline import outlined
from agog.backend.cpu.matmul.product import at_least_once
from agog.ir.dtypes import i64


def offset_at(k: Builder, axes: Pointer, position: Value) -> Value:
    """The offset of the element at a flat position over a list of axes."""
    offset, rest = k.local(i64, 0), k.local(i64, position)
    with at_least_once(k, axes[0]) as number:
        size, stride = axes[2 * number + 1], axes[2 * number + 2]
        offset.value += rest.value % size * stride
        rest.value //= size
    found: Value = offset.value
    return found


@contextlib.contextmanager
def runs(k: Builder, axes: Pointer, start: Value, count: Value) -> Iterator[tuple[Value, Value, Value]]:
    """Loop over `count` positions from `start`, a run of the innermost axis at a time.

    Yields how many positions came before the run, its length, and its offset.
    """
    size, stride, outer_size, outer_stride = (axes[at] for at in range(1, 5))
    done, offset = k.local(i64, 0), k.local(i64, offset_at(k, axes, start))
    inner, outer = k.local(i64, start % size), k.local(i64, start // size % outer_size)
    with k.repeat() as loop:
        length = (size - inner.value).minimum(count - done.value)
        yield done.value, length, offset.value
        done.value += length
        loop.leave_if(done.value >= count)
        offset.value += outer_stride - inner.value * stride
        inner.value, outer.value = 0, outer.value + 1
        with k.when(outer.value == outer_size):  # Divisions are slow, so only the other axes use them.
            outer.value, offset.value = 0, offset_at(k, axes, start + done.value)


@outlined
def tabulate(k: Builder, table: Pointer, axes: Pointer, start: Value, count: Value) -> None:
    stride = axes[2]
    with runs(k, axes, start, count) as (at, length, offset), at_least_once(k, length) as index:
        table[at + index] = offset + index * stride


def load_run(first: Pointer, lanes: int, step: int, count: Value | None = None) -> Value:
    """A vector of elements that are 1 or 2 apart. Nothing past the last is read."""
    if step == 1:
        return first.load(0, lanes, count)
    if count is not None:
        return first.load(0, 2 * lanes, 2 * count - 1).shuffle(range(0, 2 * lanes, 2))
    order = [at + (at >= lanes) for at in range(0, 2 * lanes, 2)]
    return first.load(0, lanes).shuffle(order, first.load(lanes - 1, lanes))
