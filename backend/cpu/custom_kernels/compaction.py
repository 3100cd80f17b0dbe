"""The kernel of `true_first`. It goes along a row twice, for the true elements and then for the others.

Eight flags at a time look up the places of those that are set. All eight lanes are stored, and the next store
overwrites the surplus.
"""

from __future__ import annotations

from agog.backend.builder import Builder, Pointer, Routine, Value
from agog.backend.cpu.nests.tiles import Frame, kernel
from agog.backend.cpu.spec import CustomKernelCode
from agog.ir.dtypes import boolean, i64, u8, u64

_GROUP = 8
_ONES = 0x01010101_01010101  # A product with it has the sum of the bytes in its top byte.
_WEIGHTS = 0x01020408_10204080  # A product with it has a bit for each byte there.
_PLACES = [at for bits in range(1 << _GROUP) for at in sorted(range(_GROUP), key=lambda at: ~bits >> at & 1)]


def true_first(name: str, code: CustomKernelCode) -> Routine:
    def body(k: Builder, frame: Frame) -> None:
        with frame.tiles() as tile, k.loop(0, tile.rows) as row:
            flags, result = (
                frame.base(access).to(of) + (tile.offsets[access] + row * frame.row_strides[access])
                for access, of in enumerate((boolean, i64))
            )
            _row(k, flags, frame.column_strides[0], result, tile.columns)

    return kernel(name, 2, 0, body)


def _row(k: Builder, flags: Pointer, step: Value, result: Pointer, count: Value) -> None:
    done, places, whole = k.local(i64, 0), k.table(u8, _PLACES), (step == 1).select(count & -_GROUP, 0)

    def one_by_one(start: Value, stop: Value, skipped: Value) -> None:
        with k.loop(start, stop) as at, k.when(done.value < count):
            result[done.value] = at
            done.value += flags[at * step].astype(i64) ^ skipped

    with k.loop(0, 2) as skipped:
        with k.loop(0, whole, _GROUP) as at:
            chosen = flags.load(at, _GROUP).astype(u8).bitcast(u64) ^ skipped.astype(u64) * _ONES
            with k.branch(done.value + _GROUP <= count, likely=True) as (has_room, is_near_end):
                with has_room:
                    found = places.load((chosen * _WEIGHTS >> 56).astype(i64) * _GROUP, _GROUP)
                    result.store(done.value, found.astype(i64) + at)
                    done.value += (chosen * _ONES >> 56).astype(i64)
                with is_near_end, k.when(chosen != 0):
                    one_by_one(at, at + _GROUP, skipped)
        one_by_one(whole, count, skipped)
