"""A number that has changed is passed at run time, and gives the bits that it gives in eager code."""

import numpy as np
import pytest
from support.states import snapshot

import agog as ag

pytestmark = pytest.mark.filterwarnings("ignore:.*retraced")

FLOATS, INTS = [0.3, 0.7, 0.1, 0.45], [4, 5, 7, 6]
KEY = ag.random.key(0)


def assigned(x, n):
    v = ag.Variable(x) if ag.executing_eagerly() else ASSIGNED
    v.assign(x)
    v.assign_add(n)
    v[0] = n
    return v * 1


ASSIGNED = ag.Variable(ag.zeros(8))

# The use, its numbers, and whether one trace serves all of them after the first.
USES = {
    "x * n + n / x - n": (FLOATS, True),
    "x ** n, n ** x": ([0.3, 0.2, 0.1, 0.45], True),
    "x.astype(ag.float16) * n, x.astype(ag.bfloat16) + n, x.astype(ag.float64) * n": (FLOATS, True),
    "x.astype(ag.int8) * n, x.astype(ag.uint8) << n, n // x.astype(ag.int32)": (INTS, True),
    "x.astype(ag.int8) * n": ([4, 5, 127, 128], False),
    "x ** n": ([4, 5, 2, 3, 1, 0, -1], False),
    "x > n, ag.where(x > 2, x, n), ag.clip(x, n, n * 4), ag.maximum(n, x)": (FLOATS, True),
    "ag.exp(n), ag.full_like(x, n), ag.asarray(n, ag.float16), ag.asarray(n, ag.int32)": (FLOATS, True),
    "x[n], x[-n], x[n - 2 : n], x.at[n].set(n), ag.take(x, n)": (INTS, True),
    "assigned(x, n)": (FLOATS, True),
    "ag.grad(lambda k: (x * k * k).sum())(n), ag.jvp(ag.sin, (n,), (n,))": (FLOATS, True),
    "ag.vmap(lambda y, k: y * k, (0, None))(x, n)": (FLOATS, True),
    "ag.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] * 2), (0, x))": (INTS, True),
    "ag.cond(x[0] > n, lambda k: x * k, lambda k: x + n, n)": (FLOATS, True),
    "ag.scan(lambda c, y: (c * n + y, c), n, x)": (FLOATS, True),
    "x * n, x.astype(ag.float16) * n": ([np.float32(n) for n in FLOATS], True),
    "ag.random.normal(3, key=KEY) * n, ag.random.randint(0, n, 3, key=KEY)": (INTS, False),
    "ag.nn.dropout(x, n, key=KEY), ag.random.bernoulli(n, 8, key=KEY)": (FLOATS, False),
    "ag.linspace(0, n, 3), ag.arange(0, 1, n), ag.stack([x[0], ag.asarray(n)]), x[:2] + [n, 1]": (
        FLOATS,
        False,
    ),
    "ag.ones(n), x[:n], ag.roll(x, n), ag.repeat(x, n), ag.eye(n), ag.top_k(x, n), ag.pad(x, n)": (
        INTS,
        False,
    ),
    "ag.linalg.vector_norm(x, ord=n), ag.std(x, correction=n), ag.isclose(x, 1.2, atol=n)": (FLOATS, False),
    "ag.scan(lambda c, _: (c * 2, c), x, length=n), ag.result_type(x, n).name": (INTS, False),
}


@pytest.mark.parametrize(
    ("use", "numbers", "is_shared"), [(use, *rest) for use, rest in USES.items()], ids=USES
)
def test_a_number_that_changes(use, numbers, is_shared):
    def outcome(f, n):
        holder["n"] = n
        try:
            return snapshot(f(ag.arange(1.0, 9.0)))
        except OverflowError:
            return OverflowError

    holder = {}
    plain = eval(f"lambda x: (lambda n: ({use}))(holder['n'])", {**globals(), "holder": holder})
    staged = ag.function(plain)
    for n in numbers + numbers[1:2]:
        assert outcome(staged, n) == outcome(plain, n)
    assert staged.trace_count == 2 or not is_shared


def test_it_reaches_a_gpu(on_gpu):
    f, x = ag.function(lambda x, n: (x * n, x[n])), ag.arange(8, device="cuda")
    assert [[each.tolist() for each in f(x, n)] for n in (1, 2, 3)] == [
        [list(range(0, 8 * n, n)), n] for n in (1, 2, 3)
    ]
    assert f.trace_count == 2
