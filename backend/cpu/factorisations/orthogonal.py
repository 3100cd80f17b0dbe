"""The kernels of QR, `eigh`, the SVD and `pinv`. In scratch memory each vector is a row."""

from __future__ import annotations

from collections.abc import Callable

from agog.backend.builder import Builder, Pointer, Value
from agog.backend.cpu.custom_kernels.blocks import subtract_product
from agog.backend.cpu.custom_kernels.linalg import substitute_upper
from agog.backend.cpu.factorisations.iterations import (
    Band,
    Vectors,
    diagonalise_bidiagonal,
    diagonalise_symmetric,
)
from agog.backend.cpu.factorisations.reflectors import (
    BLOCK,
    Reflectors,
    make_reflector,
    multiply_out,
    reflect_columns,
    reflect_rows,
    reflect_symmetric,
)
from agog.backend.cpu.factorisations.task import Task, copy_line, for_each_matrix, put, sign_of_largest
from agog.backend.matrix import Matrix
from agog.ir.dtypes import f64, i64

_NEARLY_SINGULAR = 1e-12  # Below this a singular value may be rounding, whatever the tolerance.


def _reflectors(task: Task, vectors: Matrix, count: Value, size: Value, offset: int) -> Reflectors:
    return Reflectors(vectors, task.vector(count), size, task.k.constant(i64, offset))


def _product(task: Task, h: Reflectors, count: Value, rows: Value) -> Vectors:
    multiply_out(task.k, h, count, product := task.matrix(rows, h.size), rows)
    return Vectors(product, h.size)


def _place(k: Builder, keys: Pointer, count: Value, at: Value, key: Callable[[Value], Value]) -> Value:
    """Where a stable sort by `key` would put one element."""
    place, own = k.local(i64, 0), key(keys[at])
    with k.loop(0, count) as other:
        each = key(keys[other])
        place.value += ((each < own) | ((each == own) & (other < at))).astype(i64)
    result: Value = place.value
    return result


def _triangularise(task: Task, work: Matrix, rows: Value, columns: Value, r: Matrix, inner: Value) -> Matrix:
    """The QR factors of the transpose of `work`. It stores `inner` rows of R, and returns as many of Qᵀ."""
    k, count = task.k, rows.minimum(columns)
    h = _reflectors(task, work, count, rows, 0)
    with k.loop(0, columns, BLOCK) as first:
        end = (first + BLOCK).minimum(columns)
        with k.loop(0, first.minimum(count)) as earlier:
            reflect_rows(k, h, earlier, work, first, end)
        with k.loop(first, end) as column:
            with k.loop(0, inner) as row:
                put(r.at(row, column), (row < column).select(work.row(column)[row], 0.0))
            with k.when(column < count):
                make_reflector(k, h, column, pivot := k.array(f64, 1))
                put(r.at(column, column), pivot[0])
                reflect_rows(k, h, column, work, column + 1, end)
    return _product(task, h, count, inner).rows


@for_each_matrix(results=2)
def qr(k: Builder, task: Task) -> None:
    (q, r), rows, columns = task.others, task.rows, task.columns
    inner = task.is_full.select(rows, task.count)
    vectors = _triangularise(task, task.loaded(task.x.transposed, columns, rows), rows, columns, r, inner)
    with k.loop(0, inner) as column:
        copy_line(k, q.transposed, column, vectors.row(column), rows)


def _symmetric_eigenproblem(k: Builder, task: Task, has_vectors: bool) -> None:
    size, scale = task.rows, task.scale()
    work = task.loaded(task.x, size, size, scale)
    with k.loop(1, size) as row, k.loop(0, row) as column:
        work.row(row)[column] = work.row(column)[row] = (work.row(row)[column] + work.row(column)[row]) * 0.5
    band, h = Band(task.vector(size), task.vector(size - 1), size), _reflectors(task, work, size, size, 1)
    spare = task.matrix(k.constant(i64, 1), size).data
    with k.loop(0, size - 2) as step:
        band.diagonal[step] = work.row(step)[step]
        make_reflector(k, h, step, band.beside + step)
        reflect_symmetric(k, h, step, work, spare)
    with k.loop((size - 2).maximum(0), size) as step:
        band.diagonal[step] = work.row(step)[step]
        band.beside[step] = (step + 1 < size).select(work.row(step)[size - 1], 0.0)
    vectors = _product(task, h, size - 2, size) if has_vectors else None
    diagonalise_symmetric(k, band, vectors, task.has_failed)
    with k.loop(0, size) as at:
        place = _place(k, band.diagonal, size, at, lambda x: x)
        put(task.others[0].data + place, band.diagonal[at] / scale)
        if vectors is not None:
            vector = vectors.rows.row(at)
            copy_line(
                k, task.others[1].transposed, place, vector, size, sign_of_largest(k, size, vector.load)
            )


@for_each_matrix(results=1)
def eigvalsh(k: Builder, task: Task) -> None:
    _symmetric_eigenproblem(k, task, has_vectors=False)


@for_each_matrix(results=2)
def eigh(k: Builder, task: Task) -> None:
    _symmetric_eigenproblem(k, task, has_vectors=True)


class Singular:
    """The SVD of a task's matrix times `scale`, or of its transpose if it is wide.

    The values are in no order, and may be negative. Only with vectors has it `left` and `right`.
    """

    def __init__(self, k: Builder, task: Task, has_vectors: bool) -> None:
        self._k, self._task, self.scale, count, length = k, task, task.scale(), task.count, task.length
        self._work = task.loaded(task.as_tall(task.x).transposed, count, length, self.scale)
        self.reflectors = of_left, of_right = (
            _reflectors(task, self._work, count, length, 0),
            _reflectors(task, task.matrix(count, count), count, count, 1),
        )
        band = Band(task.vector(count), task.vector(count - 1), count)
        self._bidiagonalise(band)
        self.values, self.left_count = band.diagonal, task.is_full.select(length, count)
        left = right = None
        if has_vectors:
            left = _product(task, of_left, count, self.left_count)
            right = _product(task, of_right, count - 1, count)
            self.left, self.right = left.rows, right.rows
        diagonalise_bidiagonal(k, band, left, right, task.has_failed)

    def _bidiagonalise(self, band: Band) -> None:
        k, work, (of_left, of_right), lanes = self._k, self._work, self.reflectors, self._k.lanes(f64)
        count, length = self._task.count, self._task.length
        with k.loop(0, count) as step:
            make_reflector(k, of_left, step, band.diagonal + step)
            with k.when(step + 1 < count):
                reflect_rows(k, of_left, step, work, step + 1, count)
                line = of_right.vectors.row(step)
                line.store((count - 1) & -lanes, k.constant(f64, 0, lanes))
                with k.loop(step + 1, count) as at:
                    line[at] = work.row(at)[step]
                make_reflector(k, of_right, step, band.beside + step)
                reflect_columns(k, of_right, step, work, step + 1, length)

    def store_value(self, result: Matrix, at: Value) -> Value:
        """Store one singular value of the matrix itself. Returns its place, in descending order."""
        place = _place(self._k, self.values, self._task.count, at, lambda x: -abs(x))
        put(result.data + place, abs(self.values[at]) / self.scale)
        return place

    def store_reversed(self, result: Matrix, weight: Callable[[Value], Value]) -> None:
        """Store V W Uᵀ, where `weight` gives the diagonal of W by number. It uses up the vectors."""
        k, product, count, length = self._k, self._work, self._task.count, self._task.length
        with k.loop(0, count) as row:
            copy_line(k, self.right, row, self.right.row(row), count, -weight(row))
            with k.loop(0, length) as column:
                product.row(row)[column] = 0.0
        subtract_product(k, product, self.right.transposed, self.left, count, length, count)
        with k.loop(0, count) as row:
            copy_line(k, self._task.as_tall(result), row, product.row(row), length)


@for_each_matrix(results=1)
def svdvals(k: Builder, task: Task) -> None:
    found = Singular(k, task, has_vectors=False)
    with k.loop(0, task.count) as at:
        found.store_value(task.others[0], at)


@for_each_matrix(results=3)
def svd(k: Builder, task: Task) -> None:
    found, (u, values, vh) = Singular(k, task, has_vectors=True), task.others
    left, right = u.transposed.replaced_if(task.is_wide, vh), vh.replaced_if(task.is_wide, u.transposed)
    with k.loop(0, task.count) as at:
        place = found.store_value(values, at)
        long, short = found.left.row(at), found.right.row(at)
        of_u = sign_of_largest(k, task.rows, k.choose(task.is_wide, short, long).load)
        of_vh = of_u * of_u.copysign(found.values[at])
        copy_line(k, left, place, long, task.length, task.is_wide.select(of_vh, of_u))
        copy_line(k, right, place, short, task.count, task.is_wide.select(of_u, of_vh))
    with k.loop(task.count, found.left_count) as at:
        copy_line(k, left, at, found.left.row(at), task.length)


def _size(k: Builder, x: Matrix, rows: Value, columns: Value) -> Value:
    """The Frobenius norm."""
    total = k.local(f64, 0.0, lanes := k.lanes(f64))
    with k.loop(0, rows) as row, k.loop(0, columns, lanes) as at:
        total.value += (part := x.row(row).load(at, lanes)) * part
    result: Value = total.value.sum().sqrt()
    return result


@for_each_matrix(results=1, operands=2)
def pinv(k: Builder, task: Task) -> None:
    """R⁻¹ Qᵀ, if its size shows that no singular value comes near the cutoff. Only the rest need an SVD."""
    (tolerance, result), count, length, scale = task.others, task.count, task.length, task.scale()
    rtol = k.constant(f64, 0.0).maximum(tolerance.data[0].astype(f64))
    with task.borrowing():
        work = task.loaded(task.as_tall(task.x).transposed, count, length, scale)
        r = task.matrix(count, count)
        size, inverse = _size(k, work, count, length), _triangularise(task, work, length, count, r, count)
        substitute_upper(k, r, inverse, count, length)
        condition = size * _size(k, inverse, count, length)
    with k.branch(condition * (rtol + _NEARLY_SINGULAR) < 0.5) as (is_regular, otherwise):
        with is_regular, k.loop(0, count) as row:
            copy_line(k, task.as_tall(result), row, inverse.row(row), length, scale)
        with otherwise:
            found, largest = Singular(k, task, has_vectors=True), k.local(f64, 0.0)
            with k.loop(0, count) as at:
                largest.value = abs(found.values[at]).maximum(largest.value)
            values, cutoff = found.values, rtol * largest.value
            found.store_reversed(
                result, lambda at: (abs(values[at]) <= cutoff).select(0.0, scale / values[at])
            )
