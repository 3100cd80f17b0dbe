"""The contraction's kernel for one column and a long depth, as in the gradient of a depthwise filter.

Each result is a dot product, with vectors along the depth. The depth is seen as planes, lines and
elements: for a filter's gradient, the images of the batch, their rows and their pixels. Each vector of B is
multiplied with several rows of A. Every few vectors, the sums are added to accumulators in float64.
"""

from __future__ import annotations

from agog.backend.builder import Builder, Pointer, Routine, Value
from agog.backend.cpu.matmul.contraction.schedule import DOTS_AT_ONCE, DepthParams, row_lanes
from agog.backend.cpu.matmul.contraction.tables import load_run, offset_at, tabulate
from agog.backend.cpu.matmul.product import at_least_once
from agog.backend.cpu.nests import tiles
from agog.backend.cpu.spec import DotsCode
from agog.ir.dtypes import f64, i64

_LINES = 16  # that are read side by side
_NARROW_STEPS = 32  # about how many terms a lane adds in the operands' own precision


def by_depth(name: str, code: DotsCode) -> Routine:
    def body(k: Builder, frame: tiles.Frame) -> None:
        how = DepthParams(*(frame.extras[at] for at in range(len(DepthParams._fields))))
        a_rows, c_rows = (k.array(i64, DOTS_AT_ONCE) for _ in range(2))
        with frame.tiles() as tile:
            a, b, c = (frame.base(at).to(code.dtype) + tile.offsets[at] for at in range(3))
            for table, axes in (a_rows, how.a_rows), (c_rows, how.c_rows):
                tabulate(k, table, frame.extras + axes, tile.offsets[3], tile.rows)
            with k.loop(tile.rows, DOTS_AT_ONCE) as spare:  # Rows past the end repeat the first.
                a_rows[spare] = a_rows[0]
            dots = _Dots(k, code, [a + a_rows[row] for row in range(DOTS_AT_ONCE)], b, how)
            with at_least_once(k, how.planes) as plane:
                a_plane, b_plane = (
                    offset_at(k, frame.extras + x, plane) for x in (how.a_planes, how.b_planes)
                )
                with at_least_once(k, how.lines, _LINES) as top:
                    lines = (how.lines - top).minimum(_LINES)
                    dots.add_lines(a_plane + top * how.a_line, b_plane + top * how.b_line, lines)
            dots.widen()
            with at_least_once(k, tile.rows) as row:
                c[c_rows[row]] = dots.total(row)

    return tiles.kernel(name, 4, len(DepthParams._fields), body)


class _Dots:
    """The dot products of some rows of A with B."""

    def __init__(
        self, k: Builder, code: DotsCode, rows: list[Pointer], b: Pointer, how: DepthParams[Value]
    ) -> None:
        self._k, self._code, self._rows, self._b, self._how = k, code, rows, b, how
        self._lanes = lanes = row_lanes(k.machine, code.dtype)
        self._narrow, self._terms = [k.local(code.dtype, 0, lanes) for _ in rows], k.local(i64, 0)
        self._wide = k.array(f64, len(rows) * lanes)
        self._wide.store(0, k.constant(f64, 0, len(rows) * lanes))

    def add_lines(self, a_start: Value, b_start: Value, lines: Value) -> None:
        """Lines may be short, so the inner loop goes down them."""
        k, lanes, how, step = self._k, self._lanes, self._how, self._code.a_step

        def add_strip(at: Value, count: Value | None = None) -> None:
            with at_least_once(k, lines) as line:
                b_line = self._b + (b_start + line * how.b_line)
                factor, offset = self._load_b(b_line, at, count), a_start + at * step + line * how.a_line
                if count is None:  # The hardware cannot follow this order, so ask for the next lines.
                    (b_line + at + lines * how.b_line).prefetch()
                    (self._rows[-1] + lines * how.a_line + offset).prefetch()
                for row, total in zip(self._rows, self._narrow, strict=True):
                    total.value = factor.muladd(load_run(row + offset, lanes, step, count), total.value)

        with at_least_once(k, how.length, lanes) as at:
            with k.branch(how.length - at >= lanes) as (whole, partial):
                with whole:
                    add_strip(at)
                with partial:
                    add_strip(at, how.length - at)
            self._terms.value += lines
            with k.when(self._terms.value >= _NARROW_STEPS):
                self.widen()

    def _load_b(self, line: Pointer, at: Value, count: Value | None) -> Value:
        k, lanes = self._k, self._lanes
        if self._code.is_b_dense:
            return line.load(at, lanes, count)
        places = (at + (lane if count is None else (count - 1).minimum(lane)) for lane in range(lanes))
        found = k.vector([line.load(place * self._how.b_step) for place in places])
        return found if count is None else k.first(count, lanes).select(found, 0)

    def widen(self) -> None:
        for row, total in enumerate(self._narrow):
            place = self._wide + row * self._lanes
            place.store(0, place.load(0, self._lanes) + total.value.astype(f64))
            total.value = 0
        self._terms.value = 0

    def total(self, row: Value) -> Value:
        return self._wide.load(row * self._lanes, self._lanes).sum().astype(self._code.dtype)
