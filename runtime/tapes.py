"""What a gradient tape records. `native/recording.py` does the same on the fast path."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from agog.runtime.native import loader
from agog.runtime.native.structs import Mark
from agog.runtime.storage import Storage

_TRAINABLE = int(Mark.TRAINABLE)


class Tape(NamedTuple):
    """An entry is the tuple (rule, *input ids, *output ids, *saved tensors), where the rule knows the counts
    and an input that this tape does not watch is None. `variables` is None if accessing one is not enough
    to watch it."""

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
    rule: object,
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
