"""Rewrites Fourier transforms as steps of `kernel.fft`, which takes one axis of a limited size.

Complex arithmetic has been split by now, so this writes it on the parts.
"""

from __future__ import annotations

import math
import operator
from typing import NamedTuple

from agog.ir import Graph, Operation, TensorType, Value, kernel, ops
from agog.ir.dtypes import DType, c128, f64
from agog.ir.errors import require
from agog.ir.types import Shape, resized
from agog.passes.complexes.formulas import FORMULAS
from agog.passes.rewriting import converted, everywhere, rewrite_graph

FEW_LINES = 8  # With fewer lines, vector lanes would be idle, so each line is folded into a matrix.
# Folding pays only if it gives at least FEW_ROWS rows, and the line has this many complex or real points.
FEW_ROWS, FOLD_FROM, FOLD_REAL_FROM = 4, 64, 512


class _Transform(NamedTuple):
    """A transform along one axis. It is from real numbers if its operand is real."""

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
    is_real, lines = t.to_real or not x.dtype.is_complex, math.prod(resized(x.shape, t.axis, 1))
    rows = _rows(t, is_real)
    can_fold = rows >= FEW_ROWS and t.size >= (FOLD_REAL_FROM if is_real else FOLD_FROM)
    enough = max(FEW_LINES, t.size // 512)  # Long lines must also be enough for several threads.
    if kernel.is_fft_size(t.size) and not (can_fold and lines < enough):
        return _step(x, t)
    if rows == 1:
        y = _bluestein(_in_precision(x, f64), t)  # Its many steps would each round in float32.
        return _in_precision(y, x.dtype.complex.part)
    return _folded_to_real(x, t, rows) if t.to_real else _folded(x, t, rows)


def _in_precision(x: Value, dtype: DType) -> Value:
    if x.dtype.is_complex:
        return ops.from_parts(*(_in_precision(part, dtype) for part in ops.parts_of(x)))
    return converted(x, dtype)


def _rows(t: _Transform, is_real: bool) -> int:
    """The number of rows of the squarest matrix that a line folds into, with columns that suit the kernel.

    The step that has real numbers gets an even size if there is one, since that halves its work.
    """

    def suits(rows: int) -> bool:
        is_wasteful = is_real and t.size % 2 == 0 and (t.size // rows if t.to_real else rows) % 2 == 1
        return t.size % rows == 0 and not is_wasteful and kernel.is_fft_size(rows)

    return next(filter(suits, range(min(math.isqrt(t.size), kernel.LONGEST_FFT), 1, -1)), 1)


def _step(x: Value, t: _Transform, period: int = 1) -> Value:
    optional = {"to_real": True} if t.to_real else {"period": period} if period > 1 else {}
    return kernel.fft(x, axis=t.axis, size=t.size, inverse=t.inverse, norm=t.norm, **optional)


def _folded(x: Value, t: _Transform, rows: int) -> Value:
    """Cooley-Tukey: view each line as a matrix, transform its columns, twiddle, and transform its rows.

    Real columns have only half spectra. The frequencies that are then missing mirror some that are there.
    """
    axis, columns = t.axis, t.size // rows
    y = _step(ops.reshaped(x, _with(x.shape, axis, rows, columns)), t._replace(size=rows), period=t.size)
    y = _along(_swapped(y, axis), t._replace(size=columns))
    if x.dtype.is_complex:
        return ops.reshaped(y, x.shape)
    count, missing = columns // 2 + 1, (rows - 1) // 2
    present = _real_at_ends(_slice(y, axis, 0, count), axis, t.size, steps=(rows, 1))
    mirrored = _slice(_slice(y, axis, columns - 1, count, -1), axis + 1, missing, missing, -1)
    spectrum = ops.concat(present, _conjugate(mirrored), axis=axis + 1)
    return _slice(ops.reshaped(spectrum, resized(x.shape, axis, count * rows)), axis, 0, t.size // 2 + 1)


def _folded_to_real(x: Value, t: _Transform, rows: int) -> Value:
    """The steps of `_folded`, undone from the last to the first. Here `rows` is the size of the first."""
    axis, columns = t.axis, t.size // rows
    y = ops.reshaped(_whole_spectrum(x, t), _with(x.shape, axis, rows, columns))
    y = _step(_slice(y, axis + 1, 0, columns // 2 + 1), t._replace(size=rows, to_real=False), period=t.size)
    return ops.reshaped(_along(_swapped(y, axis), t._replace(size=columns)), resized(x.shape, axis, t.size))


def _bluestein(x: Value, t: _Transform) -> Value:
    """A transform of any size as a convolution with a chirp, by transforms of a larger, smooth size.

    `x` is in double precision.
    """
    axis, size = t.axis, t.size
    require(size < 1 << 31, "a transform of 2**31 points or more needs a size with no large prime factor")
    chirp, padded = _chirp(size, t.inverse), ops.bluestein_size(size)
    forward = _Transform(axis, padded, False, "backward")

    ends = _conjugate(chirp), _conjugate(_slice(chirp, 0, size - 1, size - 1, -1))
    taps = ops.concat(ends[0], _zeros((padded - 2 * size + 1,)), ends[1], axis=0)
    response = _along(taps, forward._replace(axis=0))

    signal = _times(_whole_spectrum(x, t) if t.to_real else x, chirp, axis)
    y = _along(ops.concat(signal, _zeros(resized(x.shape, axis, padded - size)), axis=axis), forward)
    y = _along(_times(y, response, axis), forward._replace(inverse=True))

    count = size if x.dtype.is_complex else size // 2 + 1
    y = _times(_slice(y, axis, 0, count), _slice(chirp, 0, 0, count), axis)
    real, imag = (part * ops.norm_factor(size, t.inverse, t.norm) for part in ops.parts_of(y))
    if t.to_real:
        return real
    y = ops.from_parts(real, imag)
    return y if x.dtype.is_complex else _real_at_ends(y, axis, size)


def _chirp(size: int, inverse: bool) -> Value:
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
    return ops.from_parts(*map(ops.sin, angles))


def _times(x: Value, factors: Value, axis: int) -> Value:
    """Each line of `x` times a complex vector."""
    spread = ops.spread(factors, x.shape, tuple([at for at in range(len(x.shape)) if at != axis]))
    if not x.dtype.is_complex:
        return ops.from_parts(*(x * part for part in ops.parts_of(spread)))
    return ops.from_parts(*FORMULAS[ops.multiply](*ops.parts_of(x), *ops.parts_of(spread)))


def _conjugate(z: Value) -> Value:
    real, imag = ops.parts_of(z)
    return ops.from_parts(real, -imag)


def _whole_spectrum(half: Value, t: _Transform) -> Value:
    """The spectrum of a real signal, from the half that `rfft` gives."""
    missing = (t.size - 1) // 2
    mirrored = _conjugate(_slice(half, t.axis, missing, missing, -1))
    return ops.concat(_real_at_ends(half, t.axis, t.size), mirrored, axis=t.axis)


def _real_at_ends(z: Value, axis: int, size: int, steps: Shape = (1,)) -> Value:
    """Clear the imaginary parts at 0 and Nyquist. The frequency has these steps, from `axis` on."""
    steps = (*[0] * axis, *steps, *[0] * (len(z.shape) - axis - len(steps)))
    real, imag = ops.parts_of(z)
    is_real = ops.is_own_mirror(ops.iota(shape=z.shape, steps=steps), size)
    return ops.from_parts(real, ops.select(is_real, 0, imag))


def _zeros(shape: Shape) -> Value:
    return ops.constant(type=TensorType(c128, shape), value=0)


def _with(shape: Shape, axis: int, *sizes: int) -> Shape:
    return *shape[:axis], *sizes, *shape[axis + 1 :]


def _swapped(x: Value, axis: int) -> Value:
    return ops.transposed(x, [*range(axis), axis + 1, axis, *range(axis + 2, len(x.shape))])


def _slice(x: Value, axis: int, start: int, count: int, step: int = 1) -> Value:
    return ops.take_slice(x, ops.index_constant(start), spans=(ops.Span(axis, count, step),))
