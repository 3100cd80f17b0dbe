"""Generates NumPy programs with views, aliases, writes, loops and mixed dtypes, as source text.

Each statement is tried on the arguments of every call, and kept if NumPy takes it. The values stay small
multiples of a power of two, so no result depends on the order of a sum.
"""

import random
import re
import textwrap
import warnings

import numpy as np

PARAMETERS = "a", "b", "c", "v", "idx", "s", "n"
CALLS = range(2)
_DTYPES = "float64", "float64", "float64", "float32", "int64", "int32", "bool", "complex128"
_LAYOUTS = [
    *[np.copy] * 4,
    np.asfortranarray,
    lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    lambda x: x[::-1].copy()[::-1],
]


def arguments(seed, call):
    """Their elements change from call to call, and their types do not."""
    types, rng = random.Random(seed), np.random.default_rng([seed, call])
    arrays = []
    for shape in (
        (4, 4),
        types.choice([(4, 4), (3, 4), (4, 6)]),
        types.choice([(2, 4, 4), (4, 1), (8,)]),
        (4,),
    ):
        dtype, x = np.dtype(types.choice(_DTYPES)), rng.integers(-4, 5, shape)
        x = x > 0 if dtype.kind == "b" else x if dtype.kind == "i" else x / 2
        x = x + 1j * rng.integers(-2, 3, shape) if dtype.kind == "c" else x
        arrays.append(types.choice(_LAYOUTS)(x.astype(dtype)))
    if types.random() < 0.1:
        arrays[1] = arrays[0]
    scalar = types.choice([np.float64, np.float32, float])(rng.integers(-4, 5) / 2)
    return [*arrays, rng.permutation(4)[:3], scalar, int(rng.integers(1, 4))]


def _is_exact(x):
    parts = np.array([np.real(x), np.imag(x)], float)
    return np.size(x) < 200 and np.all(abs(parts) < 500) and np.all(parts * 16 % 1 == 0)


def _types_of(values):
    return [(type(x), np.result_type(x), np.shape(x)) for x in values.values()]


class _Generator:
    def __init__(self, seed):
        self.seed, self.random, self.lines, self.counters = seed, random.Random(seed), [], []
        self.values = self.run([])

    def run(self, lines):
        """The variables after these lines, in the last call."""
        for call in CALLS:
            values = dict(zip(PARAMETERS, arguments(self.seed, call), strict=True))
            exec("\n".join(lines), {"np": np}, values)
            if not all(map(_is_exact, values.values())):
                raise ValueError
        return {name: x for name, x in values.items() if name not in ("i", "j", "row")}

    def value(self, text):
        return eval(text, {"np": np, "i": 1, "j": 1}, self.values)

    def pick(self, *choices):
        chosen = self.random.choice(choices)
        return chosen() if callable(chosen) else chosen

    def real(self, x):
        """agog does not order complex numbers."""
        return f"({x}).real" if np.iscomplexobj(self.value(x)) else x

    def name(self):
        return self.pick(*(k for k, x in self.values.items() if type(x) is np.ndarray and k != "idx"))

    def position(self):
        return self.pick("0", "1", "-1", "2", "n", "idx[0]", *self.counters * 4)

    def part(self):
        slices = ":", ":", "1:", ":-1", "::2", "::-1", "1:3", "-2::-1", "3:0:-2", "2:"
        return self.pick(
            *slices, *[self.position] * 4, lambda: self.pick(":@", "@:").replace("@", self.position())
        )

    def indexed(self, x):
        parts = [self.part() for _ in range(self.random.randint(1, max(1, np.ndim(self.value(x)))))]
        if self.random.random() < 0.15:
            parts.insert(self.random.randint(0, len(parts)), self.pick("None", "..."))
        return f"{x}[{', '.join(parts)}]"

    def view(self):
        x = self.name()
        for _ in range(self.pick(0, 1, 1, 1, 2, 3)):
            others = "@.T", "@.T", "@.reshape(-1)", "@.reshape(2, -1)", "@.ravel()", "np.flip(@)", "@.real"
            rare = "@.swapaxes(0, -1)", "np.asarray(@)", "np.atleast_2d(@)", "@.squeeze()", "@.view()"
            x = self.pick(
                self.indexed(x), self.indexed(x), self.pick(*others, self.pick(*rare)).replace("@", x)
            )
        return x

    def selected(self):
        x = self.view()
        keys = (
            "idx",
            "idx, idx",
            "..., idx",
            "[2, 0]",
            "idx[:, None], idx",
            f"{self.real(x)} > 0",
            f"{x} != {self.number()}",
        )
        return f"{x}[{self.pick(*keys)}]"

    def element(self):
        x = self.name()
        return f"{x}[{', '.join(self.position() for _ in range(self.value(x).ndim)) or '()'}]"

    def number(self):
        scalars = [name for name, x in self.values.items() if np.isscalar(x)]
        constants = "1", "2", "-1", "0.5", "True", "np.float32(2)", "np.int8(3)"
        return self.pick(*constants, *scalars, *self.counters, *[self.element] * 4)

    def like(self, x, depth=1):
        """An operand that broadcasts to the shape of `x`."""
        shape = np.shape(self.value(x))
        for _ in range(12 * self.pick(0, 1, 1, 1, 1)):
            try:
                found = self.pick(self.view, lambda: self.expression(depth))
                if np.broadcast_shapes(np.shape(self.value(found)), shape) == shape:
                    return found
            except (ValueError, IndexError, TypeError, AttributeError):
                pass
        return self.pick(self.number, f"{x}[::-1]" if shape else x)

    def expression(self, depth=2):
        x = self.pick(self.view, self.view, self.view, self.element, self.selected)
        x = self.expression(depth - 1) if depth > 1 and self.random.random() < 0.3 else x
        binary = "(@ + #)", "(# - @)", "(@ * #)", "(@ < #)", "np.maximum(@, #)", "np.where(@ > 0, #, 1)"
        unary = (
            "(-@)",
            "abs(@)",
            "(@ // 2)",
            "(@ % 3)",
            "(@ / 2)",
            "@.copy()",
            "@.sum()",
            "@.sum(0)",
            "@.max(-1)",
        )
        others = "np.cumsum(@)", "np.roll(@, 1)", "np.stack([@, @])", "np.dot(@, v)", "np.clip(@, -1, 1)"
        casts = "@.astype(np.float32)", "@.astype(int)", "np.array(@)", "np.zeros_like(@)", "@.flatten()"
        form = self.pick(*binary * 3, *unary, *others, *casts)
        y = self.like(x, depth - 1) if depth and "#" in form else self.number()
        x, y = map(self.real, (x, y)) if re.search("[<>]|max|clip", form) else (x, y)
        return form.replace("@", x).replace("#", y)

    def fresh(self):
        return self.pick(
            "np.zeros((4, 4))", "np.ones(4, np.float32)", "np.arange(8)", "np.eye(4)", "np.zeros(4)"
        )

    def binding(self):
        value = self.pick(self.view, self.view, self.expression, self.expression, self.fresh, self.element)
        return f"x{self.random.randrange(5)} = {value}"

    def write(self):
        x = self.pick(self.view, self.view, self.name, self.element, self.selected)
        y, target = self.like(x), x if x.endswith("]") or x.isidentifier() else f"{x}[...]"
        is_masked = re.search("[>!]", x)  # NumPy does not guard such a store against overlap.
        y = f"np.copy({y})" if is_masked and np.ndim(self.value(y)) else y
        return self.pick(
            *[f"{target} = {y}" if x.endswith("]") else f"{x}[...] = {y}"] * 4,
            *[f"{target} {self.pick('+', '+', '-', '*')}= {y}"] * 4,
            lambda: f"np.{self.pick('add', 'multiply', 'subtract')}({y}, {self.like(x)}, out={x})",
            self.pick(f"np.copyto({x}, {y})", f"{x}.fill({self.number()})", f"np.add.at({x}, [0, 1, 0], 1)"),
        )

    def update(self):
        name = self.pick(*(name for name in self.values if name not in ("idx", "n")))
        return self.pick(f"{name} += {self.like(name)}", f"{name} = {name} + {self.like(name)}")

    def block(self, header, counter=None):
        self.counters += [counter] * bool(counter)
        choices = [*[self.write] * 5, self.update, self.branch, *[self.loop] * (len(self.counters) < 2)]
        body = [self.tried(lambda: self.pick(*choices)) for _ in range(self.pick(1, 1, 2))]
        self.counters = self.counters[: len(self.counters) - bool(counter)]
        return f"{header}:\n{textwrap.indent(chr(10).join(body), '    ')}"

    def loop(self):
        at = "ij"[len(self.counters)]
        return self.pick(
            lambda: self.block(f"for {at} in range({self.pick('3', '1, 4', 'idx[1]', '3, 0, -1', 'n')})", at),
            lambda: self.block(f"for {at} in idx", at),
            lambda: self.block(f"for {at} in range(70)", f"{at} % 4"),
            lambda: f"for row in {self.view()}:\n    row += {self.number()}",
        )

    def branch(self):
        return self.block(f"if {self.real(self.element())} > 0")

    def tried(self, make, keeps=False):
        counters = self.counters.copy()
        for _ in range(100):
            try:
                line = make()
                values = self.run([*self.lines, "i = j = 1", line])
                if not keeps and _types_of(values) != _types_of(self.values):
                    raise TypeError  # A variable has one type where paths join.
            except (ValueError, IndexError, TypeError, AttributeError, OverflowError, Warning):
                self.counters = counters.copy()
                continue
            self.values = values if keeps else self.values
            return line
        return "pass"


def program(seed):
    """The text of a function `f` of the `PARAMETERS`, which returns all its variables."""
    made = _Generator(seed)
    choices = [*[made.binding] * 4, *[made.write] * 5, made.update, made.loop, made.loop, made.branch]
    with warnings.catch_warnings(action="error"):
        for _ in range(made.random.randint(3, 9)):
            made.lines.append(made.tried(lambda: made.pick(*choices), keeps=True))
    body = "\n".join([*made.lines, f"return {', '.join(made.values)}"])
    return f"def f({', '.join(PARAMETERS)}):\n{textwrap.indent(body, '    ')}\n"
