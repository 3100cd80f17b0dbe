"""Random Python functions with nested control flow on tensors, as text.

Each is `f(x, n, state)`: a vector of four float64, an int tensor, and an object with attributes. A variable's
letter says what it holds, and each has one type throughout, so that a program is never refused.
"""

import random

FLOATS, INTS = ["a", "b", "state.total", "table['t']"], ["k", "m", "state.count"]

HEAD = """\
def f(x, n, state):
    a, b, k, m = x[0] * 1, x[1] * 1, 1, 2
    v, table, shared = x * 1, {'t': x[2] * 1}, x[3] * 1
    def gain(by):
        nonlocal shared
        if by > 0.3 and by < 0.9:
            shared = ag.tanh(shared + by)
            return by
        return -by
"""


class Writer:
    def __init__(self, seed):
        self.random, self.budget, self.names = random.Random(seed), 14, 0

    def pick(self, *choices):
        return self.random.choice(choices)()

    def integer(self, scope, depth=2):
        """Python's own, but unknown to the trace."""
        if not depth or self.random.random() < 0.4:
            return self.random.choice([*INTS, *scope, *scope, "int(n)", "3"])
        a, b = self.integer(scope, depth - 1), self.integer(scope, depth - 1)
        return self.pick(
            lambda: f"({a} + {b})",
            lambda: f"({a} * {b} % 7)",
            lambda: f"({a} - {b}) // 2",
            lambda: f"min({a}, {b})",
            lambda: f"({a} if {self.test(scope, 0)} else {b})",
        )

    def real(self, scope, depth=2):
        if not depth or self.random.random() < 0.25:
            element = f"{self.random.choice('xv')}[{self.integer(scope, 1)} % 4]"
            return self.random.choice([*FLOATS, "shared", element, element])
        a, b = self.real(scope, depth - 1), self.real(scope, depth - 1)
        return self.pick(
            lambda: f"ag.sin({a} + {b})",
            lambda: f"ag.tanh({a} * {b} + 0.5)",
            lambda: f"({a} / (2 + abs({self.integer(scope, 1)})) + 0.1)",
            lambda: f"max({a}, {b})",
            lambda: f"({a} if {self.test(scope, 0)} else {b})",
            lambda: f"gain({a})",
        )

    def test(self, scope, depth=1):
        if not depth or self.random.random() < 0.5:
            return self.pick(
                lambda: f"{self.real(scope, 0)} > {self.random.uniform(-0.5, 0.8):.3f}",
                lambda: f"{self.integer(scope, 0)} % {self.random.choice([2, 3])} == 0",
                lambda: f"n > {self.random.randrange(4)}",
                lambda: f"-0.431 < {self.real(scope, 0)} <= 0.617",
            )
        a, b = self.test(scope, depth - 1), self.test(scope, depth - 1)
        return self.random.choice([f"({a} and {b})", f"({a} or {b})", f"not ({a})", f"(state.flag and {a})"])

    def simple(self, scope):
        return self.pick(
            lambda: f"{self.random.choice(FLOATS)} = {self.real(scope)}",
            lambda: f"{self.random.choice(FLOATS)} = {self.real(scope)}",
            lambda: f"{self.random.choice(INTS)} = {self.integer(scope)} % 11",
            lambda: f"v[{self.integer(scope, 1)} % 4] = {self.real(scope)}",
            lambda: f"v[{self.integer(scope, 1)} % 4] *= 0.9",
            lambda: f"v = ag.cos(v) * {self.real(scope, 0)}",
            lambda: "a, b = b, a",
        )

    def jump(self, scope, in_loop):
        leave = f"return {self.real(scope, 1)} + v.sum(), {self.integer(scope, 1)}"
        return self.random.choice([leave, *["break", "break", "continue"] * in_loop])

    def block(self, scope, depth, in_loop):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            self.budget -= 1
            if self.budget < 0 or depth == 3 or self.random.random() < 0.3:
                lines.append(self.simple(scope))
            else:
                lines += self.random.choice([self.branch, self.branch, self.loop])(scope, depth + 1, in_loop)
        return lines

    def arm(self, head, scope, depth, in_loop):
        body = self.block(scope, depth, in_loop) + [self.jump(scope, in_loop)] * (self.random.random() < 0.3)
        return [head, *(f"    {line}" for line in body)]

    def branch(self, scope, depth, in_loop):
        lines = self.arm(f"if {self.test(scope)}:", scope, depth, in_loop)
        if self.random.random() < 0.25:
            lines += self.arm(f"elif {self.test(scope)}:", scope, depth, in_loop)
        return lines + (self.arm("else:", scope, depth, in_loop) if self.random.random() < 0.5 else [])

    def loop(self, scope, depth, in_loop):
        self.names += 1
        i, count = f"i{self.names}", self.random.choice(["n", "2", "34", f"{self.integer(scope, 1)} % 5"])
        head = self.pick(
            lambda: [f"for {i} in range({count}):"],
            lambda: [f"for {i} in range({count}, 0, -2):"],
            lambda: [f"for {i}, b in enumerate(x):"],
            lambda: [f"for {i} in (1, 2):"],
            lambda: [f"{i} = 0", f"while {i} < 3 + n and {self.test(scope, 0)}:", f"    {i} += 1"],
            lambda: [f"{i} = 0", "while True:", f"    {i} += 1", f"    if {i} > n:", "        break"],
        )
        lines = [*head, *(f"    {line}" for line in self.block([*scope, i], depth, True))]
        return lines + (self.arm("else:", scope, depth, in_loop) if self.random.random() < 0.25 else [])


def program(seed):
    writer = Writer(seed)
    lines = [*writer.block([], 0, False), *writer.block([], 0, False)]
    lines.append("return a + 2 * b + v @ x + table['t'] + shared + state.total, k + m")
    return HEAD + "".join(f"    {line}\n" for line in lines)
