"""What the body does with locks, queues and other threads.

A call holds the body's locks from start to end. What another thread does is not observed, so a trace that
deals with one in any other way is run only once.
"""

from __future__ import annotations

from typing import Any

from agog.frontend.dispatch.host_numbers import pinned
from agog.frontend.staging.captures.footprint import Footprint
from agog.frontend.staging.captures.kinds import Kind, kind_of
from agog.frontend.staging.captures.replay import is_traced
from agog.frontend.staging.observing.callees import Call
from agog.frontend.staging.observing.escapes import Reader, escape, reachable
from agog.frontend.staging.observing.unseen import LOCKS, THREAD_PACKAGES, THREADS, home_of


def take(footprint: Footprint, x: Any) -> None:
    """The body enters a context, which may be a lock, a semaphore or a condition."""
    source = footprint.known.get(id(x))
    footprint.has_effects |= kind_of(x) is Kind.FOREIGN
    if source is not None and home_of(x) in THREAD_PACKAGES:
        footprint.pin(x)
        footprint.locks[id(x)] = source
        footprint.held_locks.append(source)


def observe(footprint: Footprint, given: Call, call: Call) -> None:
    """A call into `threading`, `queue` or the like. It is `given` as written, and `call` once resolved."""
    name, args = getattr(call.function, "__name__", ""), call.args
    if name in ("__enter__", "acquire") and len(args) == 1:
        take(footprint, args[0])
    elif name in ("__exit__", "release") and footprint.source_of(args[0]) in footprint.held_locks:
        footprint.held_locks.remove(footprint.known[id(args[0])])
    elif not (args and type(args[0]) in LOCKS and footprint.source_of(args[0]) is None):
        if name == "acquire" and (source := footprint.source_of(args[0])):  # with a timeout
            footprint.held_locks.append(source)
        footprint.run_once(THREADS)
        call.unwrap_numbers(pinned)
        escape(footprint, args, Reader.LIBRARY)
    if any(map(is_traced, reachable(footprint, args))):
        footprint.refuse("hands a traced tensor to another thread", "Return it, or use ag.debug.callback")
        given.replace(given.function, lambda *args, **kwargs: _raise(footprint))


def _raise(footprint: Footprint) -> None:
    assert footprint.refusal is not None
    raise footprint.refusal
