"""Runs a launch, some blocks of threads at a time. The earliest instruction goes first, so threads rejoin.

Threads are numbered through the launch, each block taking a whole number of warps.
"""

import functools
import math

import numpy as np

from simulator.errors import Fault
from simulator.groups import Group, merge
from simulator.memory import Region
from simulator.races import Order, Watch
from simulator.values import PRED, S64, U32

STEP_LIMIT = 20_000_000  # for one batch
BATCH_THREADS, BATCH_BYTES = 16384, 16 << 20
CAS_BATCH_THREADS = 1024  # A compare-and-swap loop takes time quadratic in the threads that contend.


class Launch:
    def __init__(self, kernel, heap, grid, block, parameters, shared_bytes=0):
        self.kernel, self.heap, self.grid, self.block = kernel, heap, grid, block
        self.parameters, self.shared_bytes = parameters, shared_bytes
        self.block_size = math.prod(block)
        self.stride = -(-self.block_size // 32) * 32
        self.order = Order(math.prod(grid), self.stride)
        # No bound method, since a cycle would keep the launch's arrays until the next collection.
        self.describe = functools.partial(_describe, grid, block, self.stride)
        self.watch = Watch(self.order, self.describe, kernel.has_cas)

    @functools.cached_property
    def random(self):
        return np.random.default_rng(0)

    def run(self, step_limit=STEP_LIMIT):
        sizes, blocks = self.kernel.sizes, math.prod(self.grid)
        threads = CAS_BATCH_THREADS if self.kernel.has_cas else BATCH_THREADS
        block_bytes = 1 + sizes["shared"] + self.shared_bytes + sizes["local"] * self.stride
        at_once = max(1, min(threads // self.stride, BATCH_BYTES // block_bytes))
        with np.errstate(all="ignore"):
            for first in range(0, blocks, at_once):
                Batch(self, first, min(at_once, blocks - first)).run(step_limit)


def _coordinate(number, shape, axis):
    return number // math.prod(shape[:axis]) % shape[axis]


def _describe(grid, block, stride, thread):
    inner, outer = int(thread) % stride, int(thread) // stride
    tid, ctaid = (
        tuple(_coordinate(*each, axis) for axis in range(3)) for each in ((inner, block), (outer, grid))
    )
    return f"thread {tid} of block {ctaid}"


class Batch:
    """Blocks of threads that run together, and their shared and local memory."""

    def __init__(self, launch, first_block, blocks):
        self.launch, self.blocks, self.first_thread = launch, blocks, first_block * launch.stride
        self.threads = np.arange(self.first_thread, self.first_thread + blocks * launch.stride)
        if launch.block_size != launch.stride:
            self.threads = self.threads[self.threads % launch.stride < launch.block_size]
        self.watch = Watch(launch.order, launch.describe, launch.kernel.has_cas)
        self.copies, self._regions = [], {}
        self.products = [[]]  # what each pending group of `wgmma` reads; the last group is still open

    @functools.cached_property
    def commits(self):
        """How many groups of asynchronous copies each thread has closed."""
        return np.zeros(self.blocks * self.launch.stride, S64)

    def special(self, name, threads):
        launch = self.launch
        if name == "%laneid":
            return (threads & 31).astype(U32)
        axis, shape = "xyz".index(name[-1]), launch.grid if "cta" in name else launch.block
        if name[1] == "n":
            return np.array([shape[axis]], U32)
        if "cta" in name:
            numbers = (threads[:1] if self.blocks == 1 else threads) // launch.stride
        else:
            numbers = threads % launch.stride
        return (numbers if axis == 0 and shape[1:] == (1, 1) else _coordinate(numbers, shape, axis)).astype(
            U32
        )

    def region(self, number):
        """The memory of the kernel's variable with this number, if there is one."""
        launch = self.launch
        if number not in self._regions and (variable := launch.kernel.by_number.get(number)):
            space, size = variable.space, launch.shared_bytes if variable.size is None else variable.size
            copies = {"shared": self.blocks, "local": self.blocks * launch.stride}.get(space, 1)
            region = self._regions[number] = Region(space, variable.name, variable.address, size, copies)
            if space == "const":
                region.initialize(variable.initial)
            elif space == "param":
                region.initialize(launch.parameters[variable.offset : variable.offset + size])
        return self._regions.get(number)

    def run(self, step_limit):
        kernel = self.launch.kernel
        # Groups by the number of the code block that they are about to enter.
        ready, waiting = {0: [Group(self, self.threads, kernel.registers.copy())]}, {}
        steps = 0
        while ready or waiting:
            if ready:
                block = kernel.blocks[min(ready)]
                g = merge(ready.pop(block.number), block.live)
            else:
                block, g = self._admit(waiting)
            try:
                for step in block.steps:
                    step(g)
            except Fault as fault:
                raise self._located(fault, kernel.origins[step]) from None
            steps += len(block.steps) + 1
            if steps > step_limit:
                raise self._located(Fault(f"no end after {step_limit} steps", g.threads[0]), block.last)
            for target, part in self._successors(block, g):
                (waiting if target.gate else ready).setdefault(target.number, []).append(part)

    def _successors(self, block, g):
        if block.choice is None:
            successors = [(target, g) for target in block.targets]
        elif (choice := g.registers[block.choice]).dtype is PRED:
            taken = np.count_nonzero(choice)
            if taken in (0, len(choice)):
                successors = [(block.targets[bool(taken)], g)]
            else:
                ways = zip(block.targets, (~choice, choice), strict=True)
                return [(target, g.only(mask, target.live)) for target, mask in ways]
        else:
            choice = g.each(block.choice, U32)
            if choice.max() >= len(block.targets):
                raise self._located(
                    Fault("the index is past the table", g.threads[choice.argmax()]), block.last
                )
            ways = [(block.targets[index], choice == index) for index in np.unique(choice)]
            return [(target, g.only(mask, target.live)) for target, mask in ways]
        if len(g.threads) > 1024:
            for slot in block.dead:
                g.registers[slot] = None
        return successors

    def _admit(self, waiting):
        """Once no thread can run, let some through a gate."""
        kernel, stuck = self.launch.kernel, None
        for number in sorted(waiting):
            block = kernel.blocks[number]
            g, instruction = merge(waiting.pop(number), block.live), kernel.origins[block.steps[0]]
            try:
                may_pass = block.gate(g)
            except Fault as fault:
                raise self._located(fault, instruction) from None
            if may_pass is True or may_pass.all():
                return block, g
            if may_pass.any():
                waiting[number] = [g.only(~may_pass, block.live)]
                return block, g.only(may_pass, block.live)
            waiting[number] = [g]
            stuck = stuck or (Fault("it waits for threads that never arrive", g.threads[0]), instruction)
        raise self._located(*stuck)

    def _located(self, fault, instruction):
        culprit = "" if fault.thread is None else f", {self.launch.describe(fault.thread)}"
        return Fault(f"kernel {self.launch.kernel.name}, {instruction}{culprit}: {fault}")
