"""What the schedules produce: a `CudaLaunch`, which is a kernel, its grid and its parameters.

Every parameter is 64 bits. A schedule lists them, and the kernel's emitter reads them back in the same order
with a `ParamReader`. Sizes and strides are parameters, so only the number of axes is compiled in.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from agog.backend.nests.body import Axis
from agog.backend.target import PlanBindings
from agog.ir import Value

WARP = 32
THREADS = 256  # in a block, unless a kernel has a reason of its own
ENOUGH_BLOCKS = 1024  # to fill any GPU. It is fixed, so that every GPU sums in the same order.
MAX_PARAMS = 500  # A launch takes 4 KB of parameters. More than this go through device memory.
ERROR_BYTES = 24  # a failed check's error code, the offending index, and a lock


class Address(NamedTuple):
    """A parameter that is a device address: the base address in one of the plan's slots, plus `offset`
    bytes."""

    slot: int
    offset: int

    def moved(self, size: int) -> Address:
        return Address(self.slot, self.offset + size)


class HostValue(NamedTuple):
    """A parameter that carries a scalar by value. Its `size` bytes are read from host memory at each
    launch."""

    slot: int
    offset: int
    size: int


Param: TypeAlias = int | Address | HostValue


class CudaBindings(PlanBindings, Protocol):
    """What the CUDA target may ask about the plan that will launch a kernel."""

    error_address: Address

    def is_on_host(self, value: Value) -> bool:
        """Whether the value stays in host memory. Only a scalar operand of a loop nest can."""

    def scratch(self, size: int) -> Address:
        """Uninitialised device memory, aligned to 256 bytes, for the launches of one op."""


class Code(NamedTuple):
    """A kernel's description, and its key in the caches. `body` is one of the specs, and `params` a count."""

    body: Hashable
    params: int
    threads: int
    blocks: int | None


class CudaLaunch(NamedTuple):
    """One launch of the kernel that `body` describes.

    The `grid` counts blocks: under 2**31 along x, and under 2**16 along y. If `blocks` is given, registers
    are limited so that this many blocks fit on a multiprocessor. `shared_bytes` is a block's dynamic shared
    memory.
    """

    body: Hashable
    params: Sequence[Param]
    grid: tuple[int, int]
    threads: int = THREADS
    blocks: int | None = None
    shared_bytes: int = 0

    @property
    def code(self) -> Code:
        return Code(self.body, len(self.params), self.threads, self.blocks)


def address_of(value: Value, bindings: PlanBindings) -> Address:
    slot, offset = bindings.address(value)
    return Address(slot, offset * value.dtype.itemsize)


def ceiling(count: int, unit: int) -> int:
    """`count / unit`, rounded up."""
    return -(-count // unit)


def power_of_two(count: int) -> int:
    """The least power of two that is at least `count`."""
    return 1 << max(0, count - 1).bit_length()


def divisor_params(divisor: int) -> list[int]:
    """The parameters that `ParamReader.divisor` reads. A GPU has no integer divider, so a kernel multiplies
    by a rounded-up reciprocal instead.
    """
    shift = max(0, divisor - 1).bit_length()
    return [divisor, ceiling(1 << 63 + shift, max(1, divisor)), shift]


def space_size(axes: Sequence[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def space_params(axes: Sequence[Axis]) -> list[int]:
    """The parameters that `ParamReader.space` reads. There must be at least one axis."""
    params = [space_size(axes), *axes[0].strides]
    for axis in reversed(axes[1:]):
        params += *divisor_params(axis.size), *axis.strides
    return params
