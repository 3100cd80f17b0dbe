"""Emits the kernels of `kernel.fft`: the table of roots of unity, and a pass of Stockham's algorithm."""

from __future__ import annotations

from math import pi

from agog.backend import math
from agog.backend.builder import Builder, Pointer, Value, gpu
from agog.backend.cuda.custom_kernels.spec import FourierPassCode, RootsCode
from agog.backend.cuda.launch import THREADS
from agog.backend.cuda.params import ParamReader
from agog.backend.custom_kernels.complex_values import Complex, ComplexLocal
from agog.ir.dtypes import f64, i64

TERMS = 32  # in a partial sum. One running sum over a large prime radix would lose digits.


def _position(k: Builder, count: Value) -> Value:
    """This thread's number. A thread beyond the count returns from the kernel."""
    position = gpu.block_index(k) * THREADS + gpu.thread_index(k).astype(i64)
    with k.when(position >= count):
        k.ret()
    return position


def emit_roots(k: Builder, params: ParamReader, code: RootsCode) -> None:
    """Both parts are sines of angles that integers fold into a half turn, so that quarter turns are exact."""
    roots, count, is_inverse = params.pointer(code.dtype), params.number(), params.number() != 0
    at = _position(k, count)
    cosine, sine = abs(4 * at - 2 * count) - count, abs(abs(4 * at - count) - 2 * count) - count
    angles = (x.astype(f64) / count.astype(f64) * (pi / 2) for x in (cosine, is_inverse.select(sine, -sine)))
    root = Complex(*map(math.sin, angles))
    # The sines tend to fall short, and that would add up over the passes. So bring the modulus back to 1.
    larger, smaller = abs(root.real).maximum(abs(root.imag)), abs(root.real).minimum(abs(root.imag))
    excess = smaller.fma(smaller, larger.fma(larger, -1))
    root.plus_scaled(root, excess * -0.5).astype(code.dtype).store(roots, at)


def emit_pass(k: Builder, params: ParamReader, code: FourierPassCode) -> None:
    """Joins each `radix` transforms of `span` points, which lie `gap` apart. A thread sums one point."""
    dtype = code.source.complex.part
    source, result, roots = (params.pointer(dtype) for _ in range(3))
    space, (step, size, radix, gap) = params.space(code.rank, 4), params.numbers(4)
    span, joined, root_step = params.divisor(), params.divisor(), params.number()
    scale, is_twiddled = params.number().bitcast(f64).astype(dtype), params.number() != 0
    start, end, line, point = space.offsets(_position(k, space.size))

    def read(at: Value) -> Complex:
        return _point(source, start, step, at, size, code)

    block, frequency = joined.divmod(point)
    first = block * span.value + span.divmod(frequency)[1]
    total, exponent, zero = ComplexLocal(k, read(first)), k.local(i64, 0), k.constant(dtype, 0)
    with k.loop(1, radix, TERMS) as begin:
        part = ComplexLocal(k, Complex(zero, zero))
        with k.loop(begin, radix.minimum(begin + TERMS)) as at:
            following = exponent.value + frequency
            exponent.value = (following < joined.value).select(following, following - joined.value)
            part.value += _turned(k, read(first + at * gap), roots, exponent.value * root_step)
        total.value += part.value
    found = _turned(k, total.value, roots, is_twiddled.select(line * point, 0)).scaled(scale)
    if code.result.is_complex:
        found.store(result, end)
    else:
        result[end] = found.real


def _point(
    source: Pointer, start: Value, step: Value, at: Value, size: Value, code: FourierPassCode
) -> Complex:
    if not code.source.is_complex:
        real = source[start + at * step]
        return Complex(real, real.constant(0))
    if not code.is_half:
        return Complex.load(source, start + at * step)
    z = Complex.load(source, start + at.minimum(size - at) * step)
    return Complex(z.real, ((at == 0) | (2 * at == size)).select(0, (2 * at > size).select(-z.imag, z.imag)))


def _turned(k: Builder, z: Complex, roots: Pointer, exponent: Value) -> Complex:
    """`z` times a root. A product with 1 would turn an infinity into NaN."""
    turned = ComplexLocal(k, z)
    with k.when(exponent != 0):
        turned.value *= Complex.load(roots, exponent)
    return turned.value
