"""Random nests of loops and branches that update arrays in place, and a way to catch a stray access."""

import random

import numpy as np

import agog as ag
from agog.backend.cpu.control_flow import schedule
from agog.ir import Operation, ops, scalar
from agog.ir.graph import UNKNOWN
from agog.passes.scalar.rewriting import Rewriter

STRAY = "a kernel left its buffer"
ROWS, COLUMNS, LENGTH = 6, 5, 12


class LoopProgram:
    """A function of a matrix, a vector, a number and a count, which gives a new matrix, vector and number.

    What a statement does depends only on its place, so tracing it and running it in Python give one program.
    """

    def __init__(self, seed):
        self.seed, rng = seed, np.random.default_rng(seed)
        floats = rng.uniform(-1, 1, (ROWS, COLUMNS)), rng.uniform(-1, 1, LENGTH), rng.uniform(-1, 1, ())
        self.arguments = [*map(ag.asarray, floats), ag.asarray(rng.integers(0, 5))]

    def __call__(self, a, v, s, n):
        state = {"a": a, "v": v, "s": s, "order": ag.arange(LENGTH)[::-1] % 5}
        run, draw = _Run(self.seed, v, n), random.Random(self.seed)
        state = run.control(draw, "", state, [], draw.randrange(5))
        return state["a"], state["v"], state["s"]

    def loss(self, *arguments):
        a, v, s = self(*arguments)
        return ag.sum(a * a[::-1]) + ag.sum(ag.sin(v)) + s


class _Run:
    """One call of a program. Its loops close over `fixed`, a vector, and `count`, an int that is below 5."""

    def __init__(self, seed, fixed, count):
        self.seed, self.fixed, self.count = seed, fixed, count

    def block(self, path, state, indices):
        for number in range(random.Random(f"{self.seed} {path}").choice([1, 1, 2, 2, 3])):
            draw, place = random.Random(f"{self.seed} {path} {number}"), f"{path}.{number}"
            if path.count(".") < 4 and draw.random() < 0.5 / max(1, len(indices)):
                state = self.control(draw, place, state, indices, draw.randrange(9))
            else:
                state = state | self.statement(draw, state, indices)
        return state

    def index(self, draw, state, indices, size):
        """It is nearly always in bounds, and often negative."""
        i, j = (draw.choice([*indices, *indices, self.count]) for _ in range(2))
        forms = [i, i, i, i - 1, i + 1, -1 - i, size - 1 - i, i - j, (3 * i + j) % size, i // 2, i & 3]
        return draw.choice(
            [*forms, state["order"][i], draw.randrange(size), i + 2 * (draw.random() < 0.2) * j]
        )

    def number(self, draw, state, indices, depth=0):
        def at(size):
            return self.index(draw, state, indices, size)

        def operand():
            return self.number(draw, state, indices, depth + 1)

        a, v = state["a"], state["v"]
        leaves = [
            lambda: a[at(ROWS), at(COLUMNS)],
            lambda: a[at(ROWS)][at(COLUMNS)],
            lambda: a.T[at(COLUMNS), at(ROWS)],
            lambda: v[at(LENGTH)],
            lambda: self.fixed[at(LENGTH)],
            lambda: state["s"],
            lambda: ag.tanh(a[at(ROWS)] @ v[:COLUMNS]),
            lambda: v[ag.stack([ag.asarray(at(LENGTH)), ag.asarray(at(LENGTH))])].mean(),
        ]
        formulas = [
            lambda: operand() * operand(),
            lambda: ag.sin(operand() + operand()),
            lambda: 0.5 * operand() - 0.25 * operand(),
            lambda: operand() / (2 + operand() ** 2),
            lambda: ag.maximum(operand(), 0.3 * operand() + 0.01),
        ]
        return draw.choice(leaves if depth or draw.random() < 0.2 else formulas)()

    def statement(self, draw, state, indices):
        a, v, order = state["a"], state["v"], state["order"]
        i, j, k = (self.index(draw, state, indices, size) for size in (ROWS, COLUMNS, LENGTH))
        x = ag.tanh(self.number(draw, state, indices))
        forms = [
            lambda: {"a": a.at[i, j].set(x)},
            lambda: {"a": a.at[i, j].set(x), "s": a[j, j] * x},
            lambda: {"a": a.at[i, j].add(x * 0.1)},
            lambda: {"a": a.at[i].set(ag.sin(a[j] * x))},
            lambda: {"a": a.at[:, j].set(v[:ROWS] * x)},
            lambda: {"v": v.at[k].set(x)},
            lambda: {"v": v.at[k].set(v[j]).at[j].set(v[k] * x)},
            lambda: {"v": v.at[ag.stack([ag.asarray(k), ag.asarray(j)])].add(x * 0.1)},
            lambda: {"v": ag.cos(v * x)},
            lambda: {"s": x},
            lambda: {"order": order.at[k].set(order[j]).at[j].set(order[k])},
        ]
        return draw.choice(forms)()

    def control(self, draw, path, state, indices, kind):
        def body(i, state):
            return self.block(path + ".", state, [*indices, i])

        def side(name):
            return lambda: state if draw_for(name).random() < 0.3 else self.block(path + name, state, indices)

        def draw_for(name):
            return random.Random(f"{self.seed} {path} {name}")

        lower, upper = draw.choice([0, 0, 1, *indices[-1:]]), draw.choice([0, 3, 4, 4, self.count, *indices])
        match kind:
            case 0 | 1:
                return ag.fori_loop(lower, upper, body, state)
            case 2:
                is_up, is_inclusive = draw.random() < 0.6, draw.random() < 0.4
                start, end, step = (lower, upper, 1) if is_up else (upper, lower, -1)

                def holds(x):
                    small, large = (x[0], end) if is_up else (end, x[0])
                    return small <= large if is_inclusive else small < large

                last, state = ag.while_loop(holds, lambda x: (x[0] + step, body(*x)), (start, state))
                return state | {"s": state["s"] + 0.01 * ag.asarray(last, ag.float64)}
            case 3:
                return ag.while_loop(
                    lambda x: (x[0] < 4) & (x[1]["s"] < 0.6), lambda x: (x[0] + 1, body(*x)), (0, state)
                )[1]
            case 4:
                steps = draw.choice([ag.arange(1, 4), ag.arange(4, -1, -2), state["order"][:3]])
                state, ys = ag.scan(
                    lambda x, i: (body(i, x), x["s"]), state, steps, reverse=draw.random() < 0.5
                )
                return state | {"s": ag.sin(state["s"] + ys[1])}
            case 5 | 6:
                flag = draw.choice([state["s"] > 0.1, lower < self.index(draw, state, indices, 4)])
                return ag.cond(flag, side(".t"), side(".f"))
            case 7:
                return ag.switch(self.index(draw, state, indices, 3), [side(f".{name}") for name in "abc"])
        return ag.checkpoint(side(".c"))()


def catch_stray_accesses(monkeypatch):
    """Make each load and store of scalar code raise ValueError if it is outside its buffer.

    The checks go in after the passes that remove checks. Use it with a cache of its own.
    """
    latest = {}

    class Recording(schedule.Lowering):
        def __init__(self, control, bindings, machine):
            super().__init__(control, bindings, machine)
            fault = Operation(ops.check_index, (), {"message": STRAY, "is_value": True}, (), UNKNOWN)
            latest.update(
                roots={x: root for root, x in self.memory.inputs.items()}, code=bindings.error_code(fault)
            )

    class Checker(Rewriter):
        def visit(self, op, operands):
            if op.primitive in (scalar.load, scalar.store):
                value = op.result if op.primitive is scalar.load else op.operands[0]
                low, high = _extent(latest["roots"].get(op.operands[-2], op.operands[-2]).type, value.dtype)
                offset = operands[-1]
                room = high - low - (0 if offset.shape else value.type.size - 1)
                limits = map(ops.index_constant, (max(room, 0), latest["code"]))
                scalar.check(offset - low, *limits, wraps=False)
            return super().visit(op, operands)

    lift = schedule.lift_constants
    monkeypatch.setattr(schedule, "Lowering", Recording)
    monkeypatch.setattr(schedule, "lift_constants", lambda graph, *rest: lift(Checker().run(graph), *rest))


def _extent(type, dtype):
    """The first element of this dtype that a buffer covers, and the one after its last."""
    steps = [(size - 1) * stride for size, stride in zip(type.shape, type.layout, strict=True)]
    low, high = sum(min(0, x) for x in steps), sum(max(0, x) for x in steps) + 1
    return (x * type.dtype.itemsize // dtype.itemsize * bool(type.size) for x in (low, high))
