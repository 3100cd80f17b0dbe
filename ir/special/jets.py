"""`Jet`: a number with its Taylor coefficients in the operands of a function.

An algorithm that runs on jets gives its derivatives too, also through loops whose length depends on the data.
If no derivative is wanted, a jet is just its value, and costs nothing in the generated code.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

from agog.ir.special.arithmetic import Arithmetic, Orders, Raw, Raws

Number: TypeAlias = "Jet | float"
Mask: TypeAlias = Raw

MAX_TERMS = 500  # No sum needs a fifth of these. The bound ends one whose derivative happens to be 0.


class Jet:
    """`terms` has the coefficient of each power of the operands' changes. One that is missing is 0.

    Comparisons look only at the value, and give masks.
    """

    def __init__(self, on: Arithmetic, terms: dict[Orders, Raw]) -> None:
        self.on, self.terms = on, terms

    @property
    def value(self) -> Raw:
        return self.terms[self.on.indices[0]]

    @property
    def fixed(self) -> Jet:
        """The value, with no derivatives."""
        return self.like(self.value)

    @property
    def depth(self) -> int:
        """The highest power of its change that can matter."""
        return sum(self.on.indices[-1]) if len(self.terms) > 1 else 0

    def like(self, x: Number | Raw) -> Jet:
        return x if isinstance(x, Jet) else Jet(self.on, {self.on.indices[0]: self.on.raw(x)})

    def with_value(self, value: Number) -> Jet:
        """Another value, with these derivatives."""
        return Jet(self.on, self.terms | self.like(value).fixed.terms)

    def call(self, name: str, *others: Number) -> Jet:
        """The primitive of that name on the values, with no derivatives."""
        return self.like(self.on.call(name, self.value, *(self.like(x).value for x in others)))

    def dense(self) -> list[Raw]:
        return [self.on.raw(self.terms.get(index, 0.0)) for index in self.on.indices]

    def __add__(self, other: Number) -> Jet:
        terms = dict(self.terms)
        for index, term in self.like(other).terms.items():
            terms[index] = terms[index] + term if index in terms else term
        return Jet(self.on, terms)

    def __neg__(self) -> Jet:
        return Jet(self.on, {index: -term for index, term in self.terms.items()})

    def __sub__(self, other: Number) -> Jet:
        return self + -other

    def __rsub__(self, other: float) -> Jet:
        return -self + other

    def __mul__(self, other: Number) -> Jet:
        return self.muladd(other, Jet(self.on, {}))

    __radd__, __rmul__ = __add__, __mul__

    def muladd(self, factor: Number, addend: Number) -> Jet:
        terms = dict(self.like(addend).terms)
        for left, x in self.terms.items():
            for right, y in self.like(factor).terms.items():
                if (index := tuple(map(operator.add, left, right))) in self.on.indices:
                    terms[index] = self.on.muladd(x, y, terms[index]) if index in terms else x * y
        return Jet(self.on, terms)

    def __truediv__(self, other: Number) -> Jet:
        """Long division, from the lowest power up."""
        divisor, rest, terms = self.like(other), self, {}
        for index in self.on.indices:
            if index in rest.terms:
                terms[index] = rest.terms[index] / divisor.value
                if divisor.depth:
                    rest = Jet(self.on, {index: -terms[index]}).muladd(divisor.change, rest)
        return Jet(self.on, terms)

    def __rtruediv__(self, other: float) -> Jet:
        return self.like(other) / self

    def __abs__(self) -> Jet:
        """Its derivatives at 0 are those on the right."""
        return (
            select(self < 0.0, -self, self).with_value(self.call("abs")) if self.depth else self.call("abs")
        )

    def __lt__(self, other: Number) -> Mask:
        return self.value < self.like(other).value

    def __le__(self, other: Number) -> Mask:
        return self.value <= self.like(other).value

    def __gt__(self, other: Number) -> Mask:
        return self.like(other) < self

    def __ge__(self, other: Number) -> Mask:
        return self.like(other) <= self

    def equals(self, other: Number) -> Mask:
        return self.call("equal", other).value

    @property
    def change(self) -> Jet:
        """All but the value."""
        return Jet(self.on, {index: term for index, term in self.terms.items() if any(index)})

    def expand(self, value: Jet, coefficient: Callable[[int], Number], unit: Jet | None = None) -> Jet:
        """A function of this number, from its Taylor coefficients in the change, measured in that `unit`."""
        total = Jet(self.on, {})
        change = self.change if unit is None else self.change / unit.fixed
        for power in range(self.depth, 0, -1):
            total = (total + coefficient(power)) * change
        return total + value


def select(mask: Mask, if_true: Number, if_false: Number) -> Jet:
    """At least one side must be a jet."""
    model = next(x for x in (if_true, if_false) if isinstance(x, Jet))
    on, first, second = model.on, model.like(if_true).terms, model.like(if_false).terms
    indices = first | second
    return Jet(on, {at: on.call("select", mask, first.get(at, 0.0), second.get(at, 0.0)) for at in indices})


def swapped(mask: Mask, x: Jet, y: Jet) -> tuple[Jet, Jet]:
    return select(mask, y, x), select(mask, x, y)


def defined_if(mask: Mask, x: Jet) -> Jet:
    """`x`, and elsewhere NaN, in the derivatives too."""
    return select(mask, x, Jet(x.on, dict.fromkeys(x.on.indices, x.on.constant(math.nan))))


def _flattened(jets: Sequence[Jet]) -> list[Raw]:
    return [term for x in jets for term in x.dense()]


def _gathered(on: Arithmetic, raws: Raws) -> list[Jet]:
    starts = range(0, len(raws), len(on.indices))
    return [Jet(on, dict(zip(on.indices, raws[start:], strict=False))) for start in starts]


def where(mask: Mask, compute: Callable[[], Sequence[Jet]], otherwise: Sequence[Jet]) -> list[Jet]:
    """As `select`, for results that are worth skipping if no lane needs them."""
    on = otherwise[0].on
    return _gathered(on, on.where(mask, lambda: _flattened(compute()), _flattened(otherwise)))


def converged_sum(mask: Mask, first: Jet, step: Callable[..., Sequence[Jet]], *state: Jet) -> Jet:
    """`first`, plus the terms from `term, *state = step(n, *state)` from n = 1 on, where `mask` is set.

    A lane stops once its value and its derivatives have all converged, whatever the other lanes do.
    """
    on = first.on

    def advance(goes_on: Mask, n: Raw, *raws: Raw) -> Raws:
        total, *before = _gathered(on, raws)
        term, *after = step(first.like(n), *before)
        total += select(goes_on, term, 0.0)
        pairs = zip(term.dense(), total.dense(), strict=True)
        matters = functools.reduce(operator.or_, (abs(x) > abs(y) * on.tolerance for x, y in pairs))
        return goes_on & matters & (n < MAX_TERMS), n + 1.0, *_flattened([total, *after])

    return _gathered(on, on.repeat(advance, [mask, on.constant(1.0), *_flattened([first, *state])])[2:])[0]


def polynomial(x: Jet, coefficients: Sequence[float]) -> Jet:
    """The constant term comes first."""

    def derived(order: int) -> Jet:
        return _horner(x.fixed, [math.comb(at, order) * each for at, each in enumerate(coefficients)][order:])

    return x.expand(derived(0), derived)


def _horner(x: Jet, coefficients: Sequence[float]) -> Jet:
    if len(coefficients) > 12:  # The even and the odd terms make two chains, which a processor overlaps.
        return _horner(x * x, coefficients[1::2]).muladd(x, _horner(x * x, coefficients[::2]))
    total = x.like(coefficients[-1] if coefficients else 0.0)
    for coefficient in reversed(coefficients[:-1]):
        total = total.muladd(x, coefficient)
    return total


def exp(x: Jet) -> Jet:
    value = x.call("exp")
    return x.expand(value, lambda power: value * (1 / math.factorial(power)))


def expm1(x: Jet) -> Jet:
    return exp(x).with_value(x.call("expm1")) if x.depth else x.call("expm1")


def log(x: Jet) -> Jet:
    return x.expand(x.call("log"), lambda power: -((-1) ** power) / power, unit=x)


def log1p(x: Jet) -> Jet:
    return x.expand(x.call("log1p"), lambda power: -((-1) ** power) / power, unit=x + 1.0)


def sqrt(x: Jet) -> Jet:
    value = x.call("sqrt")
    return x.expand(value, lambda power: value * math.prod((0.5 - k) / (k + 1) for k in range(power)), unit=x)


def lgamma(x: Jet) -> Jet:
    def coefficient(power: int) -> Jet:
        slope = x.call("digamma") if power == 1 else x.like(power - 1.0).call("polygamma", x)
        return slope * (1 / math.factorial(power))

    return x.expand(x.call("lgamma"), coefficient)


def power_at_zero(x: Jet, exponent: Jet) -> Jet:
    """`x ** exponent` where `x` is 0, with the derivatives from the right."""

    def coefficient(power: int) -> Jet:
        falling = math.prod(((exponent.fixed - k) * (1 / (k + 1)) for k in range(power)), start=x.like(1.0))
        is_zero = (exponent > power) | falling.equals(0.0)
        return select(is_zero, 0.0, select(exponent.equals(power), 1.0, falling * math.inf))

    return x.expand(coefficient(0), coefficient)


def product_error(x: Jet, y: Jet) -> Jet:
    """What `x * y` loses to rounding."""
    return x.like(x.on.product_error(x.value, y.value))
