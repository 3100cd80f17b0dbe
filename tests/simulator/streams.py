"""Contexts and their queues. Work runs as late as it may, so that a missing wait shows."""

import collections
from dataclasses import dataclass
from typing import NamedTuple

from simulator.errors import Fault, Refusal, Result
from simulator.memory import Heap

LONGEST_QUEUE = 1024


class Work(NamedTuple):
    run: object
    uses: frozenset  # modules, and numbers of allocations


class Context:
    def __init__(self, device):
        self.device, self.heap, self.fault = device, Heap(), None
        self.legacy = Stream(self, is_blocking=False)
        self.streams = [self.legacy]

    def check(self):
        if self.fault is not None:
            raise Refusal(Result.ILLEGAL_ADDRESS, self.fault, is_problem=False)

    def abandon(self):
        """Drop all queued work."""
        for stream in self.streams:
            stream.finished += len(stream.queue)
            stream.queue.clear()

    def finish_with(self, resource):
        """Run the queued work that uses a resource, and say whether there was any."""
        users = [each for each in self.streams if any(resource in work.uses for work in each.queue)]
        for stream in users:
            stream.run_to(stream.end)
        return bool(users)


class Stream:
    def __init__(self, context, is_blocking):
        self.context, self.is_blocking = context, is_blocking
        self.queue, self.finished, self._is_running = collections.deque(), 0, False

    @property
    def end(self):
        return self.finished + len(self.queue)

    def add(self, run, uses=frozenset()):
        """The legacy stream and the blocking ones wait for each other."""
        context = self.context
        if self is context.legacy:
            others = [stream for stream in context.streams if stream.is_blocking]
        else:
            others = [context.legacy] if self.is_blocking else []
        for other in others:
            if other.queue:
                self.wait_for(other, other.end)
        self.queue.append(Work(run, uses))
        self.run_to(self.end - LONGEST_QUEUE)

    def wait_for(self, other, position):
        self.queue.append(Work(lambda: other.run_to(position), frozenset()))

    def run_to(self, position):
        if self._is_running:  # A signal handler has called the driver in the middle of this stream's work.
            return
        self._is_running = True
        try:
            while self.finished < position:
                work = self.queue.popleft()
                self.finished += 1
                work.run()
        except BaseException as error:
            self.context.fault = str(error) or repr(error)
            self.context.abandon()
            if isinstance(error, Fault):
                raise Refusal(Result.ILLEGAL_ADDRESS, str(error)) from None
            raise
        finally:
            self._is_running = False


@dataclass
class Record:
    """A place in a stream, and when the stream got there."""

    stream: Stream
    position: int = 0
    time: float | None = None


@dataclass
class Event:
    context: Context
    has_timing: bool
    record: Record | None = None
