"""Fused integer arithmetic gives NumPy's bits. ptxas rewrites such code most freely, and has miscompiled it,
which only a real GPU shows. AGOG_TEST_EXHAUSTIVE=1 tries many more expressions."""

import itertools
import random
import re

import numpy as np
import pytest
from support import assert_same_bits
from support.op_table import EXHAUSTIVE, edge_values

import agog as ag

pytestmark = pytest.mark.usefixtures("on_gpu")

SIGNED = ["int8", "int16", "int32", "int64"]
INTEGERS = [*SIGNED, *(f"u{name}" for name in SIGNED)]

UNARY = ["-{}", "xp.abs({})", "~{}", "xp.sign({})", "({} * 3)", "({} >> 1)"]
BINARY = [
    *(f"({{}} {symbol} {{}})" for symbol in ("+", "-", "*", "&", "|", "^", "//", "%")),
    *["xp.maximum({}, {})", "xp.minimum({}, {})"] * 3,
    "xp.astype({} < {}, x.dtype)",
    "xp.astype(xp.astype({}, xp.int64) * xp.astype({}, xp.int64) >> 9, x.dtype)",
]


def assert_same_as_numpy(expressions, dtype):
    """Each is a kernel of its own, over every triple of the dtype's edge values."""
    operands = np.array(list(itertools.product(edge_values(dtype), repeat=3)), dtype).T.copy()
    for expression in expressions:
        function = eval(f"lambda xp, x, y, z: {expression}")
        with np.errstate(all="ignore"):
            expected = function(np, *operands)
        try:
            assert_same_bits(ag.function(function)(ag, *map(ag.asarray, operands)), expected)
        except AssertionError as error:
            error.add_note(expression)
            raise


@pytest.mark.parametrize("dtype", SIGNED)
@pytest.mark.parametrize("extreme", ["xp.maximum", "xp.minimum"])
def test_a_negation_survives_among_three_extremes(extreme, dtype):
    forms = "{0}({0}(-x, y), z)", "{0}(z, {0}(y, 0 - x))", "{0}({0}(x - y - x, x), z)", "{0}({0}(-x, -y), -z)"
    assert_same_as_numpy([form.format(extreme) for form in forms], dtype)


@pytest.mark.parametrize("dtype", SIGNED)
@pytest.mark.parametrize("negated", ["-x", "xp.abs(x)", "(y - x - y)", "(x // y)"])
def test_the_least_integer_wraps_when_it_is_negated(negated, dtype):
    forms = "xp.astype({}, xp.int64)", "xp.astype({}, xp.float32)", "{} < z", "xp.maximum({}, z)"
    assert_same_as_numpy([form.format(negated) for form in forms], dtype)


@pytest.mark.parametrize("dtype", [ag.int16, ag.int32])
def test_ptxas_is_shown_no_bare_negation(dtype):
    """The simulator runs PTX as it is written, so without a GPU only the text can be checked."""
    spec = ag.TensorSpec((), dtype)
    ptx = ag.function(lambda x, y: (ag.maximum(x - y - x, x), abs(y))).trace(spec, spec).ir("ptx")
    assert "neg.s32" in ptx and not re.search(r"(neg|abs)\.s16|neg\.s32[^;]*;(?! prmt)", ptx)


def random_expression(rng, depth):
    if not depth:
        return rng.choice("xyz")
    if rng.random() < 0.35:
        return rng.choice(UNARY).format(random_expression(rng, depth - 1))
    return rng.choice(BINARY).format(*(random_expression(rng, rng.randrange(depth)) for _ in range(2)))


@pytest.mark.parametrize("seed", range(12 if EXHAUSTIVE else 1))
@pytest.mark.parametrize("dtype", INTEGERS)
def test_random_expressions(dtype, seed):
    rng = random.Random(f"{dtype} {seed}")
    assert_same_as_numpy([random_expression(rng, 5) for _ in range(12 if EXHAUSTIVE else 3)], dtype)
