"""Address spaces and their arrays. Arrays lie far apart, so an address tells which one it is meant for.

No address here is valid on the host, and none is more aligned than was asked for.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from simulator.errors import Fault
from simulator.values import U8, junk

# An allocation is in the middle of a range of 2 ** HEAP_BITS addresses, and a variable likewise.
HEAP_BITS, VARIABLE_BITS = 38, 21
FIRST_DEVICE_ADDRESS = 1 << 52

# Where each space appears among generic addresses.
WINDOWS = {
    space: FIRST_DEVICE_ADDRESS + (number << HEAP_BITS)
    for number, space in enumerate(("shared", "local", "const", "param"))
}
_SPACES = {window >> HEAP_BITS: space for space, window in WINDOWS.items()}
_numbers = itertools.count(max(_SPACES) + 1)

UNWRITTEN, WRITTEN, IN_FLIGHT = 0, 1, 2  # a byte of shared memory


class Variable(NamedTuple):
    space: str
    name: str
    size: int | None
    align: int
    initial: bytes
    number: int
    address: int
    offset: int = 0  # of a kernel's parameter, among them all

    @classmethod
    def declare(cls, declared, number, offset=0):
        address = ((2 * number + 1) << VARIABLE_BITS - 1) + declared.align
        return cls(*declared, number, address, offset)

    @property
    def generic_address(self):
        return self.address + WINDOWS.get(self.space, 0)


class Region:
    """An allocation or a variable. A shared or local one has copies, `pitch` bytes apart."""

    def __init__(self, space, name, address, size, copies=1):
        self.space, self.name, self.address, self.size = space, name, address, size
        self.pitch, self.copies = -(-size // 16) * 16, copies

    def __str__(self):
        return f"{self.name} ({self.size} bytes of {self.space} memory at {self.address:#x})"

    @functools.cached_property
    def data(self):
        return junk(self.pitch * self.copies)

    @functools.cached_property
    def states(self):
        return np.full(len(self.data), UNWRITTEN, U8)

    def initialize(self, initial):
        self.data[: self.size] = np.frombuffer(initial.ljust(self.size, b"\0"), U8)


class Heap:
    """The global memory of one context."""

    def __init__(self):
        self.regions, self.used, self._freed = {}, 0, set()

    def allocate(self, size, name="an allocation", align=256):
        number = next(_numbers)
        self.regions[number] = Region("global", name, ((2 * number + 1) << HEAP_BITS - 1) + align, size)
        self.used += size
        return self.regions[number]

    def release(self, *regions):
        for region in regions:
            del self.regions[region.address >> HEAP_BITS]
            self._freed.add(region.address >> HEAP_BITS)
            self.used -= region.size

    def find(self, address):
        if region := self.regions.get(address >> HEAP_BITS):
            return region
        if address >> HEAP_BITS in self._freed:
            raise Fault(f"address {address:#x} is in memory that was freed")
        if address < FIRST_DEVICE_ADDRESS:
            raise Fault(f"address {address:#x} is null, a host pointer, or not in global memory")
        raise Fault(f"address {address:#x} is in no allocation of this context")

    def bytes(self, address, size):
        """A view of a range that must lie within one allocation."""
        region = self.find(address)
        offset = address - region.address
        if not 0 <= offset <= region.size - size:
            raise Fault(out_of_bounds(region, offset, size))
        return region.data[offset : offset + size]


def out_of_bounds(region, offset, size):
    return f"out of bounds: {size} bytes at offset {offset} of {region}"


def space_of(generic_address):
    return _SPACES.get(generic_address >> HEAP_BITS, "global")
