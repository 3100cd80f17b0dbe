"""A stable argsort of each row, by merging runs of doubling length."""

from __future__ import annotations

from agog.backend.builder import Builder, Pointer, Routine, Value
from agog.backend.cpu.nests.tiles import Frame, kernel
from agog.backend.cpu.spec import CustomKernelCode
from agog.backend.custom_kernels.rules import sorts_before
from agog.ir.dtypes import i64


def _merge(
    k: Builder, keys: Pointer, stride: Value, source: Pointer, target: Pointer, bounds: list[Value]
) -> None:
    low, middle, high = bounds
    left, right = k.local(i64, low), k.local(i64, middle)
    with k.loop(low, high) as at:
        first, second = source[left.value.minimum(middle - 1)], source[right.value.minimum(high - 1)]
        overtakes = sorts_before(keys[second * stride], keys[first * stride])
        from_right = (left.value >= middle) | ((right.value < high) & overtakes)
        target[at] = from_right.select(second, first)
        left.value += (~from_right).astype(i64)
        right.value += from_right.astype(i64)


def argsort(name: str, code: CustomKernelCode) -> Routine:
    """Its accesses are the keys, the resulting order, and a scratch buffer of the same size."""

    def body(k: Builder, frame: Frame) -> None:
        with frame.tiles() as tile, k.loop(0, tile.rows) as row:
            keys, order, scratch = (
                frame.base(access).to(of) + (tile.offsets[access] + row * frame.row_strides[access])
                for access, of in enumerate((code.dtype, i64, i64))
            )
            count, run = tile.columns, k.local(i64, 1)
            with k.loop(0, count) as at:
                order[at] = at
            with k.repeat() as rounds:
                rounds.leave_if(run.value >= count)
                for source, target in (order, scratch), (scratch, order):
                    with k.loop(0, count, 2 * run.value) as low:
                        bounds = [(low + runs * run.value).minimum(count) for runs in range(3)]
                        _merge(k, keys, frame.column_strides[0], source, target, bounds)
                    run.value *= 2

    return kernel(name, 3, 0, body)
