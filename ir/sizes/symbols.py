"""`Size`: an int whose value may differ between calls. Ops, passes and schedules compute with it as usual.

A size has an *example*, its value in the call at hand. Arithmetic gives further sizes. A comparison gives the
example's answer, and adds a *guard*: a range in which some size must lie for that answer to hold. Whatever
was built then serves every call that passes the guards.

    n = symbols.new(8)
    2 * n - n is n      # Sums of products have one form, so this needs no guard.
    n - 1 < 100         # True, with the guard n <= 100
    range(n)            # Anything that needs the number *pins* it, with the guard n == 8.

The one exception is that `a != b` adds no guard, unless one side is 0 or 1. Otherwise each comparison of two
shapes would cost a trace when the sizes happened to meet. So agog's code may take a shortcut where two sizes
are equal, but must never rely on their being different. A user's comparison goes through `equal` instead.
"""

from __future__ import annotations

import collections
import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

Bound: TypeAlias = Any  # an int, or an infinity
# A sum of products. Each key is the sorted numbers of its factors, and each value its coefficient.
Terms: TypeAlias = dict[tuple[int, ...], int]

LEAST = 2  # A size of 0 or 1 is never a symbol, since it broadcasts and has no stride.
LARGEST = 1 << 62  # Arithmetic with a number beyond this pins.

OPERATIONS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "divide": lambda a, b: a // b if b else 0,  # Both sides of a `select` are computed.
    "minimum": min,
    "maximum": max,
    "less": lambda a, b: int(a < b),
    "select": lambda flag, a, b: a if flag else b,
}


class Symbols:
    """The sizes of one trace or one plan, in the order in which they were made, and their guards.

    Attributes:
        inputs: The symbols themselves, from which the others are computed.
        guarded: The sizes that a call must find within their `low` and `high`.
        has_equations: Whether two sizes of different forms were found equal.
        has_failed: Whether an op raised an error, which the traced code may have caught.
        cache: For what was built from these sizes, and must not outlive them.
    """

    def __init__(self) -> None:
        self.sizes: list[Size] = []
        self.inputs: list[Size] = []
        self.guarded: dict[int, Size] = {}
        self.has_equations = self.has_failed = self._may_equate = False
        self.cache: dict[Any, Any] = {}
        self._formatted: list[Size] | None = None  # those to pin, if the attempt in progress succeeds
        self._known: dict[Any, Any] = {}

    def new(self, example: int, low: Bound = LEAST) -> Any:
        """A new symbol, which is at least `low`."""
        self.inputs.append(size := self._add("input", (), example, None, (low, math.inf)))
        if low != -math.inf:
            self.guarded[size.number] = size
        return size

    def equating_if_needed(self, build: Callable[[], Any]) -> Any:
        """Call `build`. If it fails, call it again, and now let a guard equate sizes of different forms.

        At first `==` holds only for sizes that are equal in every call. So a batch size that happens to equal
        a layer's width is tied to that width only if some op cannot do without it.
        """
        if self.has_equations or self._may_equate:
            return build()
        outer, self._formatted = self._formatted, []
        try:
            built = build()
        except (ValueError, TypeError, LookupError):
            pass  # The sizes in its message need no pins.
        else:
            for size in self._formatted:
                int(size)
            return built
        finally:
            self._formatted = outer
        self._may_equate = True
        try:
            return build()
        finally:
            self._may_equate = False

    def _add(self, name: str, operands: Any, example: int, terms: Terms | None, bounds: Any) -> Size:
        self.sizes.append(size := Size(self, name, operands, example, terms, bounds))
        self._known[frozenset(size.terms.items())] = size
        return size

    def apply(self, name: str, *operands: Any) -> Any:
        """One of the `OPERATIONS`, on ints and sizes. It gives an int if the result cannot vary."""
        key = name, *[(x.number,) if type(x) is Size else x for x in operands]
        if (found := self._known.get(key)) is None:
            operands = tuple([_settled(x, self) for x in operands])
            found = self._known[key] = self._applied(name, operands)
        return found

    def _applied(self, name: str, operands: tuple[Any, ...]) -> Any:
        example = OPERATIONS[name](*[x.example if type(x) is Size else x for x in operands])
        if Size not in map(type, operands):
            return example
        if (terms := _polynomial(name, *map(_terms, operands))) is not None:
            if not any(terms):
                return example
            known = self._known.get(frozenset(terms.items()))
            return known if known is not None else self._add(name, operands, example, terms, _UNBOUNDED)
        if name in ("minimum", "maximum", "less"):
            a, b = operands
            low, high = bounds_of(a - b)
            if name == "less" and (high < 0 or low >= 0):
                return example
            if name != "less" and (high <= 0 or low >= 0):
                return a if (high <= 0) == (name == "minimum") else b
        return self._add(name, operands, example, None, _bounds(name, *map(bounds_of, operands)))


_UNBOUNDED = -math.inf, math.inf


def _settled(x: Any, symbols: Symbols) -> Any:
    if type(x) is not Size:
        return int(x)
    if x.symbols is not symbols:
        raise TypeError("the sizes of two traces cannot be combined")
    return x.example if x.low == x.high else x


def _terms(x: Any) -> Terms:
    return x.terms if type(x) is Size else {(): x} if x else {}


def _polynomial(name: str, a: Terms, b: Terms, *_: Terms) -> Terms | None:
    """The result as a sum of products, if it is one."""
    result: Terms = {}
    if name == "add":
        result = a | {factors: a.get(factors, 0) + count for factors, count in b.items()}
    elif name == "multiply":
        for left, i in a.items():
            for right, j in b.items():
                factors = tuple(sorted(left + right))
                result[factors] = result.get(factors, 0) + i * j
    elif name == "divide" and b:
        return _quotient(a, b)
    else:
        return None
    return {factors: count for factors, count in result.items() if count}


def _quotient(a: Terms, b: Terms) -> Terms | None:
    """`a // b` by long division, if nothing is left over. A constant divisor may leave a constant."""
    result: Terms = {}
    divisors = max(b, key=_degree)
    while a:
        factors = max(a, key=_degree)
        rest = collections.Counter(factors)
        rest.subtract(divisors)
        if min(rest.values(), default=0) < 0 or (factors and a[factors] % b[divisors]):
            return None
        part = {tuple(rest.elements()): a[factors] // b[divisors]}
        result |= part
        taken = _polynomial("multiply", part, {factors: -count for factors, count in b.items()})
        a = _polynomial("add", a, taken or {}) or {} if factors else {}
    return {factors: count for factors, count in result.items() if count}


def _degree(factors: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
    return len(factors), factors[::-1]


def _product(a: tuple[Bound, Bound], b: tuple[Bound, Bound]) -> tuple[Bound, Bound]:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _bounds(name: str, *operands: tuple[Bound, Bound]) -> tuple[Bound, Bound]:
    lows, highs = zip(*operands[-2:], strict=True)
    if name == "divide":
        if min(lows) < 0:
            return _UNBOUNDED
        is_sure = lows[1] > 0 and highs[1] != math.inf
        return lows[0] // highs[1] if is_sure else 0, highs[0]
    low, high = (max if name == "maximum" else min)(lows), (min if name == "minimum" else max)(highs)
    return (0, 1) if name == "less" else (low, high)


def bounds_of(x: Any) -> tuple[Bound, Bound]:
    """A range that holds an int or a size in every call that passes the guards."""
    if type(x) is not Size:
        return x, x
    low = high = 0
    for factors, count in x.terms.items():
        part = count, count
        for each in factors:
            part = _product(part, ((factor := x.symbols.sizes[each]).low, factor.high))
        low, high = low + part[0], high + part[1]
    return max(low, x.low), min(high, x.high)


def is_size(x: object) -> bool:
    """Whether it is symbolic. `isinstance` takes a size for an int."""
    return type(x) is Size


def _is_integer(x: Any) -> bool:
    return type(x) is Size or (type(x) in (int, bool) and abs(x) < LARGEST)


def _takes_sizes(x: Any) -> bool:
    """Whether it is a tensor, an IR value or a traced number, whose own operator needs no pin."""
    return any(hasattr(type(x), name) for name in ("_spec", "made_by", "symbol"))


def _arithmetic(function: Callable[[Any, Any], Any], symbolic: Callable[[Any, Any], Any] | None) -> Any:
    """A method and its reflection. With any other number than an integer, the size is pinned."""

    def method(self: Size, other: Any, is_reflected: bool = False) -> Any:
        if symbolic and _is_integer(other):
            return symbolic(other, self) if is_reflected else symbolic(self, other)
        if _takes_sizes(other):
            return NotImplemented
        return function(other, int(self)) if is_reflected else function(int(self), other)

    return method, lambda self, other: method(self, other, True)


def _applying(name: str) -> Callable[[Any, Any], Any]:
    return lambda a, b: (a if type(a) is Size else b).symbols.apply(name, a, b)


def _ordering(function: Callable[[Any, Any], bool], is_upper: bool, is_strict: bool) -> Any:
    def method(self: Size, other: Any) -> Any:
        if type(other) is Size:
            self, other = self - other, 0
            if type(self) is not Size:
                return function(self, 0)
        elif type(other) is float and not math.isfinite(other):
            return function(0, other)
        elif type(other) not in (int, bool):
            return _arithmetic(function, None)[0](self, other)
        return self.is_at_most(other - (is_upper == is_strict)) == is_upper

    return method


class Size:
    """An int that is `name(*operands)`, where the name is "input" or one of the `OPERATIONS`.

    It passes for an int in `isinstance`, so test for it with `is_size`.
    """

    __slots__ = ("_hash", "example", "high", "low", "name", "number", "operands", "symbols", "terms")
    __array_ufunc__ = None

    def __init__(
        self, symbols: Symbols, name: str, operands: Any, example: int, terms: Terms | None, bounds: Any
    ) -> None:
        self.symbols, self.name, self.operands, self.example = symbols, name, operands, example
        self.number = len(symbols.sizes)
        self.terms: Terms = {(self.number,): 1} if terms is None else terms
        self.low, self.high = bounds
        self._hash = hash((id(symbols), example))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def is_at_most(self, limit: int) -> bool:
        """Compare it, with a guard unless its bounds decide."""
        if constant := self.terms.get((), 0):
            rest = self - constant
            return bool(rest.is_at_most(limit - constant) if type(rest) is Size else rest <= limit - constant)
        if self.high <= limit or self.low > limit:
            return bool(self.high <= limit)
        if (scale := math.gcd(*self.terms.values()) * (1 if max(self.terms.values()) > 0 else -1)) != 1:
            part = self // scale  # So that `4 * n <= 64` teaches the bounds of `n` itself.
            return bool(part <= limit // scale if scale > 0 else part >= -(-limit // scale))
        self.low, self.high = bounds_of(self)
        if self.low <= limit < self.high:
            self.symbols.guarded[self.number] = self
            self.low, self.high = (self.low, limit) if self.example <= limit else (limit + 1, self.high)
        return self.example <= limit

    def __index__(self) -> int:
        self.is_at_most(self.example)
        self.is_at_most(self.example - 1)
        return self.example

    __int__ = __index__

    def __eq__(self, other: Any) -> Any:
        if type(other) is Size:
            if self is other or self.symbols is not other.symbols or self.example != other.example:
                return self is other
        elif type(other) not in (int, bool):
            is_number = isinstance(other, numbers.Number) and not _takes_sizes(other)
            return int(self) == other if is_number else NotImplemented
        elif other in (0, 1):
            return self <= other and self >= other
        elif self.example != other:
            return False
        if not (self.symbols.has_equations or self.symbols._may_equate):
            return bounds_of(self - other) == (0, 0)
        self.symbols.has_equations = True
        return self <= other and self >= other

    def __hash__(self) -> int:
        return self._hash

    def __bool__(self) -> bool:
        return bool(self.low > 0 or self != 0)

    __lt__, __le__ = _ordering(operator.lt, True, True), _ordering(operator.le, True, False)
    __gt__, __ge__ = _ordering(operator.gt, False, True), _ordering(operator.ge, False, False)
    __add__, __radd__ = _arithmetic(operator.add, _applying("add"))
    __sub__, __rsub__ = _arithmetic(operator.sub, lambda a, b: a + -1 * b)
    __mul__, __rmul__ = _arithmetic(operator.mul, _applying("multiply"))
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, _applying("divide"))
    __mod__, __rmod__ = _arithmetic(operator.mod, lambda a, b: a - a // b * b)
    __divmod__, __rdivmod__ = _arithmetic(divmod, lambda a, b: (a // b, a % b))
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv, None)
    __pow__, __rpow__ = _arithmetic(operator.pow, None)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift, None)
    __rshift__, __rrshift__ = _arithmetic(operator.rshift, None)
    __xor__, __rxor__ = _arithmetic(operator.xor, None)
    __and__, __rand__ = _arithmetic(operator.and_, lambda a, b: _of_flags("minimum", operator.and_, a, b))
    __or__, __ror__ = _arithmetic(operator.or_, lambda a, b: _of_flags("maximum", operator.or_, a, b))

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __float__(self) -> float:
        return float(int(self))

    def __format__(self, spec: str) -> str:
        if self.symbols._formatted is None:
            return format(int(self), spec)
        self.symbols._formatted.append(self)
        return format(self.example, spec)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy as np

        return np.array(int(self), dtype)

    def bit_length(self) -> int:
        return int(self).bit_length()

    def __repr__(self) -> str:
        return f"?{self.number}"


def _of_flags(name: str, function: Callable[[int, int], int], a: Any, b: Any) -> Any:
    """`&` and `|` stay symbolic on flags, which are 0 or 1."""
    are_flags = all(low >= 0 and high <= 1 for low, high in map(bounds_of, (a, b)))
    return _applying(name)(a, b) if are_flags else function(int(a), int(b))
