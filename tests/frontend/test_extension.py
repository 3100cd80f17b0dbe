"""Ops and rewrites that are added from outside the package."""

import numpy as np
import pytest
from support import every_way, run_python

import agog as ag
from agog import extend
from agog.errors import IRError, TraceError

X = ag.asarray([-1.5, 0.25, 2.0])


def same_floats(x, y, *, scale):
    if x != y or not x.dtype.is_float:
        raise TypeError(f"needs floats of one type, not {x} and {y}")
    return x


@extend.primitive("test.blend", type_rule=same_floats, derivative=lambda g, r, x, y, scale: (g * 7 * r, None))
def blend(x, y, *, scale=2.0):
    """Its gradient is not its body's, so that the tests can tell which is used."""
    return x * scale + y


@extend.primitive("test.norm")
def norm(x, *, axes=(0,)):
    return ag.sqrt(ag.sum(x * x, axis=axes))


def test_an_op_runs_every_way_and_shows_in_the_ir():
    assert [y.tolist() for y in every_way(lambda x: blend(x, x, scale=3), X)] == [[-6, 1, 8]] * 4
    assert blend(np.float64(1), 0.1).item() == 2.1 and norm([[3.0], [4.0]], axes=[0, 1]).item() == 5
    concrete = ag.function(lambda x: ag.exp(blend(x, x)) / 2).trace(X)
    text = concrete.ir("traced")
    assert "%1 = test.blend %0, %0 {scale = 2.0} : tensor<3xf32>" in text and blend.__doc__
    assert "test.blend" not in concrete.ir("optimized") and concrete.ir("fused").count("kernel.generic") == 1
    assert (
        ag.from_ir(text.replace("2.0} : tensor<3xf32>\n  %2", "-1} : tensor<3xf32>\n  %2"))(X).tolist()
        == [0.5] * 3
    )


def in_a_loop(x):
    return ag.scan(lambda c, _: (ag.cond(True, blend, blend, c, c), None), x, length=1)[0]


@pytest.mark.parametrize("f", [lambda x: blend(x, x), ag.vmap(lambda x: blend(x, x)), in_a_loop])
def test_every_transform_uses_the_derivative(f):
    expected, gradient = (21 * X).tolist(), ag.grad(lambda x: f(x).sum())
    assert [g.tolist() for g in every_way(gradient, X)] == [expected] * 4
    assert [t.tolist() for t in every_way(lambda x: ag.jvp(f, (x,), (ag.ones(3),))[1], X)] == [expected] * 4
    assert ag.vmap(gradient)(ag.stack([X, X])).tolist() == [expected] * 2
    assert ag.grad(lambda x: gradient(x).sum())(X).tolist() == [21] * 3  # A rule sees the body's result.


def test_without_a_derivative_the_body_gives_one():
    np.testing.assert_allclose(ag.vmap(ag.grad(norm))(ag.asarray([[3.0, 4.0]])), [[0.6, 0.8]], rtol=1e-6)


def test_callbacks_see_it_as_one_op():
    seen = []
    with ag.op_callback(
        lambda op_type, inputs, attrs, outputs, **_: seen.append((op_type, len(inputs), attrs))
    ):
        blend(X, X)
    assert seen == [("test.blend", 2, ("scale", 2.0))]


def test_a_new_body_under_an_old_name_is_not_taken_from_a_cache(own_cache):
    program = """
        import agog as ag
        for factor in {}:
            scaled = ag.extend.primitive("test.scaled")(lambda x: x * factor)
            x = ag.ones(1)
            ys = ag.function(scaled)(x), ag.vmap(scaled)(x), ag.cond(True, scaled, scaled, x)
            print(*(y.item() for y in ys))
    """
    for factors in [2.0, 3.0], [4.0]:
        found = run_python(program.format(factors), AGOG_CACHE_DIR=own_cache)
        assert found == "".join(f"{x} {x} {x}\n" for x in factors)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: blend(X, X[:2]), TypeError, "needs floats of one type"),
        (lambda: blend(X, X, scale=X), TypeError, "Pass tensors by position"),
        (lambda: extend.primitive("ag.add"), ValueError, "dialect other than"),
        (lambda: extend.primitive("plain"), ValueError, "dialect other than"),
        (lambda: extend.primitive("test.bad")(lambda x: x + X)(X), TraceError, "close over no tensor"),
        (
            lambda: extend.primitive("test.bad")(lambda x: x + ag.random.normal())(X),
            TraceError,
            "global stream",
        ),
        (
            lambda: extend.primitive("test.bad")(lambda x: (x, x))(X),
            (TypeError, IRError),
            "must return one tensor",
        ),
        (
            lambda: extend.primitive("test.bad", type_rule=lambda x: x)(lambda x: x.sum())(X),
            IRError,
            "but its type rule",
        ),
        (lambda: ag.ir.parse("func (%0: tensor<f32>) {\n%1 = test.norm %0\nreturn\n}"), IRError, "line 2"),
        (lambda: extend.rewrite("add"), ValueError, "there is no op 'add'"),
        (lambda: extend.rewrite(lambda x: x), TypeError, "names of ops"),
        (lambda: ag.function(ag.sin, passes=["simplify"]), TypeError, "list of functions"),
        (lambda: ag.function(ag.sin, passes=[lambda graph: None])(X), TypeError, "must return a graph"),
        (lambda: ag.function(ag.sin, passes=[lambda graph: graph.with_ops([])])(X), IRError, "left a broken"),
        (
            lambda: ag.function(ag.sin, passes=[lambda g: g.with_ops([], [])])(X),
            IRError,
            "types of its outputs",
        ),
        (lambda: rewritten(ag.sum), IRError, "returned tensor<f32> for ag.sin, which gives tensor<3xf32>"),
        (lambda: rewritten(lambda x: x + X), TraceError, "close over no tensor"),
    ],
)
def test_mistakes_get_clear_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def rewritten(rule):
    return ag.function(ag.sin, passes=[extend.rewrite("ag.sin")(rule)])(X)


@extend.rewrite("ag.add")
def find_blend(left, right):
    product = extend.made_by(left, "ag.multiply")
    scale = product and extend.constant_value(product.operands[1])
    return blend(product.operands[0], right, scale=scale) if scale else None


def test_a_rewrite_reaches_calls_and_regions_and_gradients_follow_it():
    inner = ag.function(lambda x: x * 2.0 + x)

    def run(x):
        return ag.scan(lambda c, _: (inner(c), None), x, length=1)[0] + x * x

    staged = ag.function(run, passes=[find_blend])
    assert staged(X).tolist() == run(X).tolist() and "test.blend" not in staged.trace(X).ir("traced")
    assert ag.grad(lambda x: staged(x).sum())(X).tolist() == (23 * X).tolist()
    assert str(ag.passes.run(staged.trace(X).graph, [find_blend, "dce"])).count("test.blend") == 1


def test_a_rewrite_keeps_custom_gradients_and_locations():
    @ag.custom_gradient
    def kept(x):
        y = ag.sin(x)
        return y, lambda g: g * y

    as_cos = extend.rewrite("ag.sin")(ag.cos)
    staged = ag.function(lambda x: kept(x).sum(), passes=[as_cos])
    assert ag.grad(staged)(X).tolist() == ag.cos(X).tolist()
    assert any("ag.cos" in x and __file__ in x for x in staged.trace(X).ir(locations=True).splitlines())


def test_a_pass_is_any_function_of_a_graph():
    def silence(graph):
        return graph.with_ops([op for op in graph.ops if op.name != "ag.host_call"])

    seen = []
    assert ag.function(lambda x: ag.debug.callback(seen.append, x) or x, passes=[silence])(X).shape == (3,)
    assert not seen


def test_numpy_numbers_are_attributes_that_text_can_hold():
    scale = extend.primitive("test.scale")(lambda x, *, by: x * by[0] * by[1][0])
    x = ag.asarray(1.0)
    text = ag.function(lambda x: scale(x, by=[np.float64(2), [np.int32(3)]])).trace(x).ir("traced")
    assert ag.from_ir(text)(x).item() == 6
    with pytest.raises(TypeError, match=r"test.scale\(x, \*, by\): too many"):
        scale(x, 2)
