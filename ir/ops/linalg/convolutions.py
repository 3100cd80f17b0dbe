"""Convolution over any number of axes, and its two gradients.

A convolution relates three tensors:

    images  (batch, groups, channels, *extents)
    filters (groups, features, channels, *window sizes)
    maps    (batch, groups, features, *window counts)

Each op here computes one of them from the other two, and is linear in both. So the derivatives of each are
the other two ops. `passes/fusion/convolutions.py` lowers all three to products of sliding windows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from agog.ir import attributes as attr
from agog.ir.errors import require
from agog.ir.graph import Operation, Value
from agog.ir.ops.sliding import Sliding
from agog.ir.ops.views import reshaped, swap_first_axes, with_batch_axis
from agog.ir.primitive import Kind, Primitive
from agog.ir.types import Shape, TensorType, resized

_IMAGES, _FILTERS, _MAPS = range(3)
_GROUP_AXES = 1, 0, 1


class Convolution(Primitive, kw_only=True):
    """An op that gives the images, the filters or the maps. Its operands are the other two, in that order."""

    gives: int


class _Sizes(NamedTuple):
    batch: int
    groups: int
    channels: int
    features: int

    def shapes(self, windows: Sequence[Sliding], extents: Shape) -> list[Shape]:
        return [
            (self.batch, self.groups, self.channels, *extents),
            (self.groups, self.features, self.channels, *(each.size for each in windows)),
            (self.batch, self.groups, self.features, *map(Sliding.count, windows, extents)),
        ]


def _others(role: int) -> list[int]:
    return [each for each in range(3) if each != role]


def _shapes(gives: int, a: Shape, b: Shape, windows: Sequence[Sliding], extents: Shape) -> list[Shape]:
    """The shapes of all three tensors, given those of the two operands."""
    if gives == _IMAGES:
        return _Sizes(b[0], b[1], a[2], b[2]).shapes(windows, extents)
    return _Sizes(a[0], a[1], a[2], b[2 if gives == _FILTERS else 1]).shapes(windows, extents)


def _terms(windows: Sequence[Sliding], extents: Shape) -> Iterator[tuple[Any, Any]]:
    """For each position in a window: its index in the filters, and that of what it meets in the images.

    The images need one more element along each axis, which stands for the padding.
    """
    for tap in np.ndindex(*(each.size for each in windows)):
        places = []
        for at, each, extent in zip(tap, windows, extents, strict=True):
            place = np.arange(each.count(extent)) * each.step + at * each.dilation - each.before
            places.append(np.where((place >= 0) & (place < extent), place, extent))
        yield (..., *tap), (..., *np.ix_(*places))


def _evaluate(gives: int, a: Any, b: Any, windows: Sequence[Sliding], extents: Shape) -> Any:
    wide = np.result_type(a.dtype, np.float64)
    tensors = [a.astype(wide), b.astype(wide)]
    tensors.insert(gives, np.zeros(_shapes(gives, a.shape, b.shape, windows, extents)[gives], wide))
    images, filters, maps = tensors
    padded, axes = np.pad(images, [(0, 0)] * 3 + [(0, 1)] * len(extents)), "stuvwxyz"[: len(extents)]
    for tap, met in _terms(windows, extents):
        if gives == _IMAGES:
            padded[met] += np.einsum(f"gfc,ngf{axes}->ngc{axes}", filters[tap], maps)
        elif gives == _FILTERS:
            filters[tap] = np.einsum(f"ngc{axes},ngf{axes}->gfc", padded[met], maps)
        else:
            maps += np.einsum(f"ngc{axes},gfc->ngf{axes}", padded[met], filters[tap])
    return (padded[tuple(map(slice, images.shape))], filters, maps)[gives].astype(a.dtype)


def _derivative(op: Operation, index: int, g: Value) -> Value:
    assert isinstance(op.primitive, Convolution)
    tensors, wanted = list(op.operands), _others(op.primitive.gives)[index]
    tensors.insert(op.primitive.gives, g)
    return _GIVING[wanted](*(tensors[role] for role in _others(wanted)), **op.attrs)


def _batched(op: Operation, size: int, *operands: Value) -> Value:
    """Fold the new axis into the batch if all share the filters, and otherwise into the groups."""
    assert isinstance(op.primitive, Convolution)
    gives, folded = op.primitive.gives, []
    given = list(zip(_others(gives), operands, op.operands, strict=True))
    is_shared = any(role == _FILTERS and x.type == old.type for role, x, old in given)
    for role, x, old in given:
        if not (is_shared and role == _FILTERS):
            x, axis = with_batch_axis(x, old, size), 0 if is_shared else _GROUP_AXES[role]
            shape = resized(old.shape, axis, size * old.shape[axis])
            x = reshaped(swap_first_axes(x) if axis else x, shape)
        folded.append(x)
    result, shape = op.primitive(*folded, **op.attrs), op.result.shape
    if is_shared or not _GROUP_AXES[gives]:
        return reshaped(result, (size, *shape))
    return swap_first_axes(reshaped(result, (shape[0], size, *shape[1:])))


def _convolution(name: str, gives: int) -> Convolution:
    def infer(a: TensorType, b: TensorType, *, windows: Sequence[Sliding], extents: Shape) -> TensorType:
        require(a.dtype is b.dtype and a.dtype.is_inexact, "needs floats of one dtype")
        ranks = {len(a.shape) - 3, len(b.shape) - 3, len(windows), len(extents)}
        require(len(ranks) == 1 and windows, "needs a window and an extent for each axis after the third")
        for each, extent in zip(windows, extents, strict=True):
            require(each.size > 0 and each.step > 0 and each.dilation > 0, "a window is malformed")
            require(extent >= 0 and each.count(extent) > 0, "a window is longer than its axis")
        shapes = _shapes(gives, a.shape, b.shape, windows, extents)
        require([shapes[role] for role in _others(gives)] == [a.shape, b.shape], "the shapes do not fit")
        return TensorType(a.dtype, shapes[gives])

    return Convolution(
        name,
        Kind.OTHER,
        infer,
        lambda a, b, windows, extents: _evaluate(gives, a, b, windows, extents),
        _derivative,
        multiplies_complex=True,
        batching=_batched,
        attributes={
            "windows": attr.list_of(attr.record_of(Sliding, *[attr.INTEGER] * len(Sliding._fields))),
            "extents": attr.INTEGERS,
        },
        gives=gives,
    )


# (images, filters): the dot product of each window of the images, padded with zeros, with each filter of
# its group.
convolve = _convolution("ag.convolve", _MAPS)

# (filters, maps): the gradient of `ag.convolve` for its images, which is also a transposed convolution.
convolve_transposed = _convolution("ag.convolve_transposed", _IMAGES)

# (images, maps): the gradient of `ag.convolve` for its filters.
filter_gradient = _convolution("ag.filter_gradient", _FILTERS)

_GIVING = convolve_transposed, filter_gradient, convolve
