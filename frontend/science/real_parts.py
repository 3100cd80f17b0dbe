"""Lets the solvers work in real numbers alone: to them a complex tensor is two real ones."""

from __future__ import annotations

from collections.abc import Sequence

from agog.ir import TensorType, ops
from agog.passes.control_builders import Values


def real_parts(values: Values) -> Values:
    """The values, with its real and its imaginary part in place of each complex one."""
    return [part for x in values for part in (ops.parts_of(x) if x.dtype.is_complex else [x])]


def from_real_parts(parts: Values, types: Sequence[TensorType]) -> Values:
    """The inverse of `real_parts`, for values of these types."""
    rest = iter(parts)
    return [ops.from_parts(next(rest), next(rest)) if x.dtype.is_complex else next(rest) for x in types]
