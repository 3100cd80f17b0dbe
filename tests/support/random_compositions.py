"""Seeded compositions of control flow and transforms.

A *term* is a function of a `way` and a `Scope` that gives a vector. The way is `agog` itself, or `Plain`,
which has the same names but uses only Python's control flow, eager ops and first-order tapes.
"""

import random
from typing import NamedTuple

import numpy as np

import agog as ag
from support import interpreted

STEP = 1e-6


def stacked(rows):
    return ag.tree.map(lambda *leaves: ag.stack(leaves), *rows)


class Plain:
    function = checkpoint = staticmethod(lambda f: f)
    grad, vjp = staticmethod(ag.grad), staticmethod(ag.vjp)

    @staticmethod
    def custom_gradient(f):
        return lambda *args: f(*args)[0]

    @staticmethod
    def cond(pred, if_true, if_false, *operands):
        return (if_true if pred else if_false)(*operands)

    @staticmethod
    def while_loop(cond, body, state):
        while cond(state):
            state = body(state)
        return state

    @staticmethod
    def scan(body, carry, xs, reverse):
        length, ys = len(xs[0]), {}
        for at in range(length)[:: -1 if reverse else 1]:
            carry, ys[at] = body(carry, tuple(x[at] for x in xs))
        return carry, stacked([ys[at] for at in range(length)]) if length else xs[0] * 0

    @staticmethod
    def vmap(f, in_axes, out_axes):
        def mapped(*args):
            fronted = [
                x if axis is None else ag.moveaxis(x, axis, 0) for x, axis in zip(args, in_axes, strict=True)
            ]
            rows = [
                f(*(x if axis is None else x[at] for x, axis in zip(fronted, in_axes, strict=True)))
                for at in range(len(fronted[0]))
            ]
            return ag.stack(rows, axis=out_axes)

        return mapped

    @staticmethod
    def jvp(f, primals, tangents):
        y, pullback = ag.vjp(f, *primals)
        return y, ag.vjp(pullback, ag.zeros_like(y))[1](tangents)[0]

    @staticmethod
    def jacobian(f):
        def evaluate(x):
            y, pullback = ag.vjp(f, x)
            return ag.stack([pullback(seed)[0] for seed in ag.eye(len(y), dtype=y.dtype)])

        return evaluate


class Scope(NamedTuple):
    """What a term may use, the latest last: vectors of one size, and indices that are inside them."""

    vectors: tuple
    indices: tuple

    def plus(self, *values):
        return Scope(
            self.vectors + tuple(x for x in values if x.ndim),
            self.indices + tuple(x for x in values if not x.ndim),
        )


@ag.custom_gradient
def _product(a, b):
    return a * b, lambda g: (g * b, g * a)


FORMULAS = [
    lambda a, b, i, j: ag.sin(a) * b + 0.3,
    lambda a, b, i, j: ag.tanh(a + b * 0.7),
    lambda a, b, i, j: ag.sin(a * b[i] + b),
    lambda a, b, i, j: a.at[i].set(ag.cos(b[j] + a[i])),
    lambda a, b, i, j: a.at[j].add(ag.sin(b[i] * a[j])),
    lambda a, b, i, j: a.at[ag.stack([i, j, i])].set(ag.sin(b[:3])),
    lambda a, b, i, j: a.at[ag.stack([i, j, j])].add(b[ag.stack([j, i, i])] * 0.2),
    lambda a, b, i, j: ag.dynamic_update_slice(a, ag.cos(ag.dynamic_slice(b, i // 2, 2)), j // 2),
    lambda a, b, i, j: ag.sin(ag.cumulative_sum(a * b) * 0.2 + a),
    lambda a, b, i, j: ag.sin(ag.stack([a, b]).T @ (ag.stack([b, a]) @ a) / len(a)),
    lambda a, b, i, j: ag.nn.softmax(a) * b + ag.mean(a * b) * 0.5,
    lambda a, b, i, j: ag.where(ag.arange(len(a)) < i, a[::-1], ag.roll(b, 1)),
    lambda a, b, i, j: ag.sin(ag.arange(len(a)) + j.astype(ag.float64)),
    lambda a, b, i, j: a,
]


class Generator:
    """Each method that is named in `term` makes one kind of term. At most `order` derivatives nest."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.has_effects = seed % 3 == 2
        self.total, self.counter = ag.Variable(np.float64(0)), ag.Variable(0)

    def reset(self):
        ag.random.seed(0)
        self.total.assign(0.5)
        self.counter.assign(0)

    def state(self):
        return [self.total.value(), self.counter.value(), ag.random.get_state() % 1000]

    def pick(self, field):
        """Mostly one of the latest values, and otherwise one that is closed over."""
        back = self.random.choice([0, 0, 0, 1, 1, 2, 3, 5])
        return lambda scope: (values := getattr(scope, field))[-1 - back % len(values)]

    def picks(self, vectors, indices=0):
        picks = [self.pick(field) for field in ["vectors"] * vectors + ["indices"] * indices]
        return lambda scope: [pick(scope) for pick in picks]

    def term(self, depth, order):
        kinds = [self.cond, self.while_loop, self.scan, self.vmap] * 2
        kinds += [self.sequence, self.sequence, self.checkpoint, self.function]
        kinds += [self.grad, self.grad, self.jvp, self.jvp, self.vjp, self.jacobian] if order else []
        return self.random.choice(kinds)(depth - 1, order) if depth > 0 else self.leaf()

    def minor(self, depth, order):
        return self.term(self.random.choice([0, 0, depth]), order)

    def leaf(self):
        kinds = [self.formula] * 6 + [self.custom] + [self.effect] * 3 * self.has_effects
        first, second = (self.random.choice(kinds)() for _ in range(2))
        return lambda way, scope: second(way, scope.plus(first(way, scope)))

    def formula(self):
        formula, picks = self.random.choice(FORMULAS), self.picks(2, 2)
        return lambda way, scope: formula(*picks(scope))

    def effect(self):
        """No gradient passes through a write, so what is written does not move with the vectors."""
        picks, kind = self.picks(1, 1), self.random.choice(["draw", "draw", "count", "write", "read"])

        def term(way, scope):
            a, i = picks(scope)
            if kind == "draw":
                return a * ag.random.uniform(a.shape, dtype=a.dtype)
            if kind == "count":
                self.counter.assign_add(3)
                return ag.sin(a * (self.counter % 5))
            if kind == "write":
                self.total.assign(ag.cos(self.total * 2 + i))
            return ag.sin(a * self.total)

        return term

    def custom(self):
        picks = self.picks(2, 1)

        def term(way, scope):
            first, second, i = picks(scope)

            @way.custom_gradient
            def f(a, b):
                y = ag.tanh(a * b[i])
                return y, lambda g: (
                    g * (1 - y * y) * b[i],
                    ag.zeros_like(b).at[i].set(ag.sum(g * (1 - y * y) * a)),
                )

            return f(first, first * second if way is Plain else _product(first, second))

        return term

    def sequence(self, depth, order):
        first, second = self.term(depth, order), self.term(depth, order)
        return lambda way, scope: second(way, scope.plus(first(way, scope)))

    def checkpoint(self, depth, order):
        inner, pick = self.term(depth, order), self.pick("vectors")
        return lambda way, scope: way.checkpoint(lambda x: inner(way, scope.plus(x)))(pick(scope))

    def function(self, depth, order):
        inner, pick = self.term(depth, order), self.pick("vectors")
        return lambda way, scope: way.function(lambda x: inner(way, scope.plus(x)))(pick(scope))

    def cond(self, depth, order):
        sides, picks = [self.term(depth, order), self.minor(depth, order)], self.picks(2, 2)
        self.random.shuffle(sides)
        by_index, after = self.random.random() < 0.4, self.formula()

        def term(way, scope):
            a, b, i, j = picks(scope)
            y, k = way.cond(
                i % 2 == 0 if by_index else a[i] > 0.123,
                lambda x: (sides[0](way, scope.plus(x)), j),
                lambda x: (sides[1](way, scope.plus(x)), (j + 1) % len(x)),
                b,
            )
            return after(way, scope.plus(y, k)) + y * 0.5

        return term

    def while_loop(self, depth, order):
        inner, other, picks = self.term(depth, order), self.formula(), self.picks(3, 2)
        rule, swaps = self.random.choice(["index", "data", "state", "fixed"]), self.random.random() < 0.3

        def term(way, scope):
            a, b, c, i, j = picks(scope)

            def holds(state):
                if rule == "state":
                    return (state["n"] < 3) & (state["pair"][0][i] > -0.456)
                return state["n"] < {"index": i % 4, "data": (c[:3] > 0.123).sum(), "fixed": 2}[rule]

            def step(state):
                within = scope.plus(*state["pair"][::-1], state["at"])
                x = inner(way, within)
                pair = x, state["pair"][0] if swaps else other(way, within.plus(x))
                return {"n": state["n"] + 1, "pair": pair, "at": (state["at"] + 1) % len(x)}

            last = way.while_loop(holds, step, {"n": 0, "pair": (a, b), "at": j})
            return last["pair"][1] if swaps else last["pair"][0] * 0.6 + last["pair"][1][last["at"]] * 0.4

        return term

    def scan(self, depth, order):
        inner, other, picks = self.term(depth, order), self.formula(), self.picks(3, 2)
        length, reverse = self.random.choice([0, 1, 2, 2, 3, 3]), self.random.random() < 0.4
        uses = self.random.choice([(0,), (1,), (2,), (0, 2), (0, 1, 2)])

        def term(way, scope):
            a, b, c, i, j = picks(scope)

            def step(carry, row):
                within = scope.plus(carry[1], carry[2], *row, carry[0])
                x = inner(way, within)
                return (x, carry[0], (carry[2] + row[1]) % len(x)), other(way, within.plus(x))

            scales = ag.arange(length, dtype=ag.float64)[:, None] * 0.3 + 0.4
            carry, ys = way.scan(step, (a, b, i), (c * scales, (ag.arange(length) + j) % 3), reverse=reverse)
            parts = carry[0], carry[1], (ys * scales).sum(0)
            return sum(parts[at] for at in uses) / len(uses)

        return term

    def vmap(self, depth, order):
        inner, picks, size = self.term(depth, order), self.picks(2, 1), self.random.choice([1, 2, 3, 3])
        in_axes = tuple(map(self.random.choice, ([0, 1, -1], [0, None], [0, None])))
        out_axis = self.random.choice([0, 1, -1])

        def term(way, scope):
            a, b, i = picks(scope)
            scales = ag.cos(ag.arange(size, dtype=ag.float64) * 2.3)[:, None]
            ys = way.vmap(lambda a, b, i: inner(way, scope.plus(b, a, i)), in_axes, out_axis)(
                ag.moveaxis(a * scales, 0, in_axes[0]),
                b if in_axes[1] is None else b + scales,
                i if in_axes[2] is None else (ag.arange(size) + i) % len(a),
            )
            return ag.mean(ag.moveaxis(ys, out_axis, 0) * (scales + 0.5), axis=0)

        return term

    def derivative(self, depth, order, apply):
        """`apply(way, f, a, b)`, where `f` is a term as a function of one vector."""
        inner, picks = self.term(depth, order - 1), self.picks(2)
        return lambda way, scope: ag.sin(apply(way, lambda x: inner(way, scope.plus(x)), *picks(scope)))

    def grad(self, depth, order):
        return self.derivative(depth, order, lambda way, f, a, b: way.grad(lambda x: ag.sum(f(x) * b))(a))

    def jvp(self, depth, order):
        return self.derivative(depth, order, lambda way, f, a, b: sum(way.jvp(f, (a,), (b,))))

    def vjp(self, depth, order):
        def apply(way, f, a, b):
            y, pullback = way.vjp(f, a)
            return pullback(b)[0] + pullback(y)[0]

        return self.derivative(depth, order, apply)

    def jacobian(self, depth, order):
        return self.derivative(depth, order, lambda way, f, a, b: b[:2] @ way.jacobian(lambda x: f(x)[:2])(a))


def assert_close(actual, expected):
    for x, y in zip(actual, expected, strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-8, atol=1e-9 * max(1, np.abs(y).max()), strict=True)


def check(seed, depth, compiled):
    """A term's value and gradient: in Python, by finite differences, interpreted, and perhaps compiled."""
    generator, rng = Generator(seed), np.random.default_rng(seed)
    term, size = generator.term(depth, order=2), generator.random.choice([3, 5, 37])
    x, y, weights, dx, dy = rng.uniform(-1, 1, (5, size))
    arrays = [x, y, weights, *rng.integers(0, size, 2)]
    tensors = list(map(ag.asarray, arrays))

    def results(way, x, y, weights, i, j):
        value, pullback = ag.vjp(lambda x, y: term(way, Scope((x, y), (i, j))), x, y)
        return [value, *pullback(weights), *generator.state()]

    def afresh(function, *args):
        generator.reset()
        return function(*args)

    def total(step):
        moved = ag.asarray(x + step * dx), ag.asarray(y + step * dy)
        return np.vdot(afresh(term, Plain, Scope(moved, tuple(tensors[3:]))), weights)

    expected = list(map(np.array, afresh(results, Plain, *tensors)))
    staged = ag.function(lambda *args: results(ag, *args))
    found = afresh(interpreted, staged, *tensors)
    assert_close(found, expected)
    slope = (total(STEP) - total(-STEP)) / (2 * STEP)
    np.testing.assert_allclose(found[1] @ dx + found[2] @ dy, slope, rtol=1e-4, atol=1e-6)
    if compiled:
        for _ in range(2):
            assert_close(afresh(staged, *tensors), expected)
            assert_close(generator.state(), expected[3:])
        if seed % 2:
            assert_close(afresh(results, ag, *tensors), expected)
        assert_close(tensors, arrays)
