"""What is built on the primitives gives the CPU's results on a GPU: each special function, sampler and
distribution, the solvers and layers that hold loops, NumPy code, and symbolic sizes.

The simulator takes a sample, and a real GPU takes them all.
"""

import inspect

import numpy as np
import pytest
from support import numpy_programs, sized_programs
from support.converting import assert_same, defined
from support.extent_table import assert_same_outcome, outcome
from support.gpus import assert_same_on_both, wide
from support.loop_programs import LoopProgram

import agog as ag
from agog import linalg, nn, random, special, stats
from agog.frontend.ops.nn import attention

pytestmark = pytest.mark.usefixtures("gpus")

P = np.linspace(0.02, 0.98, 40)


def cases(names, *usual):
    return [pytest.param(name, marks=() if name in usual else wide) for name in names]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def with_gradients(function, count=1):
    def loss(*xs):
        results = function(*xs)
        return sum(ag.sin(x).sum() for x in ag.tree.leaves(results)), results

    return ag.value_and_grad(loss, tuple(range(count)), has_aux=True)


def required(function):
    return sum(x.default is x.empty for x in inspect.signature(function).parameters.values())


SPECIAL = {
    "polygamma": lambda x: special.polygamma(2, x),
    "multigammaln": lambda x: special.multigammaln(x + 1, 3),
}


@pytest.mark.parametrize("name", cases(special.__all__, "ndtri"))
def test_a_special_function(name):
    function = SPECIAL.get(name, getattr(special, name))
    operands = [30 * P[::-1], 9 * P, P][-required(function) :]
    assert_same_on_both(with_gradients(function, len(operands)), *operands, tolerance=1e-10)


SAMPLERS = {
    "bernoulli": lambda p: [p],
    "beta": lambda p: [p, 9 * p],
    "binomial": lambda p: [(200 * p).astype(int), p],
    "categorical": lambda p: [p.reshape(8, 5)],
    "choice": lambda p: [p, (7,)],
    "dirichlet": lambda p: [p.reshape(8, 5)],
    "gamma": lambda p: [3 * p],
    "loggamma": lambda p: [3 * p],
    "multivariate_normal": lambda p: [p[:3], ag.diag(p[-3:])],
    "negative_binomial": lambda p: [20 * p, p],
    "permutation": lambda p: [p],
    "poisson": lambda p: [40 * p],
    "randint": lambda p: [0, 9, p.shape],
    "t": lambda p: [9 * p],
    "truncated_normal": lambda p: [p, 9 * p],
}
DRAW_NOTHING = {"fold_in", "get_state", "key", "seed", "set_state", "split"}


@pytest.mark.parametrize("name", cases(sorted(set(random.__all__) - DRAW_NOTHING), "binomial"))
def test_a_sampler(name):
    def draw(p, key):
        sampler = getattr(random, name)
        return sampler(*SAMPLERS[name](p), key=key) if name in SAMPLERS else sampler(shape=p.shape, key=key)

    assert_same_on_both(draw, P, random.key(1), tolerance=1e-6)


DISTRIBUTIONS = {
    "bernoulli": lambda d, p: d.logpmf(p > 0.5, p),
    "beta": lambda d, p: (d.logpdf(p, 2 * p, 3), d.cdf(p, 2 * p, 3)),
    "binom": lambda d, p: (d.logpmf(3, 9, p), d.cdf(3, 9, p)),
    "dirichlet": lambda d, p: d.logpdf(p / p.sum(), p),
    "multinomial": lambda d, p: d.logpmf(np.arange(4), 6, p[:4] / p[:4].sum()),
    "multivariate_normal": lambda d, p: d.logpdf(p.reshape(-1, 2), p[:2], ag.diag(p[-2:]) + 0.1),
    "nbinom": lambda d, p: (d.logpmf(3, 9, p), d.cdf(3, 9, p)),
    "poisson": lambda d, p: (d.logpmf(3, 9 * p), d.cdf(3, 9 * p)),
}


@pytest.mark.parametrize("name", cases(stats.__all__))
def test_a_distribution(name):
    def continuous(d, p):
        return d.logpdf(2 * p, p), d.cdf(2 * p, p)

    evaluate = DISTRIBUTIONS.get(name, continuous)
    assert_same_on_both(with_gradients(lambda p: evaluate(getattr(stats, name), p)), P, tolerance=1e-10)


def root(a):
    def newton(f, x):
        return ag.fori_loop(0, 6, lambda _, x: x - f(x) / (2 * x), x)

    return ag.custom_root(lambda x: x * x - (a * a + 1), ag.ones_like(a), newton)


SOLVERS = {
    "odeint": lambda a: ag.odeint(lambda y, t: -a[0] * y * t, a[1], [0.0, 0.1, 0.2], rtol=1e-4),
    "custom_root": root,
    "expm": linalg.expm,
    "lu_solve": lambda a: linalg.lu_solve(linalg.lu_factor(a), a.T),
    "cho_solve": lambda a: linalg.cho_solve(linalg.cho_factor(a @ a.T), a),
    "slogdet": lambda a: tuple(linalg.slogdet(a)),
    "tridiagonal_solve": lambda a: linalg.tridiagonal_solve(a[0], 4 + a[1], a[2], a),
    "top_k": lambda a: ag.top_k(a, 2)[0],
    "prime fft": lambda a: abs(ag.fft.fft(a, 131)),
}


@pytest.mark.parametrize("name", cases(SOLVERS, "custom_root"))
def test_a_solver(name):
    assert_same_on_both(with_gradients(SOLVERS[name]), normal(3, 3), tolerance=1e-9)


@pytest.mark.parametrize("name", cases(["LSTM", "GRU", "RNN"]))
def test_a_recurrent_layer(name):
    def gradients(x):
        with ag.GradientTape() as tape:
            y = layer(x, lengths=[3, 1])[0]
            loss = ag.sin(y).sum()
        return y, tape.gradient(loss, layer.parameters())

    layer, x = getattr(nn, name)(3, 4, bidirectional=True), normal(3, 2, 3).astype(np.float32)
    expected = ag.function(gradients)(ag.asarray(x))
    layer.to("cuda")
    found = ag.function(gradients)(ag.asarray(x, device="cuda"))
    assert str(found[0].device) == "cuda:0"
    ag.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-5, 1e-6), found, expected)


@pytest.mark.parametrize("kind", cases(["plain", "causal", "masked"], "plain"))
def test_attention_in_blocks(monkeypatch, kind):
    monkeypatch.setattr(attention, "MOST_AT_ONCE", 8)
    monkeypatch.setattr(attention, "BLOCK", 4)

    def attend(q, k, v):
        return nn.attention(q, k, v, k[:, 0] > 0 if kind == "masked" else None, kind == "causal")

    operands = normal(19, 2), normal(11, 2), normal(11, 3)
    assert "ag.scan" in ag.function(attend).trace(*operands).ir("traced")
    assert_same_on_both(with_gradients(attend, 3), *operands)


@pytest.mark.parametrize("name", cases(sized_programs.PROGRAMS, "softmax", "run-time slices"))
def test_symbolic_sizes(name):
    """One plan serves sizes for which the schedules would choose otherwise."""
    program = sized_programs.PROGRAMS[name]
    staged = ag.function(program)
    for shape in (6, 5), (9, 7), (12, 35), (5, 1):
        x = normal(*shape).astype(np.float32)
        with ag.device("cuda"):
            found = staged(ag.asarray(x))
        ag.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-4, 1e-4), found, program(ag.asarray(x)))


@pytest.mark.parametrize("seed", cases(range(16), 0, 1))
def test_a_random_numpy_program(seed):
    """Its arguments are NumPy's arrays, to which its writes must find their way back."""
    function = defined(numpy_programs.program(seed), np=np)
    staged = ag.function(function)
    for call in numpy_programs.CALLS:
        ours, theirs = (numpy_programs.arguments(seed, call) for _ in range(2))
        with ag.device("cuda"):
            found = staged(*ours)
        assert_same([*found, *ours], [*function(*theirs), *theirs])


@pytest.mark.parametrize("seed", cases(range(8)))
def test_a_random_loop_nest_and_its_gradient(seed):
    program = LoopProgram(seed)
    both = ag.function(ag.value_and_grad(program.loss, (0, 1, 2)))
    found, expected = (
        outcome(both, *(ag.asarray(x, device=at) for x in program.arguments)) for at in ("cuda", "cpu")
    )
    assert_same_outcome(found, expected)
