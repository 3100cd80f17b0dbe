"""What a profile says of lines, modules, memory and causes."""

import functools
import linecache
import os
import pickle
import warnings

import numpy as np
import pytest
from support import assert_same_bits, both_ways, counting, profiled
from support.loop_programs import LoopProgram

import agog as ag
from agog.ir import buffer
from agog.ir.graph import Location
from agog.ir.text.printer import to_text
from agog.passes.manager import stages

SEEDS = range(40 if os.environ.get("AGOG_TEST_EXHAUSTIVE") else 1)


def text(x):
    """The source line of a cost or a cause."""
    return linecache.getline(*x.location[:2]).strip()


def seconds_of(p):
    return sum(event.duration for event in p.events if event.kind != "kernel")


def assert_adds_up(p):
    for by in "line", "module", "kernel":
        assert sum(cost.seconds for cost in p.costs(by)) == pytest.approx(seconds_of(p), rel=1e-3)


def line(p, start):
    (found,) = (cost for cost in p.costs("line") if text(cost).startswith(start))
    return found


# Networks


class Block(ag.nn.Module):
    def __init__(self, size):
        self.conv = ag.nn.Conv2d(16, 16, size, padding=size // 2, bias=False)

    def forward(self, x):
        return self.conv(x)


class Net(ag.nn.Module):
    def __init__(self):
        self.layers = [Block(1), Block(1), Block(15)]

    def forward(self, x):
        x = self.layers[0](x)
        x = self.layers[2](x)
        return self.layers[1](x)


@both_ways
def test_the_large_convolution_is_first_forward_and_backward(stage):
    model, x = Net(), ag.ones((2, 16, 24, 24))

    def step(x):
        with ag.GradientTape() as tape:
            loss = ag.sum(model(x))
        return tape.gradient(loss, model.parameters())

    def is_undisturbed(p):
        small = [x for x in p.costs("kernel") if x.location.module != "model.layers.2.conv"]
        return sum(x.seconds for x in small) < p.costs("kernel")[0].seconds

    p = profiled(stage(step), x, until=is_undisturbed)
    first = p.costs("module")[0]
    assert first.location.module == "model.layers.2.conv" and text(first) == "return self.conv(x)"
    assert 0 < first.backward_seconds < first.seconds and first.bytes >= 2 * 16 * 24 * 24 * 4
    assert p.summary("module").splitlines()[1].startswith("model.layers.2.conv ")
    assert p.summary("line").splitlines()[1].rstrip().endswith("return self.conv(x)")
    assert p.summary("kernel").splitlines()[1].rstrip().endswith("model.layers.2.conv")
    assert {e.module for e in p.events if "conv2d" in e.name} == {
        f"model.layers.{at}.conv" for at in range(3)
    }
    assert_adds_up(p)


class Scale(ag.nn.Module):
    def __init__(self, **children):
        vars(self).update(children)

    def forward(self, x):
        return x * 2

    def through(self, x):
        return self.parts["a"](x)


def apply(layer, x):
    return layer(x)


@both_ways
def test_a_path_starts_at_the_callers_variable(stage):
    net, stack, box = Scale(parts={"a": Scale()}), [Scale(), Scale()], type("Box", (), {"held": Scale()})

    def modules(function):
        with ag.profile() as p:
            stage(function)(ag.ones(2))
        return {
            part.location.module for x in p.costs("kernel") for part in x.parts if part.name == "multiply"
        }

    assert modules(lambda x: net.through(x)) == {"net.parts.a"}
    assert modules(lambda x: apply(stack[1], apply(stack[0], x))) == {"stack.0", "stack.1"}
    assert modules(lambda x: box.held(x)) == {"Scale"}
    assert modules(lambda x: x * 2) == {""}
    assert modules(lambda x: [f(x + i) for i, f in enumerate(stack)]) == {"stack.0", "stack.1"}


@both_ways
def test_a_tuple_of_arguments_is_no_part_of_a_path(stage):
    model, x = ag.nn.Sequential(Scale()), ag.ones(2)
    state, pair = {"net": Scale(), "step": 3}, (Scale(), 3)
    for function, arguments, path in [
        (lambda model, x: model(x), (model, x), "model.0"),
        (lambda model: model(x), (model,), "model.0"),
        (lambda: apply(state["net"], x), (), "state.net"),
        (lambda: pair[0](x), (), "pair.0"),
    ]:
        with ag.profile() as p:
            stage(function)(*arguments)
        assert p.events[-1].module == path


def test_a_shared_staged_function_gets_the_module_of_each_call():
    double = ag.function(lambda x: x * 2)
    model = ag.nn.Sequential(ag.nn.Sequential(double), ag.nn.Sequential(double))
    with ag.profile() as p:
        model(ag.ones(2))
    assert [e.module for e in p.events if e.kind == "kernel"] == ["model.0", "model.1"]


def test_run_metadata_has_modules_too():
    model, x = ag.nn.Sequential(Scale()), ag.ones(2)
    ag.enable_run_metadata()
    try:
        model(x)
    finally:
        ag.disable_run_metadata()
    assert [event.module for event in ag.export_run_metadata().events] == ["model.0"]


def test_the_loops_of_a_library_op_have_the_line_of_each_call():
    first, second = ag.nn.RNN(2, 2), ag.nn.RNN(2, 2)

    def both(x):
        x = first(x)[0]
        return second(x)[0]

    graph = ag.function(both).trace(ag.ones((40, 1, 2))).graph
    loops = [op for op in graph.ops if op.regions]
    assert [{x.location.module for x in op.regions[0].ops} for op in loops] == [{"first"}, {"second"}]
    parsed = ag.ir.parse(to_text(graph, locations=True))
    assert [op.location for op in parsed.ops] == [op.location for op in graph.ops]


def test_a_fused_kernel_is_divided_by_work_and_its_memory_by_result():
    @ag.function
    def fused(x):
        y = x + 1
        return ag.exp(y)

    p = profiled(fused, ag.ones(1000))
    (function,) = p.functions
    ((kernel,), cheap, costly) = function.kernels, line(p, "y = "), line(p, "return")
    assert kernel.name == "add+exp" and kernel.seconds == pytest.approx(cheap.seconds + costly.seconds)
    assert costly.seconds == pytest.approx(21 * cheap.seconds) and (cheap.bytes, costly.bytes) == (0, 4000)
    *_, (_, buffers) = stages(function.graph, function.boundary)
    assert list(buffer.all_steps(buffers))[kernel.number].primitive is buffer.launch


def test_a_plan_from_the_disk_cache_has_its_lines_and_a_profile_compiles_nothing(own_cache):
    def body(x):
        return ag.tanh(x @ x)

    x = ag.ones((8, 8))
    ag.function(body)(x)
    with counting() as change, ag.profile() as p:
        ag.function(body)(x)
    assert change["disk_cache_hits"] and not change["kernels_compiled"]
    assert line(p, "return ag.tanh").bytes == 256


# Loops


def nest(a):
    out = np.zeros(a.shape[0])
    for i in range(a.shape[0]):
        total = a[i, 0] * 2
        for j in range(a.shape[1]):
            total += np.sin(a[i, j])
        if total < 0:
            total = np.exp(total)
        out[i] = total
    return out


def test_the_hot_line_of_a_loop_nest_is_first_and_counts_are_exact():
    a = np.random.default_rng(0).random((200, 1000))
    a[:7] *= -1
    staged = ag.function(nest)
    expected = staged(a)
    p = profiled(staged, a, until=lambda p: line(p, "total +=").seconds > 0.8 * seconds_of(p))
    assert text(hot := p.costs("line")[0]) == "total += np.sin(a[i, j])" and hot.seconds > 0.8 * seconds_of(p)
    assert [line(p, x).runs for x in ("total +=", "total = a", "total = np.exp")] == [200_000, 200, 7]
    assert_adds_up(p)
    with counting() as change, ag.profile():
        assert_same_bits(staged(a), expected)
    assert not change["kernels_compiled"]


def recurrence(w, xs):
    def cell(h, x):
        h = h @ w
        return ag.tanh(h + x), None

    return ag.sum(ag.scan(cell, xs[0], xs)[0])


def test_kernels_inside_a_loop_have_their_own_counts_and_directions():
    p = profiled(ag.function(ag.grad(recurrence)), ag.ones((96, 96)) / 100, ag.ones((9, 96, 96)))
    inner = [x for x in p.functions[0].kernels if x.loop is not None and "matmul" in x.name]
    assert {(x.runs, x.location.is_backward, text(x)) for x in inner} == {
        (9, is_backward, "h = h @ w") for is_backward in (False, True)
    }
    (of_weights,) = (
        x for x in p.functions[0].kernels if x.loop is None and x.bytes == 96 * 96 * 4 and "matmul" in x.name
    )
    assert text(of_weights) == "h = h @ w" and "\n    matmul_backward" in p.summary()
    assert_adds_up(p)


def test_a_plan_for_symbolic_sizes_has_the_figures_of_each_call():
    @functools.partial(ag.function, input_signature=[ag.TensorSpec([None, 80])])
    def rows(xs):
        total = xs[0]
        for i in range(xs.shape[0]):
            total = total * 0.5 + xs[i]
        return total, xs + 1

    rows(ag.ones((40, 80)))
    for count in 50, 60:
        xs = ag.ones((count, 80))
        with ag.profile() as p:
            assert_same_bits(rows(xs)[0], np.full(80, 2, np.float32))
        assert line(p, "total = total").runs == count and line(p, "return total").bytes == count * 320
    assert rows.trace_count == 1 and pickle.loads(pickle.dumps(p)).summary("line") == p.summary("line")


@both_ways
def test_a_kernel_that_ran_with_several_sizes_has_one_row(stage):
    def cube(x):
        return x @ x @ x

    function, inputs = stage(cube), [ag.ones((size, size)) for size in (2, 9, 5)]
    with ag.profile() as p:
        for x in inputs:
            function(x)
    products = [(x.runs, x.bytes) for x in p.costs("kernel") if x.name == "matmul"]
    assert products == ([(3, 324)] * 2 if p.functions else [(6, 324)])
    assert p.summary().count("matmul") == len(products)
    assert_adds_up(p)


def test_the_loops_of_several_traces_have_one_row_with_the_slowest_line_in_them():
    function, w, inputs = ag.function(recurrence), ag.ones((96, 96)), [ag.ones((n, 96, 96)) for n in (3, 4)]

    def rows(p):
        return [row.split() for row in p.summary().splitlines() if row.startswith(("  scan", "    matmul"))]

    p = profiled(lambda: [function(w, xs) for xs in inputs], until=lambda p: rows(p)[0][6] == rows(p)[1][6])
    loop, product, *_ = rows(p)
    assert len(p.functions) == 2 and (loop[2], product[2]) == ("2", "7") and loop[6] == product[6]
    assert line(p, "h = h @ w").runs == 7
    assert_adds_up(p)


@pytest.mark.parametrize("seed", SEEDS)
def test_probes_change_no_result_and_no_error(seed):
    program = LoopProgram(seed)

    def outcome(function):
        try:
            return [np.asarray(x).tobytes() for x in ag.tree.leaves(function(*program.arguments))]
        except IndexError as error:
            return str(error)

    for function in map(ag.function, (program, ag.grad(program.loss))):
        expected = outcome(function)
        with ag.profile() as p:
            assert outcome(function) == expected
        assert_adds_up(p)


def test_a_profiled_loop_writes_variables_and_fails_as_any_other():
    v = ag.Variable(0.0)

    @ag.function
    def add_up(x, n):
        for i in range(n):
            v.assign_add(x[i])

    x = ag.ones(4)
    with ag.profile() as p:
        with ag.async_scope():
            add_up(x, ag.asarray(3))
        with pytest.raises(IndexError, match="4"):
            add_up(x, ag.asarray(9))
    assert v.item() == 7 and line(p, "v.assign_add").runs == 3


# Causes


def causes(function, *args):
    function(*args)
    with ag.profile() as p:
        function(*args), function(*args)
    assert all(x.cure in " ".join(p.summary("line").split()) for x in p.causes)
    return [(x.kind, text(x), x.times) for x in p.causes]


def test_a_retrace_says_why_even_after_the_warning():
    f, x = ag.function(lambda x, mode: x), ag.ones(2)
    with warnings.catch_warnings(action="ignore"):
        for mode in "abcdefg":
            f(x, mode)
    with ag.profile() as p:
        for mode in "aghi":
            f(x, mode)
    ((kind, _, _, problem, _, times, _),) = p.causes
    assert (kind, times, text(p.causes[0])) == ("retrace", 2, "f(x, mode)")
    assert "the argument mode changed from 'h' to 'i'" in problem


def test_a_function_that_is_staged_anew_is_a_retrace_unless_it_is_kept():
    x = ag.ones(2)
    with ag.profile() as p:
        kept = [ag.function(lambda x: x) for _ in range(3)]
        for f in kept:
            f(x)
        for _ in range(3):
            ag.function(lambda x: x)(x)
    assert [(text(x), x.times) for x in p.causes] == [("ag.function(lambda x: x)(x)", 2)]


def test_an_unrolled_loop_is_found_in_any_form():
    def over_a_list(x, factors):
        for factor in factors:
            x = x * factor
        for _ in range(4):
            x = x + 1
        return sum(x * i for i in range(35))

    def unconverted(x):
        for _ in range(40):
            x = apply(ag.negative, x)
        return x

    x, model = ag.ones(2), ag.nn.Sequential(*(ag.nn.Linear(2, 2, bias=False) for _ in range(34)))
    assert causes(ag.function(over_a_list), x, [x] * 40) == [
        ("unrolled loop", "for factor in factors:", 40),
        ("unrolled loop", "return sum(x * i for i in range(35))", 35),
    ]
    assert causes(ag.function(unconverted, convert=False), x) == [
        ("unrolled loop", "for _ in range(40):", 40)
    ]
    assert causes(ag.function(unconverted), x) == []

    def layered(x):
        for layer in model:
            x = layer(x)
        return x

    assert causes(ag.function(layered), x) == []


def test_an_unrolled_loop_says_why_it_was_not_compiled():
    def named(x):
        for i in range(40):
            x = x * len(str(i))
        return x

    (cause,) = profiled(ag.function(named), ag.ones(2)).causes
    assert text(cause) == "for i in range(40):" and "str() needs a Python number" in cause.problem


def test_a_whole_array_that_is_copied_in_a_loop():
    def update(a, reads_old):
        total = 0.0
        for i in range(100):
            old, a = a, a.at[i].set(2.0)
            total = total + (old if reads_old else a)[ag.astype(a[i + 1], ag.int64)]
        return a, total

    staged, a = ag.function(update), ag.ones(100_000)
    (cause,) = profiled(staged, a, True, until=lambda p: p.causes).causes
    assert (cause.kind, text(cause)) == ("copy in a loop", "old, a = a, a.at[i].set(2.0)")
    assert "390.6 KiB" in cause.problem and causes(staged, a, False) == []


def test_steps_that_enter_python():
    @ag.function
    def f(x):
        for _ in range(40):
            ag.debug.callback(abs, x)
        return ag.linalg.eig(x), ag.linalg.eigh(x)

    assert sorted(causes(f, ag.eye(2))) == [
        ("python step", "ag.debug.callback(abs, x)", 80),
        ("python step", "return ag.linalg.eig(x), ag.linalg.eigh(x)", 2),
    ]


def test_an_unknown_grouping_is_refused_and_an_empty_profile_has_every_summary():
    with ag.profile() as p:
        pass
    assert [p.summary(by).split()[0] for by in ("line", "module", "kernel")] == ["Line", "Module", "Kernel"]
    for method in p.summary, p.costs:
        with pytest.raises(ValueError, match="'line', 'module' or 'kernel', not by 'file'"):
            method(by="file")


def test_a_location_takes_what_it_lacks_from_the_call():
    call = Location("main.py", 3, "f", "model")
    assert Location("<unknown>", 0, "copy").within(call) == ("main.py", 3, "copy", "model")
    assert Location("net.py", 9, "exp", "net").within(call) == ("net.py", 9, "exp", "net")
