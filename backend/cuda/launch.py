"""How a schedule describes a launch. A kernel's parameters are 64-bit words, which `params.py` reads back in
the same order. Nothing about a shape is compiled in but the number of its axes."""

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
ERROR_BYTES = 24  # the number of the check that failed, the index at fault, and a lock


class Address(NamedTuple):
    """A word that is the address in a slot, plus some bytes."""

    slot: int
    offset: int

    def moved(self, size: int) -> Address:
        return Address(self.slot, self.offset + size)


class HostValue(NamedTuple):
    """A word whose low bytes are read from the host's memory at the moment of the launch."""

    slot: int
    offset: int
    size: int


Param: TypeAlias = int | Address | HostValue


class CudaBindings(PlanBindings, Protocol):
    error_address: Address

    def is_on_host(self, value: Value) -> bool:
        """Only a single number that a nest reads can be."""

    def scratch(self, size: int) -> Address:
        """Uninitialised device memory, aligned to 256 bytes, for the launches of one op."""


class Code(NamedTuple):
    """A kernel. `body` says what it does and holds no sizes; the `repr` of the whole identifies it."""

    body: Hashable
    params: int
    threads: int
    blocks: int | None


class CudaLaunch(NamedTuple):
    """The `grid` counts blocks: under 2**31 along x, and under 2**16 along y. A multiprocessor should have
    registers for `blocks` of them, if that is given. `shared_bytes` is a block's dynamic shared memory."""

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
    """How many units cover a count."""
    return -(-count // unit)


def power_of_two(count: int) -> int:
    """The least that covers a count."""
    return 1 << max(0, count - 1).bit_length()


def divisor_params(divisor: int) -> list[int]:
    """For `ParamReader.divisor`. GPUs cannot divide, so a kernel multiplies by a rounded-up reciprocal."""
    shift = max(0, divisor - 1).bit_length()
    return [divisor, ceiling(1 << 63 + shift, max(1, divisor)), shift]


def space_size(axes: Sequence[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def space_params(axes: Sequence[Axis]) -> list[int]:
    """For `ParamReader.space`. There must be an axis."""
    params = [space_size(axes), *axes[0].strides]
    for axis in reversed(axes[1:]):
        params += *divisor_params(axis.size), *axis.strides
    return params
