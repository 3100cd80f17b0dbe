"""Runs the algorithms of `agog.ir.special` on builder values, and so emits their code.

Loops and branches go by the vector: a loop ends with the last of its lanes, and a branch that no lane takes
is skipped.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from agog.backend.builder import Value
from agog.backend.builder.function import Local
from agog.ir.primitive import Primitive
from agog.ir.special.arithmetic import Arithmetic, Orders, Raws
from agog.ir.special.table import evaluate


def _locals(values: Raws) -> list[Local]:
    return [x.k.local(x.dtype, x, x.lanes) for x in values]


def _read(variables: Sequence[Local]) -> list[Value]:
    return [each.value for each in variables]


def _write(variables: Sequence[Local], values: Raws) -> None:
    for each, x in zip(variables, values, strict=True):
        each.value = x


def emit_special(
    rules: Mapping[Primitive, Callable[..., Value]], operands: Sequence[Value], name: str, orders: Orders
) -> Value:
    """The code of `ag.special`, given the `rules` of the other primitives."""
    k, lanes = operands[0].k, max(x.lanes for x in operands)

    class Emitting(Arithmetic):
        def apply(self, primitive: Primitive, *operands: Value, **attrs: Any) -> Value:
            return rules[primitive](*operands, **attrs)

        def constant(self, number: float) -> Value:
            return k.constant(self.dtype, number, lanes)

        def muladd(self, x: Value, factor: Value, addend: Value) -> Value:
            return x.muladd(factor, addend)

        def product_error(self, x: Value, y: Value) -> Any:
            return x.fma(y, -(x * y)) if k.machine.has_fma else super().product_error(x, y)

        def where(self, mask: Value, compute: Callable[[], Raws], otherwise: Raws) -> Raws:
            results = _locals(otherwise)
            with k.when(mask.any()):
                _write(results, super().where(mask, compute, otherwise))
            return _read(results)

        def repeat(self, step: Callable[..., Raws], state: Raws) -> Raws:
            variables = _locals(state)
            with k.repeat() as loop:
                loop.leave_if(~variables[0].value.any())
                _write(variables, step(*_read(variables)))
            return _read(variables)

    result: Value = evaluate(Emitting, operands[0].dtype, [x.splat(lanes) for x in operands], name, orders)
    return result
