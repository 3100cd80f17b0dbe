import operator
import random

import pytest

from agog.ir import sizes
from agog.ir.sizes import Size, Symbols
from agog.ir.sizes.substitution import Substitution

ARITHMETIC = operator.add, operator.sub, operator.mul, sizes.minimum, sizes.maximum, min, max
DIVISIONS = operator.floordiv, operator.mod
COMPARISONS = operator.lt, operator.le, operator.gt, operator.ge, lambda a, b: bool(sizes.equal(a, b))


def computed(seed, n, m):
    """A random program on two ints, with branches."""
    rng, values = random.Random(seed), [n, m, n, m, 1, 2, 4, 6, -3]
    for _ in range(8):
        a, b, c = (rng.choice(values) for _ in range(3))
        match rng.randrange(5):
            case 0 | 1:
                values.append(rng.choice(ARITHMETIC)(a, b))
            case 2:
                values.append(b and rng.choice(DIVISIONS)(a * c, b))
            case 3:
                values.append(c if rng.choice(COMPARISONS)(a, b) else abs(a))
            case 4:
                values.append(sizes.select(sizes.less(a, b) | sizes.equal(b, c), a, c))
    return values


def test_whatever_passes_the_guards_gets_pythons_results():
    served = 0
    for seed in range(300):
        symbols, rng = Symbols(), random.Random(seed)
        n, m = symbols.new(rng.randrange(2, 9)), symbols.new(rng.randrange(2, 9))
        symbolic = computed(seed, n, m)
        for values in [(n.example, m.example), *((rng.randrange(12), rng.randrange(12)) for _ in range(15))]:
            given = Substitution(symbols, dict(zip((n.number, m.number), values, strict=True)))
            if given.passes_guards():
                served += 1
                assert given.apply(symbolic) == computed(seed, *values), (seed, values)
            else:
                assert values != (n.example, m.example)
    assert served > 1500


def test_equal_sums_of_products_are_one_size():
    symbols = Symbols()
    n, m = symbols.new(5), symbols.new(7)
    assert (n + 1) * m - m is m * n
    assert (64 * n - 64) // (4 * n - 4) == 16 and (n * m * 6) // (2 * m) is 3 * n and 8 * n % 4 == 0
    assert n - 1 < n < n * m and n != 1 and n != m
    assert (n.low, n.high) == (2, float("inf"))


@pytest.mark.parametrize("use", [int, float, range, lambda n: n / 2, lambda n: f"{n}", lambda n: [0] * n])
def test_needing_the_number_pins_it(use):
    n = Symbols().new(5)
    assert use(n) == use(5)
    assert n.low == n.high == 5 and type(n + 1) is not Size
