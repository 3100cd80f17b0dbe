"""What a gradient tape records. `native/recording.py` does the same on the fast path."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from agog.runtime.native import loader
from agog.runtime.native.structs import Mark
from agog.runtime.storage import Storage

_TRAINABLE = int(Mark.TRAINABLE)


# A function from an entry's saved tensors and its outputs' gradients, those that exist, to a tuple of
# gradients or Nones; and for each of those, the position of its input.
Pullback: TypeAlias = tuple[Callable[..., tuple[Any, ...]], tuple[int, ...]]


class _Pullbacks(dict[bytes, Pullback]):
    """The key has a flag for each input, if it is wanted, then for each output, if it has a gradient."""

    def __init__(self, input_count: int, make: Callable[[bytes, bytes], Pullback]) -> None:
        self._input_count, self._make = input_count, make

    def __missing__(self, flags: bytes) -> Pullback:
        self[flags] = self._make(flags[: self._input_count], flags[self._input_count :])
        return self[flags]


class Rule(NamedTuple):
    """Where the ids of the inputs and of the outputs end in an entry, and how gradients go through it."""

    inputs_end: int
    outputs_end: int
    pullbacks: _Pullbacks

    @classmethod
    def of(cls, inputs: int, outputs: int, make_pullback: Callable[[bytes, bytes], Pullback]) -> Rule:
        """`make_pullback(wanted, given)` is called once for each choice of flags that comes up."""
        return cls(1 + inputs, 1 + inputs + outputs, _Pullbacks(inputs, make_pullback))


class Tape(NamedTuple):
    """An entry is the tuple (rule, *input ids, *output ids, *saved tensors), in which an input that this tape
    does not watch is None. `variables` is None if accessing one is not enough to watch it."""

    entries: list[tuple[Any, ...]]
    watched: set[int]
    variables: dict[int, Any] | None


def is_watched(tapes: Sequence[Tape], x: Storage) -> bool:
    """Whether any tape watches `x`. Those that watch accessed variables start to."""
    if x._id is None:
        return False
    for tape in tapes:
        if x._marks & _TRAINABLE and tape.variables is not None and x._id not in tape.watched:
            tape.watched.add(x._id)
            tape.variables[x._id] = x
    return any(x._id in tape.watched for tape in tapes)


def record(
    tapes: Sequence[Tape],
    rule: Rule,
    inputs: Sequence[Storage],
    outputs: Sequence[Storage],
    saved: Sequence[Storage],
) -> None:
    """Put a finished call on each tape that watches one of its inputs."""
    output_ids = [loader.identify(x) for x in outputs]
    for tape in tapes:
        input_ids = [x._id if x._id in tape.watched else None for x in inputs]
        if any(input_ids):
            tape.watched.update(output_ids)
            tape.entries.append((rule, *input_ids, *output_ids, *saved))
