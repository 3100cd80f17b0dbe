"""What the schedules of `kernel.fft` share: the radices of a size, the scale, and where the lines lie."""

from __future__ import annotations

from collections.abc import Sequence

from agog.backend.nests.body import Axis, merged
from agog.backend.target import StridedAccess
from agog.ir import Operation, ops


def radices(size: int) -> list[int]:
    """The radix of each pass of a transform: its odd primes, and its twos as eights where possible."""
    primes = ops.prime_factors(size)
    eights, rest = divmod(primes.count(2), 3)
    twos = [8] * (eights - 1) + [4, 4] if eights and rest == 1 else [8] * eights + [1 << rest] * (rest > 0)
    return [prime for prime in reversed(primes) if prime != 2] + twos


def scale(op: Operation) -> float:
    return ops.norm_factor(op.attrs["size"], op.attrs["inverse"], op.attrs["norm"])


def line_axes(op: Operation, accesses: Sequence[StridedAccess]) -> list[Axis]:
    """The axes that are not transformed, merged where they can be. There is at least one.

    Beside a stride for each access they have one more, which counts the place along the axis of the twiddles.
    """
    axis, is_twiddled = op.attrs["axis"], op.attrs.get("period", 1) > 1
    axes = [
        Axis(size, [*(access.strides[at] for access in accesses), int(is_twiddled and at == axis + 1)])
        for at, size in enumerate(op.operands[0].shape)
        if at != axis and size != 1
    ]
    return merged(axes, 1, len(accesses) + 1)
