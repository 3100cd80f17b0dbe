"""Packing: copies a block of an operand into scratch memory, so that its rows are contiguous and close.

The copy has the layout in which `register_tiles.py` reads B. Its column stride leads to the first column of
each panel, so a stride of one makes a plain row-major matrix. Its rows need room for a whole last vector.
float16 and bfloat16 are upcast to float32 on the way.
"""

from __future__ import annotations

from agog.backend.builder import Builder, Pointer, Value
from agog.backend.cpu.matmul.outline import outlined
from agog.backend.cpu.matmul.product import at_least_once
from agog.backend.cpu.matmul.recipe import panel_width
from agog.backend.matrix import Matrix
from agog.ir.dtypes import DType

_AHEAD = 8  # The hardware does not follow long strides, so a copy prefetches this many rows ahead.
_SEGMENT_BITS = 128  # Shuffles are cheap within a segment of a vector, and dear between segments.


def packed_if(
    k: Builder, wanted: Value, source: Matrix, target: Matrix, rows: Value, columns: Value
) -> Matrix:
    """`target`, filled from `source`, if that is wanted; otherwise `source`. Halves are always copied."""
    if source.dtype.is_half:
        pack(k, source, target, rows, columns)
        return target
    with k.when(wanted):
        pack(k, source, target, rows, columns)
    return source.replaced_if(wanted, target)


def as_rows(memory: Pointer, length: Value) -> Matrix:
    """A row-major target. Rows are an odd number of cache lines apart, to spread them over the cache."""
    plain = Matrix(memory, length, length.constant(1))
    line = 64 // plain.dtype.itemsize
    return plain._replace(row_stride=(length + (line - 1)) & -line | line)


@outlined
def pack(k: Builder, source: Matrix, target: Matrix, rows: Value, columns: Value) -> None:
    with k.when(source.column_stride == 1):
        _copy(k, source, target, rows, columns)
        k.ret()
    with k.when((source.row_stride == 1) & (rows >= _SEGMENT_BITS // target.dtype.bits)):
        _transpose(k, source, target, rows, columns)
        k.ret()
    _gather(k, source, target, rows, columns)


def _top_of(k: Builder, target: Matrix, column: Value) -> Pointer:
    panel = column & -panel_width(k.machine, target.dtype)
    return target.column(panel) + (column - panel)


def _copy(k: Builder, source: Matrix, target: Matrix, rows: Value, columns: Value) -> None:
    lanes, width = k.lanes(target.dtype), panel_width(k.machine, target.dtype)
    whole, ahead = columns & -width, _AHEAD * source.row_stride
    with at_least_once(k, rows) as row:
        source_row, target_row = source.row(row), target.from_row(row)
        with k.loop(0, whole, width) as column:
            start, panel = source_row + column, target_row.column(column)
            (start + ahead).prefetch()
            for offset in range(0, width, lanes):
                panel.store(offset, start.load(offset, lanes).astype(target.dtype))
        with k.loop(whole, columns, lanes) as column:
            rest = source_row.load(column, lanes, columns - column)
            target_row.column(whole).store(column - whole, rest.astype(target.dtype))


def _gather(k: Builder, source: Matrix, target: Matrix, rows: Value, columns: Value) -> None:
    width = panel_width(k.machine, target.dtype)
    with at_least_once(k, rows) as row, at_least_once(k, columns, width) as left:
        start, panel = source.at(row, left), target.at(row, left)
        with at_least_once(k, (columns - left).minimum(width)) as column:
            panel[column] = start[column * source.column_stride].astype(target.dtype)


def _transpose(k: Builder, source: Matrix, target: Matrix, rows: Value, columns: Value) -> None:
    """Read contiguous columns, a segment from each of several, and write rows."""
    lanes, side = min(k.lanes(target.dtype), 8), _SEGMENT_BITS // target.dtype.bits
    last_column, last_top = columns - 1, rows - side
    with at_least_once(k, columns, lanes) as left:
        starts = [source.column((left + lane).minimum(last_column)) for lane in range(lanes)]
        strip = target._replace(data=_top_of(k, target, left))
        with at_least_once(k, rows, side) as row:
            top = row.minimum(last_top)
            vectors = transposed([start.load(top, side) for start in starts], target.dtype)
            corner = strip.row(top)
            for number, vector in enumerate(vectors):
                corner.store(number * target.row_stride, vector)


def transposed(segments: list[Value], dtype: DType) -> list[Value]:
    """One vector of `dtype` for each lane of a segment. The segments must make whole squares."""
    side = segments[0].lanes
    return _transpose_segments([_join(segments[first::side]).astype(dtype) for first in range(side)])


def _join(parts: list[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    low, high = _join(parts[: len(parts) // 2]), _join(parts[len(parts) // 2 :])
    return low.shuffle(range(2 * low.lanes), high)


def _transpose_segments(vectors: list[Value]) -> list[Value]:
    """Transpose the square that the vectors form in each segment, by repeated perfect shuffles."""
    side, half, lanes = len(vectors), len(vectors) // 2, vectors[0].lanes
    low = [lane // side * side + lane % side // 2 + lane % 2 * lanes for lane in range(lanes)]
    high = [lane + half for lane in low]
    for _ in range(side.bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [first.shuffle(order, second) for first, second in pairs for order in (low, high)]
    return vectors
