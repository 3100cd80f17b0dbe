"""Seeded random programs, and a check that the interpreter, eager ops and staging agree on them.

A program draws its ops as it runs. The draws depend only on the seed, shapes and dtypes, so every run and
every trace of one seed is the same program.
"""

import math
import operator
import random
from typing import Any, NamedTuple

import numpy as np

import agog as ag
from agog.ir import ops
from agog.ir.interpreter import evaluate
from support import assert_same_bits

FLOATS = ["float32", "float32", "float64"]
OTHERS = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33]
LARGE_SIZES = [67, 130, 257]
MAX_ELEMENTS = 300_000

# How closely runs agree on a value: all bit for bit; only eager and staged; or all but for rounding.
# Nothing discontinuous is applied to a value that is not exact.
EXACT, OURS, ROUNDED = range(3)


class Item(NamedTuple):
    x: Any
    grade: int = EXACT


def is_float(x):
    return x.dtype.is_float


def number(x):
    return ag.astype(x, ag.int32) if x.dtype is ag.bool else x


def converted(x, dtype):
    """`x` in this dtype. Unlike `astype` it makes no copy, which would hide aliases."""
    return x if x.dtype is dtype else ag.astype(floating(x) if dtype.is_float else x, dtype)


def floating(x):
    return x if is_float(x) else ag.astype(ag.astype(x, ag.int8), ag.float32)


class Program:
    """One run of a program. Each method named in `STEPS` draws an op and returns its result."""

    def __init__(self, seed, sizes, tensors, variables):
        self.random, self.sizes, self.variables = random.Random(seed), sizes, variables
        self.items = [Item(x) for x in (*(v.value() for v in variables), *tensors)]
        self.grades = [EXACT] * len(variables)
        self.is_differentiated = False
        # A program that uses few kinds of step repeats them, and so builds their deeper patterns.
        self.steps = ["binary", *self.random.sample(STEPS, self.random.randint(2, 9))]
        self.steps += ["write", "write", "read"] * bool(variables)

    def run(self):
        for _ in range(self.random.randint(3, 14)):
            self.step()
        extra = self.random.sample(self.items, min(len(self.items), self.random.randint(0, 3)))
        return [*self.items[-2:], *extra]

    def step(self):
        item = getattr(self, self.random.choice(self.steps))(self.pick())
        if item is not None and item.x.ndim <= 4 and item.x.size <= MAX_ELEMENTS:
            self.items.append(item)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self):
        return self.random.choice(self.items[-2:] if self.chance(0.65) else self.items)

    def axes(self, x):
        return tuple(axis for axis in range(x.ndim) if self.chance(0.5))

    def fitting(self, shape, exact=False):
        """A value that broadcasts to `shape`: an earlier one with its axes moved, cut or repeated."""
        candidates = [item for item in self.items if item.x.size and not (exact and item.grade)]
        if not candidates:
            return Item(ag.ones(shape))
        x, grade = self.random.choice(candidates[-4:] if self.chance(0.5) else candidates)
        if x.shape == shape and self.chance(0.7):
            return Item(x, grade)
        places = {}
        for axis in self.random.sample(range(x.ndim), x.ndim):
            if free := [at for at, n in enumerate(shape) if n == x.shape[axis] and at not in places]:
                places[self.random.choice(free)] = axis
        x = x[tuple(slice(None) if axis in places.values() else -1 for axis in range(x.ndim))]
        x = ag.permute_dims(x, [sorted(places.values()).index(places[at]) for at in sorted(places)])
        return Item(x.reshape([n if at in places else 1 for at, n in enumerate(shape)]), grade)

    def like(self, x, shape):
        """A value that fits `shape` and has the dtype of `x`."""
        y, grade = self.fitting(shape, exact=not is_float(x))
        return Item(converted(y, x.dtype), grade)

    def slices(self, x):
        def one(n):
            low, high = sorted(self.random.randint(0, n) for _ in range(2))
            choices = [slice(None), slice(None, None, -1), slice(1, None), slice(None, -1), slice(low, high)]
            return self.random.choice([*choices, slice(high, None, -2), slice(None, None, 2), *[-1][:n]])

        return tuple(one(n) if self.chance(0.6) else slice(None) for n in x.shape)

    def indices(self, size, shape):
        """Indices into an axis, which now and then are out of bounds."""
        values = converted(self.fitting(shape, exact=True).x, ag.int64)
        return values % (2 * size) - size + (size + 1 if self.chance(0.1) else 0)

    def array_index(self, x):
        shape = tuple(self.random.choices(self.sizes[:2], k=self.random.randint(0, 2)))
        index = [self.indices(n, shape) if n and self.chance(0.5) else slice(None) for n in x.shape]
        return tuple(index)

    def unary(self, item):
        x, grade = item
        if self.chance(0.4):
            costly = self.random.choice([ag.tanh, ag.atan, ag.nn.sigmoid, lambda x: ag.exp(-x * x)])
            return Item(costly(floating(x)), max(grade, OURS))
        cheap = [operator.neg, ag.identity, lambda x: x * 2, lambda x: x + 1, lambda x: 1 - x]
        return Item(self.random.choice(cheap + [abs, ag.nn.relu] * (not grade))(number(x)), grade)

    def binary(self, item):
        x = item.x
        y, grade = self.like(x, x.shape) if self.chance(0.7) else self.fitting(x.shape)
        grade = max(grade, item.grade)
        if "uint64" in (x.dtype.name, y.dtype.name) and not grade:
            y = ag.astype(y, x.dtype)
        if is_float(x) or is_float(y):
            x, y = floating(x), floating(y)
        choices = [operator.add, operator.sub, operator.mul]
        if not grade:
            choices += [ag.maximum, ag.minimum, operator.lt, operator.eq, lambda x, y: ag.where(x > y, x, -y)]
            choices += [] if is_float(x) else [operator.floordiv, operator.mod, operator.xor]
        x, y = self.random.sample([number(x), number(y)], 2)
        return Item(self.random.choice(choices)(x, y), grade)

    def cast(self, item):
        dtype = self.random.choice(FLOATS if item.grade else FLOATS + OTHERS)
        return Item(ag.astype(floating(item.x) if dtype in FLOATS else item.x, dtype), item.grade)

    def positions(self, item):
        x = number(item.x)
        return Item(x + ag.astype(ag.arange(x.shape[-1]) % 5, x.dtype), item.grade) if x.ndim else None

    def transpose(self, item):
        return Item(ag.permute_dims(item.x, self.random.sample(range(item.x.ndim), item.x.ndim)), item.grade)

    def reshape(self, item):
        shape = list(item.x.shape)
        at = self.random.randint(0, len(shape))
        merged = [*shape[:at], math.prod(shape[at : at + 2]), *shape[at + 2 :]]
        earlier = [other.x.shape for other in self.items if other.x.size == item.x.size]
        choices = [shape[::-1], merged, merged, [*shape[:at], 1, *shape[at:]], self.random.choice(earlier)]
        return Item(item.x.reshape(self.random.choice(choices)), item.grade)

    def broadcast(self, item):
        x = ag.expand_dims(item.x, self.random.randint(0, item.x.ndim))
        shape = [self.random.choice(self.sizes) if n == 1 else n for n in x.shape]
        return Item(ag.broadcast_to(x, shape), item.grade)

    def slice(self, item):
        return Item(item.x[self.slices(item.x)], item.grade)

    def reduction(self, item, axes, keepdims):
        x, grade = item
        choices = [ag.sum, ag.sum] + ([] if is_float(x) else [ag.prod, ag.any])
        if all(x.shape[axis] for axis in axes) and not grade:
            choices += [ag.max, ag.min]
        reduce = self.random.choice(choices)
        is_rounded = reduce is ag.sum and is_float(x) and (grade or x.dtype is ag.float64)
        result = reduce(x, axes, keepdims=keepdims)
        if reduce is not ag.sum and is_float(x):
            result = result + 0.0  # Either zero may be the extreme of 0.0 and -0.0.
        return Item(result, ROUNDED if is_rounded else grade)

    def reduce(self, item):
        x = item.x
        if x.ndim and x.size and not item.grade and self.chance(0.2):
            return Item(ag.argmax(x, self.random.choice([None, *range(x.ndim)])))
        return self.reduction(item, self.axes(x), self.chance(0.5))

    def normalize(self, item):
        """Reductions over the same axes, each fed by the last, as in softmax and layer norm."""
        axes = self.axes(item.x)
        if self.chance(0.3) and item.x.size:
            softmax = self.random.choice([ag.nn.softmax, ag.nn.log_softmax])
            return Item(softmax(floating(item.x), axes), ROUNDED)
        for _ in range(self.random.randint(1, 3)):
            self.items.append(item := self.unary(item) if self.chance(0.6) else self.binary(item))
            self.items.append(row := self.reduction(item, axes, True))
            if self.chance(0.4):
                self.items.append(row := self.binary(row))
            item = Item(floating(item.x) - floating(row.x), row.grade)
        return item

    def matmul(self, item):
        x = number(item.x)
        if not x.ndim:
            return None
        shape = (*(x.shape[:-2] if self.chance(0.4) else ()), x.shape[-1], self.random.choice(self.sizes))
        if x.size * shape[-1] > 30 * MAX_ELEMENTS:
            return None
        product = Item(x @ ag.broadcast_to(self.like(x, shape).x, shape), ROUNDED if is_float(x) else EXACT)
        self.items.append(product)
        return self.binary(product)

    def gather(self, item):
        return Item(item.x[self.array_index(item.x)], item.grade)

    def updated(self, item):
        x = number(item.x)
        index = self.array_index(x) if self.chance(0.5) else self.slices(x)
        shape = np.broadcast_to(0, x.shape)[
            tuple(np.zeros(at.shape, int) if isinstance(at, ag.Tensor) else at for at in index)
        ].shape
        if math.prod(shape) > MAX_ELEMENTS:
            return None
        y, grade = self.like(x, shape)
        return Item(x.at[index].set(y) if self.chance(0.5) else x.at[index].add(y), max(grade, item.grade))

    def concat(self, item):
        x = item.x
        if not x.ndim:
            return None
        axis = self.random.randrange(x.ndim)
        if self.chance(0.3):
            return Item(ag.roll(x, 1, axis), item.grade)
        y, grade = self.like(x, x.shape)
        parts = self.random.choices([x, ag.broadcast_to(y, x.shape)], k=self.random.randint(1, 3))
        return Item(ag.concat(parts, axis), max(grade, item.grade))

    def gradient(self, item):
        if self.is_differentiated:
            return None
        outside = list(self.items)

        def loss(x):
            self.items.append(Item(x, item.grade))
            for _ in range(self.random.randint(1, 5)):
                self.step()
            return sum(ag.sum(ag.atan(floating(y))) for y, _ in self.items[len(outside) :][-2:])

        self.is_differentiated = True
        gradient = ag.grad(loss)(floating(item.x))
        self.is_differentiated, self.items = False, outside
        return Item(gradient, ROUNDED)

    def read(self, _):
        at = self.random.randrange(len(self.variables))
        return Item(self.variables[at].value(), self.grades[at])

    def write(self, _):
        if self.is_differentiated:
            return None
        at, other = (self.random.randrange(len(self.variables)) for _ in range(2))
        v, w = self.variables[at], self.variables[other]
        old = Item(v.value(), self.grades[at])
        if (v.shape, v.dtype) == (w.shape, w.dtype) and self.chance(0.2):
            v.assign(w)
            w.assign(old.x)
            self.grades[at], self.grades[other] = self.grades[other], self.grades[at]
            return None
        makers = [self.binary, self.binary, self.unary, self.updated, self.transpose, self.normalize]
        makers += [self.concat, self.slice, self.matmul, lambda _: self.like(v, v.shape)]
        x, grade = self.random.choice(makers)(old) or old
        if x.shape != v.shape or (grade and not is_float(v)):
            x, grade = self.like(v, v.shape)
        x = ag.broadcast_to(converted(x, v.dtype), v.shape)
        v.assign(x)
        self.grades[at] = grade
        return Item(x, grade) if self.chance(0.3) else None


STEPS = [
    *["unary", "unary", "binary", "cast", "positions", "transpose", "reshape", "broadcast", "slice"],
    *["reduce", "reduce", "normalize", "normalize", "matmul", "gather", "updated", "concat", "gradient"],
]


class Case:
    """A program and its inputs."""

    def __init__(self, seed):
        self.seed, self.random, self.data = seed, random.Random(-seed), np.random.default_rng(seed)
        draw = self.random
        # Few distinct sizes, so that axes are often equal and a mix-up of them passes the type checks.
        self.sizes = draw.choices(SIZES, k=draw.randint(1, 3))
        self.sizes += draw.choice([[], [], [1], [1, 1], [0], [0, 1], *[draw.choices(LARGE_SIZES, k=3)] * 3])
        self.dtypes = [draw.choice(FLOATS)] * 3 + draw.choices(FLOATS + OTHERS, k=draw.randint(0, 4))
        self.tensors = [self._strided(self._array()) for _ in range(draw.randint(1, 3))]
        self.initial = [self._array() for _ in range(draw.choice([0, 0, 1, 2]))]
        self.initial += [np.array(np.flip(x)) for x in self.initial[: draw.randint(0, 1)]]
        self.variables = [ag.Variable(x) for x in self.initial]
        self.grades, self.is_ordered = [], True

    def _array(self):
        shape = self.random.choices(self.sizes, k=self.random.choice([0, 1, 2, 2, 2, 3, 3, 4]))
        while math.prod(shape) > MAX_ELEMENTS // 3:
            shape.pop()
        dtype = np.dtype(self.random.choice(self.dtypes))
        values = self.data.integers(-6, 7, shape)
        return np.asarray({"f": values / 4, "b": values > 0}.get(dtype.kind, values)).astype(dtype)

    def _strided(self, array):
        x = ag.asarray(array)
        if not x.ndim or self.random.random() < 0.6:
            return x
        repeated = ag.broadcast_to(x[..., :1], x.shape)
        every_other = ag.asarray(np.repeat(array, 2, -1))[..., ::2]
        return self.random.choice([ag.permute_dims(x), x[::-1], ag.flip(x), repeated, every_other])

    def function(self):
        seed, sizes, grades = self.seed, self.sizes, self.grades

        def program(tensors, variables):
            run = Program(seed, sizes, tensors, variables)
            results = run.run()
            grades[:] = [item.grade for item in results] + run.grades
            return [item.x for item in results]

        return program

    def interpreted(self, graph):
        """The results, or None if an index is out of bounds; and what is left in the variables."""
        state = list(self.initial)
        arrays = dict(zip(graph.inputs, [*map(np.array, self.tensors), *state], strict=True))
        cells = {value: at for at, value in enumerate(graph.inputs[len(self.tensors) :])}
        for op in graph.ops:
            try:
                arrays.update(zip(op.results, evaluate(op, [arrays[x] for x in op.operands]), strict=True))
            except IndexError:
                return None, state
            if op.primitive is ops.assign:
                cells[op.result] = cells[op.operands[0]]
                state[cells[op.result]] = arrays[op.result]
        return [arrays[x] for x in graph.outputs], state

    def called(self, function, hold):
        """Like `interpreted`. With `hold`, something else holds the variables' old values."""
        for variable, array in zip(self.variables, self.initial, strict=True):
            variable.assign(ag.asarray(array))
        held = [*self.tensors, *(v.value() for v in self.variables if hold)]
        before = [np.array(x) for x in held]
        try:
            results = [np.array(x) for x in function(self.tensors, self.variables)]
        except IndexError:
            results = None
        for x, array in zip(held, before, strict=True):
            assert_same_bits(x, array)
        return results, [np.array(v) for v in self.variables]

    def compare(self, actual, expected, same_bits_up_to):
        assert (actual[0] is None) == (expected[0] is None), "only one run raised IndexError"
        pairs = list(zip([*(actual[0] or []), *actual[1]], [*(expected[0] or []), *expected[1]], strict=True))
        grades = [ROUNDED] * len(pairs) if actual[0] is None else self.grades
        for (x, y), grade in zip(pairs, grades, strict=True):
            if (self.is_ordered and grade <= same_bits_up_to) or y.dtype.kind != "f":
                assert_same_bits(x, y)
            else:
                tolerance = 1e-3 * max(1, np.abs(y).max(initial=0))
                np.testing.assert_allclose(x, y, rtol=0, atol=tolerance, strict=True)


def check(seed):
    case = Case(seed)
    program = case.function()
    staged = ag.function(program)
    graph = staged.trace(case.tensors, case.variables).graph
    if not case.tensors[0].device.is_host:  # It adds to one place in any order.
        adding = (op for op in graph.ops if op.primitive is ops.scatter and op.attrs["accumulate"])
        case.is_ordered = not any(is_float(op.result) for op in adding)
    expected = case.interpreted(graph)
    eager = case.called(program, hold=False)
    case.compare(eager, expected, EXACT)
    first = case.called(staged, hold=False)
    case.compare(first, expected, EXACT)
    case.compare(first, eager, OURS)
    for hold in False, True:
        case.compare(case.called(staged, hold), first, ROUNDED)
