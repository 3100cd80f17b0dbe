"""The kernels in which each thread has one pack to itself: maps, gathers and scatters."""

from __future__ import annotations

from agog.backend.builder import Builder, gpu
from agog.backend.cuda.launch import THREADS
from agog.backend.cuda.nests.elements import Elements, Position
from agog.backend.cuda.nests.spec import MapCode, ScatterCode
from agog.backend.cuda.params import Words
from agog.ir.dtypes import i64


def _computed(k: Builder, words: Words, code: MapCode | ScatterCode) -> tuple[Elements, Position]:
    """The whole body at this thread's pack. A thread that has none returns."""
    elements = Elements(k, words, code.body)
    space = words.space(code.rank, code.body.layout_count)
    position = gpu.block_index(k) * THREADS + gpu.thread_index(k).astype(i64)
    with k.when(position >= space.size):
        k.ret()
    at = Position(space.offsets(position))
    with k.when(elements.count(at) <= 0):  # The last tile of a row may overhang it.
        k.ret()
    elements.compute(range(len(code.body.loops.nodes)), at)
    return elements, at


def emit_map(k: Builder, words: Words, code: MapCode) -> None:
    loops, (elements, at) = code.body.loops, _computed(k, words, code)
    if loops.scatter is None:
        elements.store_results(range(len(loops.results)), at)
        return
    (place, _), (update,) = elements.destination(at), at.values[loops.results[0]]
    if loops.scatter == "add":
        gpu.atomic(place, "add", update)
    else:
        place[0] = update


def emit_scatter(k: Builder, words: Words, code: ScatterCode) -> None:
    elements, at = _computed(k, words, code)
    (place, number), turn = elements.destination(at), at.offsets[-1]
    claim, is_clearing = words.pointer(i64) + number, words.number() != 0
    if code.job == "write":
        with k.when(claim[0] == turn):
            place[0] = at.values[code.body.loops.results[0]][0]
        return
    with k.branch(is_clearing) as (clear, bid):
        with clear:
            claim[0] = 0
        with bid:
            gpu.atomic(claim, "max", turn)
