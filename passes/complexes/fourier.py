"""Rewrites Fourier transforms as steps of `kernel.fft`, which takes one axis, and a short, smooth size.

A size is *smooth* if it has no prime factor above `kernel.LARGEST_RADIX`. Complex arithmetic has been split
by now, so this writes it on the parts.
"""

from __future__ import annotations

import math
import operator
from typing import NamedTuple

from agog.ir import Graph, Operation, TensorType, Value, kernel, ops
from agog.ir.dtypes import DType, f64
from agog.ir.errors import require
from agog.ir.types import Shape, resized
from agog.passes.complexes.formulas import FORMULAS, Parts
from agog.passes.rewriting import everywhere, rewrite_graph

FEW_LINES = 8  # Fewer leave a vector's lanes idle, so each is folded into a matrix of shorter lines.
FOLD_FROM, FOLD_REAL_FROM = 64, 512  # points. Shorter lines do not repay the further steps.


class _Transform(NamedTuple):
    """Along one axis. Whether it is from real numbers follows from its operand."""

    axis: int
    size: int
    inverse: bool
    norm: str
    to_real: bool = False


@everywhere
def with_steps(graph: Graph) -> Graph:
    return rewrite_graph(graph, _rule)


def _rule(op: Operation) -> Value | None:
    if op.primitive not in ops.FOURIER_TRANSFORMS:
        return None
    (x,), (*others, last), to_real = op.operands, op.attrs["axes"], op.primitive is ops.irfft
    signal = op.result if to_real else x
    for axis in [*others, last] if to_real else [last, *others]:
        size = operator.index(signal.shape[axis])  # The steps depend on its factors, so this pins a symbol.
        inverse = op.attrs.get("inverse", to_real)
        x = _along(x, _Transform(axis, size, inverse, op.attrs["norm"], to_real and axis == last))
    return x


def _along(x: Value, t: _Transform) -> Value:
    if max(ops.prime_factors(t.size), default=1) > kernel.LARGEST_RADIX:
        return _bluestein(x, t)
    is_real, lines = t.to_real or not x.dtype.is_complex, math.prod(resized(x.shape, t.axis, 1))
    rows = max(d for d in range(1, min(math.isqrt(t.size), kernel.LONGEST_FFT) + 1) if t.size % d == 0)
    is_worth_folding = t.size >= (FOLD_REAL_FROM if is_real else FOLD_FROM) and rows >= 4
    if t.size <= kernel.LONGEST_FFT and not (is_worth_folding and lines < FEW_LINES):
        return _step(x, t)
    return _folded_to_real(x, t, rows) if t.to_real else _folded(x, t, rows)


def _step(x: Value, t: _Transform, period: int = 1) -> Value:
    optional = {"to_real": True} if t.to_real else {"period": period} if period > 1 else {}
    return kernel.fft(x, axis=t.axis, size=t.size, inverse=t.inverse, norm=t.norm, **optional)


def _folded(x: Value, t: _Transform, rows: int) -> Value:
    """Cooley and Tukey's: take each line as a matrix, transform its columns, twiddle, and do its rows.

    Real columns have only half spectra. The frequencies that are then missing mirror some that are there.
    """
    axis, columns = t.axis, t.size // rows
    y = _step(ops.reshaped(x, _with(x.shape, axis, rows, columns)), t._replace(size=rows), period=t.size)
    y = _along(_swapped(y, axis), t._replace(size=columns))
    if x.dtype.is_complex:
        return ops.reshaped(y, x.shape)
    shape = _with(x.shape, axis, columns // 2 + 1, rows)
    high, low = ops.positions(shape, axis), ops.positions(shape, axis + 1)
    is_mirrored = ops.less(rows // 2, low)
    found = _taken(y, axis, ops.select(is_mirrored, columns - 1 - high, high), ops.minimum(low, rows - low))
    spectrum = ops.from_parts(*_hermitian(ops.parts_of(found), high * rows + low, t.size, is_mirrored))
    flat = ops.reshaped(spectrum, resized(x.shape, axis, shape[axis] * rows))
    return _first(flat, axis, t.size // 2 + 1)


def _folded_to_real(x: Value, t: _Transform, rows: int) -> Value:
    """The steps of `_folded`, undone from the last to the first. Here `rows` is the size of the first."""
    axis, columns = t.axis, t.size // rows
    shape = _with(x.shape, axis, rows, columns // 2 + 1)
    frequencies = ops.positions(shape, axis) * columns + ops.positions(shape, axis + 1)
    y = ops.from_parts(*_whole_spectrum(x, t, frequencies))
    y = _step(y, t._replace(size=rows, to_real=False), period=t.size)
    return ops.reshaped(_along(_swapped(y, axis), t._replace(size=columns)), resized(x.shape, axis, t.size))


def _bluestein(x: Value, t: _Transform) -> Value:
    """A transform of any size as a convolution with a chirp, by transforms of a larger, smooth size."""
    axis, size, dtype = t.axis, t.size, x.dtype.complex
    require(size < 1 << 31, "a transform of 2**31 points or more needs a size with no large prime factor")
    chirp, padded = _chirp(size, dtype.part, t.inverse), _smooth_size(2 * size - 1)
    forward = _Transform(axis, padded, False, "backward")

    at = ops.positions((padded,), 0)
    distance = ops.minimum(at, padded - at)
    real, imag = ops.parts_of(ops.gather(chirp, distance))
    factor = ops.norm_factor(size, t.inverse, t.norm)
    taps = ops.from_parts(*(ops.select(ops.less(distance, size), y, 0) for y in (real, -imag)))
    response = _along(taps, forward._replace(axis=0))

    if t.to_real:
        signal = _whole_spectrum(x, t, ops.positions(resized(x.shape, axis, size), axis))
    else:
        signal = ops.parts_of(x) if x.dtype.is_complex else (x, ops.zeros_like(x))
    zeros = ops.constant(type=TensorType(dtype, resized(x.shape, axis, padded - size)), value=0)
    y = _along(ops.concat(ops.from_parts(*_times(signal, chirp, axis)), zeros, axis=axis), forward)
    y = _along(ops.from_parts(*_times(ops.parts_of(y), response, axis)), forward._replace(inverse=True))

    count = size if x.dtype.is_complex else size // 2 + 1
    real, imag = _times(ops.parts_of(_first(y, axis, count)), _first(chirp, 0, count), axis)
    if t.to_real:
        return real * factor
    if not x.dtype.is_complex:
        imag = _real_at_ends(imag, ops.positions(imag.shape, axis), size)
    return ops.from_parts(real * factor, imag * factor)


def _smooth_size(least: int) -> int:
    """The least size from this one on that is a power of two times one of a few small odd numbers."""
    return min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5, 7, 9, 15))


def _chirp(size: int, dtype: DType, inverse: bool) -> Value:
    """`exp(-pi i * j**2 / size)` at each `j`, or its conjugate.

    Both parts are sines of angles that integers fold into a half turn, so that a large `j` loses no digits.
    """
    at = ops.positions((size,), 0)
    steps = ops.remainder(at * at, 2 * size) * 2  # A quarter turn has `size` of them.
    cosine = ops.absolute(steps - 2 * size) - size
    sine = ops.absolute(ops.absolute(steps - size) - 2 * size) - size
    angles = (
        ops.convert(x, dtype=f64) * (math.pi / (2 * size)) for x in (cosine, sine if inverse else -sine)
    )
    parts = map(ops.sin, angles)
    return ops.from_parts(*(x if dtype is f64 else ops.convert(x, dtype=dtype) for x in parts))


def _times(z: Parts, factors: Value, axis: int) -> Parts:
    """Each line of `z` times a vector."""
    shape = z[0].shape
    spread = ops.spread(factors, shape, tuple([at for at in range(len(shape)) if at != axis]))
    return FORMULAS[ops.multiply](*z, *ops.parts_of(spread))


def _whole_spectrum(half: Value, t: _Transform, frequencies: Value) -> Parts:
    """The spectrum of a real signal at any frequencies, from the half that `rfft` gives."""
    found = _taken(half, t.axis, ops.minimum(frequencies, t.size - frequencies))
    return _hermitian(ops.parts_of(found), frequencies, t.size, ops.less(t.size // 2, frequencies))


def _hermitian(z: Parts, frequencies: Value, size: int, is_mirrored: Value) -> Parts:
    real, imag = z
    return real, _real_at_ends(ops.select(is_mirrored, -imag, imag), frequencies, size)


def _real_at_ends(imag: Value, frequencies: Value, size: int) -> Value:
    return ops.select(ops.is_own_mirror(frequencies, size), 0, imag)


def _taken(x: Value, axis: int, *indices: Value) -> Value:
    """`x` at these indices along the axes from `axis` on. Each has the shape of the result."""
    shape = indices[0].shape
    before, after = range(axis), range(len(shape) - len(x.shape) + axis + len(indices), len(shape))
    return ops.gather(
        x, *(ops.positions(shape, at) for at in before), *indices, *(ops.positions(shape, at) for at in after)
    )


def _with(shape: Shape, axis: int, *sizes: int) -> Shape:
    return *shape[:axis], *sizes, *shape[axis + 1 :]


def _swapped(x: Value, axis: int) -> Value:
    return ops.transposed(x, [*range(axis), axis + 1, axis, *range(axis + 2, len(x.shape))])


def _first(x: Value, axis: int, count: int) -> Value:
    return ops.take_slice(x, ops.index_constant(0), spans=(ops.Span(axis, count),))
