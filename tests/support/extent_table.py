"""Programs with slices of run-time length, and the ways in which the tests run them.

Each takes a vector `x` of 7, a matrix `A` of 7 by 7, 7 indices `p`, and two integer scalars `a` and `b`.
"""

import math

import numpy as np

import agog as ag

N = 7
BOUNDS = [(1, 4), (0, 7), (3, 3), (5, 2), (-3, -1), (-20, 20), (2, 3), (6, 9), (0, 0)]


def inputs(dtype="float64"):
    random = np.random.default_rng(0)
    x, matrix = random.normal(size=N), random.normal(size=(N, N))
    return x.astype(dtype), matrix.astype(dtype), np.array([2, 0, -1, 2, 5, 6, 1])


def assigned(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def increased(x, index, value):
    x = x.copy()
    x[index] += value
    return x


# These mean the same for NumPy's arrays.
AS_IN_NUMPY = {
    "slice": lambda x, A, p, a, b: x[a:b],
    "head": lambda x, A, p, a, b: x[:b],
    "tail": lambda x, A, p, a, b: x[a:],
    "python_bound": lambda x, A, p, a, b: x[a:-1],
    "step": lambda x, A, p, a, b: x[a:b:2],
    "backwards": lambda x, A, p, a, b: x[b:a:-1],
    "backwards_by_3": lambda x, A, p, a, b: x[b::-3],
    "backwards_to": lambda x, A, p, a, b: x[:a:-2],
    "three": lambda x, A, p, a, b: x[a : a + 3],
    "three_backwards": lambda x, A, p, a, b: x[a + 3 : a : -1],
    "one": lambda x, A, p, a, b: x[a : a + 1],
    "counted": lambda x, A, p, a, b: x[a : a + b],
    "two_axes": lambda x, A, p, a, b: A[a:b, :b],
    "row": lambda x, A, p, a, b: A[a, None, :b],
    "column": lambda x, A, p, a, b: A[..., a:b, 2],
    "fixed_and_varying": lambda x, A, p, a, b: A[::-2, a:],
    "reversed": lambda x, A, p, a, b: x[:b][::-1],
    "slice_of_slice": lambda x, A, p, a, b: x[a:][1:-1],
    "traced_slice_of_slice": lambda x, A, p, a, b: x[:b][a:][:3],
    "last_two": lambda x, A, p, a, b: x[a:b][-2:],
    "element": lambda x, A, p, a, b: x[a:b][1] * x[a:b][-1],
    "traced_element": lambda x, A, p, a, b: A[:b][a],
    "elements": lambda x, A, p, a, b: x[a:][p[:2]],
    "transposed": lambda x, A, p, a, b: A[a:b, :b].T,
    "sum": lambda x, A, p, a, b: x[a:b].sum(),
    "sum_of_rows": lambda x, A, p, a, b: A[a:b].sum(axis=0),
    "sum_of_columns": lambda x, A, p, a, b: A[a:, :b].sum(axis=1, keepdims=True),
    "max": lambda x, A, p, a, b: x[a:b].max(),
    "min_of_rows": lambda x, A, p, a, b: A[a:, :b].min(axis=0),
    "argmax": lambda x, A, p, a, b: x[a:b].argmax(),
    "flat_argmin": lambda x, A, p, a, b: A[a:, :b].argmin(),
    "scaled": lambda x, A, p, a, b: 2 - x[a:b] * x[0] / 3,
    "broadcast": lambda x, A, p, a, b: x[a:b] * x[:b],
    "differences": lambda x, A, p, a, b: x[1:b] - x[: b - 1],
    "with_fixed": lambda x, A, p, a, b: x[a : a + 3] * x[:3],
    "with_rows": lambda x, A, p, a, b: A[:b] / x,
    "outer": lambda x, A, p, a, b: x[a:, None] * x[None, :b],
    "compared": lambda x, A, p, a, b: (x[a:b] > 0) & (p[a:b] != 2),
    "dot": lambda x, A, p, a, b: A[2, :b] @ A[:b, 3],
    "unequal_dot": lambda x, A, p, a, b: x[a:b] @ x[:3],
    "matrix_vector": lambda x, A, p, a, b: A[a + 1 :, :b] @ x[:b],
    "vector_matrix": lambda x, A, p, a, b: x[a:] @ A[a:],
    "matrix_matrix": lambda x, A, p, a, b: A[a:, :b] @ A[:b, :a],
    "fixed_inner_size": lambda x, A, p, a, b: A[a:b] @ A,
    "batched_product": lambda x, A, p, a, b: (A[a:, None, :b] * x[:2, None]) @ x[:b],
    "sparse_row": lambda x, A, p, a, b: x[a:b] @ A[0][p[a:b]],
    "gathered_rows": lambda x, A, p, a, b: A[p[a:b]],
    "gathered_columns": lambda x, A, p, a, b: A[a:, p[:b]],
    "gathered_pairs": lambda x, A, p, a, b: A[p[a:b], p[:b]],
    "separated_arrays": lambda x, A, p, a, b: A[p[:b], None, a],
    "index_out_of_bounds": lambda x, A, p, a, b: x[:4][p[a:b]],
    "mask": lambda x, A, p, a, b: x[p > a],
    "mask_sum": lambda x, A, p, a, b: x[p > a].sum(),
    "mask_of_rows": lambda x, A, p, a, b: A[p < b],
    "mask_of_columns": lambda x, A, p, a, b: A[a:, p < b],
    "mask_of_matrix": lambda x, A, p, a, b: A[a < A],
    "mask_of_slice": lambda x, A, p, a, b: x[a:b][x[a:b] > 0],
    "mask_of_block": lambda x, A, p, a, b: A[a:, :b][A[a:, :b] > 0],
    "unfit_mask": lambda x, A, p, a, b: x[:b][p[:4] > 0],
    "scalar_mask": lambda x, A, p, a, b: x[a < b],
    "two_masks": lambda x, A, p, a, b: x[p > a] * x[p < b],
    "flattened": lambda x, A, p, a, b: A[a:, :b].reshape(-1),
    "as_column": lambda x, A, p, a, b: x[a:b].reshape(-1, 1),
    "in_pairs": lambda x, A, p, a, b: x[:b].reshape(2, -1),
    "to_a_fixed_shape": lambda x, A, p, a, b: x[a:b].reshape(3, 1),
    "over_its_length": lambda x, A, p, a, b: x * (1 / (x[a:b].shape[0] + 2)) + A[a:, :b].size,
    "filled": lambda x, A, p, a, b: assigned(x, np.s_[a:b], 5),
    "assigned": lambda x, A, p, a, b: assigned(x, np.s_[a:b], A[0, :b]),
    "assigned_fixed": lambda x, A, p, a, b: assigned(x, np.s_[a:b], A[0, :3]),
    "assigned_to_fixed": lambda x, A, p, a, b: assigned(x, np.s_[1:4], A[0, a:b]),
    "assigned_backwards": lambda x, A, p, a, b: assigned(x, np.s_[b:a:-2], A[0, b:a:-2]),
    "assigned_three": lambda x, A, p, a, b: assigned(A, np.s_[a : a + 3, 1], x[a : a + 3]),
    "assigned_rows": lambda x, A, p, a, b: assigned(A, np.s_[a:b], x),
    "assigned_into_slice": lambda x, A, p, a, b: assigned(x[a:b], 0, x[6]),
    "assigned_slice_of_slice": lambda x, A, p, a, b: assigned(x[a:], np.s_[:b], x[0]),
    "assigned_at_indices": lambda x, A, p, a, b: assigned(x, p[a:b], A[0, a:b]),
    "assigned_at_columns": lambda x, A, p, a, b: assigned(A, np.s_[a:, p[:b]], x[:b]),
    "assigned_by_mask": lambda x, A, p, a, b: assigned(x, p > a, A[0][p > a]),
    "increased": lambda x, A, p, a, b: increased(x, np.s_[a:b], A[0, a:b]),
    "increased_by_mask": lambda x, A, p, a, b: increased(A, p > a, x),
}

OWN = {
    "logarithm": lambda x, A, p, a, b: ag.log(abs(x[a:b]) * x[0] ** 2),
    "square_root": lambda x, A, p, a, b: ag.sqrt(abs(A[a:, :b])) / x[:b],
    "mean": lambda x, A, p, a, b: ag.mean(x[a:b]),
    "mean_of_rows": lambda x, A, p, a, b: A[a:, :b].mean(axis=1),
    "prod": lambda x, A, p, a, b: ag.prod(x[a:b]),
    "any_all": lambda x, A, p, a, b: ag.stack([ag.any(x[a:b] > 0), ag.all(x[a:b] > 0)]),
    "count_nonzero": lambda x, A, p, a, b: ag.count_nonzero(p[a:b]),
    "var": lambda x, A, p, a, b: ag.var(x[a:b], correction=1),
    "std": lambda x, A, p, a, b: ag.std(A[a:, :b], axis=0),
    "tied_max": lambda x, A, p, a, b: ag.max(x[a:b] - ag.stop_gradient(x[a:b])),
    "logsumexp": lambda x, A, p, a, b: ag.logsumexp(x[a:b]),
    "softmax": lambda x, A, p, a, b: ag.nn.softmax(A[a:, :b]),
    "log_softmax": lambda x, A, p, a, b: ag.nn.log_softmax(x[a:b]),
    "cross_entropy": lambda x, A, p, a, b: ag.nn.sparse_softmax_cross_entropy(A[a:b], abs(p)[a:b]),
    "norm": lambda x, A, p, a, b: ag.linalg.norm(x[a:b]),
    "greatest_size": lambda x, A, p, a, b: ag.linalg.vector_norm(x[a:b], ord=math.inf),
    "matrix_norm": lambda x, A, p, a, b: ag.linalg.norm(A[a:, :b], 1),
    "vecdot": lambda x, A, p, a, b: ag.vecdot(A[a:, :b], x[:b]),
    "einsum": lambda x, A, p, a, b: ag.einsum("ij,j,i->i", A[a:, :b], x[:b], x[a:]),
    "tensordot": lambda x, A, p, a, b: ag.tensordot(A[a:, :b], A[:b], axes=1),
    "layer_norm": lambda x, A, p, a, b: ag.nn.layer_norm(A[p > a], x, x * 2),
    "outer_product": lambda x, A, p, a, b: ag.linalg.outer(x[a:], x[:b]),
    "where": lambda x, A, p, a, b: ag.where(p[a:b] > 1, x[a:b], x[0]),
    "clip": lambda x, A, p, a, b: ag.clip(x[a:b], min=-0.5, max=A[0, a:b]),
    "activation": lambda x, A, p, a, b: ag.nn.gelu(x[a:b]),
    "astype": lambda x, A, p, a, b: (x[a:b] * 9).astype(ag.int32),
    "complex": lambda x, A, p, a, b: ag.real((x[a:b] * 1j + 2) @ ag.exp(x[a:b] * 1j)),
    "zeros_like": lambda x, A, p, a, b: ag.zeros_like(x[a:b]) + ag.full_like(x[a:b], x[0]),
    "of_its_shape": lambda x, A, p, a, b: (
        ag.ones(A[a:, :b].shape) + ag.full(x[:b].shape[0], x[:b], ag.float64)
    ),
    "of_its_length": lambda x, A, p, a, b: ag.arange(x[a:b].shape[0]) * x[a:b],
    "to_its_shape": lambda x, A, p, a, b: (
        A[a:, :b].T.reshape(A[a:, :b].shape) * ag.broadcast_to(x[0], x[:b].shape)
    ),
    "fixed_to_its_shape": lambda x, A, p, a, b: x[:3].reshape(x[a:b].shape[0], 1),
    "allclose": lambda x, A, p, a, b: ag.allclose(x[a:b], x[a : a + 1]),
    "flip": lambda x, A, p, a, b: ag.flip(A[a:, :b]),
    "tril": lambda x, A, p, a, b: ag.tril(A[a:, :b]),
    "take": lambda x, A, p, a, b: ag.take(A, p[a:b], axis=1),
    "cumsum": lambda x, A, p, a, b: ag.cumsum(x[a:b]),
    "cumprod": lambda x, A, p, a, b: ag.cumulative_prod(A[a:, :b], axis=1, include_initial=True),
    "diff": lambda x, A, p, a, b: ag.diff(x[a:b], n=2),
    "sort": lambda x, A, p, a, b: ag.sort(x[a:b]),
    "argsort": lambda x, A, p, a, b: ag.argsort(p[a:b], descending=True),
    "concat": lambda x, A, p, a, b: ag.concat([x[b:], x[:2], x[:a]]),
    "concat_columns": lambda x, A, p, a, b: ag.concat([A[:b], A[a:, :2]], axis=1),
    "stack": lambda x, A, p, a, b: ag.stack([x[a:b], A[0, a:b]], axis=1),
    "nonzero": lambda x, A, p, a, b: ag.stack(ag.nonzero(a < A)),
    "where_true": lambda x, A, p, a, b: ag.where(x[a:b] > 0)[0],
    "shifted_right": lambda x, A, p, a, b: x.at[1:b].set(x[: b - 1]),
    "shifted_left": lambda x, A, p, a, b: x.at[: b - 1].set(x[1:b]),
    "reversed_in_place": lambda x, A, p, a, b: x.at[a:b].set(x[a:b][::-1]),
    "scaled_in_place": lambda x, A, p, a, b: A.at[a, :b].set(A[a, :b] * x[:b]),
    "transposed_in_place": lambda x, A, p, a, b: A.at[a:b, a:b].add(A[a:b, a:b].T),
    "swapped": lambda x, A, p, a, b: A.at[0, :b].set(A[a, :b]).at[a, :b].set(A[0, :b]),
    "rank_one": lambda x, A, p, a, b: A.at[a + 1 :, a + 1 :].add(-A[a + 1 :, a, None] * A[a, None, a + 1 :]),
    "scatter_add": lambda x, A, p, a, b: x.at[p[a:b]].add(A[0, a:b] * x[1]),
    "mapped_by_mask": lambda x, A, p, a, b: x.at[x > a].set(ag.log(x[x > a] - a)),
    "in_a_branch": lambda x, A, p, a, b: (lambda r: ag.cond(r.shape[0] > 0, r.max, x.sum))(x[a:b] * 2),
    "from_a_branch": lambda x, A, p, a, b: ag.cond(a < b, lambda: x[a:b], lambda: x[:2] * 2),
    "in_a_loop": lambda x, A, p, a, b: (
        lambda r: ag.fori_loop(0, r.shape[0], lambda i, s: s * r[i] + r[:i].sum(), x[0])
    )(x[a:b]),
    "through_a_function": lambda x, A, p, a, b: ag.function(lambda r: r * r.sum())(x[a:b]),
    "through_a_checkpoint": lambda x, A, p, a, b: ag.checkpoint(ag.sin)(x[a:b]),
}

PROGRAMS = AS_IN_NUMPY | OWN


def on_canvas(result):
    """A result of any length in a vector of fixed length, followed by its sizes."""
    flat = ag.reshape(result, -1).astype(ag.float64)
    canvas = ag.zeros(N * N * 2 + 3, ag.float64).at[: flat.shape[0]].set(flat)
    for at, size in enumerate(result.shape):
        canvas = canvas.at[-1 - at].set(size)
    return canvas


def in_a_loop(program):
    """The program as the body of a loop, where its slices are narrowed. The first step soils the scratch."""

    def looped(x, A, p, a, b):
        def step(i, _):
            return on_canvas(program(ag.where(i == 0, x + 1, x), A, p, a + i // 2, b))

        return ag.fori_loop(0, 2, step, ag.zeros(N * N * 2 + 3, ag.float64))

    return looped


def as_plain_python(function, *args):
    """What the function gives when its branches and loops run in Python, or the class of its error."""
    with ag.run_functions_eagerly():
        return outcome(function, *args)


def outcome(function, *args):
    try:
        return ag.tree.map(np.asarray, function(*args))
    except (ValueError, IndexError) as error:
        return type(error)


def assert_same_outcome(actual, expected, label=""):
    if isinstance(actual, type) or isinstance(expected, type):
        assert actual is expected, f"{label}: {actual} is not {expected}"
        return
    for x, y in zip(ag.tree.leaves(actual), ag.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, 1e-9, 1e-11, err_msg=str(label), strict=True)
