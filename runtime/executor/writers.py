"""Makes the calls that write the same Variable take turns, so that none overwrites the update of another.

A call *holds* the Variables that it writes, from its start until its last write of each. The native runner
takes those holds (`native/holds.py`), and this file has what happens when it cannot: the thread waits here,
with no hold of that call taken, and then tries again. Reading a Variable never waits for a hold.

A deadlock therefore needs Python code that runs in the middle of a call, such as a host callback, and that
waits in turn. That is an error.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias, TypeVar

from agog.backend.system.process import at_fork
from agog.runtime.locations import user_location
from agog.runtime.native import loader
from agog.runtime.storage import Storage

T = TypeVar("T")

# A thread that has waited this long gets the next turn. To hand over sooner would make every call of a busy
# Variable wait for a sleeping thread.
FAIR_SECONDS = 0.005
SHORTEST_PAUSE, LONGEST_PAUSE = 0.00005, 0.005  # between a waiting thread's looks, in seconds
CALLBACK_SECONDS = 10.0  # after which a host callback is taken to be waiting for the thread that waits for it

CURE = (
    "Make the write in the staged code or after its call, or use another Variable. To draw random numbers "
    "without writing the global stream, pass key="
)

# A running call, during one run of its callback: its name, its inputs with None for a number, and a function
# that gives the positions of those that it uses after the callback.
Caller: TypeAlias = tuple[str, Sequence[Storage | None], Callable[[], Collection[int]]]

# These are by the threads' numbers.
_waiting: dict[int, Sequence[Storage]] = {}  # what each waits for, in the order of their arrival
callers: dict[int, tuple[Caller, ...]] = {}  # the calls whose host callbacks each is in, outermost first


def named(variable: Storage) -> str:
    """What an error calls it."""
    name = getattr(variable, "name", None)
    return f"the Variable {name!r}" if name else "a Variable" if variable._marks else "a tensor"


def await_turn(name: str, variables: Sequence[Storage], poll: Callable[[], None] = lambda: None) -> None:
    """Wait until this thread can take holds on all of them. Another may yet be quicker, so it can fail.

    `name` is the call's, for errors. `poll` is called while waiting, and may raise to stop.
    """
    thread = loader.thread_number()
    if _are_free(variables, thread):
        return
    start, outer = time.monotonic(), _waiting.get(thread)  # A signal handler may interrupt a wait.
    seen: dict[int, tuple[Caller, float]] = {}
    try:
        _waiting[thread] = variables
        while not _are_free(variables, thread):
            poll()
            _refuse_deadlock(name, variables, thread, seen)
            waited = time.monotonic() - start
            if waited > FAIR_SECONDS and _is_next(variables, thread):
                for x in variables:
                    x._next_writer = thread
            if sys.is_finalizing():  # Daemon threads have stopped for good.
                _forget_threads()
            time.sleep(min(max(waited / 16, SHORTEST_PAUSE), LONGEST_PAUSE))
    finally:
        if outer is not None:
            _waiting[thread] = outer
        elif thread in _waiting:
            del _waiting[thread]
        for x in variables:
            if x._next_writer == thread:
                x._next_writer = 0


def while_holding(name: str, variables: Sequence[Storage], work: Callable[[], T]) -> T:
    """Call `work` with the Variables held. It may replace their storage, but run no op that writes them.

    Ctrl-C could come between the holds and the body of a `with` block, and leave them taken.
    """
    while True:
        await_turn(name, variables)
        try:
            if loader.take_holds(*variables):
                return work()
        finally:
            loader.end_holds(*variables)


def _are_free(variables: Sequence[Storage], thread: int) -> bool:
    first = loader.state.first_thread
    return all(x._writer < first and (x._next_writer < first or x._next_writer == thread) for x in variables)


def _is_next(variables: Sequence[Storage], thread: int) -> bool:
    """Whether no thread that came earlier wants any of them. One that others wait for goes first anyway."""
    waiting, wanted = _waiting.copy(), set(map(id, variables))
    if any(x._writer == thread for each in waiting.values() for x in each):
        return True
    return next((other for other, each in waiting.items() if wanted & set(map(id, each))), thread) == thread


def _refuse_deadlock(
    name: str, variables: Sequence[Storage], thread: int, seen: dict[int, tuple[Caller, float]]
) -> None:
    for x in variables:
        holder = x._writer
        if holder == thread:
            why = "the call that this host callback or signal handler interrupts, which would overwrite it"
        elif _waits_for(holder, thread):
            why = "a call on another thread, which is waiting for a Variable that this thread is updating"
        elif _seconds_in_callback(holder, seen) > CALLBACK_SECONDS:
            why = f"a call on another thread, which has been in a host callback for {CALLBACK_SECONDS:g} s"
        else:
            continue
        raise RuntimeError(
            f"{name} cannot write {named(x)} (at {user_location()}), because it is being updated by {why}. "
            f"{CURE}"
        )


def _seconds_in_callback(thread: int, seen: dict[int, tuple[Caller, float]]) -> float:
    """For how long the waiter has found a thread in the same callback. `seen` is its record of that."""
    if not (stack := callers.get(thread)):
        return 0
    if thread not in seen or seen[thread][0] is not stack[0]:
        seen[thread] = stack[0], time.monotonic()
    return time.monotonic() - seen[thread][1]


def _waits_for(waiter: int, thread: int) -> bool:
    """Whether `waiter` waits for a hold of `thread`, directly or through other threads."""
    waiting, reached = _waiting.copy(), [waiter]
    for each in reached:
        reached += [x._writer for x in waiting.pop(each, ())]
    return thread in reached


def _forget_threads() -> None:
    """Void the holds of all threads so far. In a forked child, a Variable has its last committed value."""
    loader.state.first_thread = loader.state.last_thread + 1
    _waiting.clear()
    callers.clear()


at_fork(after_in_child=_forget_threads)
