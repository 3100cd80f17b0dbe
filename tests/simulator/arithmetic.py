"""Instructions that compute on registers: integers, bits, floats, comparisons and moves."""

import numpy as np

from simulator.errors import Fault, Rejected
from simulator.forms import BITS, FLOAT, INTEGER, WORD, form
from simulator.fused import fma
from simulator.parser import items
from simulator.values import PRED, TYPES, U16, U32, U64, UNSIGNED, raw, reinterpret, width

# Integers. NumPy, like PTX, gives 0 or the sign for a shift by the whole width or more.


def _wider(dtype):
    return np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")


def _wide_product(a, b):
    return np.multiply(a, b, dtype=_wider(a.dtype))


def _high_product(a, b):
    if a.itemsize < 8:
        return (_wide_product(a, b) >> width(a.dtype)).astype(a.dtype)
    (a1, a0), (b1, b0) = ((x >> 32, x & 0xFFFFFFFF) for x in (a.view(U64), b.view(U64)))
    middle = a1 * b0 + (a0 * b0 >> 32)
    high = (a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & 0xFFFFFFFF) >> 32)).view(a.dtype)
    return high - (a < 0) * b - (b < 0) * a


def _remainder(a, b):
    if not b.all():
        raise Fault("an integer is divided by zero")
    return np.fmod(a, b)


def _quotient(a, b):
    return (a - _remainder(a, b)) // b


@form(f"(add|sub).{INTEGER}")
def _wrapping(d, name, type):
    d.apply(np.add if name == "add" else np.subtract, *[raw(TYPES[type])] * 3)


@form("(add|sub)()(.cc).([su](?:32|64))")
@form("(add|sub)(c)(.cc)?.([su](?:32|64))")
def _carrying(d, name, reads_carry, writes_carry, type):
    dtype, (out, *texts) = raw(TYPES[type]), d.operands(3)
    first, second = (d.source(text, dtype) for text in texts)
    carry_in = d.read(d.carry) if reads_carry else d.constant(0, PRED)
    slot, carry_out = d.destination(out, dtype), d.write(d.carry if writes_carry else d.new_register(PRED))

    def step(g):
        a, b, carry = g.read(first, dtype), g.read(second, dtype), g.registers[carry_in]
        result = g.registers[slot] = a + b + carry if name == "add" else a - b - carry
        has_wrapped = result < a if name == "add" else result > a
        g.registers[carry_out] = has_wrapped | (carry & (result == a))

    d.emit(step)


@form(f"(div|rem|min|max).{INTEGER}")
def _integer_binary(d, name, type):
    function = {"div": _quotient, "rem": _remainder, "min": np.minimum, "max": np.maximum}[name]
    d.apply(function, *[TYPES[type]] * 3)


@form(f"(mul|mad).(lo|hi).{INTEGER}")
@form("(mul|mad).(wide).([su](?:16|32))")
def _multiply(d, name, part, type):
    dtype = raw(TYPES[type]) if part == "lo" else TYPES[type]
    result = _wider(dtype) if part == "wide" else dtype
    product = {"lo": np.multiply, "hi": _high_product, "wide": _wide_product}[part]
    if name == "mul":
        d.apply(product, result, dtype, dtype)
    else:
        d.apply(lambda a, b, c: product(a, b) + c, result, dtype, dtype, result)


@form("(abs|neg).(s16|s32|s64|f32|f64)")
def _sign(d, name, type):
    d.apply(np.abs if name == "abs" else np.negative, TYPES[type], TYPES[type])


# Bits


@form("(and|or|xor).(pred|b16|b32|b64)")
def _logic(d, name, type):
    d.apply(getattr(np, f"bitwise_{name}"), *[TYPES[type]] * 3)


@form("not.(pred|b16|b32|b64)")
def _not(d, type):
    d.apply(np.invert, TYPES[type], TYPES[type])


@form("lop3.b32")
def _lookup(d):
    table = d.immediate(d.operands(5)[4])

    def function(a, b, c, _):
        result = a & b & c & 0
        for row in range(8):
            if table >> row & 1:
                result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return result

    d.apply(function, *[U32] * 5)


@form(f"(shl).{BITS}")
@form("(shr).([bsu](?:16|32|64))")
def _shift(d, name, type):
    dtype, (out, a, b) = TYPES[type], d.operands(3)
    by = d.temporary(lambda by: np.minimum(by, width(dtype)).astype(dtype), (d.source(b, U32), U32))
    sources = (d.source(a, dtype), dtype), (by, dtype)
    d.compute(np.left_shift if name == "shl" else np.right_shift, d.destination(out, dtype), *sources)


@form("shf.([lr]).(wrap|clamp).b32")
def _funnel(d, direction, mode):
    def function(low, high, by):
        by = by & 31 if mode == "wrap" else np.minimum(by, 32)
        return high << by | low >> 32 - by if direction == "l" else high << 32 - by | low >> by

    d.apply(function, *[U32] * 4)


def _ones(count, dtype):
    return ~(~np.zeros(1, dtype) << count.astype(dtype))


@form("bfe.([su](?:32|64))")
def _extract(d, type):
    dtype = TYPES[type]

    def function(a, start, length):
        start, length = start & 0xFF, length & 0xFF
        shifted = a >> start.astype(dtype)
        if dtype.kind == "u":
            return shifted & _ones(length, dtype)
        spare = (width(dtype) - np.minimum(length, width(dtype))).astype(dtype)
        return shifted << spare >> spare

    d.apply(function, dtype, dtype, U32, U32)


@form("bfi.(b32|b64)")
def _insert(d, type):
    dtype = TYPES[type]

    def function(field, base, start, length):
        start = (start & 0xFF).astype(dtype)
        mask = _ones(length & 0xFF, dtype) << start
        return base & ~mask | field << start & mask

    d.apply(function, dtype, dtype, dtype, U32, U32)


@form("prmt.b32")
def _permute(d):
    def function(low, high, selectors):
        pool, result = high.astype(U64) << 32 | low, 0
        for place in range(4):
            selector = selectors >> 4 * place
            byte = (pool >> 8 * (selector & 7)).astype(U32) & 0xFF
            result = result | np.where(selector & 8, (byte >> 7) * 0xFF, byte) << 8 * place
        return result

    d.apply(function, *[U32] * 4)


def _leading_zeros(a):
    for by in (1, 2, 4, 8, 16, 32):
        a = a | a >> by
    return np.bitwise_count(~a)


@form("(clz|popc).(b32|b64)")
def _count(d, name, type):
    count = _leading_zeros if name == "clz" else np.bitwise_count
    d.apply(lambda a: count(a).astype(U32), U32, TYPES[type])


@form("brev.(b32|b64)")
def _reverse(d, type):
    def function(a):
        return np.packbits(np.unpackbits(a.byteswap().view(np.uint8)), bitorder="little").view(a.dtype)

    d.apply(function, TYPES[type], TYPES[type])


# Floats


@form(f"(add|sub|mul|div).rn.{FLOAT}")
def _float_binary(d, name, type):
    function = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}[name]
    d.apply(function, *[TYPES[type]] * 3)


@form(f"(sqrt|rcp).rn.{FLOAT}")
def _float_unary(d, name, type):
    d.apply(np.sqrt if name == "sqrt" else np.reciprocal, TYPES[type], TYPES[type])


@form(f"fma.rn.{FLOAT}")
def _fma(d, type):
    d.apply(fma, *[TYPES[type]] * 4)


@form(f"copysign.{FLOAT}")
def _copysign(d, type):
    """The sign comes from the first source."""
    dtype = raw(TYPES[type])
    sign = dtype.type(1 << width(dtype) - 1)
    d.apply(lambda a, b: a & sign | b & ~sign, *[dtype] * 3)


@form(f"(min|max)().{FLOAT}")
@form("(min|max)(.NaN).(f32)")
def _extreme(d, name, keeps_nan, type):
    if keeps_nan:
        d.require(80, 70)

    def function(a, b):
        a_is_less = (a < b) | ((a == b) & np.signbit(a))  # -0 is less than +0
        chosen = np.where(a_is_less == (name == "min"), a, b)
        if keeps_nan:
            return np.where((a != a) | (b != b), np.nan, chosen)
        return np.where(a != a, b, np.where(b != b, a, chosen))

    d.apply(function, *[TYPES[type]] * 3)


# Comparisons and moves

COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
COMPARISONS |= {"lo": np.less, "ls": np.less_equal, "hi": np.greater, "hs": np.greater_equal}
FLOAT_COMPARISONS = COMPARISONS | {
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}


@form(f"setp.(eq|ne).{BITS}")
@form(f"setp.(eq|ne|lt|le|gt|ge).{INTEGER}")
@form("setp.(lo|ls|hi|hs).(u16|u32|u64)")
@form(f"setp.((?:eq|ne|lt|le|gt|ge)u?|num|nan).{FLOAT}")
def _compare(d, name, type):
    d.apply((FLOAT_COMPARISONS if type[0] == "f" else COMPARISONS)[name], PRED, TYPES[type], TYPES[type])


@form(f"selp.{WORD}")
def _select(d, type):
    d.apply(lambda a, b, condition: np.where(condition, a, b), *[raw(TYPES[type])] * 3, PRED)


@form(f"mov.{WORD}")
@form("mov.(pred)")
def _move(d, type):
    dtype, (out, a) = raw(TYPES[type]), d.operands(2)
    if "{" not in (out[0], a[0]):
        source, slot = d.source(a, dtype), d.destination(out, dtype)
        return d.emit(lambda g: g.registers.__setitem__(slot, g.registers[source]))
    parts = items(out if out[0] == "{" else a)
    if type[0] != "b" or len(parts) not in (2, 4) or dtype.itemsize < U16.itemsize * len(parts):
        raise Rejected("these parts do not make up the type")
    part = UNSIGNED[dtype.itemsize // len(parts)]
    (_unpack if out[0] == "{" else _pack)(d, a if out[0] == "{" else out, dtype, parts, part)


def _pack(d, whole, dtype, parts, part):
    def function(*values):
        return sum(x.astype(dtype) << place * width(part) for place, x in enumerate(values))

    sources = [(d.source(text, part), part) for text in parts]
    d.compute(function, d.destination(whole, dtype), *sources)


def _unpack(d, whole, dtype, parts, part):
    source = d.source(whole, dtype)
    slots = [d.destination(text, part) for text in parts]

    def step(g):
        x = reinterpret(g.registers[source], dtype)
        for place, slot in enumerate(slots):
            g.registers[slot] = (x >> place * width(part)).astype(part)

    d.emit(step)
