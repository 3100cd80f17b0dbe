"""Emits the matmuls inside a control-flow kernel, where a small size is known at compile time."""

from __future__ import annotations

import functools
import itertools

from agog.backend.builder import Builder, Pointer, Value
from agog.backend.cpu.control_flow.spec import NarrowProduct, SmallProduct
from agog.backend.cpu.control_flow.unrolling import offset_of
from agog.ir.dtypes import i32

_CHAINS = 8  # of additions, to hide their latency


def small_product(product: SmallProduct, *bases: Pointer) -> None:
    """Each sum runs in order of depth, as in the general kernel."""
    a, b, c = (base.to(product.dtype) for base in bases)
    load_a = functools.cache(lambda at: a.load(at).astype(product.dtype.wide))
    load_b = functools.cache(lambda at: b.load(at).astype(product.dtype.wide))
    sums: dict[int, Value] = {}
    for point in itertools.product(*map(range, product.sizes)):
        at_a, at_b, at_c = (offset_of(point, strides) for strides in product.strides)
        x, y, total = load_a(at_a), load_b(at_b), sums.get(at_c, 0)
        sums[at_c] = x.muladd(y, total) if product.dtype.is_float else x * y + total
    for at_c, value in sums.items():
        c[at_c] = value.astype(product.dtype)


def narrow_product(k: Builder, product: NarrowProduct, words: Pointer, *bases: Pointer) -> None:
    """Vectors cover a row of the matrix. The last overlaps the one before, so that none needs a mask."""
    matrix, vector, result = (base.to(product.dtype) for base in bases)
    wide = product.dtype.wide
    lanes = min(product.most_lanes, k.lanes(wide))
    starts = [min(start, product.width - lanes) for start in range(0, product.width, lanes)]
    rows, stride = words[0], words[1]

    def row(number: Value) -> list[Value]:
        first = matrix + number * stride
        return [first.load(start, lanes).astype(wide) for start in starts]

    if product.sums_rows:
        chains = max(1, _CHAINS // len(starts))
        sums = [[k.local(wide, 0, lanes) for _ in starts] for _ in range(chains)]

        def add_row(number: Value, chain: int) -> None:
            weight = vector[number].astype(wide).splat(lanes)
            for total, part in zip(sums[chain], row(number), strict=True):
                total.value = weight.muladd(part, total.value)

        whole = rows - rows % chains
        with k.loop(0, whole, chains) as top:
            for chain in range(chains):
                add_row(top + chain, chain)
        with k.loop(whole, rows) as top:
            add_row(top, 0)
        for start, (first, *others) in zip(starts, zip(*sums, strict=True), strict=True):
            result.store(start, sum((other.value for other in others), first.value).astype(product.dtype))
        return

    weights = [vector.load(start, lanes).astype(wide) for start in starts]
    is_new = k.iota(i32, lanes) >= -product.width % lanes

    def terms(number: Value) -> Value:
        *parts, last = row(number)
        total = k.constant(wide, 0, lanes)
        for weight, part in zip(weights, parts, strict=False):
            total = weight.muladd(part, total)
        return is_new.select(weights[-1].muladd(last, total), total)

    with k.loop(0, rows, lanes) as top:
        top = top.minimum(rows - lanes)  # The last band overlaps too.
        result.store(top, _sum_of_each([terms(top + lane) for lane in range(lanes)]).astype(product.dtype))


def _sum_of_each(vectors: list[Value]) -> Value:
    """Given as many vectors as they have lanes: the sum of each, in a lane of its own."""
    lanes = len(vectors)
    evens, odds = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [a.shuffle(evens, b) + a.shuffle(odds, b) for a, b in pairs]
    return vectors[0]
