"""The StableHLO rule of `ag.special`, which runs the algorithms of `agog.ir.special` on whole tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from agog.ir import ops
from agog.ir.primitive import Primitive
from agog.ir.special.arithmetic import Arithmetic, Orders, Raws
from agog.ir.special.table import evaluate
from agog.ir.types import TensorType
from agog.passes.stablehlo import elementwise, functions, reductions
from agog.passes.stablehlo.builder import HloValue, Rules, constant, repeat_while

_OTHERS = elementwise.RULES | functions.RULES


class _Exporting(Arithmetic):
    def apply(self, primitive: Primitive, *operands: HloValue, **attrs: Any) -> Any:
        return _OTHERS[primitive](*operands, **attrs)

    def constant(self, number: float) -> HloValue:
        return constant(TensorType(self.dtype, self.like.shape), number)

    def repeat(self, step: Callable[..., Raws], state: Raws) -> Raws:
        axes = tuple(range(len(self.like.shape)))
        return repeat_while(lambda mask, *_: reductions.any_of(mask, axes), step, state)


def _special(*operands: HloValue, name: str, orders: Orders) -> HloValue:
    result: HloValue = evaluate(_Exporting, operands[0].dtype, operands, name, orders)
    return result


RULES: Rules = {ops.special: _special}
