"""What convolutions and poolings share: images with any number of axes, and the arguments of a window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from agog.frontend.ops.promotion import as_int, as_items, shape_of
from agog.frontend.tensor import ArrayLike
from agog.ir.ops import Sliding
from agog.ir.types import Shape

Sizes: TypeAlias = int | Sequence[int]  # one for all the axes of an image, or one for each

AXIS_NAMES = {1: "length", 2: "height, width", 3: "depth, height, width"}
_COUNTS = {1: "one integer", 2: "one or two integers", 3: "one or three integers"}


def per_axis(given: Any, rank: int, name: str, least: int) -> Shape:
    numbers = tuple([as_int(x, name) for x in as_items(given)])
    if len(numbers) not in (1, rank) or any(x < least for x in numbers):
        raise ValueError(f"{name} must be {_COUNTS[rank]} of at least {least}, not {given!r}")
    return numbers * (rank // len(numbers))


def image_shape(x: ArrayLike, rank: int) -> Shape:
    shape = shape_of(x)
    if len(shape) - rank not in (1, 2):
        raise ValueError(
            f"x needs the shape (batch, channels, {AXIS_NAMES[rank]}), or that without the batch, not {shape}"
        )
    return shape


def sliding_windows(
    rank: int, size: Sizes, stride: Sizes, padding: Sizes | str, dilation: Sizes
) -> tuple[Sliding, ...]:
    named = {"the kernel's size": size, "stride": stride, "dilation": dilation}
    axes = zip(*(per_axis(x, rank, name, 1) for name, x in named.items()), strict=True)
    bare = tuple([Sliding(size, step, spacing, 0, 0) for size, step, spacing in axes])
    if not isinstance(padding, str):
        widths = per_axis(padding, rank, "padding", 0)
        return tuple([x._replace(before=n, after=n) for x, n in zip(bare, widths, strict=True)])
    if padding == "valid":
        return bare
    if padding != "same":
        raise ValueError(f"padding is a number, one for each axis, 'valid' or 'same', not {padding!r}")
    if any(x.step != 1 for x in bare):
        raise ValueError(f"padding='same' needs a stride of 1, not {stride}")
    return tuple([x._replace(before=(x.span - 1) // 2, after=x.span // 2) for x in bare])


def require_fit(windows: Sequence[Sliding], shape: Shape) -> None:
    sizes = [x.before + size + x.after for x, size in zip(windows, shape[-len(windows) :], strict=True)]
    if any(size < each.span for each, size in zip(windows, sizes, strict=True)):
        raise ValueError(
            f"a window that spans {tuple(each.span for each in windows)} does not fit images of the shape "
            f"{shape}, which measure {tuple(sizes)} with their padding"
        )
