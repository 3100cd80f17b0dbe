"""Threads that are at the same instruction, and their registers."""

import numpy as np

from simulator.values import raw, reinterpret, spread


class Group:
    """`threads` ascend. A register that is not live may hold anything, even an array of another length."""

    __slots__ = ("batch", "registers", "threads")

    def __init__(self, batch, threads, registers):
        self.batch, self.threads, self.registers = batch, threads, registers

    def read(self, slot, dtype):
        return reinterpret(self.registers[slot], dtype)

    def each(self, slot, dtype):
        return spread(self.read(slot, dtype), len(self.threads))

    def only(self, mask, live):
        registers = self.registers.copy()
        for slot in live:
            if len(registers[slot]) > 1:
                registers[slot] = registers[slot][mask]
        return Group(self.batch, self.threads[mask], registers)


def merge(groups, live):
    if len(groups) == 1:
        return groups[0]
    threads = np.concatenate([g.threads for g in groups])
    order, registers = threads.argsort(kind="stable"), groups[0].registers
    for slot in live:
        first = registers[slot]
        others = [g.registers[slot] for g in groups[1:]]
        # What is equal stays uniform, so that a loop's counter is still cheap after a divergent branch.
        if len(first) > 1 or not all(x is first or _is_same(x, first) for x in others):
            registers[slot] = np.concatenate([g.each(slot, raw(first.dtype)) for g in groups])[order]
    return Group(groups[0].batch, threads[order], registers)


def _is_same(x, y):
    return len(x) == 1 and x.dtype is y.dtype and x.tobytes() == y.tobytes()
