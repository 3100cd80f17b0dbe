"""Python and the native fast path must split random calls alike: into the same leaves, and matching keys."""

from __future__ import annotations

import collections
import dataclasses
import inspect
import random
import sys

import numpy as np
import pytest

import agog as ag
from agog.frontend.dispatch.arguments import OpArguments
from agog.frontend.dispatch.op import Op
from agog.frontend.dispatch.weak import MovingSlice, Weak
from agog.frontend.staging.signature import BoundCall, Passing
from agog.runtime.devices.device import ANYWHERE
from agog.runtime.native import loader

ml_dtypes = pytest.importorskip("ml_dtypes", reason="NumPy needs it for bfloat16")

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Box:
    content: object

    def method(self):
        pass


OWNER = Box(None)
STATICS = 0, 1, 1.0, -0.0, 0.0, float("nan"), True, None, "a", "b", ..., ag.int32, len


class Calls:
    """Draws arguments. `form` decides all that may be in a key, and `data` the values of the leaves."""

    def __init__(self, form, data):
        self.form, self.data, self.variables = random.Random(form), random.Random(data), []

    def number(self):
        return self.data.randrange(100)

    def tensor(self):
        shape = self.form.choice([(), (2,)])
        array = np.full(shape, self.number(), self.form.choice(["float32", "int32"]))
        match self.form.choice(["tensor", "tensor", "array", "scalar", "variable", "same variable"]):
            case "array":
                return array
            case "scalar":
                return self.form.choice([np.float32, np.int32, ml_dtypes.bfloat16])(self.number())
            case "same variable" if self.variables:
                return self.form.choice(self.variables)
            case "variable":
                self.variables.append(ag.Variable(array, trainable=self.form.random() < 0.5))
                return self.variables[-1]
        return ag.asarray(array, device=ANYWHERE)  # as NumPy data is: only the native key has the device

    def static(self):
        return self.form.choice(STATICS)

    def operand(self):
        return self.form.choice([self.tensor, self.number, lambda: self.number() / 2, lambda: True])()

    def index(self):
        def part():
            start = self.number()
            moving = slice(start, start + self.form.randrange(2), self.form.choice([None, 2]))
            return self.form.choice([self.operand(), moving, slice(-1, None), None, ..., np.int64(start)])

        return part() if self.form.random() < 0.5 else tuple(part() for _ in range(self.form.randrange(3)))

    def sequence(self):
        items = [self.form.choice([self.tensor, self.static])() for _ in range(self.form.randrange(3))]
        return self.form.choice([list, tuple])(items)

    def attribute(self):
        return self.form.choice([self.static(), (self.static(),), [self.static()], np.int64(1), slice(1)])

    def tree(self, depth=0):
        if depth == 2 or self.form.random() < 0.5:
            return self.form.choice([self.tensor, self.tensor, self.static, lambda: OWNER.method])()
        a, b = self.tree(depth + 1), self.tree(depth + 1)
        nodes = (
            (a, b),
            [a, b],
            (a,),
            {"a": a, "b": b},
            {"b": a, "a": b},
            {1: a},
            {1.0: a},
            Point(a, b),
            Box(a),
        )
        return self.form.choice(nodes)

    def spelt(self, arguments):
        """The first arguments go by position, and the rest by keyword in any order."""
        names, count = list(map(sys.intern, arguments)), self.form.randrange(len(arguments) + 1)
        keywords = self.form.sample(names[count:], len(names) - count)
        return [arguments[name] for name in names[:count]], {name: arguments[name] for name in keywords}

    def of_op(self):
        makers = {"a": self.operand, "b": self.index, "c": self.sequence, "d": self.attribute}
        return self.spelt({name: makers[name]() for name in "abcd"[: self.form.randint(1, 4)]})

    def of_function(self):
        return self.spelt({name: self.tree() for name in "abc"[: self.form.randint(1, 3)]})


def echoing_op():
    """An op that returns each of its leaves."""

    def body(a: ArrayLike, b: Index = None, c: Sequence[ArrayLike] = (), d: object = None):  # noqa: F821
        parts = [x.start if type(x) is MovingSlice else x for x in (b if type(b) is tuple else [b])]
        items = [x.tensor if isinstance(x, Weak) else x for x in (a, *parts, *c)]
        return [ag.ones(()), *(x for x in items if isinstance(x, ag.Tensor))]

    return Op(body)


DEFAULT = ag.asarray([7, 8])


def echo(a, b=None, c=(DEFAULT, "c")):
    return [
        ag.ones(()),
        *(x * 1 for x in ag.tree.leaves((a, b, c)) if isinstance(x, ag.Tensor | ag.Variable)),
    ]


def split_op_call(op, args, kwargs):
    arguments = OpArguments(args, kwargs, op._role_of)
    assert arguments.repeatable
    return arguments.cache_key


def split_function_call(function, args, kwargs):
    return BoundCall(inspect.signature(echo), args, kwargs, Passing()).key


def native_key(callee, args, kwargs):
    key = loader.describe(callee, tuple(kwargs), (), False, *args, *kwargs.values())
    assert key is not None
    return key


KINDS = pytest.mark.parametrize(
    ("make", "draw", "split"),
    [
        (echoing_op, Calls.of_op, split_op_call),
        (lambda: ag.function(echo), Calls.of_function, split_function_call),
    ],
    ids=["op", "function"],
)


@KINDS
def test_keys_tell_the_same_calls_apart(make, draw, split):
    """Only the native key sees how a function's call is spelt, and whether an op's operand is a Variable or
    is lent by NumPy."""
    callee, python_keys, native_keys, forms = make(), {}, {}, collections.defaultdict(set)
    for form in range(1500):
        for data in range(2):
            args, kwargs = draw(calls := Calls(form, data))
            python, native = split(callee, args, kwargs), native_key(callee, args, kwargs)
            assert python_keys.setdefault(native, python) == python, (args, kwargs)
            lends = any(type(x) is np.ndarray for x in ag.tree.leaves((args, kwargs)))
            if draw is Calls.of_function or not (calls.variables or lends):
                assert native_keys.setdefault((python, len(args), *kwargs), native) == native, (args, kwargs)
            forms[native].add(form)
    assert len(forms) > 500 and sum(len(each) > 1 for each in forms.values()) > 20


@KINDS
@pytest.mark.parametrize("form", range(25))
def test_the_fast_path_passes_the_leaves_that_python_finds(make, draw, split, form):
    callee = make()
    args, kwargs = draw(Calls(form, 0))
    callee(*args, **kwargs)
    args, kwargs = draw(Calls(form, 1))
    before = ag.debug.stats()["slow_path_calls"]
    fast = callee(*args, **kwargs)
    assert ag.debug.stats()["slow_path_calls"] == before
    slow = make()(*args, **kwargs)
    assert [(x.dtype, x.tolist()) for x in fast] == [(x.dtype, x.tolist()) for x in slow]


def test_a_bfloat16_scalar_is_passed_at_run_time():
    scale = ag.function(lambda x, factor: x * factor)
    assert [scale(ag.ones(()), ml_dtypes.bfloat16(n)).item() for n in (2, 3, 4)] == [2, 3, 4]
    assert scale.trace_count == 1


def test_equal_ranges_with_different_ends_have_their_own_traces():
    f = ag.function(lambda x, steps: x * steps.stop)
    assert [f(ag.ones(()), range(0, stop, 2)).item() for stop in (3, 4, 3)] == [3, 4, 3]
