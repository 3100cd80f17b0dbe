"""The `cvt` instruction, with each of its ways to round."""

from typing import NamedTuple

import numpy as np

from simulator.errors import Rejected
from simulator.forms import form
from simulator.values import F16, F32, F64, TYPES, U16, U32, width

ANY_INTEGER = "([su](?:8|16|32|64))"
ROUNDINGS = {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}


class Format(NamedTuple):
    digits: int
    exponents: int  # 2 ** exponents is just too large


FORMATS = {"f16": Format(11, 16), "bf16": Format(8, 128), "f32": Format(24, 128), "f64": Format(53, 1024)}


def from_bfloat(bits):
    return (bits.astype(U32) << 16).view(F32)


def to_float(x, type, mode):
    """Round once, to the type's representation in a register."""
    if mode == "rn" and type in ("f32", "f64"):
        return x.astype(TYPES[type])
    digits, exponents = FORMATS[type]
    exact = x.astype(np.longdouble if x.dtype.kind != "f" and x.itemsize == 8 else F64)
    unit = np.maximum(np.frexp(exact)[1], 3 - exponents) - digits
    rounded = np.ldexp(ROUNDINGS[mode](np.ldexp(exact, -unit)), unit)
    largest = np.ldexp(1 - 2.0**-digits, exponents)
    limits = -largest if mode in ("rz", "rp") else -np.inf, largest if mode in ("rz", "rm") else np.inf
    rounded = np.where(np.isinf(exact), exact, np.clip(rounded, *limits))
    if type in ("f32", "f64"):
        return rounded.astype(TYPES[type])
    bits = rounded.astype(F16).view(U16) if type == "f16" else rounded.astype(F32).view(U32) >> 16
    return np.where(x != x, 0x7FFF, bits).astype(U16)


def _convert(d, function, result, source):
    out, a = d.operands(2)
    slot = d.source(a, TYPES[source], may_be_wider=source != "bf16")
    d.compute(
        function, d.destination(out, TYPES[result], may_be_wider=result != "bf16"), (slot, TYPES[source])
    )


@form(f"cvt(.sat)?.{ANY_INTEGER}.{ANY_INTEGER}")
def _between_integers(d, saturates, result, source):
    dtype = TYPES[result]
    to, of = np.iinfo(dtype), np.iinfo(TYPES[source])
    low, high = max(to.min, of.min), min(to.max, of.max)
    if saturates and (low, high) == (of.min, of.max):
        raise Rejected(".sat is illegal where nothing can overflow")
    _convert(d, lambda x: (np.clip(x, low, high) if saturates else x).astype(dtype), result, source)


@form(f"cvt.(r[nzmp])i(?:.sat)?.{ANY_INTEGER}.(f16|f32|f64)")
def _float_to_integer(d, mode, result, source):
    dtype = TYPES[result]
    limits = np.iinfo(dtype)
    top_bit = limits.min or 1 << width(dtype) - 1
    of_nan = top_bit if source == "f64" or dtype.itemsize == 8 else 0

    def function(x):
        whole = ROUNDINGS[mode](x.astype(F64))
        too_large = whole >= float(limits.max + 1)
        converted = np.where(too_large | (x != x), 0, np.maximum(whole, limits.min)).astype(dtype)
        converted[too_large], converted[x != x] = limits.max, of_nan
        return converted

    _convert(d, function, result, source)


@form(f"cvt.(r[nzmp]).(f16|f32|f64).{ANY_INTEGER}")
def _integer_to_float(d, mode, result, source):
    _convert(d, lambda x: to_float(x, result, mode), result, source)


@form("cvt(?:.(r[nzmp]i?))?(.sat)?.(f16|f32|f64).(f16|f32|f64)")
def _between_floats(d, mode, saturates, result, source):
    growth = TYPES[result].itemsize - TYPES[source].itemsize
    to_whole = mode is not None and mode.endswith("i")
    if (to_whole and growth) or (mode in ROUNDINGS) != (growth < 0):
        raise Rejected("the rounding does not suit the types")

    def function(x):
        x = ROUNDINGS[mode[:2]](x) if to_whole else x
        x = np.where(x > 0, np.minimum(x, 1), 0) if saturates else x
        return to_float(x, result, mode if growth < 0 else "rn")

    _convert(d, function, result, source)


@form("cvt.(rn|rz).bf16.f32")
def _to_bfloat(d, mode):
    d.require(80, 70)
    _convert(d, lambda x: to_float(x, "bf16", mode), "bf16", "f32")


@form("cvt.f32.bf16")
def _from_bfloat(d):
    d.require(80, 71)
    _convert(d, from_bfloat, "f32", "bf16")


@form("cvt.(rn|rz).(b?f16)x2.f32")
def _to_pair(d, mode, type):
    """The first source goes to the upper half."""
    d.require(80, 70)
    d.apply(lambda a, b: to_float(a, type, mode).astype(U32) << 16 | to_float(b, type, mode), U32, F32, F32)


@form("cvt.rna.tf32.f32")
def _to_tensor_float(d):
    d.require(80, 70)
    d.apply(lambda x: np.where(np.isfinite(x.view(F32)), x + 0x1000, x) & 0xFFFFE000, U32, U32)
