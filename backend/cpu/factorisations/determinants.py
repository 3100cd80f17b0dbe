"""The kernels of `det`, `slogdet` and the adjugate, from the LU factors."""

from __future__ import annotations

import math

from agog.backend.builder import Builder, Value
from agog.backend.cpu.custom_kernels.blocks import substitute
from agog.backend.cpu.custom_kernels.linalg import exchange, factor_with_pivots, substitute_upper
from agog.backend.cpu.factorisations.orthogonal import Singular
from agog.backend.cpu.factorisations.task import Task, for_each_matrix, put
from agog.backend.math.exponential import LN2
from agog.backend.math.floats import BIAS, clamp, decompose, power_of_two
from agog.backend.math.logarithm import log
from agog.backend.matrix import Matrix
from agog.ir.dtypes import boolean, f64, i64


class _Product:
    """`significand * 2**exponent`, so that no partial product leaves the range of floats.

    Each factor changes the significand by at most √2, which is safe for as many as a kernel takes.
    """

    def __init__(self, k: Builder) -> None:
        self.significand, self.exponent = k.local(f64, 1.0), k.local(f64, 0.0)

    def multiply(self, x: Value) -> None:
        significand, exponent = decompose(abs(x))
        self.significand.value *= ((x != 0.0) & (abs(x) < math.inf)).select(significand.copysign(x), x)
        self.exponent.value += exponent

    @property
    def value(self) -> Value:
        result: Value = self.significand.value
        rest = self.exponent.value
        for _ in range(2):  # One power of two cannot span the range.
            step = clamp(rest, -700, 700)
            result, rest = result * power_of_two(step.astype(i64) + BIAS[f64]), rest - step
        return result


def _factor(k: Builder, task: Task, lu: Matrix, follower: Matrix | None = None) -> _Product:
    """Factor `lu` in place, and give its determinant. The rows of `follower` are exchanged along with its."""
    size, product = task.rows, _Product(k)

    def follow(step: Value, chosen: Value) -> None:
        product.significand.value = -product.significand.value
        if follower is not None:
            exchange(k, follower, step, chosen, size)

    factor_with_pivots(k, lu, size, size, follow, skips_zeros=True)
    with k.loop(0, size) as at:
        product.multiply(lu.row(at)[at])
    product.significand.value += 0.0  # The determinant of a singular matrix has no sign.
    return product


@for_each_matrix(results=1)
def det(k: Builder, task: Task) -> None:
    put(task.others[0].data, _factor(k, task, task.loaded(task.x, task.rows, task.rows)).value)


@for_each_matrix(results=2)
def slogdet(k: Builder, task: Task) -> None:
    product, (sign, logarithm) = _factor(k, task, task.loaded(task.x, task.rows, task.rows)), task.others
    x = product.significand.value
    put(sign.data, (abs(x) > 0.0).select(x.constant(1.0).copysign(x), x))
    put(logarithm.data, product.exponent.value.muladd(LN2, log(abs(x))))


@for_each_matrix(results=1)
def adjugate(k: Builder, task: Task) -> None:
    """The determinant times the inverse. Only where either is out of range is an SVD needed."""
    (result,), size = task.others, task.rows
    with task.borrowing():
        lu, inverse = task.loaded(task.x, size, size), task.matrix(size, size)
        with k.loop(0, size) as row, k.loop(0, size) as column:
            inverse.row(row)[column] = (row == column).astype(f64)
        determinant = _factor(k, task, lu, inverse).value
        substitute(k, lu, inverse, size, size, k.constant(boolean, True))
        substitute_upper(k, lu, inverse, size, size)
        is_regular = k.local(boolean, abs(determinant) >= 2.0 ** (1 - BIAS[f64]))
        with k.loop(0, size) as row, k.loop(0, size) as column:
            put(result.at(row, column), element := determinant * inverse.row(row)[column])
            is_regular.value &= abs(element) < math.inf
    with k.when(~is_regular.value, likely=False):
        _adjugate_by_svd(k, task, result)


def _adjugate_by_svd(k: Builder, task: Task, result: Matrix) -> None:
    """Rotations have the determinant 1, and each reflector that does anything has -1."""
    found, sign = Singular(k, task, has_vectors=True), k.local(f64, 1.0)
    for h in found.reflectors:
        with k.loop(0, task.rows - h.offset) as at:
            sign.value = (h.taus[at] != 0.0).select(-sign.value, sign.value)

    def product_of_others(own: Value) -> Value:
        product = _Product(k)
        product.multiply(sign.value)
        with k.loop(0, task.rows) as at, k.when(at != own):
            product.multiply(found.values[at] / found.scale)
        return product.value

    found.store_reversed(result, product_of_others)
