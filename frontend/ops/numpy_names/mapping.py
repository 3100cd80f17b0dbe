"""`apply_along_axis` and `vectorize`, which are `ag.vmap` with NumPy's conventions."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from agog.frontend.control.vmap import vmap
from agog.frontend.dispatch.op import BAD_INPUT, located
from agog.frontend.ops.creation import asarray
from agog.frontend.ops.promotion import as_axis, common_shape
from agog.frontend.ops.shapes.manipulation import broadcast_to, moveaxis
from agog.frontend.staging.captures.notes import converted
from agog.frontend.tensor import ArrayLike, DTypeLike, Tensor

_CORE = r"\((?:\w+(?:,\w+)*)?\)"
_SIGNATURE = rf"{_CORE}(?:,{_CORE})*->{_CORE}(?:,{_CORE})*"


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *arguments: Any, **keywords: Any
) -> Tensor:
    """`func1d(vector, *arguments, **keywords)` for each vector along an axis, which its result replaces.

    The function is traced once, as in `ag.vmap`.

    Example:
        >>> ag.apply_along_axis(ag.sum, 1, [[1, 2], [3, 4]])
        Tensor([3, 7], dtype=int64)
    """
    x = asarray(arr)
    try:
        along = as_axis(axis, x.ndim)
    except BAD_INPUT as error:
        raise located(error, "apply_along_axis") from None
    rows = moveaxis(x, along, -1)
    *batch, size = rows.shape

    @functools.wraps(func1d, updated=())
    def one(row: Tensor) -> Tensor:
        return asarray(converted(func1d)(row, *arguments, **keywords))

    found: Tensor = vmap(one)(rows.reshape(math.prod(batch), size))
    own = range(found.ndim - 1)
    found = found.reshape((*batch, *found.shape[1:]))
    return moveaxis(found, [len(batch) + at for at in own], [along + at for at in own])


def _cores(signature: str) -> list[list[list[str]]]:
    """The names of the last axes of each input, and of each output."""
    if not re.fullmatch(_SIGNATURE, text := signature.replace(" ", "")):
        raise located(ValueError(f"a signature is like '(n),(n)->()', unlike {signature!r}"), "vectorize")
    return [[re.findall(r"\w+", core) for core in re.findall(_CORE, side)] for side in text.split("->")]


def _check_cores(tensors: Sequence[Tensor], cores: list[list[str]], sizes: dict[str, int]) -> None:
    """Add the size of each named axis to `sizes`, where it must agree with what is there."""
    if len(tensors) != len(cores):
        raise TypeError(f"the signature has {len(cores)} tensors where there are {len(tensors)}")
    for x, names in zip(tensors, cores, strict=True):
        pairs = zip(names[::-1], x.shape[::-1], strict=False)
        if x.ndim < len(names) or any(sizes.setdefault(name, size) != size for name, size in pairs):
            raise ValueError(f"the shape {x.shape} does not fit ({','.join(names)}), given the sizes {sizes}")


def vectorize(
    pyfunc: Callable[..., Any],
    otypes: Sequence[DTypeLike] | None = None,
    doc: str | None = None,
    excluded: Collection[int | str] | None = None,
    cache: bool = False,
    signature: str | None = None,
) -> Callable[..., Any]:
    """Return a function that broadcasts its arguments, and applies `pyfunc` to each set of elements.

    `pyfunc` is traced once a call, as in `ag.vmap`. It may return a tuple.

    Args:
        pyfunc: A function of scalars, or of what `signature` says.
        otypes: The dtype of each result.
        doc: The docstring of the new function.
        excluded: The positions and names of arguments to pass as they are.
        cache: It has no effect.
        signature: The axes that `pyfunc` itself takes and gives, as in "(n),(n)->()".

    Example:
        >>> ag.vectorize(lambda a, b: a - b if a > b else b)([1, 5], 2)
        Tensor([2, 3], dtype=int64)
    """
    inputs, outputs = (None, None) if signature is None else _cores(signature)

    @functools.wraps(pyfunc, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        tensors = {key: asarray(x) for key, x in given.items() if key not in (excluded or ())}
        if not tensors:
            return pyfunc(*args, **kwargs)
        cores, sizes = inputs or [[]] * len(tensors), dict[str, int]()
        try:
            _check_cores(list(tensors.values()), cores, sizes)
            own = [tuple([sizes[name] for name in names]) for names in cores]
            pairs = list(zip(tensors.values(), own, strict=True))
            batch = common_shape(*(x.shape[: x.ndim - len(core)] for x, core in pairs))
        except BAD_INPUT as error:
            raise located(error, "vectorize") from None

        @functools.wraps(pyfunc, updated=())
        def one(*slices: Tensor) -> tuple[Tensor, ...]:
            named = given | dict(zip(tensors, slices, strict=True))
            found = converted(pyfunc)(*[named.pop(at) for at in range(len(args))], **named)
            items = found if isinstance(found, tuple) else (found,)
            dtypes: Sequence[Any] = otypes or [None] * len(items)
            results = [asarray(x, dtype) for x, dtype in zip(items, dtypes, strict=True)]
            wanted = outputs or [[]] * len(results)
            _check_cores(results, wanted, sizes)
            if any(x.ndim != len(names) for x, names in zip(results, wanted, strict=True)):
                raise located(ValueError("a result has axes that the `signature` does not name"), "vectorize")
            return tuple(results)

        flat = [broadcast_to(x, batch + core).reshape((math.prod(batch), *core)) for x, core in pairs]
        found = [x.reshape(batch + x.shape[1:]) for x in vmap(one)(*flat)]
        return found[0] if len(found) == 1 else tuple(found)

    mapped.__doc__ = doc or pyfunc.__doc__
    return mapped
