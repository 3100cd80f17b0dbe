"""The parameters of public ops are kept for good.

They are the Array API's, except that `axis`, `k` and the `dtype` of a new tensor may also be given by
position, and that a few have NumPy's default where the standard has none. `test_numpy_names.py`
compares those of NumPy's other functions with NumPy's.
"""

import inspect

import pytest
from support import defined_in
from support.op_table import ROWS

import agog as ag

NEW = "dtype=None, *, device=None"
SIGNATURES = {
    "isclose allclose": "a, b, rtol=1e-05, atol=1e-08, equal_nan=False",
    "arange": f"start, /, stop=None, step=1, {NEW}",
    "asarray": f"obj, /, {NEW}, copy=None",
    "empty ones zeros": f"shape, {NEW}",
    "empty_like ones_like zeros_like": f"x, /, {NEW}",
    "eye": f"n_rows, n_cols=None, /, k=0, {NEW}",
    "full": f"shape, fill_value, {NEW}",
    "full_like": f"x, /, fill_value, {NEW}",
    "linspace": "start, stop, /, num=50, *, dtype=None, device=None, endpoint=True",
    "tril triu": "x, /, k=0",
    "astype": "x, dtype, /, *, copy=True, device=None",
    "finfo iinfo": "type, /",
    "can_cast": "from_, to, /",
    "isdtype": "dtype, kind",
    "result_type": "*arrays_and_dtypes",
    "clip": "x, /, min=None, max=None",
    "round": "x, /, decimals=0, out=None",
    "where": "condition, x1=None, x2=None, /",
    "nonzero unique_all unique_counts unique_inverse unique_values": "x, /",
    "argsort sort": "x, /, axis=-1, *, descending=False, stable=True",
    "top_k": "x, k, axis=-1",
    "searchsorted": "x1, x2, /, side='left', sorter=None",
    "isin": "x1, x2, /, *, invert=False",
    "diff": "x, /, axis=-1, *, n=1, prepend=None, append=None",
    "repeat": "x, repeats, /, axis=None",
    "pad": "array, pad_width, mode='constant', *, constant_values=None",
    "meshgrid": "*arrays, indexing='xy'",
    "einsum": "subscripts, /, *operands, out=None, optimize=True",
    "tensordot": "x1, x2, /, axes=2",
    "vecdot": "x1, x2, /, axis=-1",
    "matmul pow": "x1, x2, /",
    "take": "x, indices, /, axis=None",
    "take_along_axis": "x, indices, /, axis=-1",
    "broadcast_arrays": "*arrays",
    "broadcast_shapes": "*shapes",
    "broadcast_to": "x, /, shape",
    "concat stack": "arrays, /, axis=0",
    "expand_dims unstack": "x, /, axis=0",
    "flip squeeze": "x, /, axis=None",
    "matrix_transpose": "x, /",
    "moveaxis": "x, source, destination, /",
    "permute_dims": "x, /, axes=None",
    "reshape": "x, /, shape, *, copy=None",
    "roll": "x, /, shift, axis=None",
    "tile": "x, repetitions, /",
    "all any argmax argmin count_nonzero max mean min": "x, /, axis=None, *, keepdims=False",
    "prod sum": "x, /, axis=None, *, dtype=None, keepdims=False",
    "std var": "x, /, axis=None, *, correction=0.0, keepdims=False, ddof=0",
    "logsumexp": "x, axis=None, keepdims=False",
    "dynamic_slice": "x, start, size, axis=0",
    "dynamic_update_slice": "x, update, start, axis=0",
    "cumulative_prod cumulative_sum": "x, /, axis=None, *, dtype=None, include_initial=False",
    "cumprod cumsum": "a, axis=None, dtype=None",
    "cholesky": "x, /, *, upper=False",
    "outer solve": "x1, x2, /",
    "solve_triangular": (
        "A, B, trans=0, lower=None, unit_diagonal=False, overwrite_b=False, check_finite=True, *, "
        "upper=None, left=True, unitriangular=False"
    ),
    "cho_factor": "a, lower=False, overwrite_a=False, check_finite=True",
    "cho_solve": "c_and_lower, b, overwrite_b=False, check_finite=True",
    "lu_factor": "a, overwrite_a=False, check_finite=True",
    "lu_solve": "lu_and_piv, b, trans=0, overwrite_b=False, check_finite=True",
    "expm": "A",
    "tridiagonal_solve": "dl, d, du, b",
    "diagonal": "x, /, *, offset=0",
    "det eig eigh eigvals eigvalsh inv slogdet svdvals": "x, /",
    "svd": "x, /, *, full_matrices=True",
    "qr": "x, /, *, mode='reduced'",
    "matrix_rank pinv": "x, /, *, rtol=None",
    "lstsq": "a, b, rcond=None",
    "multi_dot": "arrays, *, out=None",
    "matrix_power": "x, n, /",
    "trace": "x, /, *, offset=0, dtype=None",
    "cross": "x1, x2, /, *, axis=-1",
    "vector_norm": "x, /, *, axis=None, keepdims=False, ord=2",
    "matrix_norm": "x, /, *, keepdims=False, ord='fro'",
    "norm": "x, ord=None, axis=None, keepdims=False",
    "fft ifft rfft irfft hfft ihfft": "x, /, n=None, axis=-1, norm='backward'",
    "fftn ifftn rfftn irfftn": "x, /, s=None, axes=None, norm='backward'",
    "fft2 ifft2 rfft2 irfft2": "x, /, s=None, axes=(-2, -1), norm='backward'",
    "fftfreq rfftfreq": "n, /, d=1.0, *, dtype=None, device=None",
    "fftshift ifftshift": "x, /, axes=None",
    "relu sigmoid silu softplus": "x",
    "gelu": "x, approximate=False",
    "softmax log_softmax": "x, axis=-1",
    "batch_norm": "x, weight, bias, eps=1e-05, *, mean=None, variance=None",
    "from_dlpack": "x, /, *, device=None, copy=None",
    "layer_norm": "x, weight=None, bias=None, eps=1e-05",
    "attention": "q, k, v, mask=None, causal=False, *, scale=None, dropout=0.0, key=None",
    "conv1d conv2d conv3d": "x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1",
    "max_pool1d max_pool2d max_pool3d": "x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False",
    "avg_pool1d avg_pool2d avg_pool3d": (
        "x, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, "
        "divisor_override=None"
    ),
    "dropout": "x, p=0.5, training=True, *, key=None",
    "one_hot": "x, num_classes, dtype=None",
    "softmax_cross_entropy": "logits, labels, *, label_smoothing=0.0",
    "sparse_softmax_cross_entropy": "logits, labels, *, ignore_index=None, label_smoothing=0.0",
    "cross_entropy": (
        "logits, target, weight=None, *, ignore_index=-100, reduction='mean', label_smoothing=0.0"
    ),
    "binary_cross_entropy_with_logits": "logits, target, weight=None, *, reduction='mean', pos_weight=None",
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d": "x, output_size",
    "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d": "x, output_size",
    "conv_transpose1d conv_transpose2d conv_transpose3d": (
        "x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1"
    ),
    "elu": "x, alpha=1.0",
    "leaky_relu": "x, negative_slope=0.01",
    "group_norm": "x, num_groups, weight=None, bias=None, eps=1e-05",
    "rms_norm": "x, normalized_shape, weight=None, eps=None",
    "interpolate": (
        "x, size=None, scale_factor=None, mode='nearest', align_corners=None, recompute_scale_factor=None"
    ),
    "seed key": "n",
    "split": "x, indices_or_sections, axis=0",
    "random.split": "key, n=2",
    "get_state": "",
    "set_state": "state",
    "uniform normal": "shape=(), *, dtype=None, key=None",
    "randint": "low, high, shape=None, *, dtype=None, key=None",
    "bernoulli": "p=0.5, shape=None, *, dtype=None, key=None",
    "categorical": "logits, *, dtype=None, key=None",
    "permutation": "n, *, dtype=None, key=None",
}
EXPECTED = {
    **{row.name: "x, /" if len(row.shapes) == 1 else "x1, x2, /" for row in ROWS if row.is_elementwise},
    **{name: signature for names, signature in SIGNATURES.items() for name in names.split()},
}
PUBLIC = [
    x
    for module in (ag, ag.fft, ag.linalg, ag.nn, ag.random)
    for name in module.__all__
    if inspect.isroutine(x := getattr(module, name)) and x.__name__ == name
]


@pytest.mark.parametrize(
    "op",
    [x for x in PUBLIC if ".ops." in defined_in(x) and ".numpy_names." not in defined_in(x)],
    ids=lambda op: op.__name__,
)
def test_signature_and_docstring(op):
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(op).parameters.values()]
    name = "random.split" if op is ag.random.split else op.__name__
    assert str(inspect.Signature(parameters)) == f"({EXPECTED[name]})"
    assert op.__doc__
