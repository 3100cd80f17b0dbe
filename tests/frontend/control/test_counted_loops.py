"""`ag.fori_loop` and `ag.switch`, and what the compiler does with counted loops: checks, threads and logs."""

import re
import sys
import threading

import numpy as np
import pytest
from support import DEFINE_PEAK_BYTES, assert_same_bits, both_ways, counting, run_python

import agog as ag
from agog.ir import ops
from agog.passes.lower_vjps import lower_vjps
from agog.passes.manager import stages
from agog.passes.memory.calling_convention import Boundary

INT64 = np.iinfo(np.int64)


def in_python(function, *arguments):
    with ag.run_functions_eagerly():
        return function(*arguments)


@both_ways
@pytest.mark.parametrize("convert", [int, np.int32, ag.asarray, lambda n: ag.asarray(n, ag.int8)])
@pytest.mark.parametrize(("lower", "upper"), [(0, 5), (-3, 2), (4, 4), (7, 2)])
def test_a_loop_runs_over_a_range(stage, convert, lower, upper):
    def digits(lower, upper):
        return ag.fori_loop(lower, upper, lambda i, n: 10 * n + i + 4, ag.asarray(0))

    expected = int("0" + "".join(str(i + 4) for i in range(lower, upper)))
    assert stage(digits)(convert(lower), convert(upper)).item() == expected
    assert in_python(digits, convert(lower), convert(upper)).item() == expected


@pytest.mark.parametrize(("lower", "upper"), [(INT64.max - 3, INT64.max), (INT64.min, INT64.min + 3)])
def test_bounds_at_the_ends_of_int64(lower, upper):
    count = ag.function(lambda a, b: ag.fori_loop(a, b, lambda i, n: n + 1, 0))
    assert (
        count(ag.asarray(lower), ag.asarray(upper)) == 3 and count(ag.asarray(upper), ag.asarray(lower)) == 0
    )


def test_the_index_has_the_dtype_of_the_bounds_and_an_int_keeps_pythons_precision():
    assert (
        ag.fori_loop(0, ag.asarray(3, ag.int32), lambda i, n: n + i, ag.zeros((), ag.int32)).dtype == ag.int32
    )
    tenth = ag.fori_loop, 1, 2, lambda i, x: x + i * 0.1, np.float64(0)
    assert tenth[0](*tenth[1:]).item() == in_python(*tenth).item() == 0.1


def test_a_python_bound_that_changes_needs_few_traces_and_no_new_kernel(own_cache):
    total = ag.function(lambda x, n: ag.fori_loop(0, n, lambda i, s: s + x[i], 0.0))
    x = ag.arange(100.0)
    for n in range(4):
        total(x, n)
    with counting() as change:
        assert [total(x, n).item() for n in range(4, 100)] == [n * (n - 1) / 2 for n in range(4, 100)]
    assert change["kernels_compiled"] == 0


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ag.fori_loop(0, 2.0, lambda i, x: x, 0), TypeError, "upper must be one integer"),
        (lambda: ag.fori_loop(ag.zeros(1, ag.int64), 2, lambda i, x: x, 0), TypeError, "lower must be one"),
        (lambda: ag.fori_loop(0, 2**63, lambda i, x: x, 0), OverflowError, "int64"),
        (lambda: ag.fori_loop(ag.zeros((), ag.int8), 300, lambda i, x: x, 0), OverflowError, "int8"),
        (lambda: ag.fori_loop(0, np.uint64(2**63), lambda i, x: x, 0), ValueError, "does not fit int64"),
        (lambda: ag.fori_loop(0, 2, None, 0), TypeError, "body must be a function"),
        (lambda: ag.fori_loop(0, 2, lambda i, x: x[1:], ag.ones(3)), TypeError, "after a step"),
        (lambda: ag.switch(0.5, [abs], 1), TypeError, "the index must be one integer"),
        (lambda: ag.switch(0, []), ValueError, "at least one branch"),
        (lambda: ag.switch(0, abs), TypeError, "a list of functions"),
        (lambda: ag.switch(0, [abs, 3], 1), TypeError, r"branches\[1\] must be a function"),
        (lambda: ag.switch(0, [abs, abs, ag.sum], ag.ones(2)), TypeError, r"in branches\[2\]"),
    ],
)
def test_bad_arguments_name_the_line(call, error, words):
    with pytest.raises(error, match=f"{words}.*{re.escape(__file__)}"):
        call()


@both_ways
def test_a_switch_clamps_its_index_and_runs_one_branch(stage):
    calls = ag.Variable(ag.zeros(5, ag.int64))

    def branch(number):
        def run(x):
            calls[number] += 1
            return x * number if number else 7

        return run

    choose = stage(lambda index, x: ag.switch(index, list(map(branch, range(5))), x))
    assert [choose(ag.asarray(at), ag.asarray(2.0)).item() for at in range(-2, 7)] == [
        7,
        7,
        7,
        2,
        4,
        6,
        8,
        8,
        8,
    ]
    assert choose(ag.asarray(2**63, ag.uint64), ag.asarray(2.0)) == 8 and calls.tolist() == [3, 1, 1, 1, 4]


def test_a_switch_under_transforms():
    def choose(index, x):
        return ag.switch(index, [ag.sin, ag.square, ag.log], x)

    slopes = ag.vmap(ag.grad(choose, 1))(ag.arange(3), ag.asarray([0.0, -3.0, 4.0]))
    assert slopes.tolist() == [1, -6, 0.25]


def shifted_sum(x, lower, upper, scale, shift):
    return ag.fori_loop(
        lower, upper, lambda i, s: 0.5 * s + x[2 * ag.asarray(i) * scale + shift] + x[shift - i], x[0]
    )


@pytest.mark.parametrize(
    ("lower", "upper", "scale", "shift"),
    [
        (0, 3, 1, 4),
        (0, 4, 1, 4),  # Only the last index is outside.
        (-1, 3, 1, 1),
        (0, 5, -1, 0),
        (-9, 0, 1, 0),
        (5, 0, 1, 99),
        (0, 3, 2**62, 2),  # The index overflows, and is back in bounds at the last step.
        (0, 2**62, 0, 3),
    ],
)
def test_hoisted_checks_wrap_and_fail_where_python_does(lower, upper, scale, shift):
    def outcome(function, *bounds):
        try:
            return function(ag.arange(10.0), *bounds, scale, ag.asarray(shift)).item()
        except IndexError as error:
            return str(error)

    expected = in_python(outcome, shifted_sum, lower, upper)
    assert outcome(ag.function(shifted_sum), lower, upper) == expected
    assert outcome(ag.function(shifted_sum), ag.asarray(lower), ag.asarray(upper)) == expected


@pytest.mark.parametrize("dtype", [ag.int8, ag.int64])
def test_division_by_a_constant_rounds_down(dtype):
    x = ag.asarray([-128, -9, -8, -1, 0, 1, 7, 8, 127], dtype)

    def step(_, x):
        return None, ag.stack(
            [f(y, n) for y in (x, x & 63) for n in (1, 3, 8, -4) for f in (ag.floor_divide, ag.remainder)]
        )

    assert_same_bits(ag.scan(step, None, x)[1], in_python(ag.scan, step, None, x)[1])


def triangle(a):
    def row(i, a):
        def element(j, a):
            return ag.cond(j < i, lambda: a.at[i, j].set(a[i, j] * a[i - 1, j - 1]), lambda: a)

        return ag.fori_loop(1, len(a), element, a)

    return ag.fori_loop(1, len(a), row, a)


def triangle_by_scans(a):
    def row(a, i):
        def element(a, j):
            return ag.cond(j < i, lambda: a.at[i, j].set(a[i][j] * a.T[j - 1, i - 1]), lambda: a), None

        return ag.scan(element, a, ag.arange(1, len(a)))[0], None

    return ag.scan(row, a, ag.arange(1, len(a)))[0]


def triangle_by_whiles(a):
    def row(state):
        i, a = state

        def element(state):
            j, a = state
            return j + 1, a.at[i, j].set(a[i, j] * a[i - 1, j - 1])

        return i + 1, ag.while_loop(lambda state: state[0] < i, element, (1, a))[1]

    return ag.while_loop(lambda state: state[0] < len(a), row, (1, a))[1]


each_triangle = pytest.mark.parametrize("nest", [triangle, triangle_by_scans, triangle_by_whiles])


@each_triangle
def test_a_nest_with_known_bounds_has_no_checks_and_no_steps(nest):
    text = ag.function(nest).trace(ag.ones((100, 100))).ir("scalar")
    assert "scalar.store" in text and not re.search(r"scalar\.(check|clamp|steps|alloca)", text)


@each_triangle
def test_the_gradient_of_a_million_updates_in_place(nest):
    a = 1 + 1e-3 * np.random.default_rng(0).standard_normal((1000, 1000))
    gradient = ag.function(ag.grad(lambda a: nest(a).sum()))
    text = gradient.trace(a).ir("buffers")
    assert not re.search(r"(?m)^   .*buffer\.(alloc|push|pop) .*1000x1000", text)
    # Below the diagonal each element ends as the product of its diagonal so far.
    found, diagonal = np.asarray(gradient(a)), np.diagonal(a, -7)
    products = np.cumprod(diagonal)
    np.testing.assert_allclose(np.diagonal(found, -7), np.cumsum(products[::-1])[::-1] / diagonal, 1e-10)
    assert (found[np.triu_indices(1000)] == 1).all()


@pytest.mark.parametrize("transform", ["jvp of grad", "grad of grad", "vmap of grad"])
def test_higher_transforms_of_a_nest_copy_no_array_in_a_loop(transform):
    gradient = ag.grad(lambda a: (triangle(a) ** 2).sum())
    f = {
        "jvp of grad": lambda a: ag.jvp(gradient, (a,), (ag.cos(a),))[1],
        "grad of grad": ag.grad(lambda a: (gradient(a) * ag.stop_gradient(ag.cos(a))).sum()),
        "vmap of grad": lambda a: ag.vmap(gradient)(ag.stack([a, a.T]))[1],
    }[transform]
    a = ag.asarray(np.random.default_rng(0).uniform(0.5, 1.5, (7, 7)))
    text = ag.function(f).trace(a).ir("buffers")
    assert not re.search(r"(?m)^   .*buffer\.(alloc|push|pop) .*7x7x", text)
    h = 1e-6 * ag.cos(a)
    expected = gradient(a.T) if "vmap" in transform else (gradient(a + h) - gradient(a - h)) / 2e-6
    np.testing.assert_allclose(ag.function(f)(a), expected, 1e-6, 1e-6)


def stale_row(i, a, x):
    row = a[i - 1]
    a = a.at[i, 0].set(row[i % 3] * x[i])
    return a.at[i, 1].set(a[i, 0] * row[i % 2])


SPARSE_STEPS = {
    "an old row": stale_row,
    "scatter-add": lambda i, a, x: a.at[ag.stack([i, i - 1])].add(ag.sin(a[i])),
    "scatter": lambda i, a, x: a.at[ag.stack([i, i - 1, i])].set(ag.sin(a[i]) * x[:3, None]),
    "an invariant": lambda i, a, x: a.at[i, 0].add(ag.exp(x)[i] * a[i - 1, 0]),
    "a slice of an invariant": lambda i, a, x: a.at[i, 0].add(x[1:][i] * x.reshape(-1, 4)[i, 1]),
    "a branch on data": lambda i, a, x: ag.cond(x[i] > 0.5, lambda: a.at[i].set(a[i - 1] * x[i]), lambda: a),
}


@pytest.mark.parametrize("name", SPARSE_STEPS)
def test_a_sparse_step_has_a_sparse_gradient(name):
    def loss(x, steps):
        start = ag.stack([x, x * x, 1 - x], 1)
        return (ag.fori_loop(1, steps, lambda i, a: SPARSE_STEPS[name](i, a, x), start) ** 2).sum()

    x, both = ag.asarray(np.random.default_rng(0).random(1000)), ag.value_and_grad(loss)
    text = ag.function(both).trace(x, ag.asarray(6)).ir("buffers")
    for loop in re.finditer(r"(?m)^( +)buffer\.for .*\n(\1 .*\n)*", text):
        assert not re.search(r"sizes = \[(1000|999|250)\b|buffer\.alloc .*<(1000|999|250)x", loop[0])
    found, expected = ag.function(both)(x, ag.asarray(6)), in_python(both, x, 6)
    ag.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-12), found, expected)


def test_a_mapped_branch_around_an_update_selects_no_whole_array():
    batch = ag.asarray(np.random.default_rng(0).random((3, 300)))

    def run(x):
        return ag.fori_loop(1, 9, lambda i, a: SPARSE_STEPS["a branch on data"](i, a, x), x)

    assert "ag.select" not in ag.function(ag.vmap(run)).trace(batch).ir("optimized")
    assert_same_bits(ag.vmap(run)(batch), ag.stack(list(map(run, batch))))


def test_what_is_hoisted_from_a_loop_of_no_steps_puts_no_nan_in_a_gradient():
    slope = ag.function(ag.grad(lambda x, n: ag.fori_loop(0, n, lambda i, s: s + ag.sqrt(x)[i], x[0])))
    assert slope(ag.zeros(20), ag.asarray(0)).tolist() == [1] + [0] * 19


def test_an_inner_loop_of_no_steps_leaves_the_budget_on():
    def step(_, y):
        return ag.fori_loop(0, 0, lambda _, y: ag.while_loop(lambda y: y < 1, ag.exp, y), ag.sin(y))

    slope = ag.function(ag.grad(lambda x, n: ag.fori_loop(0, n, step, x)))
    assert "stack.seek" in slope.trace(ag.ones(()), ag.asarray(1)).ir("fused")


@pytest.mark.parametrize("size", [0, 2])
def test_a_check_in_the_text_of_a_gradient_fails_before_anything_is_popped(size):
    slope = ag.function(ag.grad(lambda x: ag.fori_loop(0, 3, lambda i, y: ag.sin(y) * ag.ones(7)[i], x)))
    graph = ag.ir.parse(slope.trace(ag.ones(())).ir().replace("size = 7", f"size = {size}"))
    only_the_gradient = graph.with_ops([op for op in graph.ops if op.primitive is not ops.for_loop])
    with pytest.raises(IndexError, match=f"index {size} is out"):
        ag.from_ir(only_the_gradient)(1.0)


def test_a_value_with_its_gradient_runs_the_loop_once():
    both = ag.function(ag.value_and_grad(lambda x: ag.fori_loop(0, 9, lambda _, y: ag.erf(y), x) ** 2))
    graph = lower_vjps(ag.ir.parse(both.trace(ag.ones(())).ir("optimized")))
    assert sum(op.primitive is ops.erf for op in ops.all_ops(graph)) == 1


@pytest.mark.parametrize("start", [2.0, 0.0])
def test_a_gradient_at_a_constant(start):
    def power(x, y):
        return ag.fori_loop(0, 3, lambda _, z: z * x + y, x)

    found = ag.function(lambda: ag.grad(power, (0, 1))(start, start))()
    assert [x.item() for x in found] == [4 * start**3 + start * (2 * start + 1), start**2 + start + 1]


def test_the_logs_of_loops_whose_gradients_come_in_any_order():
    def f(x):
        first, pull_first = ag.vjp(lambda x: ag.fori_loop(0, 3, lambda _, y: ag.sin(y), x), x)
        second, pull_second = ag.vjp(lambda x: ag.fori_loop(0, 4, lambda _, y: y * ag.cos(y), x), x + 1)
        return pull_first(second), pull_second(first), pull_first(first)

    x = ag.asarray(np.float64(0.7))
    np.testing.assert_allclose(ag.function(f)(x), in_python(f, x), 1e-12)


@pytest.mark.parametrize("dtype", [ag.float16, ag.complex128])
def test_the_gradient_of_halves_and_complex_numbers(dtype):
    def loss(x):
        return ag.abs(ag.fori_loop(1, 12, lambda i, x: x.at[i].set(ag.sin(x[i - 1]) * x[i]), x)).sum()

    x = ag.linspace(1, 2, 12).astype(dtype) * (1 + 0.1j if dtype is ag.complex128 else 1)
    tolerance = 1e-2 if dtype is ag.float16 else 1e-12
    np.testing.assert_allclose(
        ag.function(ag.grad(loss))(x), in_python(ag.grad(loss), x), tolerance, tolerance
    )


@pytest.mark.parametrize(("outer", "inner"), [(10**9, 1), (30_000, 30_000)])
def test_the_gradient_of_a_billion_steps_of_scans_stacks_nothing(outer, inner):
    def loss(x):
        steps = ag.arange(inner)

        def sweep(y, i):
            return ag.scan(lambda y, j: (ag.sin(y + i - j), None), y, steps)[0], None

        return ag.scan(sweep, x, ag.arange(outer))[0] ** 2

    text = ag.function(ag.grad(loss)).trace(ag.ones(())).ir("buffers")
    assert "buffer.push" in text and not re.search(r"buffer<(\d{6}|\d+x\d)", text)


@pytest.mark.slow
@pytest.mark.parametrize("outer", [1, 2], ids=["one loop", "a loop in a loop"])
def test_a_long_loop_has_a_gradient_in_bounded_memory(outer):
    program = f"""
        {DEFINE_PEAK_BYTES}
        import math
        import agog as ag

        def grow(rate, steps):
            def step(i, v):
                return v.at[i & 15].add(rate * v[i & 15] * (16 / steps))
            inner = lambda _, v: ag.fori_loop(0, steps // {outer}, step, v)
            start = ag.ones(16, ag.float64)
            return (inner(0, start) if {outer} == 1 else ag.fori_loop(0, {outer}, inner, start)).mean()

        slope, rate = ag.function(ag.grad(grow)), ag.asarray(0.5, ag.float64)
        slope(rate, ag.asarray(32.0, ag.float64).astype(int))
        before = peak_bytes()
        assert abs(slope(rate, ag.asarray(10**8)).item() - math.exp(0.5)) < 1e-6
        print((peak_bytes() - before) >> 20)
    """
    assert int(run_python(program)) < 300  # MiB. The whole log would take 763.


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_log_that_cannot_grow_is_a_memory_error_and_is_freed():
    program = """
        import resource
        import agog as ag

        slope = ag.function(ag.grad(lambda x, n: ag.fori_loop(0, n, lambda i, y: y * x, x)))
        x = ag.asarray(1.0, ag.float64)
        slope(x, ag.asarray(1))
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (24 << 20),) * 2)
        for _ in range(3):
            try:
                slope(x, ag.asarray(10**7))
            except MemoryError:
                print(slope(x, ag.asarray(10**6)).item())
    """
    assert run_python(program).split() == ["1000001.0"] * 3


def is_parallel(function, *arguments):
    graph = ag.function(function).trace(*arguments).graph
    *_, (_, buffers) = stages(graph, Boundary(tuple(x.type.layout for x in graph.inputs)))
    return any(op.attrs.get("is_parallel") for op in buffers.ops)


def each_column(body):
    return lambda i, a: ag.fori_loop(1, a.shape[1], lambda j, a: body(i, j, a), a)


INDEPENDENT = {
    "own row": lambda i, a: a.at[i].set(ag.sin(a[i]) + 1),
    "with temporaries": lambda i, a: a.at[i].set(ag.cumsum(ag.sort(ag.cos(a[i])))),
    "with the index in a step": lambda i, a: a.at[i].set(ag.cumsum(ag.sin(a[i] * i))),
    "along its row": each_column(lambda i, j, a: a.at[i, j].add(a[i, j - 1])),
    "under a branch": lambda i, a: ag.cond(i % 3 == 0, lambda: a.at[i, 0].set(a[i, 1]), lambda: a),
}
DEPENDENT = {
    "the row before": lambda i, a: a.at[i].set(a[i - 1] + 1),
    "one row for all": lambda i, a: a.at[0].add(a[i]),
    "a column": lambda i, a: a.at[:, i % 9].add(a[i, 0]),
    "the transpose": each_column(lambda i, j, a: a.at[i, j].set(a[j, i % 9])),
    "all of it": lambda i, a: a.at[i].set(a.max()),
    "a scatter": lambda i, a: a.at[ag.stack([i, i // 2])].add(1.0),
}


@pytest.mark.parametrize("name", INDEPENDENT | DEPENDENT)
def test_threads_share_only_independent_iterations(name):
    body, a = (INDEPENDENT | DEPENDENT)[name], ag.asarray(np.random.default_rng(0).random((900, 100)))

    def by_while(a):
        return ag.while_loop(lambda s: s[0] != 900, lambda s: (s[0] + 1, body(*s)), (0, a))[1]

    assert is_parallel(lambda a: ag.fori_loop(0, 900, body, a), a) == (name in INDEPENDENT)
    assert not is_parallel(by_while, a)
    assert_same_bits(ag.fori_loop(0, 900, body, a), by_while(a))


def walk(table, start):
    return ag.while_loop(lambda i: table[i] != 0, lambda i: table[i], start)


def test_a_mapped_loop_on_threads_reports_the_first_error():
    table, starts = ag.concat([ag.arange(10_000) - 1, ag.asarray([11_111, 22_222])]), np.full(50_000, 9)
    mapped = ag.function(ag.vmap(walk, (None, 0)))
    assert is_parallel(mapped, table, ag.asarray(starts)) and ag.all(mapped(table, starts) == 1)
    starts[20_000], starts[25_000:] = 10_000, 10_001
    starts[19_000:20_000] = 9_999  # Later members fail long before these are done.
    for _ in range(5):
        with pytest.raises(IndexError, match="11111"):
            mapped(table, starts)


@pytest.mark.parametrize("stuck", [0, 49_999])
def test_cancelling_stops_every_thread_of_a_loop(stuck):
    table, starts, manager = ag.asarray([0, 0, 2]), np.ones(50_000, int), ag.CancellationManager()
    mapped = ag.function(ag.vmap(walk, (None, 0)))
    mapped(table, starts)
    starts[stuck] = 2
    threading.Timer(0.2, manager.cancel).start()
    with pytest.raises(ag.errors.CancelledError), manager.scope():
        mapped(table, starts)


@pytest.mark.parametrize(
    "call",
    [
        "ag.fori_loop(0, n, lambda i, x: ag.sin(x), 1.0)",
        "ag.fori_loop(0, 2, lambda _, x: ag.fori_loop(0, n, lambda i, x: ag.sin(x), x), 1.0)",
        "ag.grad(lambda y: ag.fori_loop(0, n, lambda i, x: ag.sin(x), y))(1.0)",
        "ag.fori_loop(0, 9999, lambda i, v: v.at[i].set(ag.fori_loop(0, n * (i // 9998), lambda j, x: "
        "ag.sin(x), v[i])), ag.ones(9999))",
    ],
    ids=["alone", "inner", "gradient", "threads"],
)
def test_ctrl_c_stops_a_counted_loop(call):
    program = f"""
        import os, signal, threading
        import agog as ag

        signal.signal(signal.SIGINT, signal.default_int_handler)
        run = ag.function(lambda n: {call})
        run(ag.asarray(1))
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        try:
            run(ag.asarray(10**15))
        except KeyboardInterrupt:
            print(run(ag.asarray(0)).sum() > 0)
    """
    assert "True" in run_python(program)


@pytest.mark.parametrize("repeat", ["scan", "while"])
def test_a_mapped_loop_on_a_few_numbers_is_contiguous_along_the_batch(repeat):
    def solve(y, m):
        def step(y):
            turned = ag.stack([y[1] * y[2], -y[0], 1 + ag.sin(y[0])]) + y[::-1] / ag.sum(1 + y * y)
            return (y + 0.1 * turned + 0.01 * (m @ y)).at[1].add(0.01)

        if repeat == "scan":
            return ag.scan(lambda y, _: (step(y), y), y, length=5)
        return ag.while_loop(lambda y: y[2] < 1.2, step, y)

    rng = np.random.default_rng(0)
    ys, m = ag.asarray(rng.random((20, 3))), ag.asarray(rng.random((3, 3)))
    mapped = ag.vmap(solve, (0, None))
    assert "tensor<20xf64>, tensor<20xf64>, tensor<20xf64>" in ag.function(mapped).trace(ys, m).ir()

    def with_gradient(f):
        return ag.value_and_grad(lambda *x: sum((y**2).sum() for y in ag.tree.leaves(f(*x))), (0, 1))(ys, m)

    expected = in_python(with_gradient, lambda ys, m: [solve(y, m) for y in ys])
    ag.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-10), with_gradient(mapped), expected)
