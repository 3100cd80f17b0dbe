"""The exporter's entry point: translates a graph op by op, and wraps it in a module. The rules for control
flow are here too."""

from __future__ import annotations

import functools
import re
from typing import Any

from agog.ir import Graph, ops
from agog.ir.errors import IRError
from agog.ir.graph import PRIMITIVES
from agog.ir.primitive import Primitive
from agog.passes import control_builders
from agog.passes.analysis.effects import final_values
from agog.passes.complexes import split_complex
from agog.passes.fusion.convolutions import unfold_convolutions
from agog.passes.fusion.sorts import lower_sorts
from agog.passes.lower_vjps import rematerialise_vjps
from agog.passes.optimize.upcast import upcast
from agog.passes.rewriting import everywhere
from agog.passes.stablehlo import elementwise, functions, indexing, linalg, reductions, special, syntax
from agog.passes.stablehlo.builder import (
    Block,
    HloValue,
    HloValues,
    Rules,
    constant,
    count,
    current,
    emit_all,
    region,
    repeat_while,
    writing,
)


def _translate(graph: Graph, arguments: HloValues) -> HloValues:
    values, block = dict(zip(graph.inputs, arguments, strict=True)), current.get()
    outer = block.location
    for op in graph.ops:
        block.location = outer and f" {syntax.location(op.location)}"
        results: HloValue | HloValues
        if any(x.type.size for x in op.results):
            results = RULES[op.primitive](*[values[x] for x in op.operands], **op.attrs)
        else:  # Empty results are made here, so that no rule has to handle them.
            results = [constant(x.type, 0) for x in op.results]
        values.update(zip(op.results, [results] if isinstance(results, HloValue) else results, strict=True))
    block.location = outer
    return [values[x] for x in graph.outputs]


def _call(*operands: HloValue, body: Graph) -> HloValues:
    return _translate(body, operands)


def _cond(*operands: HloValue, if_true: Graph, if_false: Graph) -> HloValues:
    first = region([], lambda: _translate(if_true, operands))
    second = region([], lambda: _translate(if_false, operands))
    return emit_all("if", operands[:1], [x.type for x in if_true.outputs], first, second)


def _while(*operands: HloValue, body: Graph) -> HloValues:
    start, fixed = operands[: len(body.outputs)], operands[len(body.outputs) :]

    def step(*state: HloValue) -> HloValues:
        flag, *rest = _translate(body, [*state, *fixed])
        return flag & state[0], *rest  # The old flag is true, but IREE fails on a body that does not read it.

    return repeat_while(lambda flag, *_: flag, step, start)


def _for(*operands: HloValue, carries: int, reverse: bool, body: Graph) -> HloValues:
    lower, upper, *fixed = operands[carries:]

    def step(at: HloValue, *state: HloValue) -> HloValues:
        index = at - 1 if reverse else at
        return index if reverse else at + 1, *_translate(body, [*state, index, upper, *fixed])

    start = [upper if reverse else lower, *operands[:carries]]
    return repeat_while(lambda at, *_: lower < at if reverse else at < upper, step, start)[1:]


def _scan(*operands: HloValue, carries: int, length: int, reverse: bool, body: Graph) -> HloValues:
    def step(at: HloValue, *state: HloValue) -> HloValues:
        rows = [
            x if x.type == each.type else indexing.line(x, 0, at).reshape(each.shape)
            for x, each in zip(operands[carries:], body.inputs[carries:], strict=True)
        ]
        outputs = _translate(body, [*state[:carries], *rows])
        pairs = zip(state[carries:], outputs[carries:], strict=True)
        return *outputs[:carries], *(indexing.with_line(x, 0, at, y.reshape((1, *y.shape))) for x, y in pairs)

    start = [*operands[:carries], *(constant(ops.stacked(x.type, length), 0) for x in body.outputs[carries:])]
    return count(length, step, start, reverse) if length else start


def _by_formula(primitive: ops.ExtentOp, *operands: HloValue, **attrs: Any) -> HloValues:
    """For an op with run-time lengths, in a graph that has not been through `expand-extents`."""
    types = [x.type for x in operands]
    graph = control_builders.region(types, lambda inputs: [primitive.formula(*inputs, **attrs)])
    return _translate(upcast(split_complex(graph)), operands)


def _lowered(primitive: Primitive, *operands: HloValue, **attrs: Any) -> HloValues:
    """For an op that a pass rewrites as simpler ones: run that pass on it alone, and translate the result."""
    graph = control_builders.region([x.type for x in operands], lambda inputs: [primitive(*inputs, **attrs)])
    return _translate(upcast(lower_sorts(unfold_convolutions(graph))), operands)


RULES: Rules = {
    **elementwise.RULES,
    **functions.RULES,
    **special.RULES,
    **indexing.RULES,
    **reductions.RULES,
    **linalg.RULES,
    **{x: functools.partial(_by_formula, x) for x in PRIMITIVES.values() if isinstance(x, ops.ExtentOp)},
    **{x: functools.partial(_lowered, x) for x in PRIMITIVES.values() if isinstance(x, ops.Convolution)},
    **{x: functools.partial(_lowered, x) for x in (ops.true_first, ops.argsort_uniform)},
    ops.call: _call,
    ops.checkpoint: _call,
    ops.cond: _cond,
    ops.while_loop: _while,
    ops.for_loop: _for,
    ops.scan: _scan,
    ops.assign: lambda variable, value: value,
    ops.stand_in: lambda variable, value: value,
    ops.tangent_error: lambda error, *_: constant(error.type, 0),
    ops.no_derivative: lambda x, where, order, message: constant(x.type, 0),
    ops.gamma_draw: lambda x, a, boost: x,
    ops.stop_gradient: lambda x: x,
    ops.scale_gradient: lambda x, factor: x,
    ops.kink: lambda value, x, where, of: where.select(0, value) if of == "gradient" else value,
    ops.custom_gradient: lambda *operands, count, arity, rule: operands[:count],
}

UNEXPORTABLE: dict[Primitive, str] = {
    ops.host_call: "it runs Python. Trace the function without ag.debug's print, callback and check_numerics",
    ops.external: "it stands for a tensor that is no input of the graph",
    **{x: "NumPy computes it, on the host" for x in PRIMITIVES.values() if isinstance(x, ops.HostFallback)},
    **dict.fromkeys(ops.FOURIER_TRANSFORMS, "there is no rule for Fourier transforms"),
    **{x: "it needs the other ranks, over MPI" for x in PRIMITIVES.values() if isinstance(x, ops.Collective)},
}


def to_stablehlo(graph: Graph, *, locations: bool = False) -> str:
    """The module for an optimized graph. Its `@main` takes the graph's inputs, and gives the graph's outputs
    and then the last value of each input that the graph writes."""
    graph = rematerialise_vjps(graph)
    for op in ops.all_ops(graph):
        if op.primitive not in RULES:
            reason = UNEXPORTABLE.get(op.primitive, "there is no rule for it")
            raise IRError(f"{op.location}: {op.name} cannot be exported to StableHLO: {reason}")
    graph = everywhere(upcast)(split_complex(graph))
    written = dict(sorted(final_values(graph).items()))
    inputs = [HloValue(f"%arg{at}", x.type) for at, x in enumerate(graph.inputs)]
    with writing(Block(location=" loc(unknown)" if locations else "")) as block:
        outputs = _translate(graph.with_ops(graph.ops, [*graph.outputs, *written.values()]), inputs)
        emit_all("func.return", outputs, [])
    parameters = [f"{x.name}: {syntax.tensor(x.type)}" for x in inputs]
    # With `tf.aliasing_output`, IREE would overwrite the argument before other results have read it.
    for number, at in enumerate(written, len(graph.outputs)):
        parameters[at] += f" {{agog.replaced_by = {number} : i32, jax.buffer_donor = true}}"
    name = re.sub(r"\W|^(?=\d|$)", "_", graph.name, flags=re.ASCII)
    signature = f"({', '.join(parameters)}) -> ({', '.join(syntax.tensor(x.type) for x in outputs)})"
    body = "".join([f"    {line}\n" for line in block.lines])
    return f"module @{name} {{\n  func.func public @main{signature} {{\n{body}  }}\n}}\n"
