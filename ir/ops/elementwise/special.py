"""`ag.special`, one op for all the special functions whose algorithms are in `ir/special/`."""

from __future__ import annotations

from typing import Any

import numpy as np

from agog.ir import attributes as attr
from agog.ir.dtypes import BY_NAME
from agog.ir.errors import require
from agog.ir.graph import Operation, Value
from agog.ir.primitive import Kind, Primitive
from agog.ir.types import TensorType


def _special_type(*operands: TensorType, name: str, orders: tuple[int, ...]) -> TensorType:
    from agog.ir.special.table import ALGORITHMS

    require(name in ALGORITHMS, f"`name` is one of {', '.join(ALGORITHMS)}")
    arity = ALGORITHMS[name].arity
    is_alike = len(operands) == arity and operands.count(operands[0]) == arity
    require(is_alike and operands[0].dtype.is_float, f"needs {arity} float operands of one type")
    require(len(orders) == arity and min(orders) >= 0, "needs an order, from 0 up, for each operand")
    return operands[0]


def _special(*operands: Any, name: str, orders: tuple[int, ...]) -> Any:
    from agog.ir.special.arithmetic import NumPyArithmetic
    from agog.ir.special.table import evaluate

    with np.errstate(all="ignore"):
        return evaluate(NumPyArithmetic, BY_NAME[operands[0].dtype.name], operands, name, orders)


def _next_order(op: Operation, index: int, g: Value) -> Value:
    orders = tuple([order + (at == index) for at, order in enumerate(op.attrs["orders"])])
    return g * special(*op.operands, name=op.attrs["name"], orders=orders)


# A function from `ir/special/table.py`, such as "erfcx", differentiated `orders` times in each operand.
special: Primitive = Primitive(
    "ag.special",
    Kind.ELEMENTWISE,
    _special_type,
    _special,
    _next_order,
    attributes={"name": attr.STRING, "orders": attr.INTEGERS},
)
