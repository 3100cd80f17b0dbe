"""`ag.debug.check_numerics`: an op callback that adds a host call after each op, to check its results."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from agog.frontend.debugging.callbacks import op_callback
from agog.frontend.debugging.host_calls import call_on_host
from agog.frontend.errors import NumericsError
from agog.frontend.tensor import Tensor
from agog.ir import Value, ops
from agog.ir.graph import Location
from agog.runtime.arrays import to_numbers
from agog.runtime.context import context


@contextlib.contextmanager
def check_numerics() -> Iterator[None]:
    """Check every op in a `with` block, and every gradient, for NaNs and infinities.

    Staged functions are traced again, with the checks in them.

    Raises:
        NumericsError: At the first op whose result or gradient is not finite. It names the op and its line.

    Example:
        >>> try:
        ...     with ag.debug.check_numerics():
        ...         ag.sqrt(ag.asarray(-1.0))
        ... except ag.errors.NumericsError as error:
        ...     print(str(error).partition(" (")[0])
        the result of sqrt has 1 NaN
    """
    with context.scope({"keeps_origins": True}), op_callback(check_results):
        yield


def check_results(
    op_type: str, inputs: Sequence[Tensor], attrs: object, outputs: Sequence[Tensor], **_: object
) -> None:
    """The op callback behind `check_numerics`."""
    results, operands = ([x for x in side if x.dtype.is_inexact] for side in (outputs, inputs))
    if results:
        verify = functools.partial(_verify, f"the result of {context.name_scope}{op_type}", len(results))
        call_on_host(ops.HostFunction("check_numerics", verify), [*results, *operands])


def check_gradient(op_type: str, gradient: Value, location: Location) -> None:
    """Add a check to a backward graph.

    It follows a whole gradient rule, which may make a NaN and then mask it.
    """
    verify = functools.partial(_verify, f"the gradient of {location.name or op_type}", 1)
    ops.host_call.emit(gradient, function=ops.HostFunction("check_numerics", verify))


def _verify(subject: str, count: int, location: Location, *tensors: Tensor) -> None:
    """Check the first `count` tensors. The others are the op's inputs, which the message describes."""
    for x in tensors[:count]:
        array = to_numbers(x)
        if not (finite := np.isfinite(array)).all():
            first = list(map(int, np.unravel_index(finite.argmin(), array.shape)))
            where = f" in {x._spec.type}, the first at {first}" if first else ""
            inputs = "".join(f"\n  input: {_describe(each)}" for each in tensors[count:])
            raise NumericsError(f"{subject} has {_count_non_finite(array)}{where} (at {location}){inputs}")


def _count_non_finite(array: np.ndarray[Any, Any]) -> str:
    nans, infinities = np.isnan(array).sum(), np.isinf(array).sum()
    counts = (nans, "NaN", "NaNs"), (infinities, "infinity", "infinities")
    return " and ".join(f"{count} {one if count == 1 else many}" for count, one, many in counts if count)


def _describe(x: Tensor) -> str:
    array = to_numbers(x)
    finite, parts = array[np.isfinite(array)], [str(x._spec.type)]
    if finite.size and x.dtype.is_complex:
        parts.append(f"with parts up to {max(abs(finite.real).max(), abs(finite.imag).max()):g} in size")
    elif finite.size:
        low, high = finite.min(), finite.max()
        parts.append(f"{low:g}" if low == high else f"from {low:g} to {high:g}")
    if finite.size < array.size:
        parts.append(f"already with {_count_non_finite(array)}")
    return ", ".join(parts)
