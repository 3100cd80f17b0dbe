"""Random loop nests that read and update slices of run-time length, as Python source."""

import random

import agog as ag

N = 6


class Generator:
    """Writes `program(x, y, A, s, p, k)`. Its loops carry x, y, the matrix A and the scalar s."""

    def __init__(self, seed):
        self._random, self._count = random.Random(seed), 0

    def _pick(self, *choices):
        choice = self._random.choice(choices)
        return choice() if callable(choice) else choice

    def _index(self, indices):
        return self._pick(*indices, *indices, f"p[{indices[-1]}]", "0", "-1")

    def _bound(self, indices):
        i = self._pick(*indices)
        return self._pick(i, i, f"{i} + 1", f"{i} - 2", f"-{i}", f"2 * {i}", f"p[{i}]", "k", f"{i} + k")

    def _selection(self, indices):
        """Some ways to index an axis, which all give the same length."""
        a, b, i = self._bound(indices), self._bound(indices), self._pick(*indices)
        plain = self._pick(f":{a}", f"{a}:", f"{a}:{b}", f"{a}:{a} + 3", f"{a}::2", f"{a}:{b}:-1", f"{a}::-2")
        return self._pick(
            [plain],
            [plain],
            [plain, f"p[{plain}]"],
            [f":{i}", f"1:{i} + 1", f"{N} - {i}:"],
            [f"p > {a}"],
            [self._pick("x > 0.1", "y < 0.2")],
        )

    def _vector(self, indices, ways, depth=2):
        def part():
            return self._vector(indices, ways, depth - 1)

        at, row = self._pick(*ways), self._index(indices)
        leaves = f"x[{at}]", f"y[{at}]", f"A[{row}, {at}]", f"A[{at}, {row}]", f"A[{row}][{at}]"
        if not depth:
            return self._pick(*leaves)
        other = self._selection(indices)
        return self._pick(
            *leaves[:2],
            lambda: f"({part()} {self._pick('+', '-', '*')} {part()})",
            lambda: f"ag.sin({part()} * {self._scalar(indices, depth - 1)})",
            lambda: f"ag.log(abs({part()}) + 1) / ag.sqrt(ag.exp({part()}))",
            lambda: f"ag.where({part()} > 0.3, {part()}, s)",
            lambda: f"{part()}[::-1]",
            lambda: f"ag.{self._pick('cumsum', 'nn.softmax', 'sort')}({part()})",
            lambda: f"(A[{at}][:, {other[0]}] @ {self._vector(indices, other, depth - 1)})",
            lambda: f"({self._vector(indices, other, depth - 1)} @ A[{other[0]}][:, {at}])",
        )

    def _scalar(self, indices, depth=2):
        def part():
            return self._vector(indices, ways, depth - 1)

        ways = self._selection(indices)
        if not depth:
            return self._pick("s", f"x[{self._index(indices)}]")
        return self._pick(
            lambda: f"ag.sum({part()})",
            lambda: f"({part()} @ {part()})",
            lambda: f"ag.prod(ag.cos({part()}))",
            lambda: f"ag.max(ag.concat([{part()}, y[:1]]))",
            lambda: f"ag.sum({part()}) / ({part()}.shape[0] + 1)",
        )

    def _statement(self, indices):
        ways, other = self._selection(indices), self._selection(indices)
        at, row, how = self._pick(*ways), self._index(indices), self._pick("set", "add")
        name, value = self._pick("x", "y"), f"ag.tanh({self._vector(indices, ways)})"
        a, b = self._bound(indices), self._bound(indices)
        left, right = self._vector(indices, [f"{a}:"], 1), self._vector(indices, [f":{b}"], 1)
        return self._pick(
            [f"{name} = {name}.at[{at}].{how}({value})"],
            [f"A = A.at[{row}, {at}].{how}({value})"],
            [f"A = A.at[{at}, {row}].{how}({value})"],
            [f"A = A.at[{a}:, :{b}].{how}(ag.tanh(({left})[:, None] * ({right})))"],
            [f"{name} = {name} * 1", f"{name}[{at}] {self._pick('=', '+=', '*=')} {value}"],
            [f"t = {value}", f"x = x.at[{other[0]}].set(s)", f"y = y.at[{at}].add(t)"],
            [f"s = ag.tanh(s + {self._scalar(indices)})"],
        )

    def _block(self, indices, depth):
        lines = []
        for _ in range(self._random.randint(1, 3)):
            kind = self._pick(*["statement"] * 4, *["loop", "branch"] * bool(depth))
            lines += (
                self._statement(indices) if kind == "statement" else self._nested(kind, indices, depth - 1)
            )
        return lines

    def _nested(self, kind, indices, depth):
        self._count += 1
        name, i = f"body{self._count}", f"i{self._count}"
        block = self._block([*indices, i] if kind == "loop" else indices, depth)
        body = ["x, y, A, s = state", *block, "return x, y, A, s"]
        head = f"def {name}({f'{i}, ' * (kind == 'loop')}state):"
        if kind == "loop":
            call = f"ag.fori_loop(0, {indices[-1] if indices else N}, {name}, (x, y, A, s))"
        else:
            call = f"ag.cond({indices[-1]} % 2 == 0, {name}, lambda state: state, (x, y, A, s))"
        return [head, *(f"    {line}" for line in body), f"x, y, A, s = {call}"]

    def source(self):
        lines = [*self._nested("loop", [], 1), "return x, y, A, s"]
        return "\n    ".join(["def program(x, y, A, s, p, k):", *lines])


def random_program(seed):
    """The function, and its source."""
    source, names = Generator(seed).source(), {"ag": ag, "__name__": __name__}
    exec(source, names)
    return names["program"], source
