"""Ends a rank without leaving the others waiting for ever.

A rank that raises, or exits with an error, aborts the whole job. One that finishes normally stays to answer
each further collective of the others, which then raise an error that names it.

None of this is set up until a rank joins. Before that, nothing says that the other processes of the launcher
depend on this one: they may be independent tasks. `watchdog.py` covers a rank that ends so early.
"""

from __future__ import annotations

import atexit
import contextlib
import signal
import sys
import time
from types import TracebackType
from typing import Any, NoReturn

from agog.backend.system.process import at_fork
from agog.runtime.distributed.group import FINISHED, ProcessGroup
from agog.runtime.distributed.launchers import running_world
from agog.runtime.distributed.watchdog import FORWARDING_SECONDS
from agog.runtime.executor.futures import changed

INTERRUPTED = 128 + signal.SIGINT


def watch_for_the_end(group: ProcessGroup) -> None:
    """Install the hooks for exceptions, `sys.exit`, fork, exit and MPI's finalisation."""
    from mpi4py import MPI

    ending = _Ending(group)
    sys.excepthook = ending.on_exception
    sys.exit = ending.exit
    at_fork(after_in_child=ending.disown)
    atexit.register(ending.finish)
    # MPI deletes this attribute first of all, if the program itself finalizes it.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: ending.finish()), True)


class _Ending:
    def __init__(self, group: ProcessGroup) -> None:
        self._group, self._is_rank = group, True
        self._show_exception, self._exit = sys.excepthook, sys.exit

    def disown(self, reason: str = "this process is a fork of a rank") -> None:
        """From now on this process is no rank, and must not abort the job."""
        self._is_rank, self._group.refusal = False, reason

    def on_exception(
        self, cls: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        try:
            self._show_exception(cls, error, traceback)
        finally:
            self.abort(INTERRUPTED if issubclass(cls, KeyboardInterrupt) else 1, f"raised {cls.__name__}")

    def exit(self, status: Any = None, /) -> NoReturn:
        """Replaces `sys.exit`, because Python tells no hook its exit status. See `_FailingExit`."""
        if status is None or status == 0 or not self._is_rank:
            self._exit(status)
        raise _FailingExit(status, self)

    def abort(self, status: int, cause: str) -> None:
        if not self._is_rank or (world := running_world()) is None:
            return
        notice = f"agog: rank {world.rank} of {world.size} {cause}, which ends the job\n"
        for stream, text in (sys.stdout, ""), (sys.stderr, notice):
            with contextlib.suppress(Exception):  # A closed stream must not keep the job alive.
                print(text, end="", file=stream, flush=True)
        time.sleep(FORWARDING_SECONDS)
        world.Abort(status)

    def finish(self) -> None:
        """Answer each collective of the other ranks with "finished", until they all say the same."""
        if not self._is_rank:
            return
        try:
            for stream in sys.stdout, sys.stderr:  # Another rank may yet end this one.
                with contextlib.suppress(Exception):
                    stream.flush()
            with changed:
                changed.wait_for(lambda: not self._group.queued)
            while self._group.meet(FINISHED, (), lambda: None):
                pass
        except BaseException as error:
            self.abort(1, f"could not finish ({error!r})")
        self.disown("this rank has finished")


class _FailingExit(SystemExit):
    """A SystemExit that aborts the job if nothing catches it.

    It can tell, because the interpreter then reads its `code` with no Python frame on the stack.
    """

    def __init__(self, status: object, ending: _Ending) -> None:
        super().__init__(status)
        self._ending = ending

    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        if name == "code" and sys._getframe().f_back is None:
            is_number = isinstance(found, int)
            cause = f"exited with status {found}" if is_number else f"exited with {str(found)!r}"
            self._ending.abort((is_number and found % 256) or 1, cause)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return SystemExit, self.args
