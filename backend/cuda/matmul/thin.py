"""Emits the matmul for an A of few rows, for batches of tiny matrices, and for adding up the partial results
of split-K.

Each element of B is used too few times to be worth staging in shared memory, so it is loaded straight into
registers.
"""

from __future__ import annotations

from collections.abc import Sequence

from agog.backend.builder import Builder, Value, gpu
from agog.backend.cuda.launch import THREADS, WARP
from agog.backend.cuda.matmul.product import Product, Tile, load_any
from agog.backend.cuda.matmul.spec import ThinCode
from agog.backend.cuda.nests.schedule import VECTOR_BYTES
from agog.backend.cuda.params import ParamReader
from agog.ir.dtypes import i32, i64

_THREAD_BITS = THREADS.bit_length() - 1


class _Thin:
    """A thread group computes one tile. Adjacent threads must read adjacent vectors of B, so they belong to
    one group if B is K-major, and otherwise to adjacent groups.
    """

    def __init__(self, k: Builder, params: ParamReader, code: ThinCode) -> None:
        self.k, self.code, self.product = k, code, Product(k, params, code.product)
        self.wide, self.lanes = code.product.dtype.wide, VECTOR_BYTES // code.product.dtype.itemsize
        self.columns = 1 if code.is_k_major else self.lanes
        self.sums = [k.local(self.wide, 0, self.columns) for _ in range(code.rows)]
        self.thread, one = gpu.thread_index(k), k.constant(i32, 1)
        self.bits = params.number().astype(i32)
        self.group_bits = _THREAD_BITS - self.bits
        self.size, self.groups = one << self.bits, one << self.group_bits
        self.first_tile = gpu.block_index(k) * self.groups.astype(i64)
        # The bits of a thread's number that tell the members of a group apart.
        self.mask = self.size - 1 if code.is_k_major else THREADS - self.groups

    def accumulate(self) -> None:
        thread, product = self.thread, self.product
        if self.code.is_k_major:
            group, start, step = (
                thread >> self.bits,
                (thread & self.mask) * self.lanes,
                self.size * self.lanes,
            )
        else:
            group, start, step = thread & ~self.mask, thread >> self.group_bits, self.size
        number = self.first_tile + group.astype(i64)
        with self.k.when(number < product.tiles.size):
            self._accumulate_tile(product.tile(number), start.astype(i64), step.astype(i64))

    def _accumulate_tile(self, tile: Tile, start: Value, step: Value) -> None:
        """A first loop keeps several whole vectors in flight. A second does the rest, in the same order."""
        k, code, lanes, (a, b, _), end = self.k, self.code, self.lanes, tile, self.product.k_size
        rows = [a.pointer + (a.extent - 1).minimum(row) * a.stride for row in range(code.rows)]
        is_a_aligned, is_b_aligned = a.is_aligned(True, lanes), b.is_aligned(code.is_k_major, lanes)
        reach = lanes if code.is_k_major else 1

        def factors(k_index: Value, is_whole: bool) -> list[Value]:
            """A vector of B, and then the elements of each row of A that multiply it."""
            count = end - k_index if code.is_k_major else b.extent
            sources = [(b.pointer, b, is_b_aligned)]
            sources += [(row, a, is_a_aligned) for row in rows if code.is_k_major and not code.is_sum]
            found = [
                gpu.load_vector(first + k_index * x.k_stride, lanes)
                if is_whole
                else load_any(
                    first + k_index * x.k_stride, x.strides(code.is_k_major)[0], count, lanes, is_aligned
                )
                for first, x, is_aligned in sources
            ]
            if code.is_sum:
                return [*found, k.constant(self.wide, 1, reach)]
            return found if code.is_k_major else [*found, *(row[k_index * a.k_stride] for row in rows)]

        at, together = k.local(i64, start), 4 if code.rows == 1 else 2
        is_suited = (is_a_aligned | code.is_sum) if code.is_k_major else b.extent >= lanes
        is_vectorised = is_b_aligned & is_suited
        dtype, shapes = code.product.dtype, [lanes] + [reach] * code.rows
        held = [[k.local(dtype, 0, count) for count in shapes] for _ in range(together)]
        with k.when(is_vectorised), k.repeat() as loop:
            # What one pass loads, the next adds. Within a pass, ptxas would wait for each load in turn.
            for loaded in held:
                self._add([local.value for local in loaded])
            loop.leave_if(at.value + step * (together - 1) + reach > end)
            for loaded in held:
                for local, value in zip(loaded, factors(at.value, True), strict=True):
                    local.value = value
                at.value += step
        with k.loop(at.value, end, step) as k_index:
            self._add(factors(k_index, False))

    def _add(self, factors: Sequence[Value]) -> None:
        vector, *rows = (x.astype(self.wide) for x in factors)
        for row, local in zip(rows, self.sums, strict=True):
            if self.code.is_k_major:
                for lane in range(self.lanes):
                    local.value = vector.lane(lane).fma(row.lane(lane), local.value)
            else:
                local.value = vector.fma(row, local.value)

    def finish(self) -> None:
        """Reduce each group's sums within its warps by shuffles, then between them through shared memory, and
        run the epilogue.
        """
        k, product, columns = self.k, self.product, self.columns
        shared = gpu.shared_array(k, self.wide, self.code.rows * columns * (THREADS + 1))
        bits = k.local(i32, self.mask & WARP - 1)
        with k.repeat() as loop:
            loop.leave_if(bits.value == 0)
            bit = bits.value & -bits.value
            for local in self.sums:
                others = [gpu.shuffle(local.value.lane(lane), bit) for lane in range(columns)]
                local.value += k.vector(others) if columns > 1 else others[0]
            bits.value ^= bit
        for row, local in enumerate(self.sums):
            for lane in range(columns):
                (shared + self.thread)[(row * columns + lane) * (THREADS + 1)] = local.value.lane(lane)
        gpu.barrier(k)

        warps, count = self.mask & -WARP, self.groups * (self.code.rows * columns)
        with k.loop(self.thread.astype(i64), count.astype(i64), THREADS) as result:
            column, rest = result.astype(i32) & columns - 1, result.astype(i32) >> columns.bit_length() - 1
            group, down = rest & self.groups - 1, rest >> self.group_bits
            leader = group << self.bits if self.code.is_k_major else group
            parts = shared + ((down * columns + column) * (THREADS + 1) + leader)
            total, other = k.local(self.wide, 0), k.local(i32, 0)
            with k.repeat() as loop:  # through every choice of the bits that tell its warps apart
                total.value += parts[other.value]
                other.value = other.value - warps & warps
                loop.leave_if(other.value == 0)
            number = self.first_tile + group.astype(i64)
            with k.when(number < product.tiles.size):
                rounded = total.value.astype(product.rounded)
                product.store(product.tile(number), down.astype(i64), column.astype(i64), rounded)


def emit_thin(k: Builder, params: ParamReader, code: ThinCode) -> None:
    thin = _Thin(k, params, code)
    thin.accumulate()
    thin.finish()
