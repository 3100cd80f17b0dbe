"""Instructions at which threads meet: barriers, shuffles and votes.

All that are named must come to the same instruction. Hardware excuses those that have exited; this does not.
"""

import numpy as np

from simulator.errors import Fault, Rejected
from simulator.forms import form
from simulator.values import JUNK, PRED, S64, U32, uniform

FULL = 0xFFFFFFFF


def _ballot(threads, votes):
    """For each thread, a bit for every lane of its warp that is here and votes."""
    warps = (threads >> 5) - (threads[0] >> 5)
    return np.bincount(warps, (1 << (threads & 31)) * votes).astype(U32)[warps]


def meet(d, mask=str(FULL)):
    """Make each thread wait for the lanes in its mask. Returns the mask's slot."""

    def ready(g):
        masks = g.read(slot, U32)
        if (masks == FULL).all() and len(g.threads) % 32 == 0:
            first, last = g.threads[::32], g.threads[31::32]
            if not (first & 31).any() and (last - first == 31).all():
                return True
        if (absent := masks >> (g.threads & 31) & 1 == 0).any():
            raise Fault("the thread is not in its own mask", g.threads[absent.argmax()])
        return _ballot(g.threads, True) & masks == masks

    d.gate(ready)
    slot = d.source(mask, U32)
    return slot


def whole_blocks(g):
    if len(g.threads) == len(g.batch.threads):
        return True
    blocks = (g.threads - g.batch.first_thread) // g.batch.launch.stride
    return np.bincount(blocks)[blocks] == g.batch.launch.block_size


@form("(?:bar.sync|barrier.sync(?:.aligned)?)")
def _barrier(d):
    if not 0 <= d.immediate(*d.operands(1)) < 16:
        raise Rejected("there are 16 barriers")

    def step(g):
        launch = g.batch.launch
        launch.order.barrier(g.threads[:: launch.block_size] // launch.stride)
        if len(g.threads) == len(g.batch.threads):
            g.batch.watch.forget()

    d.gate(whole_blocks)
    d.emit(step)


@form("bar.warp.sync")
def _warp_barrier(d):
    meet(d, *d.operands(1))
    d.emit(lambda g: g.batch.launch.order.warp_barrier(g.threads))


@form("shfl.sync.(up|down|bfly|idx).b32")
def _shuffle(d, mode):
    out, *texts, mask = d.operands(5)
    members = meet(d, mask)
    value, offset, control = (d.source(text, U32) for text in texts)
    out, _, flag = out.partition("|")
    slot, flag_slot = d.destination(out, U32), d.destination(flag or "_", PRED)

    def step(g):
        lane, b, c = g.threads & 31, g.read(offset, U32).astype(S64) & 31, g.read(control, U32).astype(S64)
        segment = c >> 8 & 31
        limit = lane & segment | c & 31 & ~segment
        if mode == "idx":
            source = lane & segment | b & ~segment
        else:
            source = lane - b if mode == "up" else lane + b if mode == "down" else lane ^ b
        is_valid = source >= limit if mode == "up" else source <= limit
        source = np.where(is_valid, source, lane)
        found = g.each(value, U32).take(np.searchsorted(g.threads, g.threads - lane + source), mode="clip")
        g.registers[slot] = np.where(g.read(members, U32) >> source & 1, found, uniform(JUNK, U32))
        g.registers[flag_slot] = is_valid

    d.emit(step)


VOTES = {
    "ballot": lambda ayes, members: ayes,
    "any": lambda ayes, members: ayes != 0,
    "all": lambda ayes, members: ayes == members,
    "uni": lambda ayes, members: (ayes == 0) | (ayes == members),
}


@form("vote.sync.(all|any|uni).pred")
@form("vote.sync.(ballot).b32")
def _vote(d, mode):
    out, vote, mask = d.operands(3)
    members = meet(d, mask)
    source = d.source(vote, PRED)
    slot = d.destination(out, U32 if mode == "ballot" else PRED)

    def step(g):
        masks = g.read(members, U32)
        g.registers[slot] = VOTES[mode](_ballot(g.threads, g.registers[source]) & masks, masks)

    d.emit(step)
