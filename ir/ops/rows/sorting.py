"""Stable sorts along the last axis: `sort`, `argsort`, and faster ones for bools and for random bits."""

from __future__ import annotations

import numpy as np

from agog.ir.dtypes import boolean, i64, u32, u64
from agog.ir.errors import require
from agog.ir.graph import Value
from agog.ir.ops.creation import positions, zeros_like
from agog.ir.ops.custom_kernel import CustomKernel
from agog.ir.ops.indexing import scatter
from agog.ir.primitive import Kind, each
from agog.ir.types import TensorType


def _checked(x: TensorType) -> TensorType:
    require(x.shape and not x.dtype.is_complex, "needs an axis of real numbers")
    return x


def _scratch(x: TensorType, words: int) -> list[TensorType]:
    """Two copies of each row, of `words` numbers for an element. A long row has room to spare at its end."""
    *batch, count = x.shape
    return [TensorType(i64, (*batch, words * (2 if x.dtype.bits == 64 else 1) * (count + count // 64)))]


def _sort_derivative(g: Value, _: Value, x: Value) -> Value:
    leading = [positions(x.shape, axis) for axis in range(len(x.shape) - 1)]
    return scatter(zeros_like(x), g, *leading, argsort(x), accumulate=True)


# The stable order along the last axis, with NaN last.
argsort = CustomKernel(
    "ag.argsort",
    Kind.OTHER,
    lambda x: TensorType(i64, _checked(x).shape),
    lambda x: np.argsort(x, kind="stable"),
    scratch=lambda x: _scratch(x, 2),
)

# The elements in the order of `argsort`.
sort = CustomKernel(
    "ag.sort",
    Kind.OTHER,
    _checked,
    lambda x: np.take_along_axis(x, np.argsort(x, kind="stable"), -1),
    each(_sort_derivative),
    scratch=lambda x: _scratch(x, 1),
)


def _true_first_type(flags: TensorType) -> TensorType:
    require(flags.dtype is boolean and len(flags.shape) > 0, "needs bools with an axis")
    return TensorType(i64, flags.shape)


# (flags): along the last axis, the indices of the true elements and then those of the others, each in order.
true_first = CustomKernel(
    "ag.true_first",
    Kind.OTHER,
    _true_first_type,
    lambda flags: np.argsort(~flags, kind="stable").astype(np.int64),
)


def _uniform_type(keys: TensorType) -> TensorType:
    require(keys.dtype is u64, "needs uint64 keys")
    return TensorType(i64, _checked(keys).shape)


# `argsort` of uint64 keys. It takes linear time if they are uniformly random, and at worst quadratic time.
argsort_uniform = CustomKernel(
    "ag.argsort_uniform",
    Kind.OTHER,
    _uniform_type,
    argsort.reference,
    scratch=lambda keys: [TensorType(u32, keys.shape)],
)
