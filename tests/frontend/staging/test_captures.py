"""What a staged function captures: a change gives the new answer, and nothing else makes a new trace."""

import argparse
import collections
import contextlib
import dataclasses
import functools
import gc
import logging
import os
import threading
import types
import weakref

import numpy as np
import pytest
from support import counting, needs_fast_path

import agog as ag

pytestmark = pytest.mark.filterwarnings("error")

X = ag.asarray([1.0, 2.0])
RATE = 2.0


def gives(f, factor):
    """Three calls, so that both paths are taken and the fast one is left warm."""
    assert [f(X).tolist() for _ in range(3)] == [[factor, 2 * factor]] * 3


def module_of(source):
    module = types.ModuleType("settings")
    exec(source, vars(module))
    return module


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Slotted:
    __slots__ = ("lr", "step")

    def __init__(self, lr, step):
        self.lr, self.step = lr, step


@dataclasses.dataclass
class Config:
    lr: float
    step: int


class AttributeDict(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


class Delegating:
    def __init__(self, **attributes):
        vars(self)["inner"] = Box(**attributes)

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def __setattr__(self, name, value):
        setattr(self.inner, name, value)


class WithProperty:
    def __init__(self, lr, step):
        self._lr, self.step = lr, step

    @property
    def lr(self):
        return self._lr

    @lr.setter
    def lr(self, lr):
        self._lr = lr


def filled(x, **attributes):
    for name, value in attributes.items():
        setattr(x, name, value)
    return x


CONFIGS = {
    "object": Box,
    "slots": Slotted,
    "dataclass": Config,
    "namespace": types.SimpleNamespace,
    "argparse": argparse.Namespace,
    "attribute dict": AttributeDict,
    "__getattr__": Delegating,
    "property": WithProperty,
    "class": lambda **attributes: type("Settings", (), attributes),
    "module": lambda **attributes: filled(module_of(""), **attributes),
    "thread local": lambda **attributes: filled(threading.local(), **attributes),
    "function": lambda **attributes: filled(lambda: None, **attributes),
}


@pytest.mark.parametrize("make", CONFIGS.values(), ids=CONFIGS)
def test_the_attribute_that_is_read_is_watched_and_no_other(make):
    cfg = make(lr=2.0, step=0)
    f = ag.function(lambda x: x * cfg.lr)
    gives(f, 2)
    cfg.step = 1
    gives(f, 2)
    assert f.trace_count == 1
    cfg.lr = 3.0
    gives(f, 3)


def scaled(x, cfg):
    return x * cfg.lr


@pytest.mark.parametrize("make", CONFIGS.values(), ids=CONFIGS)
@pytest.mark.parametrize("is_argument", [False, True])
def test_a_config_that_a_helper_reads(make, is_argument):
    cfg = make(lr=2.0, step=0)
    f = (
        functools.partial(ag.function(scaled), cfg=cfg)
        if is_argument
        else ag.function(lambda x: scaled(x, cfg))
    )
    gives(f, 2)
    cfg.lr = 3.0
    gives(f, 3)


def rate():
    return RATE


def passing_through(f):
    return lambda *args, **kwargs: f(*args, **kwargs)


@contextlib.contextmanager
def rate_scope():
    yield RATE


def in_a_scope(x):
    with rate_scope() as factor:
        return x * factor


class Reader:
    def __call__(self, x):
        return x * RATE

    def __rmul__(self, x):
        return x * RATE

    @ag.function
    def staged(self, x):
        return x * RATE

    @staticmethod
    def static():
        return RATE

    @classmethod
    def of_class(cls):
        return RATE

    @property
    def rate(self):
        return RATE


class Heir(Reader):
    def __call__(self, x):
        return super().__call__(x)

    @property
    def rate(self):
        return super().rate

    def staged(self, x):
        return super().staged(x)


@dataclasses.dataclass
class Layer:
    w: object

    def apply(self, x):
        return x * self.w * RATE


READER, HEIR, HELPERS, PARTIAL = Reader(), Heir(), {"a": [rate]}, functools.partial(rate)
DECORATED, STAGED = passing_through(rate), ag.function(lambda x: x * RATE)
GRAD = ag.grad(lambda x: (x * x).sum() * RATE / 2)
GLOBAL_READERS = {
    "directly": lambda x: x * RATE,
    "helper": lambda x: x * rate(),
    "inner lambda": lambda x: (lambda: x * RATE)(),
    "comprehension": lambda x: sum([x * RATE for _ in "a"]),
    "generator": lambda x: sum(x * RATE for _ in "a"),
    "default": lambda x, f=rate: x * f(),
    "decorator": lambda x: x * DECORATED(),
    "partial": lambda x: x * PARTIAL(),
    "in containers": lambda x: x * next(iter(HELPERS.values()))[0](),
    "context manager": in_a_scope,
    "staged helper": lambda x: STAGED(x),
    "staged twice": STAGED,
    "gradient": lambda x: GRAD(x),
    "callable object": READER,
    "operator": lambda x: x * READER,
    "staged method": lambda x: READER.staged(x),
    "static method": lambda x: x * Reader.static(),
    "class method": lambda x: x * READER.of_class(),
    "property": lambda x: x * READER.rate,
    "new object": lambda x: Reader()(x),
    "super": HEIR,
    "super property": lambda x: x * HEIR.rate,
    "super staged": HEIR.staged,
    "method of a tree": lambda x, layer=Layer(1.0): layer.apply(x),  # noqa: B008
}


@pytest.mark.parametrize("body", GLOBAL_READERS.values(), ids=GLOBAL_READERS)
def test_a_global_is_watched(body, monkeypatch):
    f = ag.function(body)
    gives(f, 2)
    monkeypatch.setitem(globals(), "RATE", 3.0)
    gives(f, 3)
    monkeypatch.undo()
    gives(f, 2)
    assert f.trace_count == 2


@pytest.mark.parametrize("argument", [Layer(ag.asarray(1.0)), Box(apply=READER)], ids=["tree", "object"])
def test_a_global_is_watched_through_an_argument(argument, monkeypatch):
    f = functools.partial(ag.function(lambda model, x: model.apply(x)), argument)
    gives(f, 2)
    monkeypatch.setitem(globals(), "RATE", 3.0)
    gives(f, 3)


def test_a_module_that_the_body_imports(monkeypatch):
    import sys

    monkeypatch.setitem(sys.modules, "settings", module := module_of("lr = 2.0"))

    @ag.function
    def f(x):
        from settings import lr

        return x * lr

    gives(f, 2)
    module.lr = 3.0
    gives(f, 3)


def test_closures_of_one_name_are_told_apart():
    def scaler(k):
        def set_to(value):
            nonlocal k
            k = value

        return (lambda x: x * k), set_to

    (a, _), (b, set_b) = scaler(1.0), scaler(2.0)
    f = ag.function(lambda x: a(b(x)))
    gives(f, 2)
    set_b(3.0)
    gives(f, 3)


def test_a_helper_is_swapped_back_and_forth():
    helper = double = lambda x: x * 2
    f = ag.function(lambda x: helper(x))
    for helper, factor in [(double, 2), (ag.negative, -1)] * 2:  # noqa: B007
        gives(f, factor)
    assert f.trace_count == 2


def test_a_helper_that_died_is_not_taken_for_none():
    cfg = Box(act=lambda x: x * 2)
    f = ag.function(lambda x: cfg.act(x) if cfg.act else x)
    gives(f, 2)
    cfg.act = None
    gives(f, 1)


@pytest.mark.parametrize("owner", ["class", "instance"])
def test_a_staged_method_is_replaced(owner):
    model = type("Model", (Reader,), {})()
    f = ag.function(lambda x: model.staged(x))
    gives(f, 2)
    if owner == "class":
        type(model).staged = lambda self, x: x * 3
    else:
        model.staged = lambda x: x * 3
    gives(f, 3)


def test_constant_subscripts_are_watched_and_no_others():
    cfg = {"optimizer": [Box(lr=2.0), 0], "step": 0}
    f = ag.function(lambda x: x * cfg["optimizer"][0].lr)
    gives(f, 2)
    cfg["step"] = cfg["optimizer"][1] = cfg["new"] = 1
    gives(f, 2)
    assert f.trace_count == 1
    cfg["optimizer"][0].lr = 3.0
    gives(f, 3)
    cfg = {"optimizer": (Box(lr=4.0),)}
    gives(f, 4)


def test_getattr_with_a_constant_name_watches_that_attribute():
    cfg = Box(step=0)
    f = ag.function(lambda x: x * getattr(cfg, "lr", 2.0) * (2 if hasattr(cfg, "twice") else 1))
    gives(f, 2)
    cfg.step = 1
    gives(f, 2)
    assert f.trace_count == 1
    for cfg.lr in 3.0, 4.0:
        gives(f, cfg.lr)
    cfg.twice = None
    gives(f, 8)
    del cfg.lr
    gives(f, 4)


@pytest.mark.parametrize("read", ["getattr(cfg, f'k{x.ndim}')", "getattr(cfg, name, 0)", "vars(cfg)[name]"])
def test_an_attribute_with_a_computed_name(read):
    cfg = Box(k1=2.0)
    f = ag.function(eval(f"lambda x: x * {read}", {"cfg": cfg, "name": "k1"}))
    gives(f, 2)
    cfg.k1 = 3.0
    gives(f, 3)


def test_a_computed_name_in_a_module_watches_nothing_else():
    cfg = Box(act="negative", lr=2.0, step=0)
    f = ag.function(lambda x: getattr(ag, cfg.act)(scaled(x, cfg)))
    for cfg.step in range(2):
        gives(f, -2)
    assert f.trace_count == 1


def test_a_config_that_wraps_its_parts_afresh():
    class View:
        def __init__(self, data):
            self.data = data

        def __getattr__(self, name):
            return View(self.data[name]) if isinstance(self.data[name], dict) else self.data[name]

    cfg = View({"model": {"lr": 2.0}})
    f = ag.function(lambda x: x * cfg.model.lr)
    gives(f, 2)
    cfg.data["model"]["lr"] = 3.0
    gives(f, 3)


@needs_fast_path
def test_a_value_that_is_made_afresh_stays_on_the_fast_path(monkeypatch):
    monkeypatch.setenv("TEST_RATE", "2.0")
    f = ag.function(lambda x: x * float(os.environ["TEST_RATE"]))
    gives(f, 2)
    with counting() as change:
        gives(f, 2)
    assert change["slow_path_calls"] == 0
    monkeypatch.setenv("TEST_RATE", "3.0")
    gives(f, 3)


@pytest.mark.parametrize("size", [2, 5000])
@pytest.mark.parametrize("cls", [list, collections.deque, collections.UserList])
def test_a_sequence_changes_in_place(cls, size):
    items = cls([2.0] + [0.0] * size)
    f = ag.function(lambda x: x * sum(items))
    gives(f, 2)
    items[-1] = 1.0
    gives(f, 3)
    items.append(1.0)
    gives(f, 4)


def test_sets_and_mappings_change_in_place():
    chosen, data = {"a"}, {"a": 2.0, "b": 1.0}
    view = types.MappingProxyType(data)
    f = ag.function(lambda x: x * sum(view.get(key, 0) for key in chosen))
    gives(f, 2)
    chosen.add("b")
    gives(f, 3)
    data["b"] = 2.0
    gives(f, 4)


def test_only_the_length_is_watched_if_only_that_is_read():
    data, array = [1, 2], np.zeros((1, 3))
    f = ag.function(lambda x: x * len(data) * len(array) * array.shape[0])
    gives(f, 2)
    data[0] = array[0] = 5
    gives(f, 2)
    assert f.trace_count == 1
    data.append(3)
    gives(f, 3)


def test_a_list_of_layers():
    class Scale:
        def __init__(self, k):
            self.k = k

        def __call__(self, x):
            return x * self.k

    class Network:
        def __init__(self):
            self.layers, self.epoch = [Scale(2.0), Scale(1.0)], 0

        @ag.function
        def __call__(self, x):
            for layer in self.layers:
                x = layer(x)
            return x

    net = Network()
    gives(net, 2)
    net.epoch = 1
    gives(net, 2)
    assert Network.__call__.trace_count == 1
    net.layers[1].k = 3.0
    gives(net, 6)
    net.layers.append(Scale(2.0))
    gives(net, 12)
    net.layers[0] = ag.negative
    gives(net, -6)


def test_equal_arguments_share_a_trace_only_if_what_is_read_is_equal():
    class Named(Box):
        def __hash__(self):
            return hash(self.name)

        def __eq__(self, other):
            return self.name == other.name

        def apply(self, x):
            return x * self.lr

    f = ag.function(lambda cfg, x: cfg.apply(x))
    for lr in 2.0, 2.0, 3.0:
        gives(functools.partial(f, Named(name="a", lr=lr)), lr)
    assert f.trace_count == 2


def test_a_dict_that_the_body_writes_to_is_still_watched():
    cfg = {"lr": 2.0}

    @ag.function
    def f(x):
        cfg.setdefault("momentum", 1.0)
        return x * cfg.get("lr") * cfg["momentum"]

    gives(f, 2)
    cfg["lr"] = 3.0
    gives(f, 3)
    cfg["momentum"] = 2.0
    gives(f, 6)


def test_a_property_runs_only_when_the_body_runs_it():
    runs = []

    class Model:
        @functools.cached_property
        def k(self):
            runs.append("k")
            return 2.0

        @property
        def other(self):
            runs.append("other")

    model = Model()
    f = ag.function(lambda x: x * model.k if x.ndim else model.other)
    gives(f, 2)
    model.k = 3.0
    gives(f, 3)
    assert runs == ["k"]


def test_a_numpy_array_is_read_on_each_call():
    a = np.full((2, 2), 2, np.float32)
    inner = ag.function(lambda x: x * a[0])
    f = ag.function(lambda x: inner(x) * a.shape[0] / 2)
    gives(f, 2)
    a[:] = 3
    gives(f, 3)
    assert f.trace_count == 1
    a = a + 1
    gives(f, 4)


@pytest.mark.parametrize(
    "body", ["x * (a * 1)", "x * float(a[0])", "x * a * 0 + x * float(a.max())", "x * a * 0 + x * abs(a)"]
)
def test_what_numpy_computes_from_an_array_is_not_stale(body):
    a = np.full(2, 2, np.float32)
    f = ag.function(eval(f"lambda x: {body}", {"a": a}))
    gives(f, 2)
    a[:] = 3
    gives(f, 3)


def test_a_numpy_array_is_resized_in_place():
    a = np.ones(1, np.float32)
    f = ag.function(lambda: ag.asarray(a) + 1)
    assert f().shape == f().shape == (1,)
    a.resize((1, 1), refcheck=False)
    assert f().shape == (1, 1)


def test_a_tensor_is_assigned_into_or_rebound():
    t = ag.asarray([2.0, 2.0])
    f = ag.function(lambda x: x * t)
    gives(f, 2)
    t[:] = 3.0
    gives(f, 3)
    assert f.trace_count == 1
    t = t + 1
    gives(f, 4)
    assert f.trace_count == 1


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_tensor_that_python_reads(is_nested):
    t = ag.asarray(2.0)
    inner = ag.function(lambda x: x * float(t))
    f = ag.function(lambda x: inner(x)) if is_nested else inner
    gives(f, 2)
    t[...] = 3.0
    gives(f, 3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (str, r"cfg\.k changed from '4' to '5'.*ag\.Variable"),
        (ag.zeros, r"cfg\.k changed from a float32\[4\] Tensor to a float32\[5\] Tensor"),
        (lambda n: ag.Variable(1.0), r"cfg\.k changed to another object, also a float32\[\] Variable"),
    ],
)
@pytest.mark.parametrize("is_argument", [False, True])
def test_the_warning_names_the_capture(make, message, is_argument):
    captured = cfg = Box()
    f = ag.function((lambda cfg: cfg.k * 2) if is_argument else (lambda _: cfg.k * 2))
    with pytest.warns(UserWarning, match=message) as caught:
        for captured.k in map(make, range(7)):
            f(cfg if is_argument else None)
    assert len(caught) == 1


def test_captures_do_not_keep_self_alive():
    class Model:
        def __init__(self):
            self.w, self.family = ag.Variable(2.0), [self]
            self.scale = lambda x, family=self.family: x * self.w * len(family)
            self.method = self.apply

        def apply(self, x):
            return self.scale(x)

        @ag.function
        def __call__(self, x):
            return self.method(x)

    model = Model()
    gives(model, 2)
    references = weakref.ref(model), weakref.ref(model.w)
    del model
    gc.collect()
    assert [reference() for reference in references] == [None, None]


class Hostile:
    """Answers every question with an error, as a closed or lazy proxy may."""

    def __getattribute__(self, name):
        raise RuntimeError(name)

    __repr__ = __hash__ = __len__ = __call__ = lambda self: 1 / 0


class Endless:
    def __getattr__(self, name):
        return Endless()


def cyclic():
    items, box = [], Box()
    items += items, {"next": items}, box
    box.next = box, items
    return items


AWKWARD = {
    "hostile": Hostile,
    "endless": Endless,
    "cyclic": cyclic,
    "dead proxy": lambda: weakref.proxy(Box()),
    "long list": lambda: [(n, str(n)) for n in range(50_000)],
    "long dict": lambda: dict.fromkeys(range(50_000)),
    "huge int": lambda: [10**10_000],
    "vast array": lambda: np.broadcast_to(0.0, (10**6, 10**6)),
    "array of objects": lambda: np.array([None, {}]),
    "variables as keys": lambda: {ag.Variable([1.0, 2.0]): 1, Box(): 2},
    "iterator": lambda: iter(int, 1),
    "libraries": lambda: [pytest, pytest.main, np.random.default_rng(), logging.getLogger(), os, os.environ],
}


@pytest.mark.parametrize("make", AWKWARD.values(), ids=AWKWARD)
def test_anything_may_be_captured(make):
    thing = make()
    f = ag.function(lambda x: x * 2 if x.ndim else (thing, thing.next.next, thing[0], len(thing)))
    gives(f, 2)
    assert f.trace_count == 1


@pytest.mark.parametrize("grow", [lambda x: Box(next=x), lambda x: [x, x]], ids=["deep", "wide"])
def test_what_the_body_does_not_read_may_be_of_any_size(grow):
    thing = None
    for _ in range(500):
        thing = grow(thing)
    f = ag.function(lambda x: x * 2 if thing else x)
    gives(f, 2)
    assert f.trace_count == 1


Bounds = collections.namedtuple("Bounds", "low high")


class Rates(dict):
    def __missing__(self, key):
        return self["default"]


def test_a_container_with_methods_is_watched_and_is_not_too_much():
    bounds, rates = Bounds(1, 2), Rates(default=1)
    f = ag.function(lambda x: x * max(bounds) * sum(map(rates.__getitem__, "a")))
    gives(f, 2)
    bounds = Bounds(3, 2)
    gives(f, 3)
    rates["default"] = 2
    gives(f, 6)
    assert f.trace_count == 3
