"""Rules for the reductions, products and sorts that need more than `lifting.py` does for any op."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from agog.frontend.dispatch.padded import Padded, refusal
from agog.frontend.ops.extents import indexing, lifting, shapes, sizes
from agog.frontend.ops.extents.lifting import lifted
from agog.frontend.ops.extents.sizes import sizes_of
from agog.frontend.ops.math import complexes, cumulative, elementwise, products, reductions
from agog.frontend.ops.math.elementwise import astype, where
from agog.frontend.ops.promotion import (
    as_axes,
    as_axis,
    as_int,
    as_tensor,
    as_value,
    common_dtype,
    inexact,
    require,
)
from agog.frontend.ops.shapes import manipulation
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import boolean, f64

Body = Callable[..., Any]


def _count(x: Any, axis: Any) -> Value:
    return sizes.count_of(sizes_of(x)[each] for each in as_axes(axis, x.ndim))


def _require_elements(x: Padded, axis: Any) -> None:
    require(ops.less(0, _count(x, axis)), f"there are no elements to choose from along axis {axis}")


def extreme(body: Body, x: Padded, /, axis: Any = None, **options: Any) -> Any:
    """`max` and `min`."""
    found = lifted(body, x, axis, **options)
    _require_elements(x, axis)
    return found


def index_of_extreme(body: Body, x: Padded, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    """`argmax` and `argmin`."""
    if axis is not None or x.ndim == 1:
        return extreme(body, x, axis, keepdims=keepdims)
    return extreme(body, shapes.flattened(x)).reshape((1,) * x.ndim if keepdims else ())


def _wide_floats(x: Any) -> Any:
    return astype(x, x.dtype.wide if x.dtype.is_inexact else f64, copy=False)


def mean(x: Padded, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    total = reductions.sum(_wide_floats(x), axis, keepdims=keepdims)
    count = as_tensor(traced(_count(x, axis)), total.dtype.part)
    return astype(total / count, inexact(x.dtype), copy=False)


def _deviation(x: Padded, axis: Any) -> Any:
    floats = _wide_floats(x)
    return floats - mean(floats, axis, keepdims=True)


def _variance(deviation: Any, axis: Any, correction: float, keepdims: bool) -> Any:
    freedom = as_tensor(traced(_count(deviation, axis)), f64) - correction
    total = reductions.sum(complexes.real(deviation * complexes.conj(deviation)), axis, keepdims=keepdims)
    return total / as_tensor(where(freedom > 0, freedom, math.nan), total.dtype)


def var(
    x: Padded, /, axis: Any = None, *, correction: float = 0.0, keepdims: bool = False, ddof: float = 0
) -> Any:
    variance = _variance(_deviation(x, axis), axis, reductions.correction_of(correction, ddof), keepdims)
    return astype(variance, inexact(x.dtype).part, copy=False)


def std(
    x: Padded, /, axis: Any = None, *, correction: float = 0.0, keepdims: bool = False, ddof: float = 0
) -> Any:
    deviation, correction = _deviation(x, axis), reductions.correction_of(correction, ddof)
    at_zero = _variance(deviation, axis, correction, True) == 0
    kinked = lifting.elementwise(elementwise.with_kink, deviation, at_zero)
    variance = _variance(kinked, axis, correction, keepdims)
    dtype = inexact(x.dtype).part
    root = lifted(reductions.root_of_variance, variance if dtype.is_half else astype(variance, dtype))
    return astype(root, dtype, copy=False)


def norm(body: Body, x: Padded, /, *args: Any, **options: Any) -> Any:
    """`vector_norm`, `matrix_norm` and `norm`. With no elements, a norm that takes a maximum is 0."""
    found = lifted(body, x, *args, **options)
    named = dict(zip(("ord", "axis"), args, strict=False)) | options
    order, axis = named.get("ord"), named.get("axis")
    is_of_vectors = body.__name__ == "vector_norm" or len(as_axes(axis, x.ndim)) == 1
    if order == -math.inf and is_of_vectors:
        _require_elements(x, axis)
    elif order in (-1, -math.inf) and not is_of_vectors:
        raise refusal(f"a matrix norm of order {order}")
    return where(found == -math.inf, 0, found) if order in (1, math.inf) else found


def _with_equal_axes(a: Any, left: int, b: Any, right: int) -> tuple[Any, Any]:
    size = sizes.equal_size(sizes_of(a)[left], sizes_of(b)[right], "the inner sizes")
    return sizes.resized(a, {left: size}), sizes.resized(b, {right: size})


def matmul(x1: Any, x2: Any, /) -> Any:
    left, right = len(sizes_of(x1)), len(sizes_of(x2))
    if not left or not right:
        raise ValueError("needs at least one axis on each side")
    a, b = _with_equal_axes(x1, left - 1, x2, max(0, right - 2))
    if left <= 2 or not isinstance(a, Padded):
        return lifted(products.matmul, *(sizes.broadcast([a, b], skip=2)[0] if right > 2 else (a, b)))
    # Given a batch on the left alone, the op would merge it with the rows.
    b = manipulation.expand_dims(b, (0, -1) if right == 1 else 0) if right <= 2 else b
    product = lifted(products.matmul, *sizes.broadcast([a, b], skip=2)[0])
    return manipulation.squeeze(product, -1) if right == 1 else product


def vecdot(x1: Any, x2: Any, /, axis: int = -1) -> Any:
    a, b = (x if len(sizes_of(x)) == 1 else manipulation.moveaxis(x, axis, -1) for x in (x1, x2))
    along = (as_axis(axis, 1) if len(sizes_of(x)) == 1 else len(sizes_of(x)) - 1 for x in (a, b))
    a, b = _with_equal_axes(a, next(along), b, next(along))
    return lifted(products.vecdot, *sizes.broadcast([a, b], skip=1)[0])


def tensordot(body: Body, x1: Any, x2: Any, /, axes: Any = 2) -> Any:
    pairs = axes if isinstance(axes, Sequence) else (range(-axes, 0), range(axes))
    for left, right in zip(*(x if isinstance(x, Sequence) else [x] for x in pairs), strict=True):
        x1, x2 = _with_equal_axes(x1, as_axis(left, len(sizes_of(x1))), x2, as_axis(right, len(sizes_of(x2))))
    return lifted(body, x1, x2, axes)


def einsum(body: Body, operands: Sequence[Any], subscripts: str) -> Any:
    terms, found = subscripts.replace(" ", "").partition("->")[0].split(","), list(operands)
    if "." in subscripts or list(map(len, terms)) != [len(sizes_of(x)) for x in operands]:
        raise refusal("einsum without a letter for each axis")
    for term, x in zip(terms, operands, strict=True):
        if any(term.count(term[axis]) > 1 for axis in sizes.extents_in(sizes_of(x))):
            raise refusal("einsum along a diagonal")
    for letter in dict.fromkeys("".join(terms)):
        places = [(at, term.index(letter)) for at, term in enumerate(terms) if letter in term]
        size = sizes.common_size([sizes_of(found[at])[axis] for at, axis in places])
        for at, axis in places:
            found[at] = sizes.stretched(found[at], axis, size)
    return lifted(lambda *given: body(given, subscripts), *found)


def running(
    body: Body, x: Padded, /, axis: Any = None, *, include_initial: bool = False, **options: Any
) -> Any:
    """`cumulative_sum` and `cumulative_prod`."""
    found = lifted(body, x, axis, **options)
    if not include_initial:
        return found
    along = as_axis(axis or 0, x.ndim)
    edge = [1 if at == along else size for at, size in enumerate(x.sizes)]
    initial = as_value(int(body.__name__ == "cumulative_prod"), found.dtype)
    return shapes.concat([sizes.result(ops.stretched(initial, sizes.bounds_of(edge)), edge), found], along)


def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return cumulative.cumulative_sum(shapes.flattened(a) if axis is None else a, axis, dtype=dtype)


def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return cumulative.cumulative_prod(shapes.flattened(a) if axis is None else a, axis, dtype=dtype)


def _with_edges(parts: Sequence[Any], x: Any, along: int) -> Any:
    """The parts, joined along an axis of `x`. A scalar among them fills one place on that axis."""
    dtype = common_dtype(*map(sizes.padded_of, parts))
    edge = [1 if at == along else size for at, size in enumerate(sizes_of(x))]
    shaped = ((part, sizes_of(part) or edge) for part in parts)
    return shapes.concat([sizes.result(sizes.broadcast_to(y, own, dtype), own) for y, own in shaped], along)


def diff(x: Any, /, *args: Any, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> Any:
    if args:
        raise refusal("diff with these arguments", "Pass `axis` and `n` by name")
    if as_int(n, "n") < 0:
        raise ValueError(f"n cannot be negative: {n}")
    before = [slice(None)] * as_axis(axis, len(sizes_of(x)))
    if len(parts := [part for part in (prepend, x, append) if part is not None]) > 1:
        x = _with_edges(parts, x, len(before))
    for _ in range(min(n, sizes.bound_of(sizes_of(x)[axis]))):
        later, earlier = (indexing.getitem(x, (*before, part)) for part in (slice(1, None), slice(-1)))
        x = later != earlier if x.dtype is boolean else later - earlier
    return x


def ordered(
    body: Body, x: Padded, /, axis: int = -1, *, descending: bool = False, stable: bool = True
) -> Any:
    """`sort` and `argsort`. The padding gets the value that sorts last, and stays last among its equals."""
    dtype = x.dtype
    least, greatest = (-math.inf, math.nan) if dtype.is_inexact else dtype.limits
    filled = sizes.masked(sizes.operand(x), x.extents, least if descending else greatest)
    return sizes.result(as_value(body(traced(filled), axis, descending=descending)), x.sizes)
