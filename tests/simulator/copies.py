"""`cp.async`: copies to shared memory that arrive only when their thread waits for them."""

from typing import NamedTuple

import numpy as np

from simulator import transfers
from simulator.errors import Fault, Rejected
from simulator.forms import form
from simulator.memory import IN_FLIGHT, UNWRITTEN
from simulator.values import U8, U32, U64, spread


class Copy(NamedTuple):
    """One instruction's worth. Each array has an element for each thread."""

    part: transfers.Part
    values: np.ndarray
    groups: np.ndarray  # how many the thread had committed before

    def only(self, which):
        _, threads, region, offsets = self.part
        part = transfers.Part(transfers.ALL, threads[which], region, offsets[which])
        return Copy(part, self.values[which], self.groups[which])


def _read(g, addresses, lengths, size):
    """Only the first `lengths` bytes are touched. The rest are zeros."""
    values = np.zeros((len(g.threads), size), U8)
    for length in map(int, np.unique(lengths[lengths > 0])):
        chosen = np.flatnonzero(lengths == length)
        if length > size:
            raise Fault(f"the source size {length} exceeds the copy's", g.threads[chosen[0]])
        for part in transfers.locate(g.batch, g.threads[chosen], "global", addresses[chosen], length, size):
            piece = length & -length
            for start in range(0, length, piece):
                transfers.watch(g.batch, "read", part._replace(offsets=part.offsets + start), piece)
            found = transfers.rows(part.region.data, U8, size).take(part.offsets // size, axis=0)
            values[chosen[part.which], :length] = found[:, :length]
    return values.view(U32)


@form("cp.async.(ca|cg).shared.global")
def _copy(d, cache):
    d.require(80, 70)
    to, of, *sizes = d.operands(3, 4)
    if (size := d.immediate(sizes[0])) not in ((16,) if cache == "cg" else (4, 8, 16)):
        raise Rejected(f".{cache} cannot copy {size} bytes")
    destination, source, length = d.address(to, "shared"), d.address(of, "global"), d.source(sizes[-1], U32)

    def step(g):
        batch = g.batch
        values = _read(g, g.each(source, U64), g.each(length, U32), size)
        for part in transfers.locate(batch, g.threads, "shared", g.read(destination, U64), size):
            part = part._replace(offsets=spread(part.offsets, len(part.threads)))
            transfers.watch(batch, "write", part, size)
            transfers.set_states(part, size, IN_FLIGHT)
            batch.copies.append(
                Copy(part, values[part.which], batch.commits[part.threads - batch.first_thread])
            )

    d.emit(step)


def _commit(g):
    g.batch.commits[g.threads - g.batch.first_thread] += 1


def _wait(g, spared):
    batch, remaining = g.batch, []
    due = np.zeros_like(batch.commits)
    waiting = g.threads - batch.first_thread
    due[waiting] = batch.commits[waiting] - spared
    for copy in batch.copies:
        arrives = copy.groups < due[copy.part.threads - batch.first_thread]
        if arrives.any():
            part, values, _ = copy.only(arrives)
            transfers.set_states(part, values[0].nbytes, UNWRITTEN)
            transfers.store_part(batch, part, values)
        if not arrives.all():
            remaining.append(copy.only(~arrives))
    batch.copies = remaining


@form("cp.async.(commit_group|wait_group|wait_all)")
def _group(d, name):
    d.require(80, 70)
    spared = d.immediate(*d.operands(1)) if name == "wait_group" else len(d.operands(0))
    if name != "wait_group":
        d.emit(_commit)
    if name != "commit_group":
        d.emit(lambda g: _wait(g, spared))
