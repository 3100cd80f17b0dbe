"""`from_ir`: how its function is called, what it composes with, and which graphs it refuses."""

import functools
import pickle

import numpy as np
import pytest
from support import counting, needs_fast_path

import agog as ag
from agog.errors import IRError

SQUARE = "func @square(%x: tensor<2xf32>) {\n%y = ag.multiply %x, %x\nreturn %y\n}"
X = ag.asarray([3.0, 4.0])


def test_it_composes_like_any_function():
    square = ag.from_ir(SQUARE)
    assert (
        square([1, 2]).tolist() == pickle.loads(pickle.dumps(square))(np.float32([1, 2])).tolist() == [1, 4]
    )
    gradient = ag.grad(lambda x: square(x).sum())
    assert gradient(X).tolist() == ag.function(gradient)(X).tolist() == [6, 8]
    assert ag.vmap(square)(ag.stack([X, -X])).tolist() == [[9, 16]] * 2


@needs_fast_path
def test_a_warm_call_takes_the_fast_path():
    square = ag.from_ir(SQUARE)
    square(X)
    with counting() as change:
        assert square(X).tolist() == [9, 16]
    assert change["slow_path_calls"] == 0


def test_captures_follow_the_arguments_and_variables_are_written():
    total, weights = ag.Variable(ag.zeros(2)), np.float32([1, 2])
    concrete = ag.function(
        lambda x: ag.scan(lambda c, _: (c, total.assign_add(x * weights)[0]), None, length=2)[1]
    )
    concrete = concrete.trace(X)
    for stage, expected in ("traced", [3, 6]), ("optimized", [9, 12]):
        function = ag.from_ir(concrete.ir(stage))
        assert function(X, *concrete.captures).tolist() == expected
    assert total.tolist() == [12, 32]
    with pytest.raises(TypeError, match=r"takes 3 tensors by position.*`captures`"):
        function(X)
    with pytest.raises(TypeError, match=r"must be an ag.Variable"):
        function(X, X, X)
    with pytest.raises(TypeError, match="passed only once"):
        function(total, total, total)


@pytest.mark.parametrize("bad", [ag.ones(3), np.ones(2), ag.ones(2, ag.int32), 1.0])
def test_an_argument_must_have_its_type(bad):
    with pytest.raises(TypeError, match="input 0 of square is tensor<2xf32>, not"):
        ag.from_ir(SQUARE)(bad)


def test_an_error_names_the_line_of_the_text():
    text = """func (%i: tensor<i64>) {
        %j = ag.check_index %i {size = 2, wraps = false, message = "not {}"}
        return
    }"""
    with pytest.raises(IndexError, match=r"not 5 \(at <text>:2\)"):
        ag.from_ir(text)(5)


def test_python_code_runs_from_a_graph_but_not_from_text():
    seen = []
    concrete = ag.function(lambda x: ag.debug.callback(seen.append, x)).trace(X)
    ag.from_ir(concrete.graph)(X)
    assert seen[0].tolist() == [3, 4]
    with pytest.raises(IRError, match="stands for Python code"):
        ag.from_ir(str(concrete.graph))
    flipped = ag.custom_gradient(lambda x: (x.sum(), lambda g: -g * ag.ones(2)))
    graph = ag.function(flipped).trace(X).graph
    assert ag.grad(ag.from_ir(graph))(X).tolist() == [-1, -1] and ag.from_ir(str(graph))(X).item() == 7
    with pytest.raises(IRError, match=r"gradient rule .* was Python code"):
        ag.grad(ag.from_ir(str(graph)))(X)


@pytest.mark.parametrize("stage", ["fused", "buffers"])
def test_only_the_ag_dialect_runs(stage):
    with pytest.raises(IRError, match="only the ag dialect"):
        ag.from_ir(ag.function(lambda x: x * x).trace(X).ir(stage))


LOOP = """%a, %b = ag.scan %v, %w {carries = 2, length = 2, reverse = false}
region (%p: tensor<f32>, %q: tensor<f32>) {
%r = ag.assign %p, %q
return %r, %q
}
"""


@pytest.mark.parametrize(
    "body",
    [
        "%a = ag.assign %v, %w\n%b = ag.assign %v, %w\n",
        "%a = ag.negative %v\n%b = ag.assign %a, %w\n",
        LOOP,
        LOOP + "%c = ag.assign %v, %b\n",
        LOOP.replace("%r, %q", "%q, %r") + "%c = ag.assign %v, %b\n",
        "%z = ag.assign %v, %w\n" + LOOP + "%c = ag.assign %z, %a\n",
    ],
)
def test_writes_must_form_a_chain(body):
    header = "func (%v: tensor<f32>, %w: tensor<f32>) {\n"
    ag.from_ir(header + LOOP + "%c = ag.assign %v, %a\nreturn\n}")
    with pytest.raises(IRError, match=r"ag.assign"):
        ag.from_ir(header + body + "return\n}")


def test_a_size_that_cannot_be_had_is_a_memory_error():
    with pytest.raises(MemoryError):
        ag.from_ir(f"func () {{\n%0 = ag.iota {{shape = [{2**59}], steps = [1]}}\nreturn %0\n}}")()


def test_a_scatter_into_an_empty_tensor_writes_nothing():
    text = """func (%x: tensor<0x70xf32>, %update: tensor<3x70xf32>, %at: tensor<3xi64>) {
      %y = ag.scatter %x, %update, %at {accumulate = false}
      return %y
    }"""
    assert "kernel.scatter" not in str(ag.passes.run(ag.ir.parse(text), "lower"))
    assert ag.from_ir(text)(ag.zeros((0, 70)), ag.ones((3, 70)), [0, 1, 2]).shape == (0, 70)


@pytest.mark.parametrize("count, arity", [(5, 0), (1, 1), (1, -3)])
def test_a_custom_gradient_needs_the_operands_that_it_counts(count, arity):
    line = f'%y = ag.custom_gradient %x {{count = {count}, arity = {arity}, rule = "f"}}'
    with pytest.raises(IRError, match=r"count \+ arity"):
        ag.from_ir(f"func (%x: tensor<f32>) {{\n{line}\nreturn %y\n}}")


def in_loop(inner, state):
    return ag.scan(lambda s, _: ((*inner(s)[:2], s[0]), None), state, length=1)[0]


def in_branch(inner, state):
    return ag.cond(state[0] > 0, inner, lambda s: s, state)


@pytest.mark.parametrize("nest", [in_loop, in_branch])
def test_deep_nesting_compiles(nest):
    """A pass that visited each region twice would never finish."""
    f = lambda state: (state[1] * 2, state[2] * 3, state[0])  # noqa: E731
    for _ in range(22):
        f = functools.partial(nest, f)
    x = ag.asarray(1.0)
    run = ag.from_ir(ag.function(lambda *state: f(state)[0]).trace(x, x, x).ir("traced"))
    value, tangent = ag.jvp(lambda y: run(x, y, x), (x,), (x,))
    assert run(x, x, x).item() == value.item() == tangent.item() == 2
