"""Slices of run-time length with the rest of agog: dtypes, errors, Variables, callbacks, devices and cost."""

import importlib.util

import numpy as np
import pytest
from support import assert_same_bits
from support.extent_table import (
    BOUNDS,
    PROGRAMS,
    as_plain_python,
    assert_same_outcome,
    in_a_loop,
    inputs,
    on_canvas,
    outcome,
)
from support.stablehlo_consumers import consumer

import agog as ag
from agog.errors import TraceError
from agog.ir import ops
from agog.ir.primitive import Kind

X = np.array([3.0, -1.0, 4.0, -1.5, 5.0, 9.0, -2.0])


def tensors(*values):
    return [ag.asarray(x) for x in values]


def once_in_a_loop(function):
    """For a function whose result has a fixed shape."""

    def looped(*args):
        def step(_, i):
            return None, function(*(ag.where(i >= 0, x, x) for x in args))

        return ag.tree.map(lambda x: x[0], ag.scan(step, None, ag.arange(1))[1])

    return looped


in_both_places = pytest.mark.parametrize("place", [lambda f: f, once_in_a_loop], ids=["top", "loop"])


# Eager code


def test_eager_bounds_may_be_tensors():
    x, a, b = ag.asarray(X), ag.asarray(1), ag.Variable(np.int32(-2))
    assert x[a:b].tolist() == X[1:-2].tolist() and x[b::-a].tolist() == X[-2::-1].tolist()
    assert ag.grad(lambda x: x[a:b].sum())(x).tolist() == [0, 1, 1, 1, 1, 0, 0]
    x[a:b] += 1
    assert x.tolist() == [3, 0, 5, -0.5, 6, 9, -2]


def test_eager_control_flow_takes_them_too():
    x = ag.asarray(X)
    assert ag.fori_loop(0, 8, lambda i, s: s + x[:i].sum(), 0.0).item() == np.cumsum(X).sum()
    assert ag.while_loop(lambda k: x[:k].sum() < 9, lambda k: k + 1, 0).item() == 5
    assert ag.scan(lambda c, k: (c, x[x > k].size), None, ag.arange(3) * 2)[1].tolist() == [4, 4, 2]
    assert ag.cond(True, lambda: x[x * 1 > 3], lambda: x[:1]).tolist() == [4, 5, 9]


# Values and dtypes


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint64", "bool"])
def test_a_bound_may_have_any_integer_dtype(dtype):
    x, staged = ag.arange(300), ag.function(lambda x, k: x[k : k + 3])
    for k in {True, 126, np.iinfo(dtype).max} if dtype != "bool" else {True, False}:
        k = ag.asarray(np.array(k, dtype))
        assert staged(x, k).tolist() == x[k : k + 3].tolist()


@pytest.mark.parametrize("k", [-(2**63), 2**63 - 1, 2**63 - 3])
def test_extreme_bounds_do_not_wrap(k):
    def slices(x, k):
        return x[k:], x[:k], x[k::-1], x[:k:-1], x[k : k + 3], x[k : 10**30], x[k :: 10**30]

    args = tensors(X, k)
    assert_same_outcome(outcome(ag.function(slices), *args), outcome(slices, *args))


@in_both_places
@pytest.mark.parametrize("size", [0, 1])
def test_short_axes(size, place):
    def short(x, k):
        r = x[:k]
        return r.sum(), x.at[k:].add(2), x[x > 0].sum(), (r[:, None] * x[k - 1 :]).sum(), r @ r

    for k in range(-1, 3):
        args = tensors(X[:size], k)
        assert_same_outcome(outcome(ag.function(place(short)), *args), outcome(short, *args))


@in_both_places
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8", "complex64"])
def test_elementwise_results_have_the_eager_bits(dtype, place):
    def mapped(x, k):
        r = x[1:k]
        return x.at[1:k].set((ag.exp(r) * 0.3 + r / 7).astype(x.dtype) * r).at[x != 4].add(x[x != 4])

    x, k = ag.asarray(X / (1 if dtype == "int8" else 3)).astype(dtype), ag.asarray(6)
    assert_same_bits(
        *(f(x, k).astype("complex128").numpy().view("float64") for f in (ag.function(place(mapped)), mapped))
    )


@in_both_places
@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "uint8", "bool", "complex64"])
def test_reductions_have_the_eager_dtypes(dtype, place):
    def reduced(x, k):
        r = x[:k]
        found = [
            r.sum(),
            r.mean(),
            ag.var(r),
            ag.std(r),
            r @ r,
            ag.linalg.norm(r),
            ag.any(r),
            ag.cumsum(r)[-1],
        ]
        if dtype == "complex64":
            return found
        return *found, r.max(), r.argmin(), ag.prod(r), ag.logsumexp(r), ag.sort(r)[-1], ag.nn.softmax(r)[0]

    x, k = ag.asarray(abs(X)).astype(dtype), ag.asarray(4)
    for actual, expected in zip(ag.function(place(reduced))(x, k), reduced(x, k), strict=True):
        np.testing.assert_allclose(
            actual.numpy(), expected.numpy(), 2e-3 if dtype == "float16" else 1e-6, strict=True
        )


def test_a_sum_in_lanes_takes_every_element_once():
    def sums(x, k):
        A = x.reshape(2, -1)
        return x[:k].sum(), A[:, 3:k] @ x[3:k], A[: k % 3, :k].sum(), A[: k % 3].sum(axis=1).sum()

    staged = ag.function(once_in_a_loop(sums))
    gradient = ag.function(ag.grad(lambda x, k: once_in_a_loop(sums)(x, k)[0]))
    for k in *range(10), 69, 70:
        args = tensors(np.arange(140.0), k)
        assert_same_outcome(outcome(staged, *args), outcome(sums, *args))
        assert gradient(*args).tolist() == [at < k for at in range(140)]


def test_a_long_float32_sum_does_not_stall():
    def sums(x, k):
        return x[:k].sum(), x[:k] @ ag.ones_like(x)[:k]

    x = ag.concat([ag.asarray([2.0**24]), ag.ones(100)])
    assert [each.item() for each in ag.function(once_in_a_loop(sums))(x, ag.asarray(65))] == [2**24 + 64] * 2


@in_both_places
def test_what_is_outside_puts_no_nan_in_a_gradient(place):
    def loss(x, w, k):
        r, kept = x[:k], x[ag.arange(5) < k]
        return ag.sum(ag.log(r * w) / r) + ag.sqrt(r) @ (w / kept) + ag.max(r**w) + ag.std(r * w) + ag.prod(r)

    def derivatives(x, w, k):
        first = ag.grad(place(loss), argnums=(0, 1))
        second = ag.grad(lambda x, w: first(x, w, k)[1], argnums=(0, 1))
        return first(x, w, k), second(x, w), ag.jvp(lambda x, w: place(loss)(x, w, k), (x, w), (x, w))

    args = tensors(np.array([1.0, 2.0, np.nan, -np.inf, 0.0]), np.float64(1.5), 2)
    found = outcome(ag.function(derivatives), *args)
    assert all(np.isfinite(x).all() for x in ag.tree.leaves(found))
    assert_same_outcome(found, as_plain_python(derivatives, *args))


@in_both_places
def test_padding_never_ties_for_a_maximum(place):
    gradient = ag.function(ag.grad(place(lambda x, k: x[:k].max())))
    assert gradient(*tensors([-np.inf, -np.inf, 1.0, 2.0], 2)).tolist() == [0.5, 0.5, 0, 0]


@in_both_places
def test_only_the_indices_inside_are_checked(place):
    staged = ag.function(place(lambda x, p, k: (x[p[:k]].sum(), x.at[p[:k]].add(1), x[:0][p[: k - 2]].sum())))
    x, p = tensors(X, [1, -1, 99])
    assert staged(x, p, ag.asarray(2))[0].item() == -3
    with pytest.raises(IndexError, match=r"index 99 is out of bounds.*test_extent_uses\.py"):
        staged(x, p, ag.asarray(3))


def test_a_length_is_a_python_number_to_the_caller_and_to_promotion():
    def lengths(x):
        n = x[x > 0].shape[0]
        return (
            n,
            1 / n,
            n > 2,
            x.astype("float16") * (1 / n),
            x * (n / 3),
            ag.fori_loop(0, n, lambda i, s: s + 0.5, 0.0),
        )

    found, expected = ag.function(lengths)(ag.asarray(X)), lengths(ag.asarray(X))
    assert list(map(type, found)) == list(map(type, expected))
    assert_same_outcome(ag.tree.map(np.asarray, found), ag.tree.map(np.asarray, expected))


def test_a_length_takes_the_dtype_of_integers_and_has_pythons_arithmetic():
    def lengths(x, p):
        n = x[x > 0].shape[0]
        tensors = p + n, (n - 1) * p[:n], ag.where(p > 1, p, n), ag.clip(p, max=n), p.astype("uint64") // n
        return *tensors, ag.take(p, n), n**-1, (n > 1) + (n > 2), (n > 1) & (n > 9), -(n > 1), 7 % n

    args = tensors(X, np.arange(7, dtype=np.int8))
    found, expected = ag.function(lengths)(*args), lengths(*args)
    assert list(map(type, found)) == list(map(type, expected))
    assert_same_outcome(ag.tree.map(np.asarray, found), ag.tree.map(np.asarray, expected))


@pytest.mark.parametrize(
    "use", [lambda n: 1 / n, lambda n: 5 % n, lambda n: n**-1, lambda n: ag.ones(2, ag.uint8) + (n - 1)]
)
def test_arithmetic_on_a_length_raises_where_python_would(use):
    staged = ag.function(lambda x, k: use(x[:k].shape[0]))
    assert np.array_equal(staged(*tensors(X, 2)), use(2))
    with pytest.raises(ArithmeticError) as expected:
        use(0)
    with pytest.raises(expected.type, match=r"test_extent_uses\.py"):
        staged(*tensors(X, 0))


def test_take_along_axis_and_diff_with_edges():
    def parts(A, p, k):
        return (
            ag.take_along_axis(A[:k], p[:k, None], axis=1),
            ag.take_along_axis(A, p[None, :k]),
            ag.diff(A[:k], axis=0, prepend=0.5),
            ag.diff(p, n=2, append=p[:k]),
        )

    staged, (_, A, p) = ag.function(parts), inputs()
    for k in 0, 1, 4:
        args = tensors(A, p, k)
        assert_same_outcome(outcome(staged, *args), ag.tree.map(np.asarray, parts(*args)))


def test_a_python_bound_that_changes_is_not_traced_again():
    staged = ag.function(lambda x, k, n: x[k:n] * n)
    for n in range(2, 8):
        assert staged(*tensors(X, 1), n).tolist() == (X[1:n] * n).tolist()
    assert staged.trace_count == 2


def test_numpy_data_mixes_with_them():
    rows = np.arange(7.0)
    staged = ag.function(lambda x, k: (rows[:3] * x[k : k + 3] + [1.0, 2.0, 3.0], np.float64(2) * x[:k]))
    assert [x.tolist() for x in staged(*tensors(X, 2))] == [[1, 0.5, 13], [6, -2]]


def test_a_long_chain_in_a_loop():
    def smoothed(x, k):
        r = x[:k]
        for _ in range(12):
            r = r[1:] + r[:-1]
        for _ in range(150):
            r = ag.sin(r) + 1
        return r.sum()

    args = tensors(np.linspace(0, 1e-3, 30), 20)
    assert_same_outcome(outcome(ag.function(once_in_a_loop(smoothed)), *args), outcome(smoothed, *args))


# State, control flow and callbacks


def test_variables():
    def update(v, k):
        def step(i, _):
            v[i:k] += v[:1]
            v[v > 8] = v[v > 8] / 2
            k.assign_sub(i % 2)

        ag.fori_loop(0, 4, step, None)
        v.assign(ag.concat([v[k:], v[:k]]))

    staged, plain = ((ag.Variable(X), ag.Variable(6)) for _ in range(2))
    ag.function(update)(*staged)
    with ag.run_functions_eagerly():
        update(*plain)
    assert [x.tolist() for x in staged] == [x.tolist() for x in plain] and plain[0].tolist() != X.tolist()


def test_one_that_is_stored_and_returned_is_one_tensor():
    log = []

    @ag.function
    def keep(x):
        log.append(kept := x[x > 3])
        return {"kept": kept}

    for x in X, -X, X + 1:
        found = keep(ag.asarray(x))["kept"]
        assert found is log[-1] and type(found) is ag.Tensor and found.tolist() == x[x > 3].tolist()


def test_layers_take_a_varying_number_of_rows():
    embedding, linear = ag.nn.Embedding(5, 3, padding_idx=0), ag.nn.Linear(3, 2)

    def loss(layers, tokens):
        return ag.mean(layers[1](layers[0](tokens[tokens < 5])) ** 2)

    function, args = ag.value_and_grad(loss), ([embedding, linear], ag.asarray([1, 99, 0, 4]))
    for actual, expected in zip(
        *(ag.tree.leaves(f(*args)) for f in (ag.function(function), function)), strict=True
    ):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), 1e-5, 1e-7)


def test_one_passes_for_a_tensor():
    staged = ag.function(lambda x: (isinstance(x[x > 0], ag.Tensor), type(x[x > 0]), x[x > 0].ndim))
    assert staged(ag.asarray(X)) == (True, ag.Tensor, 1)


def test_a_tree_map_keeps_the_length():
    staged = ag.function(lambda x, k: ag.tree.map(lambda r: r + 1, [x[:k]]))
    assert staged(*tensors(X, 2))[0].tolist() == [4, 0]


def test_a_slice_of_a_usual_length_can_be_carried_and_stacked():
    def windows(x, starts):
        last, stacked = ag.scan(
            lambda w, k: (w + x[k : k + 3], x[2 * k : 2 * (k + 1)]), x[starts[0] : starts[0] + 3], starts
        )
        return last, stacked, ag.vmap(lambda k: x[k : k + 2])(starts)

    last, stacked, mapped = ag.function(windows)(*tensors(X, [0, 2]))
    assert last.tolist() == (2 * X[:3] + X[2:5]).tolist()
    assert stacked.tolist() == [[3, -1], [5, 9]] and mapped.tolist() == [[3, -1], [4, -1.5]]
    with pytest.raises(ValueError, match="full length differ by -1"):
        ag.function(windows)(*tensors(X, [0, 3]))


def test_forward_mode_gives_a_tangent_of_the_same_length():
    staged = ag.function(lambda x: ag.jvp(lambda x: x[x > 3] ** 2, (x,), (x,)))
    assert [x.tolist() for x in staged(ag.asarray(X))] == [[16, 25, 81], [32, 50, 162]]


def test_a_custom_gradient_beside_them_in_a_loop():
    @ag.custom_gradient
    def doubled_backwards(y):
        scale = ag.sum(y) * 0 + 2
        return y, lambda g: g * scale

    def loss(x):
        return ag.fori_loop(
            0, 3, lambda i, s: s + doubled_backwards(x[:i].sum()) + doubled_backwards(x)[i:].sum(), 0.0
        )

    assert ag.function(ag.grad(loss))(ag.asarray(X)).tolist() == [6] * 7


def test_printing(capsys):
    @ag.function
    def show(x):
        ag.fori_loop(1, 3, lambda i, _: ag.debug.print("{} {}", x[:i], x[None, x > 4 * i]), None)

    show(ag.asarray(X))
    assert capsys.readouterr().out == "[3.] [[5. 9.]]\n[ 3. -1.] [[9.]]\n"


def test_op_callbacks_see_the_padding_as_zeros():
    seen, inner = [], ag.function(ag.log)

    def function(x, k):
        return ag.grad(lambda x: ag.sum(inner(abs(x[:k])) / x[ag.nonzero(ag.arange(7) < k)]))(x)

    def note(op_type, inputs, attrs, outputs, op_name=None, graph=None):
        seen.append((op_type, [type(x) for x in (*inputs, *outputs)]))

    args = tensors(X, 3)
    with ag.debug.check_numerics():
        assert_same_outcome(outcome(ag.function(function), *args), outcome(function, *args))
    ag.add_op_callback(note)
    try:
        assert_same_outcome(outcome(ag.function(function), *args), outcome(function, *args))
    finally:
        ag.remove_op_callback(note)
    assert ("log", [ag.Tensor] * 2) in seen and {x for _, types in seen for x in types} == {ag.Tensor}


# Errors


def assign_into_a_slice(x, k):
    r = x[:k]
    r[0] = 1
    return x


REFUSED = {
    "iter": lambda x, k: list(x[:k]),
    "bool": lambda x, k: 1 if x[:k] else 0,
    "numpy": lambda x, k: np.fft.fft(x[:k]),
    "tolist": lambda x, k: x[x > 0].tolist(),
    "step": lambda x, k: x[::k],
    "size": lambda x, k: ag.zeros(k),
    "axis": lambda x, k: ag.sum(x, axis=x[:k].shape[0]),
    "length_as_step": lambda x, k: x[:: x[:k].shape[0]],
    "eye": lambda x, k: ag.eye(x[:k].shape[0]),
    "no_rule": lambda x, k: ag.roll(x[:k], 1),
    "fft": lambda x, k: ag.fft.fft(x[:k]),
    "unique": lambda x, k: ag.unique_values(x[:k]),
    "squeeze": lambda x, k: ag.squeeze(x[:k]),
    "in_a_list": lambda x, k: x + [x[:k], x[:k]],  # noqa: RUF005
    "asarray": lambda x, k: ag.asarray([x[:k], x[:k]]),
    "as_a_bound": lambda x, k: x[x[:k] :],
    "carried": lambda x, k: ag.fori_loop(0, 2, lambda i, r: r[:k], x),
    "first_carry": lambda x, k: ag.while_loop(lambda r: False, lambda r: r, x[:k]),
    "stacked": lambda x, k: ag.scan(lambda c, i: (c, x[:i]), None, ag.arange(3)),
    "stacked_beside_one": lambda x, k: ag.scan(lambda c, i: (c, x[:k] * x[i : i + 1]), None, ag.arange(3)),
    "diagonal": lambda x, k: ag.einsum("ii", (x[:, None] * x)[:k, :3]),
    "scanned": lambda x, k: ag.scan(lambda c, y: (c, y), None, x[:k]),
    "mapped": lambda x, k: ag.vmap(ag.exp)(x[:k]),
    "vmap_result": lambda x, k: ag.vmap(lambda i: x[:i])(ag.arange(3)),
    "source": lambda x, k: ag.grad(ag.sum)(x[:k]),
    "vjp": lambda x, k: ag.vjp(lambda x: x[:k], x),
    "custom_gradient": lambda x, k: ag.custom_gradient(lambda y: (y, lambda g: g))(x[:k]),
    "variable": lambda x, k: ag.Variable(x[:k]),
    "assigned_into": assign_into_a_slice,
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_needs_a_fixed_shape_is_refused_with_its_line(name):
    code = REFUSED[name].__code__
    line = code.co_firstlineno + 2 * (name == "assigned_into")
    with pytest.raises(TraceError, match=rf"test_extent_uses\.py:{line}\)\. \w+"):
        ag.function(REFUSED[name])(*tensors(X, 3))


def assign_into_a_temporary(x, k):
    x[x > k][0] = 1


def increase_a_slice_in_vain(x, k):
    x = x * 2
    r = x[:k]
    r += 1
    return x


def read_the_base_after_its_slice_changed(x, k):
    x = x * 2
    r = x[:k]
    r[0] = 1
    return x + 1


def test_elements_cannot_be_deleted():
    def delete(x, k):
        del x[:k][0]

    with pytest.raises(TypeError, match="cannot be deleted"):
        ag.function(delete)(*tensors(X, 3))


@pytest.mark.parametrize(
    "misuse",
    [
        assign_into_a_temporary,
        increase_a_slice_in_vain,
        read_the_base_after_its_slice_changed,
        lambda x, k: x[x[0] :],
        lambda x, k: x[k[None] :],
        lambda x, k: x[k:1.5],
        lambda x, k: x[k::0],
        lambda x, k: x[k:, 0],
        lambda x, k: x[:k][1.0],
        lambda x, k: x[:k][3],
        lambda x, k: x[: k - 3][0],
        lambda x, k: x[:k] + x,
        lambda x, k: x[:k] @ x[: k - 2],
        lambda x, k: x[:k].reshape(2, -1),
        lambda x, k: x[x[:3] > 0],
        lambda x, k: x.at[:k].set(x[:2]),
        lambda x, k: (x > 0).at[:k].add(True),
    ],
)
def test_errors_are_those_of_eager_code(misuse):
    with pytest.raises((TypeError, ValueError, IndexError)) as eager:
        misuse(*tensors(X, 3))
    with pytest.raises(eager.type, match=r"test_extent_uses\.py") as staged:
        ag.function(misuse)(*tensors(X, 3))
    assert staged.type is eager.type


# Other targets

SAMPLE = """
    step backwards_by_3 two_axes broadcast matrix_vector sparse_row mask_of_matrix max softmax sort concat
    assigned_backwards assigned_at_indices scatter_add shifted_right rank_one mapped_by_mask
""".split()  # noqa: SIM905


def targets_functions(name):
    def flat(*args):
        return on_canvas(PROGRAMS[name](*args))

    return flat, in_a_loop(PROGRAMS[name]), ag.grad(lambda *args: ag.sum(ag.sin(flat(*args))))


@pytest.mark.parametrize("name", SAMPLE)
def test_on_a_gpu(name, gpus):
    for function in targets_functions(name):
        staged = ag.function(function)
        for pair in BOUNDS[:3]:
            expected = as_plain_python(function, *tensors(*inputs(), *pair))
            with ag.device("cuda"):
                assert_same_outcome(outcome(staged, *tensors(*inputs(), *pair)), expected, pair)


@pytest.fixture(scope="module")
def xla():
    if importlib.util.find_spec("jax") is None:
        pytest.skip("jax, whose CPU client runs the modules, is not installed")
    with consumer("xla") as run:
        yield run


@pytest.mark.parametrize("name", SAMPLE)
def test_as_stablehlo(name, xla):
    args = tensors(*inputs(), 0, 5)
    for function in targets_functions(name):
        (found,) = xla(ag.function(function).trace(*args).ir("stablehlo"), args)
        assert_same_outcome(found, as_plain_python(function, *args))


def test_an_exported_result_is_padded_and_followed_by_its_length(xla):
    concrete = ag.function(lambda x: x[x > 3]).trace(ag.asarray(X))
    assert [x.tolist() for x in xla(concrete.ir("stablehlo"), [X])] == [[4, 5, 9, 0, 0, 0, 0], 3]


# Cost


def sparse_product(data, columns, p, x):
    def row(i, y):
        return y.at[i].set(data[p[i] : p[i + 1]] @ x[columns[p[i] : p[i + 1]]])

    return ag.fori_loop(0, p.shape[0] - 1, row, ag.zeros_like(x))


def transposed_sparse_product(data, columns, p, x):
    def row(i, y):
        return y.at[columns[p[i] : p[i + 1]]].add(data[p[i] : p[i + 1]] * x[i])

    return ag.fori_loop(0, p.shape[0] - 1, row, ag.zeros_like(x))


def greatest_of_rows(data, columns, p, x):
    def row(i, y):
        r = data[p[i] : p[i + 1]]
        r = r[r > 0]
        return y.at[i].set(ag.cond(r.size > 0, lambda: ag.nn.softmax(r).max(), lambda: x[i]))

    return ag.fori_loop(0, p.shape[0] - 1, row, ag.zeros_like(x))


def cholesky(A):
    def column(j, L):
        L = L.at[j, j].set(ag.sqrt(A[j, j] - L[j, :j] @ L[j, :j]))
        return L.at[j + 1 :, j].set((A[j + 1 :, j] - L[j + 1 :, :j] @ L[j, :j]) / L[j, j])

    return ag.fori_loop(0, len(A), column, ag.zeros_like(A))


def lu(A):
    def step(k, A):
        A = A.at[k + 1 :, k].set(A[k + 1 :, k] / A[k, k])
        return A.at[k + 1 :, k + 1 :].add(-A[k + 1 :, k, None] * A[k, None, k + 1 :])

    return ag.fori_loop(0, len(A), step, A)


def recurrence(A):
    def step(k, y):
        alpha = A[0, :k][::-1] @ y[:k] / 1e4
        return y.at[:k].add(alpha * y[:k][::-1]).at[k].set(alpha + 1)

    return ag.fori_loop(0, len(A), step, ag.zeros_like(A[0]))


def arguments_for(function, n=40):
    rng = np.random.default_rng(0)
    if function.__code__.co_argcount == 1:
        root = rng.normal(size=(n, n))
        return tensors(root @ root.T + n * np.eye(n))
    starts = np.concatenate([[0], np.cumsum(rng.integers(0, 6, n))])
    return tensors(rng.normal(size=starts[-1]), rng.integers(0, n, starts[-1]), starts, rng.normal(size=n))


KERNELS = sparse_product, transposed_sparse_product, greatest_of_rows, cholesky, lu, recurrence


@pytest.mark.parametrize("function", KERNELS)
def test_a_loop_touches_only_single_elements(function):
    args, staged = arguments_for(function), ag.function(function)
    assert_same_outcome(outcome(staged, *args), as_plain_python(function, *args))
    graph = ag.ir.parse(staged.trace(*args).ir("optimized"))
    (loop,) = filter(ops.is_loop, graph.ops)
    computed = [op for op in ops.all_ops(loop.attrs["body"]) if not op.regions]
    touched = [op.operands[1] if op.primitive.updates_part else op.result for op in computed]
    assert touched and {x.type.size for x in touched} == {1}
    for inner in filter(ops.is_loop, ops.all_ops(graph)):  # To carry what it also reads, a loop must copy it.
        carried, read = inner.operands[: ops.carried(inner)], inner.operands[ops.carried(inner) :]
        assert not [x for x in carried if x.shape and x in read]


def sparse_product_by_scan(data, columns, p, x):
    return ag.scan(
        lambda _, ends: (None, data[slice(*ends)] @ x[columns[slice(*ends)]]), None, (p[:-1], p[1:])
    )[1]


@pytest.mark.parametrize("function", [*KERNELS, sparse_product_by_scan])
def test_the_gradient_of_a_loop_computes_only_single_elements(function):
    args, gradient = arguments_for(function), ag.grad(lambda *args: ag.sum(ag.sin(function(*args))))
    staged = ag.function(gradient)
    assert_same_outcome(outcome(staged, *args), as_plain_python(gradient, *args))
    graph = ag.passes.run(ag.ir.parse(staged.trace(*args).ir("optimized")), "lower-vjps")
    inside = [op for loop in filter(ops.is_loop, graph.ops) for op in ops.all_ops(loop.attrs["body"])]
    assert {op.result.type.size for op in inside if op.primitive.kind is Kind.ELEMENTWISE} == {1}


def test_a_sparse_row_is_one_loop_with_its_check():
    graph = ag.ir.parse(ag.function(sparse_product).trace(*arguments_for(sparse_product)).ir("optimized"))
    _, inner = filter(ops.is_loop, ops.all_ops(graph))
    names = [op.name for op in inner.attrs["body"].ops if op.primitive is not ops.reshape]
    assert names == [f"ag.{x}" for x in ["add", "slice", "slice", "check_index", "slice", "multiply", "add"]]


def test_an_update_of_the_elements_that_it_reads_needs_no_scratch():
    def scaled(A):
        return ag.fori_loop(0, len(A), lambda i, A: A.at[i, :i].set(A[i, :i] * 2), A)

    graph = ag.ir.parse(ag.function(scaled).trace(*arguments_for(scaled)).ir("optimized"))
    assert [ops.carried(op) for op in ops.all_ops(graph) if ops.is_loop(op)] == [1, 1]


@pytest.mark.parametrize("width", [0, 1, 2])
def test_a_long_nest_that_might_broadcast_has_a_copy_for_equal_lengths(width):
    def function(x, p, k):
        def step(i, y):
            return y.at[1:i].add(ag.sin(x[: ag.where(k == 1, 1, i - 1 + k)]) * y[p[1:i]])

        return ag.fori_loop(2, len(x), step, x)

    args, gradient = (
        tensors(np.linspace(0, 1, 20), np.arange(20)[::-1], width),
        ag.grad(lambda *args: function(*args).sum()),
    )
    for each in function, gradient:
        assert_same_outcome(outcome(ag.function(each), *args), as_plain_python(each, *args))
    assert "ag.cond" in ag.function(function).trace(*args).ir("optimized")


def test_vmap_over_long_windows_costs_their_lengths():
    def rows(data, columns, p, x):
        return ag.vmap(lambda a, b: data[a:b] @ x[columns[a:b]])(p[:-1], p[1:])

    args = arguments_for(sparse_product, 600)
    assert_same_outcome(outcome(rows, *args), outcome(sparse_product, *args))
    graph = ag.function(rows).trace(*args).graph
    assert max(x.type.size for op in ops.all_ops(graph) for x in op.results) <= args[0].size


def _updated(x, y):
    y = y.copy()
    y[x > 0] = ag.log(x[x > 0]) * y.sum() + y[x > 0]
    return y


UNPACKED = {
    "mean": lambda x, y: ag.sqrt(x[x > 0]).mean(),
    "max": lambda x, y: (x[x < 4] * y[x < 4]).max(),
    "variance": lambda x, y: y[x > 0].var(),
    "none": lambda x, y: ag.log(x[x > 100]).sum(),
    "assigned": _updated,
    "added": lambda x, y: y.at[x > 0].add(1 / x[x > 0]),
}


@in_both_places
@pytest.mark.parametrize("shape", [(8,), (2, 4)])
@pytest.mark.parametrize("name", UNPACKED)
def test_what_a_mask_selects_is_not_packed_to_be_reduced_or_put_back(name, shape, place):
    function, args = UNPACKED[name], tensors(np.append(X, 0).reshape(shape), np.arange(8.0).reshape(shape))
    assert "ag.cumulative_sum" not in ag.function(place(function)).trace(*args).ir("optimized")
    for transform in lambda f: f, lambda f: ag.grad(lambda *given: f(*given).sum(), (0, 1)):
        for staged in transform(ag.function(place(function))), ag.function(transform(place(function))):
            assert_same_outcome(outcome(staged, *args), outcome(transform(function), *args))


def test_selections_by_different_masks_are_paired_in_order():
    def function(x, y):
        y = y.copy()
        y[x < 0] = x[x > 3.5] * y[x < 0]
        return y, (x[x < 0] * x[x > 3.5]).sum(), x[x > 0].argmax()

    args = tensors(X, X + 1)
    assert_same_outcome(outcome(ag.function(function), *args), outcome(function, *args))
