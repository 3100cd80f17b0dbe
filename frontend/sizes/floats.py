"""Floats that a saved function computes from its sizes, such as `n**-0.5`. A file has no Python to do it.

Each is a `Formula`, which becomes float64 ops. Python raises where an op gives an infinity or a NaN, so a
formula is made only if the range of its operands shows that it has a finite value for every size.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from agog.ir import TensorType, Value, ops
from agog.ir.dtypes import f64
from agog.ir.sizes import Size, Symbols
from agog.ir.sizes.symbols import LARGEST, bounds_of

MAX_OPS = 200  # in one formula

# By the Python expression or the function's name: the op, and a function that is monotonic in each operand.
_OPS: dict[str, tuple[str, Callable[..., float]]] = {
    "{} + {}": ("add", operator.add),
    "{} - {}": ("subtract", operator.sub),
    "{} * {}": ("multiply", operator.mul),
    "{} / {}": ("divide", operator.truediv),
    "-{}": ("negative", operator.neg),
    "min": ("minimum", min),
    "max": ("maximum", max),
    **dict.fromkeys(["{} ** {}", "pow", "power"], ("power", math.pow)),
    **dict.fromkeys(["+{}", "float", "float64"], ("", float)),
    **{x: (x, getattr(math, x)) for x in ("sqrt", "exp", "log", "log2", "log10", "log1p", "tanh", "atan")},
}


class SavedSymbols(Symbols):
    """The symbols of a saved function. With no prologue, any use that its graph cannot compute pins one."""


class Formula(NamedTuple):
    """An op on numbers, sizes and formulas, the range of its value, and how many ops it takes in all."""

    op: str
    operands: tuple[Any, ...]
    low: float
    high: float
    cost: int

    def emit(self) -> Value:
        scalar = TensorType(f64, ())
        values = [
            x.emit() if type(x) is Formula else ops.constant(type=scalar, value=x) for x in self.operands
        ]
        result: Value = getattr(ops, self.op)(*values) if self.op else values[0]
        return result

    def pin(self) -> None:
        for x in self.operands:
            if type(x) is Formula:
                x.pin()
            elif type(x) is Size:
                int(x)


def formula_for(expression: str, operands: Sequence[Any]) -> Formula | None:
    """The formula for an expression of `HostProgram.record` that gave a float, or None if there is none."""
    may_be_int = expression == "{} ** {}" or operands[0] is pow
    if expression.startswith("{}("):
        expression, operands = getattr(operands[0], "__name__", ""), operands[1:]
    are_known = all(type(x) in (Formula, Size, int, float, np.float64) for x in operands)
    if expression not in _OPS or not are_known:
        return None
    op, function = _OPS[expression]
    if op in ("minimum", "maximum") and (len(operands) != 2 or {Size, int} & set(map(type, operands))):
        return None  # It would give an int for some sizes.
    if may_be_int and all(type(x) in (Size, int) for x in operands) and not operands[1] < 0:
        return None  # So would this.
    if op == "log" and len(operands) == 2:
        logs = [formula_for("{}({})", (math.log, x)) for x in operands]
        return formula_for("{} / {}", logs)
    critical = operands[-1] if op == "divide" else operands[0]
    if type(critical) is Size and op in ("divide", "power", "sqrt", "log", "log2", "log10"):
        critical.is_at_most(-1)  # These guards keep it on one side of the poles.
        critical.is_at_most(int(op.startswith("log")))
    ranges = list(map(_range, operands))
    if (op == "divide" and ranges[1][0] <= 0 <= ranges[1][1]) or (op == "power" and ranges[0][0] < 0):
        return None
    try:
        corners = [function(*corner) for corner in itertools.product(*ranges)]
    except (ArithmeticError, ValueError):
        return None
    cost = 1 + sum(x.cost for x in operands if type(x) is Formula)
    if cost > MAX_OPS or not all(map(math.isfinite, corners)):
        return None
    kept = tuple([x if type(x) in (Formula, Size) else float(x) for x in operands])
    return Formula(op, kept, min(corners), max(corners), cost)


def _range(x: Any) -> tuple[float, float]:
    if type(x) is Formula:
        return x.low, x.high
    if type(x) is not Size:
        return float(x), float(x)
    low, high = bounds_of(x)
    return float(max(low, -LARGEST)), float(min(high, LARGEST))
