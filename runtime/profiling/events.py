"""An event of a profile, and the run that it comes from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from agog.ir.graph import UNKNOWN, Graph, Location

if TYPE_CHECKING:
    from agog.runtime.profiling.anatomy import _Anatomy


@dataclass(frozen=True, slots=True)
class Event:
    """An eager op, a call of a staged function, or one kernel of such a call.

    Attributes:
        op_type: The name of the op or function. A kernel has those of the ops fused into it, joined by "+".
        device: The name of the device that it ran on.
        start: When it began, in seconds since the record began.
        duration: How long it ran, in seconds.
        node_id: Shared by a call and its kernels.
        step_id: Shared by all that one top-level call ran.
        kind: "op", "function" or "kernel".
        name: The `op_type`, with its name scopes.
        location: The line of the program that made the call. A kernel has that of its largest part, and a
            gradient that of its forward op.
        thread: The name of the thread that ran it.
        thread_id: That thread's native id.
        module: The path of the module that was running there, such as "model.layers.2", or "".
        bytes: The size of the tensors that it wrote.

    Example:
        >>> x = ag.ones(2)
        >>> with ag.profile() as record:
        ...     y = x + x
        >>> event = record.events[0]
        >>> event.op_type, event.kind, event.device
        ('add', 'op', 'cpu:0')
    """

    op_type: str
    device: str
    start: float
    duration: float
    node_id: int
    step_id: int
    kind: Literal["op", "function", "kernel"]
    name: str
    location: str
    thread: str
    thread_id: int
    module: str = ""
    bytes: int = 0

    def __setstate__(self, state: Sequence[Any]) -> None:
        Event.__init__(self, *state)  # A stored one may lack the fields that have defaults.


class _Run(NamedTuple):
    """One call, with the labels and times of its steps. Its times are the clock's own, and not relative.

    It is recorded in one piece, so that an export cannot part a call from its kernels.
    """

    call: Event
    graph: Graph | None = None
    labels: Sequence[str] = ()
    times: Sequence[float] = ()
    anatomy: _Anatomy | None = None
    counters: Sequence[int] = ()  # of its probes
    site: Location = UNKNOWN  # the call's line with its code, by which the viewer finds its source

    @property
    def location(self) -> Location:
        file, _, line = self.call.location.rpartition(":")
        return Location(file, int(line), self.call.name, self.call.module)

    def events(self, origin: float) -> Iterator[Event]:
        yield replace(self.call, start=self.call.start - origin)
        sources = self.anatomy.sources if self.anatomy else ()
        parts = {at: source.parts for source in sources for at in range(source.start, source.stop)}
        for at, label in enumerate(self.labels):
            if not label:  # This step only clears the probes' counters.
                continue
            place, (start, end) = self.location, self.times[at : at + 2]
            if at in parts:
                place = max(parts[at], key=lambda part: part.work).location.within(place)
            yield replace(
                self.call,
                op_type="+".join(dict.fromkeys(name.rpartition("/")[2] for name in label.split("+"))),
                start=start - origin,
                duration=end - start,
                kind="kernel",
                name=label,
                location=str(place),
                module=place.module,
                bytes=sum(part.bytes for part in parts.get(at, ())),
            )
