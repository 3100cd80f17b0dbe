"""Mutated text gives a verified graph or an IRError, and what `from_ir` takes stays inside its buffers."""

import functools
import random
import re

import numpy as np
import pytest
from support import ROOT
from support.loop_programs import catch_stray_accesses
from support.op_table import EXHAUSTIVE

import agog as ag
from agog.errors import IRError
from agog.ir import buffer, ops, parse, verify
from agog.ir.graph import PRIMITIVES
from agog.ir.interpreter import interpret
from agog.ir.primitive import Kind
from agog.passes.analysis.effects import final_values
from agog.passes.manager import stages
from agog.passes.memory.calling_convention import Boundary
from agog.passes.optimize.inline import inline_calls

TOKEN = re.compile(r'%\w+|-?\d+(?:\.\d+)?|[a-z_]+\.[a-z_0-9]+|[a-z]+\d+|\w+|"[^"]*"|\s+|.')
NUMBERS = [*range(-3, 8), 40, 2**31, 2**62, 2**63 - 1, -(2**63), 2**64 - 1, 2**64, 0.5, "nan", "true", "null"]


def indexing(x, i):
    y = x.at[i, 1:].set(x[0, ::-1][:2]).at[[0, 2]].add(1.0)
    return y[[i, i]], x.T[i].reshape(1, 3)


def algebra(x, i):
    y = ag.nn.softmax(x @ x.T, axis=0) + ag.arange(3)
    return (
        ag.cumsum(y, 1),
        ag.linalg.solve(y + 3 * ag.eye(3), x),
        ag.concat([x, y], 1).max(0),
        ag.argmax(x + i),
    )


def loops(x, i):
    def step(c, row):
        STATE[i] = row[0]
        return ag.cond(row[0] > 0, lambda: c.at[i].add(STATE.assign_add(1)[0]), lambda: row), c[::2]

    return ag.scan(step, x[0], x, reverse=True), ag.checkpoint(lambda: STATE.assign(x[1]) + 1)()


def counted(x, i):
    def nest(x):
        def row(j, x):
            return ag.fori_loop(0, j, lambda k, x: x.at[j, k].set(x[j, k] * x[j - 1, k + 1]), x)

        return ag.fori_loop(i, 3, row, x).sum()

    return ag.value_and_grad(nest)(x), ag.fori_loop(0, 3, lambda j, y: y.at[j].set(x[2 - j, i]), x[0])


STATE = ag.Variable(ag.zeros(3))


@functools.cache
def originals(stages):
    concretes = [
        ag.function(f).trace(ag.ones((3, 3)), ag.asarray(1)) for f in (indexing, algebra, loops, counted)
    ]
    return [each.ir(stage, locations=stage == "fused") for each in concretes for stage in stages]


def mutated(text, draw):
    """Mostly one token for another of its sort, which gets furthest."""
    tokens = TOKEN.findall(text)
    for _ in range(draw.choice([1, 1, 2, 3])):
        sort = draw.choice(
            [r"-?\d.*", r"-?\d.*", r"%.*", r"%.*", r"\w+\.[a-z].*", r"[fi]\d+|true|false", "(?s).*"]
        )
        places = [at for at, token in enumerate(tokens) if re.fullmatch(sort, token)]
        at, like = draw.choice(places), tokens[draw.choice(places)]
        if sort == "(?s).*":
            tokens[at : at + draw.randrange(4)] = draw.choice(
                [[], [like], [chr(draw.randrange(300))], tokens[at:][:30]]
            )
        elif draw.random() < 0.5 and "%" not in sort:
            tokens[at] = str(
                draw.choice(
                    NUMBERS if "-" in sort[:1] else list(PRIMITIVES) if "." in like else ["ui8", "i1"]
                )
            )
        else:
            tokens[at] = like
    return "".join(tokens)


def parsed(text):
    try:
        graph = parse(text)
    except IRError as error:
        assert 1 <= error.line <= len(text.splitlines()) + 1 and error.column >= 1
        assert str(error).startswith(f"line {error.line}, column {error.column}: ")
        return None
    verify(graph)
    assert str(parse(str(graph))) == str(graph)
    return graph


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_any_dialect_gives_a_graph_or_an_error(seed):
    draw, texts = random.Random(seed), originals(("traced", "fused", "buffers"))
    texts = [*texts, (ROOT / "tests/ir/samples/version1.ir").read_text()]
    outcomes = [parsed(mutated(draw.choice(texts), draw)) is None for _ in range(300)]
    assert 0 < sum(outcomes) < len(outcomes)


def reach(type):
    """The least and the greatest byte that a buffer touches, from its base."""
    steps = [(size - 1) * stride for size, stride in zip(type.shape, type.layout, strict=True)]
    low, high = (type.offset + sum(pick(0, step) for step in steps) for pick in (min, max))
    return low * type.dtype.itemsize, (high + 1) * type.dtype.itemsize


def assert_in_bounds(graph, rooms):
    """`rooms` has, for each input, the bytes from its address that belong to it."""
    rooms = dict(zip(graph.inputs, rooms, strict=True))
    for op in graph.ops:
        for x in op.operands if op.has_effect else ():
            (low, high), (first, last) = rooms[buffer.base_of(x)], reach(x.type)
            assert not x.type.size or low <= first < last <= high, op.name
        if op.primitive is buffer.alloc:
            rooms[op.result] = 0, op.result.type.nbytes
        elif op.primitive is buffer.window:
            low, high = rooms[buffer.base_of(op.operands[0])]
            step = op.attrs["stride"] * op.result.dtype.itemsize
            shifts = [start * step for start in op.attrs["span"].start_limits(op.attrs["extent"])]
            rooms[op.result] = low - min(shifts), high - max(shifts)
        for region in op.regions if op.primitive.kind is Kind.CONTROL else ():
            shifts = [x.type.offset * x.dtype.itemsize for x in op.operands]
            outer = [rooms[buffer.base_of(x)] for x in op.operands]
            assert_in_bounds(
                region, [(low - by, high - by) for (low, high), by in zip(outer, shifts, strict=True)]
            )


def accepted(seed):
    """Without their types, ops take on whatever a mutation gives them, so more mutants are well formed."""
    draw = random.Random(seed)
    while True:
        text = draw.choice(originals(("traced", "optimized")))
        text = re.sub(r"(?m)^((?!.*ag\.(?:constant|literal)).*?) : .*$", r"\1", text)
        if (graph := parsed(mutated(text, draw))) is not None:
            try:
                return ag.from_ir(graph)
            except IRError:
                pass


@pytest.mark.parametrize("seed", range(200 if EXHAUSTIVE else 30))
def test_what_from_ir_takes_stays_in_bounds_and_computes_what_it_says(seed, monkeypatch, own_cache):
    catch_stray_accesses(monkeypatch)
    function = accepted(seed)
    graph = function.graph
    *_, (_, buffers) = stages(graph, Boundary(tuple([x.type.layout for x in graph.inputs])))
    assert_in_bounds(buffers, [(0, x.type.nbytes) for x in graph.inputs])
    every = list(ops.all_ops(graph))
    sizes = [x.type.size for x in graph.inputs] + [x.type.size for op in every for x in op.results]
    bounds = [
        abs(op.attrs["value"]) for op in every if op.primitive is ops.constant and op.result.type == ops.INDEX
    ]
    sizes += bounds if any(op.primitive is ops.for_loop for op in every) else []
    if max(sizes + [op.attrs.get("length", 0) for op in every]) > 10**4:
        return
    rng = np.random.default_rng(seed)
    arrays = [np.asarray(rng.integers(0, 3, x.shape)).astype(x.dtype.dtype) for x in graph.inputs]
    written = final_values(inline_calls(graph))
    arguments = [ag.Variable(x) if at in written else x for at, x in enumerate(arrays)]
    try:
        expected = interpret(graph, arrays)
    except IndexError:
        with pytest.raises(IndexError):
            function(*arguments)
        return
    results = function(*arguments)
    for found, reference in zip(results if isinstance(results, tuple) else [results], expected, strict=True):
        if np.isfinite(reference).all() and np.abs(reference).max(initial=0) < 1e4:
            np.testing.assert_allclose(found, reference, 1e-3, 1e-3, strict=True)
