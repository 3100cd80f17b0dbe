"""Ops that join several tensors into one, and `split`, which undoes that."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, cast

from agog.frontend.conversion import element_types, from_python, holds_arrays
from agog.frontend.dispatch.op import named_op, op, view_op
from agog.frontend.ops.promotion import as_axis, as_int, as_items, as_tensor, as_value, common_dtype
from agog.frontend.ops.shapes.manipulation import expand_dims, reshape
from agog.frontend.tensor import Array, ArrayLike, Axes, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import DType


def _leaves(x: Any) -> Iterator[Any]:
    if isinstance(x, list | tuple):
        for item in x:
            yield from _leaves(item)
    else:
        yield x


def _part(x: Any, dtype: DType) -> Tensor:
    if isinstance(x, list | tuple):
        types = element_types(x)
        x = assemble(x, dtype) if holds_arrays(types) else from_python(x, types, dtype)
    return as_tensor(x, dtype)


def in_one_dtype(arrays: Any, dtype: DType | None = None) -> list[Tensor]:
    """The arrays as tensors of one dtype: `dtype`, or else that to which they promote.

    Python numbers are weak, however deep in lists they are.
    """
    if not isinstance(arrays, list | tuple | Array):
        raise TypeError(f"expected a list or tuple of tensors, not {type(arrays).__name__}")
    if not (items := list(arrays)):
        raise ValueError("needs at least one tensor")
    dtype = dtype or common_dtype(*list(_leaves(items)) or [0.0])  # Empty lists alone give floats.
    return [_part(x, dtype) for x in items]


@op
def concat(arrays: Sequence[ArrayLike], /, axis: int | None = 0) -> Tensor:
    """The arrays joined along an existing axis. It is NumPy's `concatenate`.

    With `axis=None` they are flattened first.

    Raises:
        ValueError: If their shapes differ along any other axis.

    Example:
        >>> ag.concat([ag.asarray([1, 2]), ag.asarray([3])])
        Tensor([1, 2, 3], dtype=int64)
    """
    parts = [reshape(x, -1) if axis is None else x for x in in_one_dtype(arrays)]
    along = 0 if axis is None else as_axis(axis, parts[0].ndim)
    for a, b in itertools.pairwise(x.shape for x in parts):
        if len(a) != len(b) or a[:along] != b[:along] or a[along + 1 :] != b[along + 1 :]:
            raise ValueError(f"the shapes {a} and {b} differ in more than axis {along}")
    return traced(ops.concat(*map(as_value, parts), axis=along))


@op
def stack(arrays: Sequence[ArrayLike], /, axis: int = 0) -> Tensor:
    """The arrays, which all have one shape, joined along a new axis. `axis` is its position in the result.

    Example:
        >>> ag.stack([ag.asarray([1, 2]), ag.asarray([3, 4])], axis=1)
        Tensor([[1, 3],
                [2, 4]], dtype=int64)
    """
    parts = in_one_dtype(arrays)
    if len(shapes := {x.shape: None for x in parts}) > 1:
        raise ValueError(f"the shapes must all be the same, not {' and '.join(map(str, shapes))}")
    return concat([expand_dims(x, as_int(axis, "an axis")) for x in parts], axis)


@view_op
def split(x: ArrayLike, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """`x` cut along an axis into a list of views, as in NumPy.

    Args:
        x: The tensor to cut.
        indices_or_sections: A number of parts of equal size, or a list of the indices at which to cut.
        axis: The axis to cut.

    Raises:
        ValueError: If the number of parts does not divide the size of the axis.

    Example:
        >>> ag.split(ag.arange(4), 2)
        [Tensor([0, 1], dtype=int64), Tensor([2, 3], dtype=int64)]
        >>> ag.split(ag.arange(4), [1])
        [Tensor([0], dtype=int64), Tensor([1, 2, 3], dtype=int64)]
    """
    tensor = as_tensor(x)
    along = as_axis(axis, tensor.ndim)
    size = tensor.shape[along]
    if isinstance(indices_or_sections, Sequence) or getattr(indices_or_sections, "ndim", 0) > 0:
        cuts = [as_int(index, "an index") for index in cast(Sequence[int], indices_or_sections)]
    else:
        count = as_int(indices_or_sections, "the number of sections")
        if count <= 0:
            error = ValueError if count else ZeroDivisionError  # as in NumPy
            raise error(f"the number of sections must be larger than 0, not {count}")
        if size % count:
            raise ValueError(
                f"{count} sections are not an equal division of axis {along} of the shape {tensor.shape}; "
                "pass the indices to cut at"
            )
        cuts = [size // count * number for number in range(1, count)]
    return [tensor[*[slice(None)] * along, a:b] for a, b in itertools.pairwise([0, *cuts, size])]


@named_op("asarray")
def assemble(items: Sequence[ArrayLike], dtype: DType | None) -> Tensor:
    """One tensor from nested lists that hold tensors."""
    return stack(in_one_dtype(items, dtype))


@op
def roll(x: ArrayLike, /, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """`x` with its elements shifted along some axes. Those that leave at one end come back at the other.

    Args:
        x: The tensor.
        shift: How far elements move towards higher indices: one int, or one for each axis.
        axis: An axis or a tuple of axes. With None, the flattened `x` is rolled and its shape restored.

    Example:
        >>> ag.roll([1, 2, 3, 4], 1)
        Tensor([4, 1, 2, 3], dtype=int64)
    """
    tensor, shifts = as_tensor(x), [as_int(by, "a shift") for by in as_items(shift)]
    if axis is None:
        return reshape(roll(reshape(tensor, -1), sum(shifts), 0), tensor.shape)
    axes = [as_axis(each, tensor.ndim) for each in as_items(axis)]
    if len(shifts) not in (1, len(axes)):
        raise ValueError(f"the shifts {shift} do not match the axes {axis}")
    for along, by in zip(axes, itertools.cycle(shifts)):
        size, before = max(1, tensor.shape[along]), (slice(None),) * along
        cut = size - by if 0 < by <= size else -by if -size < by <= 0 else -by % size
        tensor = concat([tensor[*before, cut:], tensor[*before, :cut]], along)
    return tensor
