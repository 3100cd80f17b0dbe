"""Generates Python functions that use all kinds of state, and code that disturbs it between calls."""

import random
import textwrap

SETUP = """
import collections, dataclasses, math
import numpy as np
import agog as ag

class Box:
    rate = 0.5
    def __init__(self):
        self.n, self.k, self.m, self.on, self.log = 0, 1.5, None, True, []
    @property
    def twice(self):
        return self.n * 2
    def bump(self, by):
        self.n += by
        return self.n

@dataclasses.dataclass
class Data:
    n: int = 1
    k: float = 0.25
    m: object = None
    on: bool = False
    log: list = dataclasses.field(default_factory=list)

def table():
    return {"n": 2, "k": 0.5, "m": None, "on": False, "log": []}

a, b, d, row = Box(), Box(), table(), [3, 0.75, None, True, []]
p, q, e = Box(), Data(), table()  # These are passed.
n, k, m, on, log = 0, 2.0, None, True, []
window, seen, counts = collections.deque(maxlen=2), set(), collections.Counter()
pair, rates = (0, 0.5), [0.1, 0.2, 0.4]
array, v, rate = np.zeros(2, np.float32), ag.Variable([0.0, 0.0]), 0.5
"""

FIELDS = "n", "k", "m", "on", "log"  # an int, a float, a tensor or None, a flag and a list


class Generator:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self._pick = self._random.choice
        # A program keeps to a few holders, so that its statements meet.
        holders = [
            "a.{}",
            "b.{}",
            "p.{}",
            "q.{}",
            "d['{}']",
            "e['{}']",
            "{}",
            "cell_{}",
            "row",
            "vars(a)['{}']",
        ]
        self._holders = self._random.sample(holders, 3)

    def _one_of(self, *templates):
        """A template, with each `{kind}` in it filled by the method of that name."""
        generator = self

        class Parts(dict):
            def __missing__(self, kind):
                return generator.place(kind) if kind in FIELDS else getattr(generator, kind)()

        self._depth = getattr(self, "_depth", 0) + 1
        try:
            return self._pick(templates[:3] if self._depth > 3 else templates).format_map(Parts())
        finally:
            self._depth -= 1

    def place(self, field):
        holder = self._pick(self._holders)
        return f"row[{FIELDS.index(field) - self._pick([0, 5])}]" if holder == "row" else holder.format(field)

    def integer(self):
        return self._one_of(
            *("{n}", "{n}", "2", "({integer} + {integer})", "({integer} * 3 % 7)", "len({log})", "a.twice"),
            *(
                "b.bump(1)",
                "min({integer}, 4)",
                "int({number})",
                "counts['x']",
                "len(seen)",
                "d.get('new', 1)",
            ),
            *("({integer} if {test} else 1)", "sum([{n}, {n}])", "getattr(p, 'n')", "-{integer} // 2"),
            *(
                "sum(y for y in row if type(y) is int)",
                "dict(e)['n']",
                "[*d.values()][0]",
                "pair[0]",
                "row[:2][0]",
            ),
        )

    def number(self):
        return self._one_of(
            *("{k}", "rate", "{n}", "({number} * 0.5 + {number})", "(1 - 0.9 ** abs({integer}))", "Box.rate"),
            *("math.cos({number})", "({integer} / 4)", "max({number}, 1.0)", "a.rate", "float(array[0])"),
            *("rates[{integer} % 3]", "max(rates)", "pair[1]", "dataclasses.replace(q, on=True).k"),
        )

    def tensor(self):
        return self._one_of(
            *(
                "x",
                "(x * {number})",
                "(x + v)",
                "({tensor} + {tensor})",
                "({tensor} * {number})",
                "(x + array)",
            ),
            *("tensor_in({m})", "tensor_in({m})", "ag.maximum({tensor}, {integer})", "last_of({log})"),
            *("sum(window, x)", "ag.grad(lambda y: (y * {tensor}).sum())(x)", "helper(x)"),
            *("(lambda k: ag.scan(lambda c, y: (c * k + y, None), x, x)[0])({number})", "(x * array[::-1])"),
            *("ag.vmap(lambda y: y * a.k)({tensor})", "ag.checkpoint(helper)(x)", "(x * (array + 1))"),
        )

    def test(self):
        return self._one_of(
            *(
                "{on}",
                "{m} is None",
                "{integer} % 3 == 0",
                "{number} > 1",
                "not {test}",
                "({test} and {test})",
            ),
            *(
                "bool({log})",
                "a is b",
                "p is a",
                "1 in seen",
                "'new' in d",
                "hasattr(a, 'new')",
                "{log} is {log}",
            ),
        )

    def statement(self):
        return self._one_of(
            *(
                "{n} += 1",
                "{m} = {tensor}",
                "{on} = {test}",
                "{n} = {integer}",
                "{k} = {number}",
                "{k} *= 0.5",
            ),
            *("{m} = {m} = {tensor}", "{m} = {m}", "{m} = None", "{on} = False", "{n} = 0", "{log} = {log}"),
            *("{log}.append({tensor})", "{log}.append({tensor})", "{log}.clear()", "{log} = [{tensor}]"),
            *("del {log}[:-1]", "{log} += [{tensor}]", "window.append({tensor})", "seen.add({integer} % 2)"),
            *(
                "counts['x'] += 1",
                "d['new'] = {integer}",
                "d.pop('new', None)",
                "d.setdefault('new', {integer})",
            ),
            *("a.new = {number}", "setattr(b, 'n', {integer})", "Box.rate = {number}", "array[1] = {number}"),
            *("v.assign_add({tensor})", "x = {tensor}", "x = {tensor}", "e.update(n={integer})"),
            *(
                "pair = pair[0] + 1, {number}",
                "for i, y in enumerate(rates): rates[i] = y * 0.5",
                "rates.reverse()",
            ),
            *(
                "rates[{integer} % 3] = {number}",
                "array[{integer} % 2] += 1",
                "a, b = b, a",
                "{log}[:] = {log}[-1:]",
            ),
            *(
                "try: d['new'] += 1\nexcept KeyError: pass",
                "try: del a.new\nexcept AttributeError: a.new = 1",
            ),
            *("if {test}:\n{block}", "if {test}:\n{block}\nelse:\n{block}", "for _ in range(2):\n{block}"),
        )

    def block(self):
        return textwrap.indent("\n".join(self.statement() for _ in range(self._random.randint(1, 2))), "    ")

    def source(self):
        """It defines `f(x, p, q, e, rate)`, `helper`, which `f` may call, and `cells()`."""
        cells = ", ".join(f"cell_{name}" for name in FIELDS)
        names = f"global a, b, pair, {', '.join(FIELDS)}\nnonlocal {cells}"
        body = "\n".join([names, *(self.statement() for _ in range(self._random.randint(1, 5)))])
        result = self._one_of("{tensor}", "{tensor}, {number}", "{m}, [{tensor}, {test}]", "{log}, {integer}")
        inner = f"def f(x, p, q, e, rate):\n{textwrap.indent(body, '    ')}\n    return {result}"
        helper = (
            f"def helper(x):\n{textwrap.indent(names, '    ')}\n    {self.place('n')} += 1\n    return -x"
        )
        return (
            f"{SETUP}\ndef tensor_in(m):\n    return ag.ones(2) if m is None else m\n"
            "def last_of(log):\n    return log[-1] if log else ag.zeros(2)\n"
            f"def make():\n    {cells} = 1, 1.0, None, False, []\n"
            f"{textwrap.indent(inner, '    ')}\n{textwrap.indent(helper, '    ')}\n"
            f"    return f, helper, lambda: ({cells})\n"
            "f, helper, cells = make()\n"
        )

    def disturbance(self):
        """A statement to run between two calls."""
        holders = self._holders
        self._holders = [x for x in holders if x != "cell_{}"]
        try:
            return self._one_of(
                *(
                    "pass",
                    "pass",
                    "pass",
                    "rate *= 0.9",
                    "rate *= 0.9",
                    "{n} = 0",
                    "{on} = not {on}",
                    "{k} += 1",
                ),
                *(
                    "{m} = None",
                    "{m} = ag.ones(2) * 3",
                    "{log} = []",
                    "{log}.append(ag.ones(2))",
                    "{log} = {log}",
                ),
                *(
                    "b = a",
                    "p = a",
                    "b = Box()",
                    "p = Box()",
                    "q = Data()",
                    "e = d",
                    "e = table()",
                    "array[0] += 1",
                ),
                *("{m} = {m}", "seen.clear()", "Box.rate = 0.25", "a.rate = 2.0", "rates[1] += 1"),
            )
        finally:
            self._holders = holders
