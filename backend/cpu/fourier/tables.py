"""The kernel's own parameters: a header, and tables that are computed once for each plan."""

from __future__ import annotations

from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from agog.backend.custom_kernels.fourier import radices, scale
from agog.ir import Operation

GROUP = 8  # lines in the widest vector. A task has whole groups, and tables suit any narrower vector.

Param = TypeVar("Param")


class Header(NamedTuple, Generic[Param]):
    """The kernel's first extras: ints in the schedule, and Values in the kernel."""

    size: Param
    points: Param  # of the complex transform. A real signal of even size is taken as half as many pairs.
    padded: Param  # the size that the passes have. It is larger only for Bluestein's algorithm.
    source_parts: Param  # 1 if it is real, and 2 if it is complex
    result_parts: Param
    source_numbers: Param  # the real numbers in a line
    result_numbers: Param
    copied_lines: Param  # how many go to scratch memory together, if that is more than a vector has lanes
    fine_bits: Param  # those of a twiddle's exponent that index `fine`. With no twiddles it is 0.


class Tables(NamedTuple, Generic[Param]):
    """After the header come where each of these begins, and where the last ends. Then come the tables."""

    scale: Param
    places: Param  # for each real number of a source line, the vector of scratch memory that it goes to
    origins: Param  # for each of a result line, the vector that it comes from
    passes: Param  # for each, its radix, and the step in `roots` between those for the size that it makes
    roots: Param  # of unity, for the padded size
    mixing: Param  # the first quarter of those for the size, if its points are pairs
    coarse: Param  # The twiddle of a group's first line is a product of roots from these two.
    fine: Param
    across: Param  # for each point, a row of the factors from that twiddle to those of the other lines
    order: Param  # This and the rest are for Bluestein's algorithm: the row in which the passes take a point,
    chirp: Param
    response: Param  # and the spectrum of the chirp's conjugate, over the padded size.


def extras(op: Operation, header: Header[int], lane_step: int) -> list[int]:
    """`lane_step` is 1 if the lanes go along the axis of the twiddles, and 0 if not."""
    starts, data = [], b""
    for table in _tables(op, header, lane_step):
        starts.append(len(data) // 8)
        data += table.tobytes() + bytes(-table.nbytes % 8)
    return [*header, *starts, len(data) // 8, *memoryview(data).cast("q")]


def _tables(op: Operation, header: Header[int], lane_step: int) -> Tables[Any]:
    """An inverse transform is a forward one with the parts swapped, which `places` and `origins` see to."""
    size, points, padded = header.size, header.points, header.padded
    passes, order = np.array(radices(padded), np.int64), np.zeros(1, np.int64)
    for radix in passes:
        order = np.add.outer(order, len(order) * np.arange(radix)).ravel()

    def vectors(rows: Any, parts: int) -> Any:
        """The half spectrum of an even size has one more row than there are points."""
        halves = [1, 0] if op.attrs["inverse"] else [0, 1]
        is_unpaired = parts == 1 and points == size
        return np.add.outer(2 * np.append(rows, points), halves[: 2 - is_unpaired]).astype(np.int32)

    period = op.attrs.get("period", 1)
    twiddled = np.arange(header.result_numbers // 2 if header.fine_bits else 0)
    across = roots_of_unity(np.multiply.outer(twiddled, lane_step * np.arange(GROUP)), period)
    return Tables(
        np.array(scale(op), float),
        vectors(order if padded == points else np.arange(points), header.source_parts),
        vectors(np.arange(points), header.result_parts),
        np.column_stack([passes, padded // passes.cumprod()]),
        roots_of_unity(np.arange(padded), padded),
        roots_of_unity(np.arange(size // 4 + 1 if points < size else 0), size),
        roots_of_unity(np.arange(0, period, 1 << header.fine_bits), period),
        roots_of_unity(np.arange(1 << header.fine_bits), period),
        np.stack([across.real, across.imag], 1),
        *(_bluestein_tables(points, order) if padded > points else [np.zeros(0)] * 3),
    )


def _bluestein_tables(points: int, order: Any) -> list[Any]:
    chirp = roots_of_unity(np.arange(points) ** 2, 2 * points)
    taps = np.concatenate([chirp, np.zeros(len(order) - 2 * points + 1), chirp[:0:-1]]).conj()
    response = np.fft.fft(taps, norm="forward")
    return [order.astype(np.int32), chirp, response]


def roots_of_unity(exponents: Any, period: int) -> Any:
    """`exp(-2 pi i * exponents / period)`, computed in the widest floats that NumPy has and then rounded.

    Both parts are sines of angles that integers fold into a half turn, so that quarter turns are exact.
    """
    steps = np.add.outer([period, 0], -4 * exponents)  # A quarter turn has `period` of them.
    folded = abs((steps - period) % (4 * period) - 2 * period) - period
    real, imag = np.sin(folded * np.arcsin(np.longdouble(1)) / period)
    return (real + 1j * imag).astype(np.complex128)
