"""PTX's types, and what a register holds: an array with an element for each thread, or one for them all.

These arrays never change. One of dtype float32 is the result of arithmetic, whose NaNs have the bits
0x7FFFFFFF on a GPU. They get them only when the bits are looked at, which spares arithmetic the cost.
"""

import numpy as np

PRED, F16, F32, F64 = map(np.dtype, ("?", "f2", "f4", "f8"))
U8, U16, U32, U64 = (np.dtype(f"u{size}") for size in (1, 2, 4, 8))
S8, S16, S32, S64 = (np.dtype(f"i{size}") for size in (1, 2, 4, 8))
UNSIGNED = {dtype.itemsize: dtype for dtype in (U8, U16, U32, U64)}

TYPES = {"pred": PRED, "f16": F16, "f32": F32, "f64": F64, "bf16": U16, "f16x2": U32}
TYPES |= {f"{kind}{8 * size}": dtype for kind in "bu" for size, dtype in UNSIGNED.items()}
TYPES |= {f"s{8 * dtype.itemsize}": dtype for dtype in (S8, S16, S32, S64)}

# A NaN in every float format, and a large number in every integer one.
JUNK = 0x7FF77FFB_7FF77FFB


def width(dtype):
    return 1 if dtype is PRED else 8 * dtype.itemsize


def raw(dtype):
    """The type for moving the bits of a `dtype` about."""
    return dtype if dtype is PRED else UNSIGNED[dtype.itemsize]


def uniform(bits, dtype):
    """The low bits of a Python integer, for all threads."""
    return np.array([bits & (1 << width(dtype)) - 1], raw(dtype)).view(dtype)


def reinterpret(x, dtype):
    if x.dtype is dtype:
        return x
    if x.dtype is F32 and np.count_nonzero(is_nan := x != x):
        x = np.where(is_nan, np.uint32(0x7FFFFFFF), x.view(U32))
    return x.view(dtype)


def spread(x, count):
    """`x` with an element for each of `count` threads."""
    return x if len(x) == count else x.repeat(count, axis=0)


def junk(size):
    """At least `size` bytes, in a whole number of the largest accesses."""
    return np.full(-(-size // 16) * 2, JUNK, U64).view(U8)
