"""Constant folding and peephole rewrites. No rule may change a result by a single bit, so there is no
fast-math.

To add a rule, write a function under `@rewrite(primitive)` that returns the replacement, or None to decline.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Sequence

import numpy as np

from agog.ir import halves, ops
from agog.ir.graph import Graph, Operation, Value
from agog.ir.interpreter import evaluate
from agog.ir.primitive import Kind, Primitive
from agog.ir.sizes import Size, example_of
from agog.passes.optimize.inline import inline
from agog.passes.rewriting import Rule, rewrite_graph

RULES: dict[Primitive, list[Rule]] = collections.defaultdict(list)

_ON_SIZES = {ops.add: operator.add, ops.subtract: operator.sub}


def rewrite(*primitives: Primitive) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for primitive in primitives:
            RULES[primitive].append(rule)
        return rule

    return register


def fold(graph: Graph) -> Graph:
    """Replace exact operations on constants, and views of constants, by constants.

    Before:

        func () {
          %0 = ag.constant {value = 3.0} : tensor<f32>
          %1 = ag.multiply %0, %0 : tensor<f32>
          return %1
        }

    After this pass and `dce`:

        func () {
          %0 = ag.constant {value = 9.0} : tensor<f32>
          return %0
        }
    """
    return rewrite_graph(graph, _fold)


def simplify(graph: Graph) -> Graph:
    """Fold constants, and apply peephole rewrites that change no bit.

    It removes `stop_gradient` and custom gradient rules, so its result must not be differentiated.

    Before:

        func (%0: tensor<f32>) {
          %1 = ag.constant {value = 1.0} : tensor<f32>
          %2 = ag.multiply %0, %1 : tensor<f32>
          %3 = ag.stop_gradient %2 : tensor<f32>
          %4 = ag.exp %3 : tensor<f32>
          return %4
        }

    After this pass and `dce`:

        func (%0: tensor<f32>) {
          %1 = ag.exp %0 : tensor<f32>
          return %1
        }
    """
    # The gradient of a mean multiplies by a folded 1 / n. That multiplication stays even for n = 1, or else
    # that size would need a kernel of its own.
    quotients: set[Value] = set()

    def rule(op: Operation) -> Value | Sequence[Value] | None:
        has_quotient = not quotients.isdisjoint(op.operands)
        if (folded := _fold(op)) is not None:
            quotients.update([folded] if has_quotient or op.primitive is ops.divide else [])
            return folded
        return None if has_quotient and op.primitive is ops.multiply else _simplify(op)

    return rewrite_graph(graph, rule)


def _fold(op: Operation) -> Value | None:
    if not op.operands or not op.operands[0].made_by(ops.constant):
        return None
    numbers = [ops.constant_value(x) for x in op.operands]
    if op.primitive.kind is Kind.VIEW:
        return ops.constant(type=op.result.type, value=numbers[0])
    if not op.primitive.is_exact or None in numbers or op.result.dtype.is_complex:
        return None
    if Size in map(type, numbers):
        function = _ON_SIZES.get(op.primitive)
        is_small = all(abs(example_of(x)) < 1 << 31 for x in numbers)  # or the op might wrap round
        return ops.constant(type=op.result.type, value=function(*numbers)) if function and is_small else None
    with np.errstate(over="ignore"):
        arrays = [halves.as_numbers(n, x.dtype) for n, x in zip(numbers, op.operands, strict=True)]
    (folded,) = evaluate(op, arrays)
    # Which NaN comes out depends on the machine, so leave that to it.
    if folded != folded and op.primitive is not ops.convert:
        return None
    return ops.constant(type=op.result.type, value=folded.item())


def _simplify(op: Operation) -> Value | Sequence[Value] | None:
    for rule in RULES.get(op.primitive, ()):
        if (replacement := rule(op)) is not None:
            return replacement
    return None


@rewrite(ops.stop_gradient, ops.scale_gradient, ops.custom_gradient, ops.gamma_draw)
def drop_gradient_markers(op: Operation) -> tuple[Value, ...]:
    return op.operands[: len(op.results)]


@rewrite(ops.kink)
def lower_kink(op: Operation) -> Value:
    value, _, where = op.operands
    return ops.select(where, ops.zeros_like(value), value) if op.attrs["of"] == "gradient" else value


@rewrite(ops.tangent_error, ops.no_derivative)
def drop_adaptive_markers(op: Operation) -> Value:
    return ops.zeros_like(op.result)


@rewrite(ops.stand_in)
def drop_stand_in(op: Operation) -> Value:
    return op.operands[1]


@rewrite(ops.cond)
def decide_branch(op: Operation) -> Sequence[Value] | None:
    known = ops.constant_value(op.operands[0])
    if known is None or op.has_effect:  # A plan finds host functions by their order in the traced graph.
        return None
    return inline(op.attrs["if_true" if known else "if_false"], op.operands)


@rewrite(ops.reshape, ops.broadcast, ops.convert)
def drop_no_change(op: Operation) -> Value | None:
    return op.operands[0] if op.operands[0].type == op.result.type else None


@rewrite(ops.reshape)
def merge_reshapes(op: Operation) -> Value | None:
    inner = op.operands[0].made_by(ops.reshape)
    return ops.reshaped(inner.operands[0], op.result.shape) if inner else None


@rewrite(ops.transpose)
def merge_transposes(op: Operation) -> Value | None:
    if inner := op.operands[0].made_by(ops.transpose):
        return ops.transposed(inner.operands[0], [inner.attrs["axes"][axis] for axis in op.attrs["axes"]])
    return None


@rewrite(ops.negative, ops.invert)
def cancel_involution(op: Operation) -> Value | None:
    inner = op.operands[0].made_by(op.primitive)
    return inner.operands[0] if inner else None


@rewrite(ops.multiply)
def drop_factor_of_one(op: Operation) -> Value | None:
    x, y = op.operands
    return x if ops.constant_value(y) == 1 else y if ops.constant_value(x) == 1 else None


@rewrite(ops.select)
def decide_select(op: Operation) -> Value | None:
    condition, x, y = op.operands
    known = ops.constant_value(condition)
    return None if known is None else x if known else y


@rewrite(ops.take_slice)
def drop_whole_slice(op: Operation) -> Value | None:
    return op.operands[0] if _is_whole(op, op.result) else None


@rewrite(ops.update_slice)
def drop_whole_update(op: Operation) -> Value | None:
    return op.operands[1] if _is_whole(op, op.operands[1]) else None


def _is_whole(op: Operation, part: Value) -> bool:
    return part.shape == op.operands[0].shape and all(span.step > 0 for span in op.attrs["spans"])
