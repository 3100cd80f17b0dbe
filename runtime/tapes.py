"""The Python side of a gradient tape's log. `native/tape/` holds the entries, and runs the backward pass.

An entry stands for one call. It has the ids of the call's inputs and outputs, the tensors that were saved for
the backward pass, and a table of VJP functions (pullbacks).
"""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from agog.runtime.native import loader, structs
from agog.runtime.native.arena import Arena, packer
from agog.runtime.native.classes import CLEAR, DEALLOC, TRAVERSE, WORD, native_class
from agog.runtime.storage import Storage

_pack_recording = packer(structs.Recording)
_HEADER = struct.Struct(f"{len(structs.LogEntry._fields_)}q")
_SAVED_BYTES = ctypes.sizeof(structs.Saved)

# A VJP function, and the position of the input that each of its results belongs to. The function takes an
# entry's saved tensors and the gradients of those outputs that have one. Each result is a gradient or None.
Pullback: TypeAlias = tuple[Callable[..., tuple[Any, ...]], tuple[int, ...]]


class _Pullbacks(dict[bytes, Pullback]):
    """The VJPs of one kind of call, each made on first use.

    The key has a byte for each input, 1 if its gradient is wanted, and then one for each output, 1 if it has
    a gradient.
    """

    def __init__(self, input_count: int, make: Callable[[bytes, bytes], Pullback], work: float) -> None:
        self._input_count, self._make, self.work = input_count, make, work

    def __missing__(self, flags: bytes) -> Pullback:
        self[flags] = self._make(flags[: self._input_count], flags[self._input_count :])
        return self[flags]


class Recording:
    """Says how one kind of call is put on a tape. `address` is that of a `native.structs.Recording`.

    `make_pullback(wanted, given)` is called once for each combination of flags that a backward pass meets.
    `wanted` flags the inputs whose gradients are needed, and `given` the outputs that have one.

    `work` is about how many elements a pullback touches. It is infinite if that is unknown, or if running the
    pullback twice might show.
    """

    def __init__(
        self,
        inputs: Sequence[int],
        outputs: Sequence[int],
        saved: Sequence[int],
        make_pullback: Callable[[bytes, bytes], Pullback],
        work: float = math.inf,
    ) -> None:
        self._pullbacks, self._arena = _Pullbacks(len(inputs), make_pullback, work), Arena()
        add = self._arena.add
        self.address = add(
            _pack_recording(
                pullbacks=id(self._pullbacks),
                input_count=len(inputs),
                inputs=add(inputs),
                output_count=len(outputs),
                outputs=add(outputs),
                saved_count=len(saved),
                saved=add(saved),
            )
        )

    def record(self, tapes: tuple[Tape, ...], inputs: Sequence[object], results: Sequence[Storage]) -> None:
        """Put a finished call on each tape that watches one of its inputs."""
        tensors = tuple([x if isinstance(x, Storage) else None for x in inputs])
        loader.record(self.address, tapes, tensors, tuple(results))


@native_class(
    structs.Tape,
    {DEALLOC: "destroy_tape", TRAVERSE: "traverse_tape", CLEAR: "clear_tape"},
    [("_variables", WORD, "variables", False), ("_watches_accessed", WORD, "watches_accessed", False)],
)
class _NativeTape:
    _variables: int
    _watches_accessed: int


class Tape(_NativeTape):
    """A log of calls, and the ids that it watches. `variables` has the watched Variables, by id.

    A persistent tape may record its own backward pass.
    """

    __slots__ = ("is_persistent", "variables")

    def __init__(self, watches_accessed_variables: bool, is_persistent: bool = False) -> None:
        self.is_persistent = is_persistent
        self.variables: dict[int, Any] = {}
        self._variables, self._watches_accessed = id(self.variables), watches_accessed_variables

    @property
    def end(self) -> int:
        """The byte offset in the log at which the next entry will start."""
        return int(structs.Tape.from_address(id(self)).log.size)

    def ids_since(self, start: int) -> Iterator[tuple[list[int], list[int]]]:
        """The ids of the inputs and outputs of each entry from `start` on. An unwatched input's is 0."""
        for _, input_count, words in self._entries(start):
            ids = memoryview(words).cast("q").tolist()
            yield ids[:input_count], ids[input_count:]

    def mean_work(self) -> float:
        """The mean of its entries' `work`: see `Recording`."""
        works = [_pullbacks_at(address).work for address, _, _ in self._entries(0)]
        return sum(works) / max(len(works), 1)

    def _entries(self, start: int) -> Iterator[tuple[int, int, bytes]]:
        """For each entry from `start` on: the address of its pullbacks, its number of inputs, and its ids."""
        log = structs.Tape.from_address(id(self)).log
        data = ctypes.string_at(log.data + start, log.size - start) if log.size > start else b""
        at = 0
        while at < len(data):
            pullbacks, input_count, output_count, saved_count, _ = _HEADER.unpack_from(data, at)
            end = at + _HEADER.size + 8 * (input_count + output_count)
            yield pullbacks, input_count, data[at + _HEADER.size : end]
            at = end + saved_count * _SAVED_BYTES


def _pullbacks_at(address: int) -> _Pullbacks:
    found: _Pullbacks = ctypes.cast(address, ctypes.py_object).value
    return found
