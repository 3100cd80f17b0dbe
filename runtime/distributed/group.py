"""Keeps the ranks in step: before any data moves, they all compare what they are about to do.

They do so by gathering a header of fixed size, which is the same MPI call whatever the collective is. So
ranks that disagree still complete it. They all learn of the disagreement, and none is left waiting.
"""

from __future__ import annotations

import hashlib
import threading
import time
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from agog.backend.system.process import yield_core
from agog.runtime.executor.nodes import Node

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm, Request

SPIN_SECONDS = 0.05  # MPI moves data only while it is polled, so a wait begins with no pauses.
PAUSE_SECONDS = 0.0005
ACCOUNT_BYTES = 1024
MAX_ACCOUNTS = 8  # in one error
NO_STEP = 0


class Intent(NamedTuple):
    """What a rank is about to do. All ranks must have the same `action`. `place` is only for error messages.

    `step` identifies the call of a staged function that the collective is part of, by the number of that
    call's first collective. It must agree too, except that an eager op has `NO_STEP`, which matches any.
    """

    action: str
    place: str = ""
    step: int = NO_STEP


FINISHED = Intent("has finished")


class ProcessGroup:
    """The ranks of a job. `ops` counts the collectives that this one has begun."""

    def __init__(self, communicator: Intracomm) -> None:
        self.communicator, self.rank, self.size = communicator, communicator.rank, communicator.size
        self.ops = 0
        # The unfinished nodes with collectives, of all executors. They must run in this order.
        self.queued: list[Node] = []
        self.has_lost_work = False  # Since the last op, a call that holds collectives has ended early.
        self.refusal: str | None = None  # why it can take part in no more
        self._lock = threading.Lock()
        self._exchange: Generator[Request, None, str | None] | None = None
        self._request: Request | None = None

    def meet(self, intent: Intent, transfers: Iterable[Request], poll: Callable[[], None]) -> str | None:
        """Run the transfers if all ranks have this intent. Otherwise return a message on how they differ.

        `poll` is called while waiting, and may raise to stop. MPI cannot cancel a collective, so one that was
        interrupted is completed before the next begins, and its result is dropped.
        """
        while not self._lock.acquire(timeout=SPIN_SECONDS):
            self._check_usable()
            poll()
        try:
            self._check_usable()
            self._complete(poll)
            self._exchange = self._checked(intent, transfers)
            return self._complete(poll)
        finally:
            self._lock.release()

    def _check_usable(self) -> None:
        if self.refusal is not None:
            raise RuntimeError(f"no collective can run, because {self.refusal}")

    def _complete(self, poll: Callable[[], None]) -> str | None:
        while self._exchange is not None:
            if self._request is not None:
                _wait(self._request, poll)
            try:
                self._request = next(self._exchange)
            except StopIteration as end:
                self._exchange = self._request = None
                account: str | None = end.value
                return account
            except BaseException as error:
                self.refusal = f"{error!r} broke off an earlier one halfway"
                raise
        return None

    def _checked(self, intent: Intent, transfers: Iterable[Request]) -> Generator[Request, None, str | None]:
        self.ops += 1
        has_lost_work, self.has_lost_work = self.has_lost_work and intent is not FINISHED, False
        digest = int.from_bytes(hashlib.blake2b(intent.action.encode(), digest_size=7).digest())
        own = np.array([intent.step, self.ops, has_lost_work, digest], np.int64)
        headers = np.empty((self.size, own.size), np.int64)
        yield self.communicator.Iallgather(own, headers)
        rows = headers.tolist()
        steps = {row[0] for row in rows} - {NO_STEP}
        if len(steps) <= 1 and all(row[1:] == rows[0][1:] for row in rows):
            yield from transfers
            return None
        text = _account(intent, self.ops, has_lost_work).encode(errors="replace")
        account = text[:ACCOUNT_BYTES].ljust(ACCOUNT_BYTES)
        accounts = np.empty((self.size, ACCOUNT_BYTES), np.uint8)
        yield self.communicator.Iallgather(account, accounts)
        return _report([row.tobytes().decode(errors="replace").rstrip() for row in accounts], len(steps) > 1)


def _wait(request: Request, poll: Callable[[], None]) -> None:
    """Poll a request until it is done. MPI's own wait would miss Ctrl-C and cancellation, and hog a core."""
    patience = time.monotonic() + SPIN_SECONDS
    while not request.Test():
        poll()
        if time.monotonic() < patience:
            yield_core()  # The rank that it waits for may need this core.
        else:
            time.sleep(PAUSE_SECONDS)


def _account(intent: Intent, op: int, has_lost_work: bool) -> str:
    if intent is FINISHED:
        return intent.action
    step = "" if intent.step == NO_STEP else f" of step {intent.step}"
    loss = ", after a call with collectives that failed or was cancelled" if has_lost_work else ""
    return f"is at op {op}{step}{loss}: {intent.action}, {intent.place}"


def _report(accounts: list[str], steps_differ: bool) -> str:
    ranks: dict[str, list[int]] = {}
    for rank, account in enumerate(accounts):
        ranks.setdefault(account, []).append(rank)
    lines = ["the ranks are out of step:"]
    for account, (first, *others) in sorted(ranks.items(), key=lambda item: len(item[1]))[:MAX_ACCOUNTS]:
        lines.append(f"  rank {first}{f' (and {len(others)} more)' if others else ''} {account}")
    if steps_differ:
        lines.append("Their staged calls began at different ops, so those hold different numbers of them.")
    lines.append("Every rank must run the same collectives in the same order, on the same dtypes and shapes")
    return "\n".join(lines)
