"""Python state: a sequence of staged calls gives the results, and leaves the state, that plain calls do."""

import collections
import contextlib
import dataclasses
import functools
import gc
import heapq
import logging
import math
import textwrap
import threading
import types
import weakref

import numpy as np
import pytest
from support import assert_same_bits, both_ways, counting, needs_fast_path
from support.states import snapshot

import agog as ag
from agog.errors import TraceError

pytestmark = pytest.mark.filterwarnings("ignore:.*retraced")

X = ag.asarray([1.0, 2.0])
CALLS = 9


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Slotted:
    __slots__ = ("buf", "t")

    def __init__(self):
        self.t, self.buf = 0, None


@dataclasses.dataclass
class Data:
    t: int = 0
    buf: object = None


class Checked:
    """Its stores go through its own code."""

    def __init__(self):
        vars(self).update(_t=0, buf=None, sets=0)

    def __setattr__(self, name, value):
        super().__setattr__("sets", self.sets + 1)
        super().__setattr__(name, value)

    t = property(lambda self: self._t, lambda self, t: setattr(self, "_t", t))


class AttributeDict(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


class Layer(ag.nn.Module):
    def __init__(self):
        self.t, self.buf = 0, None


NAMES = {
    "ag": ag,
    "np": np,
    "math": math,
    "collections": collections,
    "heapq": heapq,
    "Box": Box,
    "Data": Data,
}


def run(setup, body, stage, between=""):
    """The result of each call of a function with this body, the state after each, and the function."""
    space = {**NAMES, "functools": functools, "logging": logging}
    exec(f"{setup}\ndef f(x):\n{textwrap.indent(textwrap.dedent(body).strip(), ' ')}", space)
    f, seen = stage(space.pop("f")), []
    for space["call"] in range(CALLS):
        result = f(X * (1 + space["call"]))
        seen.append(snapshot(result, {name: x for name, x in space.items() if name[0] != "_"}))
        exec(between, space)
    return seen, f


def agrees(setup, body, between=""):
    staged, f = run(setup, body, ag.function, between)
    assert staged == run(setup, body, lambda f: f, between)[0]
    return f


# The state, the body, and at most how many traces it takes.
BOUNDED = {
    "momentum": ("s = Box(buf=None)", "s.buf = x if s.buf is None else s.buf + x; return s.buf", 2),
    "item with a default": ("d = {}", "d['m'] = d.get('m', 0) + x; return d['m']", 2),
    "setdefault": ("d = {}", "d['m'] = d.setdefault('m', x) + x; return d['m']", 2),
    "counter": ("s = Box(t=0)", "s.t += 1; return x * s.t", 2),
    "global": ("n = 0", "global n; n += 1; return x * n", 2),
    "global tensor": ("h = ag.zeros(2)", "global h; h = ag.tanh(h + x); return h", 1),
    "tensor in an array that is filled": ("a = np.ones(2)", "a.fill(0); a[0] = x.sum()", 2),
    "new global": ("", "global made; made = x", 1),
    "closure": (
        "def c(n=0):\n def g():\n  nonlocal n; n += 1; return n\n return g\ng = c()",
        "return x * g()",
        2,
    ),
    "class attribute": ("class C: n = 0\ns = C()", "type(s).n += 1; return x * s.n, C.n", 2),
    "function attribute": ("def g(): g.n += 1; return g.n\ng.n = 0", "return x * g()", 2),
    "mutable default": ("def g(seen=[]): seen.append(1); return len(seen)", "return x * g()", 2),
    "flag": (
        "s = Box(first=True); v = ag.Variable([0., 0.])",
        "if s.first: v.assign(x); s.first = False\nelse: v.assign_add(x)\nreturn v * 1",
        2,
    ),
    "toggle": ("s = Box(on=True)", "s.on = not s.on; return x * s.on", 2),
    "lazy table": (
        "s = Box(table=None)",
        "if s.table is None: s.table = ag.cos(ag.arange(2))\nreturn x * s.table",
        2,
    ),
    "hasattr": ("s = Box()", "if not hasattr(s, 'm'): s.m = x\ns.m = s.m + x; return s.m", 2),
    "try": ("s = Box()", "try: s.m += x\nexcept AttributeError: s.m = x\nreturn s.m", 2),
    "KeyError": ("d = {}", "try: return d['k']\nexcept KeyError: d['k'] = x * 2; return x", 2),
    "cached property": (
        "class C:\n t = functools.cached_property(lambda _: ag.ones(2))\ns = C()",
        "return x + s.t",
        2,
    ),
    "lru_cache": ("table = functools.cache(lambda n: ag.arange(n) * 2)", "return x * table(2)", 1),
    "log": ("log = []", "global log; log.append(x.sum()); log += [1]; log.extend((x, 'a'))", 1),
    "last of a log": ("log = []", "log.append(x * 2); return log[-1], len(log) * x", 2),
    "log by step": ("s = Box(t=0); log = {}", "s.t += 1; log[s.t] = x * 2", 2),
    "ring": ("s = Box(t=0); ring = [None] * 4", "ring[s.t % 4] = x * 2; s.t += 1", 2),
    "window": (
        "w = collections.deque([ag.zeros(2)] * 2, 2)",
        "w.append(x); return ag.stack(list(w)).sum()",
        2,
    ),
    "queue": ("q = [ag.zeros(2), ag.ones(2)]", "q.append(x); return q.pop(0)", 1),
    "set": ("seen = set()", "new = 3 not in seen; seen.add(3); return x * new", 2),
    "defaultdict": ("d = collections.defaultdict(list)", "d['loss'].append(x * 2)", 2),
    "Counter": ("d = collections.Counter()", "d['a'] += 1; return x * d['a']", 2),
    "update": ("d = {'a': 0, 'b': 0}", "d.update({'a': x, 'c': 1}); d.update(b=2)", 3),
    "delete": ("s = Box(a=1); d = {'a': 1, 'b': 2}", "s.a = d['a'] = x; del s.a, d['a']", 2),
    "vars": ("s = Box(t=0)", "vars(s)['t'] += 1; return x * s.t", 2),
    "setattr": ("s = Box(t=0)", "setattr(s, 't', getattr(s, 't', 0) + 1); return x * getattr(s, 't')", 2),
    "one object twice": ("s = Box(a=0, b=0)", "s.a = s.b = [x * 2]; return s.a, s.a[0], s.a[0]", 1),
    "made anew": (
        "s = Box(last=None)",
        "s.last = Box(y=x * 2, d=Data(1, {x.ndim}), q=collections.deque([x], 3))",
        1,
    ),
    "holds itself": (
        "s = Box(last=None)",
        "a = [x * 2]; a.append({'a': a}); s.last = Box(a=a); s.last.me = s.last",
        1,
    ),
    "closure is kept": (
        "s = Box(g=lambda: 0)",
        "old = s.g is None; y = x * 2; s.g = None; return (lambda: y)()",
        2,
    ),
    "swap": ("s = Box(a=[1], b=[2])", "s.a, s.b = s.b, s.a; s.a.append(x)", 1),
    "tuple of state": (
        "s = Box(state=(0, ag.zeros(2)))",
        "t, m = s.state; s.state = t + 1, m + x / (t + 1)",
        3,
    ),
    "named tuple": (
        "S = collections.namedtuple('S', 't m'); s = S(0, 0.0)",
        "global s; s = S(s.t + 1, s.m + x); s = s._replace(t=s.t + 1); return x * s.t",
        3,
    ),
    "dataclass made anew": ("s = Box(d=Data())", "s.d = Data(s.d.t + 1, x); return x * s.d.t", 3),
    "loop over counts": ("n = [0, 1]", "for i, t in enumerate(n): n[i] = t + 1\nreturn x * sum(n)", 2),
    "loop over a dict": (
        "d = {'a': 0, 'b': 0.5}",
        "for k in d: d[k] += 1\nreturn x * max(d.values()), {**d}",
        2,
    ),
    "unpacked": ("n = [0, 1]", "a, b = n; n[0] = b; n[1] = a + b; return x * (lambda a, b: a * b)(*n)", 2),
    "mapped": ("d = Data(0, ag.ones(2))", "y = ag.tree.map(lambda y: y * 2, d); d.t += 1; return y", 3),
    "warmup": ("s = Box(t=0)", "s.t += 1; return x * min(1.0, s.t / 4)", 2),
    "branch on a count": ("s = Box(t=0)", "s.t += 1; return x * s.t if s.t % 3 else -x", 3),
    "math": ("s = Box(t=0)", "s.t += 1; return x * math.cos(math.pi * s.t / 9) / math.sqrt(1 - 0.9**s.t)", 2),
    "conversions": (
        "s = Box(t=0)",
        "s.t += 1; return x * float(s.t) + int(s.t / 2), round(s.t / 3, 2), abs(-s.t)",
        2,
    ),
    "NumPy on a number": ("s = Box(t=0)", "s.t += 1; return x * np.sqrt(s.t), np.float32(2) * s.t", 2),
    "type of a number": (
        "s = Box(t=0)",
        "s.t += 1; return type(s.t) is int, isinstance(s.t / 2, float), s.t",
        2,
    ),
    "past 64 bits": ("s = Box(n=2**60)", "s.n *= 2; return x * (s.n % 7 + 0.5)", 8),
    "number as a tensor": (
        "s = Box(t=0)",
        "s.t += 1; return ag.asarray(s.t), ag.asarray(s.t / 3), ag.full(2, s.t)",
        2,
    ),
    "index": ("s = Box(t=0); table = ag.arange(20)", "s.t += 1; return table[s.t], table[s.t : s.t + 2]", 2),
    "schedule": (
        "s = Box(t=0); rates = [1 / (n + 1) for n in range(9)]",
        "s.t += 1; return x * rates[s.t - 1]",
        2,
    ),
    "batches": (
        "s = Box(t=0); data = [ag.ones(2) * n for n in range(4)]",
        "s.t += 1; return x + data[s.t % 4]",
        2,
    ),
    "rows": ("s = Box(i=0); a = np.arange(18.0)", "s.i += 2; return x + a[s.i - 2 : s.i]", 2),
    "array of counts": ("a = np.zeros(2)", "a[0] += 1; a[1] += 2", 2),
    "array of losses": ("s = Box(t=0); a = np.zeros(9)", "a[s.t] = x.sum(); s.t += 1", 2),
    "NumPy result": ("", "return np.arange(2), np.float32(1)", 1),
    "output": (
        "s = Box(t=0)",
        "s.t += 1; logging.info('%d', s.t); logging.info(f'{s.t:3} {s.t!r}'); print(s.t)",
        2,
    ),
    "other output": ("s = Box(t=0)", "s.t += 1; print('%d %d' % (s.t, s.t), '{}'.format(s.t), str(s.t))", 2),
    "nested": (
        "s = Box(t=0, m=0)\n@ag.function\ndef g(x): s.t += 1; s.m = s.m + x * s.t",
        "g(x); g(x * 2)",
        2,
    ),
    "under grad": (
        "s = Box(t=0)\ndef g(x): s.t += 1; s.y = x * s.t; return s.y.sum()",
        "return ag.grad(g)(x)",
        2,
    ),
    "under checkpoint": (
        "s = Box(t=0)\ndef g(x): s.t += 1; s.y = x * s.t; return -x",
        "return ag.checkpoint(g)(x)",
        2,
    ),
    "read in a scan": (
        "s = Box(t=0)",
        "s.t += 1; k = s.t / 2; return ag.scan(lambda c, y: (c + y * k + s.t, c), k, x)",
        2,
    ),
    "callback": (
        "s = Box(t=0); log = []",
        "s.t += 1; ag.debug.callback(lambda *a: log.append(a), s.t, s.t / 2, x)",
        2,
    ),
    "callback reads a store": (
        "s = Box(t=0); log = []",
        "s.t += 1; ag.debug.callback(lambda: log.append(s.t))",
        2,
    ),
    "dropout rate": ("m = ag.nn.Dropout(0.5)", "m.p = 0.0; return m(x)", 2),
    "optimizer's rate": (
        "w = ag.Variable([1., 1.]); _o = ag.optim.SGD([w]); s = Box(t=0)",
        "s.t += 1; _o.lr = 1 / s.t; _o.step([x])",
        2,
    ),
    "attribute of a Variable": (
        "p = ag.Variable([1., 1.])",
        "p.buf = 0.5 * getattr(p, 'buf', 0.0) + x; return p.buf",
        2,
    ),
    "replace": (
        "import dataclasses; s = Box(d=Data(buf=ag.ones(2)))",
        "s.d = dataclasses.replace(s.d, t=s.d.t + 1, buf=s.d.buf + x / (s.d.t + 1))",
        3,
    ),
    "copy": ("import copy; s = Box(d=Data())", "s.d = copy.copy(s.d); s.d.t += 1; return x / s.d.t", 3),
    "keywords of update": ("d = {'t': 0}", "d.update(t=d['t'] + 1); return x / d['t']", 3),
    "milestones": ("s = Box(t=0)", "s.t += 1; return x * (2 if s.t in {3, 6} else 1)", 3),
    "member of an enum": (
        "import enum\nclass _Phase(enum.Enum): A = 1\n_Phase.A.n = 0",
        "_Phase.A.n += 1; return x * _Phase.A.n",
        3,
    ),
    "views of a new array": ("", "a = np.zeros(4); v = a[1::2]; return a, v", 1),
    "freezing": ("v = ag.Variable(1.0)", "v.trainable = not v.trainable; return x * v", 2),
}


@pytest.mark.parametrize(("setup", "body", "traces"), BOUNDED.values(), ids=BOUNDED)
def test_state_that_takes_a_few_traces(setup, body, traces):
    assert agrees(setup, body).trace_count <= traces


UNBOUNDED = {
    "KV cache": ("past = []", "past.append(x); return ag.stack(past).sum()"),
    "growing tensor": (
        "s = Box(k=None)",
        "s.k = x if s.k is None else ag.concat([s.k, x]); return s.k.sum()",
    ),
    "text": ("s = Box(name='')", "s.name += 'x'; return x * len(s.name)"),
    "formatted": ("s = Box(t=0)", "s.t += 1; return f'{s.t}', str(s.t), '%d' % s.t"),
    "size": ("s = Box(t=0)", "s.t += 1; return ag.ones(s.t), [0] * s.t, list(range(s.t))"),
    "key": ("s = Box(t=0); d = {0: 1.0}", "d[s.t + 1] = d[s.t] * 2; s.t += 1; return x * d[s.t]"),
    "list of numbers": (
        "s = Box(t=0)",
        "s.t += 1; return ag.asarray([s.t, 0.5]), np.ones(2, np.float32) * s.t",
    ),
    "heap": ("h = [5]", "heapq.heappush(h, 4 - len(h)); return x * h[0]"),
    "sorted": (
        "a = [3, 1]",
        "a.append(len(a)); a.sort(reverse=True); a.insert(0, 1); del a[-1:]; return a[:]",
    ),
    "unbound method": (
        "import operator; log = []",
        "[*map(list.append, [log], [1])]; operator.methodcaller('append', 2)(log); operator.iadd(log, [3])",
    ),
    "bound method": ("log = []; add = log.append", "list(map(add, [1, 2])); return sum(log)"),
    "array in place": ("a = np.zeros(2)", "global a; a += 1; a[:1] *= 2; np.add(a, 1, out=a); return x * a"),
    "array read back": ("a = np.zeros(2)", "y = x * a; a[0] += 1; return y + a"),
    "UserDict": ("d = collections.UserDict(n=0)", "d['n'] += 1; return x * d['n']"),
    "closure is stored": (
        "s = Box(t=0, g=lambda: 0)",
        "old = s.g(); s.t += 1; y = x * s.t; s.g = lambda: y; return old",
    ),
    "division by zero": ("s = Box(t=3)", "s.t -= 1\ntry: return 1 / s.t\nexcept ZeroDivisionError: return 0"),
    "needs a real float": ("import json; s = Box(t=0.5)", "s.t += 1; return json.dumps([s.t])"),
    "repeated in place": ("s = Box(t=0)", "s.t += 1; a = b = [1]; a *= s.t; return len(b)"),
    "identity of ints": ("s = Box(t=0, u=3)", "s.t += 1; return s.t is s.u"),
    "text that is kept": (
        "s = Box(t=0); names = []\ndef _keep(name): names.append(name); return name",
        "s.t += 1; logging.debug(_keep(f'{s.t}'))",
    ),
    "number in a callback's closure": (
        "s = Box(t=0); log = []",
        "s.t += 1; t = s.t; ag.debug.callback(lambda: log.append({'t': type(t).__name__ + str(t)}))",
    ),
    "lazy Variables": ("made = []", "if len(made) < 3: made.append(ag.Variable(x))\nreturn sum(made)"),
}


@pytest.mark.parametrize(("setup", "body"), UNBOUNDED.values(), ids=UNBOUNDED)
def test_state_that_takes_a_trace_for_each_call(setup, body):
    agrees(setup, body)


# The state, the body, and what runs between calls.
DISTURBED = {
    "eval": ("m = ag.nn.Sequential(ag.nn.Dropout(0.5))", "m.eval(); return m(x)", "if call % 3: m.train()"),
    "same value": ("s = Box(on=False)", "s.on = False", "s.on = call % 2 == 1"),
    "reset": (
        "s = Box(t=0, m=0.0)",
        "s.t += 1; s.m = s.m + x; return s.m / s.t",
        "if call == 4: s.t, s.m = 0, 0.0",
    ),
    "cleared": ("log = []", "log.clear(); log.append(x)", "log.append(call)"),
    "rebound log": ("log = []", "log.append(x * 2)", "if call % 2: old, log = log, []"),
    "alias begins": (
        "a, b = Box(t=1), Box(t=1)",
        "a.t = 5; return x * b.t",
        "b = a if call % 3 else b.__class__(t=1); a.t = 1",
    ),
    "alias ends": ("a = b = [1]", "a[0] = 5; return x * b[0]", "a = [1]; b = a if call % 3 == 2 else [1]"),
    "identity": (
        "a, b = Box(), Box()",
        "return x * (a is b), a == b, a in [b]",
        "b = a if call % 2 else Box()",
    ),
    "tensors part": ("a = b = ag.ones(2)", "return x + a - 2 * b", "b = b + 1 if call % 3 else a"),
    "refilled": ("k = np.ones(2)", "return (lambda k: k * ag.log(x) - ag.lgamma(k + 1))(k)", "k[:] = call"),
    "long list": (
        "data = [[n] for n in range(2000)]",
        "return x * sum(row[0] for row in data)",
        "data[1500][0] += call // 8",
    ),
    "long dict": (
        "data = {n: Box(k=n) for n in range(2000)}",
        "return x * data[1500].k",
        "data[1500].k += 1",
    ),
    "inside a set": ("one = Box(k=1); items = {one}", "return x * sum(y.k for y in items)", "one.k += 1"),
    "inside a view": ("d = {'a': [1]}", "return x * sum(map(sum, d.values()))", "d['a'][0] += call % 2"),
    "from a generator": (
        "rows = [[1]]",
        "return x * max(max(row for row in rows))",
        "rows[0][0] += call % 2",
    ),
    "ContextVar": (
        "import contextvars; _k = contextvars.ContextVar('k', default=1)",
        "return x * _k.get()",
        "_k.set(call)",
    ),
    "weak reference": ("import weakref; s = Box(k=1); _r = weakref.ref(s)", "return x * _r().k", "s.k += 1"),
    "globals()": ("k = 1", "return x * globals()['k'] * eval('k')", "k += call % 2"),
    "shadowed builtin": ("", "return x * abs(-2)", "if call == 4: abs = lambda n: 5"),
    "replace": (
        "import dataclasses; d = Data()",
        "return x * dataclasses.replace(d, buf=1).t",
        "d.t += call % 2",
    ),
    "attrgetter": (
        "import operator; s = Box(k=1)",
        "return x * operator.attrgetter('k')(s), '{0.k}'.format(s)",
        "s.k += call % 2",
    ),
    "match": ("d = Data()", "match d:\n case Data(t=0): return x\n case _: return -x", "d.t = call % 2"),
    "deep": (
        "s = None\nfor _ in range(300): s = Box(next=s, k=1)\n_s = s; del s",
        "y = _s\nwhile y.next: y = y.next\nreturn x * y.k",
        "_y = _s\nwhile _y.next: _y = _y.next\n_y.k += 1",
    ),
    "code": (
        "def g(x): return x * 2\ndef h(x): return x * 3",
        "return g(x)",
        "g.__code__, h.__code__ = h.__code__, g.__code__",
    ),
    "special method": (
        "class C:\n def __rmul__(self, x): return x\n_old = C.__rmul__; s = C()",
        "return x * s",
        "if call == 4: C.__rmul__ = lambda self, x: -x",
    ),
    "rate": (
        "w = ag.Variable([1., 1.]); _o = ag.optim.SGD([w]); s = Box(lr=0.5)",
        "_o.lr = s.lr; _o.step([x])",
        "s.lr /= 2",
    ),
    "maxlen": (
        "s = Box(q=collections.deque(maxlen=2))",
        "s.q.append(x); return sum(s.q)",
        "s.q = collections.deque(s.q, maxlen=4 if call >= 5 else 2)",
    ),
    "default_factory": (
        "s = Box(d=collections.defaultdict(int))",
        "return s.d['a']",
        "s.d = collections.defaultdict([float, int][call % 2])",
    ),
    "number stored over an array that NumPy read": (
        "a = np.zeros(2); s = Box(t=0)",
        "s.t += 1; k = a.sum(); a[0] = s.t; return k",
        "a[:] = 0",
    ),
    "number stored over its equal": (
        "d = {'n': 0}",
        "k = dict(d)['n']; d.update(n=3); return k",
        "d['n'] = call + 1",
    ),
    "number stored over, and then restored": (
        "d = {'n': 0}",
        "d['n'] = -1; d.update(n=2)",
        "d['n'] = call % 3",
    ),
    "stores by attribute and by vars": ("s = Box()", "vars(s)['n'] = 1; s.n = 2; vars(s)['n'] = 3", ""),
    "store by vars, to an object that another may be": (
        "a, b = Box(n=0), Box(n=0)",
        "vars(a)['n'] = 1; return b.n",
        "a.n = 0; b = a",
    ),
    "store to a dict that was an object's": (
        "s = Box(n=0); d = vars(s)",
        "d['n'] = 1; return s.n",
        "s = Box(n=0)",
    ),
    "one item from both ends": ("a = [0, 0]", "a[0] = 1; a[-2] = 2; a[0] = 3", ""),
    "list that ends as it began": ("a, b = [], []", "a.append(1); k = len(b); a[:] = []; return k", "b = a"),
    "sort by attrgetter": (
        "import operator; a = [Box(k=1), Box(k=2)]",
        "b = [*a]; b.sort(key=operator.attrgetter('k')); return a.index(b[0])",
        "a[0].k = call % 2 * 3",
    ),
    "attrgetter of a class": (
        "import operator\nclass _K: k = 1\n_o = _K()",
        "return operator.attrgetter('k')(_o)",
        "_K.k = call % 2",
    ),
    "namespaces": (
        "import types; _a, _b = types.SimpleNamespace(k=1), types.SimpleNamespace(k=1)",
        "return _a == _b, str(_a)",
        "_a.k = call % 2",
    ),
    "dir": ("s = Box()", "return len(dir(s))", "setattr(s, f'w{call // 3}', 1)"),
    **{
        f"objects as keys: {expression}": (
            "a, b = Box(), Box(); s = Box(p=a, q=b)",
            f"return {expression}",
            "s.q = [a, b][call % 2]",
        )
        for expression in (
            "len({s.p, s.q})",
            "len(set([s.p, s.q]))",
            "len(dict.fromkeys([s.p, s.q]))",
            "len({k: 1 for k in (s.p, s.q)})",
            "{s.p: 2}.get(s.q, 5)",
        )
    },
    "attributes of plain values": (
        "import enum\nclass _F(float): pass\nclass _E(enum.Enum): A = {'k': 1}\n"
        "_s = Box(k=_F(1)); _s.k.w = 1",
        "return _s.k.w, _E.A.value['k']",
        "if call % 2: _s.k.w += 1\nelse: _E.A.value['k'] += 1",
    ),
    "row of a structured array": (
        "_a = np.zeros(2, [('v', 'f8')]); _row = _a[0]",
        "return float(_row['v'])",
        "_a['v'] = call",
    ),
    "mask": ("_a = np.ma.array([1.0, 2.0], mask=[0, 0])", "return float(_a.mean())", "_a.mask[0] = call % 2"),
    "keywords of a partial": (
        "_p = functools.partial(lambda k: k, k=-1)",
        "return _p()",
        "_p.keywords['k'] = call",
    ),
    "cleared cache": (
        "_table = functools.cache(lambda: {'k': 1})",
        "return _table()['k']",
        "_table()['k'] += 1\nif call == 3: _table.cache_clear()",
    ),
    "level of a logger": (
        "_log = logging.Logger('quiet', 30)",
        "return _log.isEnabledFor(10)",
        "_log.setLevel(10); _log._cache.clear()",
    ),
    "pformat": ("import pprint; d = {'t': -1}", "return pprint.pformat(d)", "d['t'] = call"),
    "weak containers": (
        "import weakref; _k = Box(); _d = weakref.WeakKeyDictionary({_k: -1}); _s = weakref.WeakSet()",
        "return _d[_k], _d.get(_k), _k in _s, len(_s)",
        "_d[_k] = call // 2\nif call == 4: _s.add(_k)",
    ),
    "vectorize": (
        "s = Box(k=1); _f = np.vectorize(lambda a: a * s.k)",
        "return _f([1, 2])",
        "s.k = call % 3",
    ),
    "rule": (
        "s = Box(k=1.0)\ng = ag.custom_gradient(lambda x: (x, lambda d: d * s.k))",
        "return ag.grad(lambda y: g(y).sum())(x)",
        "s.k += 1",
    ),
}


@pytest.mark.parametrize(("setup", "body", "between"), DISTURBED.values(), ids=DISTURBED)
def test_state_that_changes_between_calls(setup, body, between):
    agrees(setup, body, between)


HOLDERS = {
    "object": lambda: Box(t=0, buf=None),
    "slots": Slotted,
    "dataclass": Data,
    "namespace": lambda: types.SimpleNamespace(t=0, buf=None),
    "attribute dict": lambda: AttributeDict(t=0, buf=None),
    "own __setattr__": Checked,
    "module": Layer,
}


def accumulate(s, x):
    s.t += 1
    s.buf = x if s.buf is None else s.buf + x * s.t
    return s.buf


@pytest.mark.parametrize("make", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize("way", ["argument", "keyword", "in a list", "captured", "method", "partial"])
def test_any_object_may_hold_the_state(make, way):
    s, plain = make(), make()
    f = ag.function(
        {
            "in a list": lambda holders, x: accumulate(holders[0], x),
            "captured": lambda x: accumulate(s, x),
            "method": types.MethodType(accumulate, s),
            "partial": functools.partial(accumulate, s),
        }.get(way, accumulate)
    )
    call = {"argument": lambda: f(s, X), "keyword": lambda: f(x=X, s=s), "in a list": lambda: f([s], X)}
    for _ in range(CALLS):
        assert snapshot(call.get(way, lambda: f(X))(), s) == snapshot(accumulate(plain, X), plain)
    assert f.trace_count <= 3


def test_writes_to_arguments_reach_the_caller():
    @ag.function
    def f(state, log, x):
        state["total"] = state["total"] + x
        log.append(x.sum())
        return state

    state, log = {"total": ag.zeros(2)}, []
    assert all(f(state, log, X) is state for _ in range(CALLS))
    assert state["total"].tolist() == [9, 18] and [x.item() for x in log] == [3] * 9 and f.trace_count == 1


def test_an_argument_that_is_passed_twice_or_also_captured():
    kept = [0]

    @ag.function
    def f(a, b):
        kept[0] += 10
        a[0] += 1
        return b[0]

    other = [0]
    assert [f(*pair) for pair in [([0], [0]), (other, other), ([0], kept), (kept, kept), ([0], [0])]] == [
        0,
        1,
        30,
        41,
        0,
    ]


def test_a_variable_argument_is_the_variable():
    v, w = ag.Variable(1.0), ag.Variable(2.0)
    table = {v: 10.0, w: 20.0}
    f = ag.function(lambda p: (p is v, p * table[p], {v: 1}.get(p), p))
    for p in v, w, v, w, w, v:
        is_v, product, found, same = f(p)
        assert (is_v, product.item(), found) == ((True, 10, 1) if p is v else (False, 40, None)) and same is p


def test_a_variable_argument_that_an_optimizer_holds():
    v, w = ag.Variable(1.0), ag.Variable(1.0)
    optimizer = ag.optim.SGD([v], lr=1.0)
    f = ag.function(lambda p: (optimizer.step([ag.asarray(1.0)]), p * 1)[1])
    assert [f(p).item() for p in (v, w, v, w)] == [0, 1, -2, 1] and v.item() == -3


@needs_fast_path
def test_a_fresh_batch_shares_a_trace():
    f = ag.function(lambda batch: batch.x * batch.weight + len(batch.ids))
    for n in range(50):
        with counting() as change:
            assert f(Box(x=X * n, weight=np.float32([1, n]), ids=[n, n])).tolist() == [n + 2, 2 * n * n + 2]
    assert f.trace_count == 1 and change["slow_path_calls"] == 0


def test_a_number_argument_becomes_an_input_once_it_has_changed():
    f = ag.function(lambda x, rate, options: x * rate * options["scale"] + options["shift"])
    for n in range(20):
        assert f(X, n / 2, {"scale": n + 1, "shift": np.float32([n, n])})[0].item() == n / 2 * (n + 1) + n
    assert f.trace_count == 2 and len(f.trace(X, 0.5, {"scale": 1, "shift": X}).graph.inputs) == 2


def test_a_number_argument_that_gives_a_size_stays_in_the_key():
    f = ag.function(lambda n, shape: (ag.ones(n), ag.ones(shape)))
    for _ in range(2):
        assert [[x.shape for x in f(n, (n, 1))] for n in range(70)] == [[(n,), (n, 1)] for n in range(70)]
    assert f.trace_count <= 72


class Adam:
    def __init__(self, parameters):
        self.parameters, self.t, self.lr = parameters, 0, 0.01
        self.m, self.v = [0.0] * len(parameters), [0.0] * len(parameters)

    def step(self, gradients, b1=0.9, b2=0.999):
        self.t += 1
        rate = self.lr * math.sqrt(1 - b2**self.t) / (1 - b1**self.t)
        for i, g in enumerate(gradients):
            self.m[i] = b1 * self.m[i] + (1 - b1) * g
            self.v[i] = b2 * self.v[i] + (1 - b2) * g * g
            self.parameters[i] = self.parameters[i] - rate * self.m[i] / (ag.sqrt(self.v[i]) + 1e-8)


@pytest.mark.parametrize("dtype", [ag.float32, ag.float16])
def test_adam_by_hand_gives_eagers_bits(dtype):
    staged, plain = (Adam([X.astype(dtype), ag.ones(3, dtype)]) for _ in range(2))
    step = ag.function(staged.step)
    for n in range(60):
        staged.lr = plain.lr = 0.01 * 0.9 ** max(0, n - 10)
        gradients = [ag.sin(x * n) + 2 for x in plain.parameters]
        step(gradients), plain.step(gradients)
    for a, b in zip(staged.parameters + staged.v, plain.parameters + plain.v, strict=True):
        assert_same_bits(a, b)
    assert step.trace_count == 3 and staged.t == 60


@needs_fast_path
def test_a_warm_call_that_stores_stays_on_the_fast_path():
    adam, log = Adam([X]), []
    f = ag.function(
        lambda g, n, state: (adam.step([g * n]), log.append(g), state.update({"n": state["n"] + 1}))
    )
    state = {"n": 0}
    for n in range(4):
        f(X, n, state)
    with counting() as change:
        for n in range(300):
            f(X, n + 1000, state)
    assert change["slow_path_calls"] == 0 and adam.t == len(log) == state["n"] == 304


def test_gradients_flow_through_state():
    s = Box(h=None)

    @ag.function
    def step(x):
        s.h = x if s.h is None else s.h * x

    def power(x):
        s.h = None
        for _ in range(4):
            step(x)
        return s.h.sum()

    assert [ag.grad(power)(X).tolist() for _ in range(3)] == [[4, 32]] * 3


def test_the_state_of_earlier_calls_is_freed():
    s = Box(m=ag.ones(2), batch=None)

    @ag.function
    def f(batch):
        s.m, s.batch = s.m + batch.x, batch

    references = []
    for _ in range(4):
        references += weakref.ref(s.m), weakref.ref(batch := Box(x=X * 1)), weakref.ref(batch.x)
        f(batch)
    s.batch = batch = None
    gc.collect()
    assert not any(reference() is not None for reference in references)


def test_looking_at_a_trace_or_a_failed_call_leaves_the_state_alone():
    s, log = Box(t=0, m=X), []

    @ag.function
    def f(x):
        s.t += 1
        s.m = s.m + x
        log.append(s.m)
        return x @ x

    f.trace(X)
    with pytest.raises(ValueError, match="matmul"):
        f(X[0])
    assert (s.t, log) == (0, []) and s.m is X
    assert f(X).item() == 5 and s.t == 1 and log[0] is s.m and f.trace_count == 1


def test_what_a_callback_or_init_scope_stores_is_not_replayed():
    s, ops = Box(table=None, traces=0), []

    @ag.function
    def f(x):
        if s.table is None:
            with ag.init_scope():
                s.table = ag.ones(2)
                s.traces += 1
        return x + s.table

    with ag.op_callback(lambda op, *_, **__: ops.append(op)):
        assert [f(X).tolist() for _ in range(4)] == [[2, 3]] * 4
    assert s.traces == 1 and ops.count("f") == 4 and ops.count("add") == f.trace_count == 2


def test_another_threads_stores_are_not_taken_for_the_bodys():
    log, s = [], Box(n=0)

    def other():
        log.append("other")
        s.n += 1

    @ag.function
    def f(x):
        log.append("body")
        with ag.init_scope():
            (thread := threading.Thread(target=other)).start()
            thread.join()
        return x

    f(X), f(X)
    assert log == ["other", "body", "body"] and s.n == 1


def test_threads_lose_no_append():
    log, barrier = [], threading.Barrier(4)
    f = ag.function(lambda x: log.append(x * 2))

    def work(size):
        barrier.wait()
        for _ in range(200):
            f(ag.ones(size))

    threads = [threading.Thread(target=work, args=(size,)) for size in range(1, 5)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert collections.Counter(x.sum().item() for x in log) == dict.fromkeys([2, 4, 6, 8], 200)


def test_a_call_holds_the_locks_that_its_body_takes():
    lock, s, entered = threading.Lock(), Box(k=1.0), threading.Event()

    @ag.function
    def f(x):
        with lock:
            return x * s.k

    def call():
        entered.set()
        s.result = f(X)

    assert f(X).tolist() == f(X).tolist() == [1, 2] and not lock.locked()
    with lock:
        s.k = math.nan
        (thread := threading.Thread(target=call)).start()
        entered.wait()
        thread.join(0.05)
        s.k = 3.0
    thread.join()
    assert s.result.tolist() == [3, 6]


REFUSED = {
    "store under a lock": ("import threading; lock = threading.Lock()", "with lock: s.n += 1", "holds lock"),
    "store after acquire": (
        "import threading; lock = threading.RLock()",
        "lock.acquire(); s.n += 1; lock.release()",
        "holds lock",
    ),
    "store after a timed acquire": (
        "import threading; lock = threading.Lock()",
        "lock.acquire(timeout=1); s.n += 1; lock.release()",
        "holds lock",
    ),
    "layer that a callback switches": (
        "layer = ag.nn.Dropout(0.5)",
        "ag.debug.callback(lambda: layer.eval()); return layer(x)",
        "layer.training.*after a callback",
    ),
    "tensor in a queue": ("import queue; q = queue.Queue()", "q.put([x * 2])", "another thread"),
    "text of a tensor": ("log = []", "log.append(f'x is {x}')", "text needs a traced value"),
    "text of an array": ("", "return 1, str(np.asarray(x)[0])", "text needs a traced value"),
    "view of another capture": ("a = np.zeros(4); v = a[2:]", "v[0] += x.sum(); return a + 1", "overlaps"),
    "row of a structured array": ("a = np.zeros(2, [('t', 'i8')])", "a[0]['t'] += 1", r"changes a\[0\]"),
    "pullback": ("", "return ag.vjp(ag.exp, x)", "could not make another"),
    "class": ("", "y = x * 2\nclass R: v = y\nreturn R", "could not make another"),
    **{
        f"read after a callback: {read}": (
            f"log, n = [], 0\ndef g():\n global n; {write}",
            f"ag.debug.callback(g); return {read}",
            "after a callback that changes it",
        )
        for write, read in [("s.n += 1", "s.n"), ("n += 1", "n"), ("log.append(1)", "len(log)")]
    },
}


@pytest.mark.parametrize(("setup", "body", "message"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_kept_is_refused(setup, body, message):
    with pytest.raises(TraceError, match=message):
        run(f"s = Box(n=0)\n{setup}", body, ag.function)


def test_a_callback_that_leaves_alone_what_is_read_after_it():
    agrees("s = Box(k=2, log=[])", "ag.debug.callback(lambda: s.log.append(s.k)); return x * s.k", "s.k += 1")


def test_an_argument_may_not_share_memory_with_an_array_that_the_body_writes():
    kept = np.zeros(4, np.float32)

    @ag.function
    def f(a):
        kept[0] = 5
        return a * 2

    assert f(np.ones(2, np.float32)).tolist() == f(np.ones(2, np.float32)).tolist() == [2, 2]
    with pytest.raises(TraceError, match="also that of the argument a"):
        f(kept[:2])


def test_the_id_of_an_argument_is_the_callers():
    f, y = ag.function(lambda x: id(x)), X + 1
    assert [f(x) for x in (X, X, y, X)] == [id(X), id(X), id(y), id(X)]


def test_each_call_makes_its_own_objects():
    f = ag.function(lambda: (object(), base := np.zeros(4), base[1::2]))
    (a, _, _), (b, base, view) = f(), f()
    view += 1
    assert a is not b and base.tolist() == [0, 1, 0, 1] and not f()[1].any()


def test_init_scope_stores_real_numbers():
    s = Box()

    @ag.function
    def f(k):
        with ag.init_scope():
            s.k = k

    for k in range(4):
        f(k)
        assert type(s.k) is int


def test_a_key_is_not_kept_alive():
    table, f = {}, ag.function(lambda p: p * table[p])
    table[v := ag.Variable(1.0)] = 2
    assert f(v).item() == f(v).item() == 2
    reference = weakref.ref(v)
    table.clear()
    del v
    gc.collect()
    assert reference() is None


def test_a_function_gets_other_code():
    def f(x, k=2):
        return x * k

    staged = ag.function(f)
    assert staged(X)[0].item() == staged(X)[0].item() == 2
    f.__code__ = (lambda x, k: x * k * 10).__code__
    assert staged(X)[0].item() == staged(X[:1]).item() == 20
    f.__defaults__ = (3,)
    assert staged(X)[0].item() == 30


# The bodies of loops, branches and transforms

BODIES = {
    "scan": lambda f: ag.scan(lambda c, x: (c, f(x)), 0, X)[1],
    "while_loop": lambda f: ag.while_loop(lambda x: x[0] < 2, lambda x: f(x) * 0 + x * 2, X),
    "cond": lambda f: ag.cond(X[0] > 0, f, lambda x: x, X),
    "vmap": lambda f: ag.vmap(f)(X),
}
STORES = {
    "count": "s.t += 1",
    "append": "log.append(1)",
    "tensor": "s.last = x * 2",
    "first step": "x = x * 2 if s.t == 0 else x; s.t = 1",
}


@pytest.mark.parametrize("control", BODIES.values(), ids=BODIES)
@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
@pytest.mark.parametrize("where", ["eager", "staged", "local to the staged function"])
def test_a_store_in_a_body_is_refused(control, store, where):
    space, make = {"Box": Box, "control": control}, "s, log = Box(t=0), []"
    local = make if where.startswith("local") else ""
    source = f"{make}\ndef f():\n {local}\n def body(x):\n  {store}; return x\n return control(body)"
    exec(compile(source, "user.py", "exec"), space)
    with pytest.raises(TraceError, match=r"changes (s\.|log).*user\.py:5.*ag\.Variable"):
        space["f"]() if where == "eager" else ag.function(space["f"])()
    assert vars(space["s"]) == {"t": 0} and space["log"] == []


@pytest.mark.parametrize("control", ["scan", "vmap"])
@both_ways
def test_a_body_that_surely_runs_may_set_a_flag_or_fill_a_cache(control, stage):
    s = Box(ran=False, k=None)

    def body(x):
        s.ran, scratch = True, []
        if s.k is None:
            s.k = math.sqrt(4)
        scratch.append(x)
        return scratch[0] * s.k

    assert stage(lambda: BODIES[control](body))().tolist() == [2, 4] and vars(s) == {"ran": True, "k": 2}


@pytest.mark.parametrize("control", BODIES.values(), ids=BODIES)
def test_any_body_may_restore_a_flag_or_read_a_cached_property(control):
    class Model:
        k = functools.cached_property(lambda self: 2.0)

    s = Model()
    s.is_on = False

    def body(x):
        old, s.is_on = s.is_on, True
        y = x * s.k * s.is_on
        s.is_on = old
        return y

    assert control(body).tolist() == [2, 4] and not s.is_on


def test_a_store_to_what_a_body_is_passed_is_refused():
    def count(x, state):
        state["n"] += 1
        return x

    for call in lambda s: ag.vmap(count, (0, None))(X, s), lambda s: ag.cond(True, count, count, X, s):
        with pytest.raises(TraceError, match=r"changes .*\['n'\]"):
            call({"n": 0})


def test_a_checkpoint_carries_its_stores():
    log = []

    def f(x):
        ag.checkpoint(lambda y: log.append(y * y))(x)
        return log[-1].sum()

    assert ag.grad(f)(X).tolist() == [2, 4] and [x.tolist() for x in log] == [[1, 4]]


@pytest.mark.parametrize("handler", ["IndexError", "(KeyError, LookupError)", "Exception", ""])
def test_an_error_that_the_body_would_catch_is_refused(handler):
    space = {}
    source = "def take(x, i):\n return x[i]\ndef f(x, i):\n try: return take(x, i)\n"
    source += f" except {handler}: return x[0]"
    exec(compile(source, "user.py", "exec"), space)
    with pytest.raises(TraceError, match=r"would catch the IndexError.*user\.py:2.*ag\.where"):
        ag.function(space["f"])(X, ag.asarray(5))
    assert [ag.function(space["f"])(X, i).item() for i in (1, 5)] == [2, 1]


def test_a_handler_that_would_not_swallow_the_error_is_no_obstacle():
    @ag.function
    def f(x, i):
        try:
            with contextlib.suppress(KeyError):
                return x[i]
        except IndexError as error:
            raise ValueError("no such row") from error
        except OSError:
            return None
        finally:
            abs(1)

    assert f(X, ag.asarray(1)).item() == 2

    def suppressing(x, i):
        with contextlib.suppress(IndexError):
            return x[i]

    with pytest.raises(TraceError, match="would catch"):
        ag.function(suppressing)(X, ag.asarray(1))


def test_an_index_that_changes_is_caught_as_python_would():
    def f(x, i):
        try:
            return x[i]
        except IndexError:
            return x[0] * 0

    staged = ag.function(f)
    assert [staged(X, i).item() for i in (0, 1, 2, -1, 1, 7)] == [1, 2, 0, 2, 2, 0]
