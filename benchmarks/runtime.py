"""What the runtime's systems cost: when they are on, after they have gone, and in another thread."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import agog as ag
from benchmarks.harness import Goal, Statement, Workload
from benchmarks.overhead import OPS, A, B

UNTOUCHED = "agog in a new thread"


def _do_nothing(
    op_type: str, inputs: Any, attrs: Any, outputs: Any, op_name: Any = None, graph: Any = None
) -> None:
    pass


class _DoNothing(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


class _Inside(Statement):
    """An expression that is timed inside a scope."""

    def __init__(
        self, scope: Callable[[], AbstractContextManager[Any]], text: str, names: dict[str, Any]
    ) -> None:
        super().__init__(text, names)
        self._scope = scope

    def seconds(self) -> float:
        with self._scope():
            return super().seconds()


def _ours() -> dict[str, Any]:
    return {"ag": ag, "a": ag.asarray(A), "b": ag.asarray(B)}


def _with_callback(ours: str, theirs: str) -> dict[str, Statement]:
    names = {"torch": torch, "a": torch.tensor(A), "b": torch.tensor(B)}
    return {
        "agog": _Inside(lambda: ag.op_callback(_do_nothing), ours, _ours()),
        "TorchDispatchMode": _Inside(_DoNothing, theirs, names),
    }


@contextlib.contextmanager
def _every_system() -> Iterator[None]:
    with ag.op_callback(_do_nothing), ag.profile(), ag.async_scope():
        (ag.ones((256, 256)) @ ag.ones((256, 256))).numpy()
        yield


@contextlib.contextmanager
def _afterwards() -> Iterator[None]:
    with _every_system():
        ag.asarray(A) + ag.asarray(B)
    yield


@contextlib.contextmanager
def _meanwhile() -> Iterator[None]:
    """The other thread runs an op each 10 ms. A busier one would measure how the two share the GIL."""
    is_inside, must_leave = threading.Event(), threading.Event()

    def use() -> None:
        with _every_system():
            is_inside.set()
            while not must_leave.wait(0.01):
                ag.asarray(A) + ag.asarray(B)

    thread = threading.Thread(target=use)
    thread.start()
    is_inside.wait()
    yield
    must_leave.set()
    thread.join()


class _InNewThread(Statement):
    """Each sample has a thread of its own, which has never used any of the systems before its scope."""

    def __init__(self, scope: Callable[[], AbstractContextManager[Any]]) -> None:
        super().__init__("a + b", _ours())
        self._scope = scope

    def seconds(self) -> float:
        samples, measure = [], super().seconds

        def sample() -> None:
            with self._scope():
                samples.append(measure())

        thread = threading.Thread(target=sample)
        thread.start()
        thread.join()
        return samples[0]


def _undisturbed(scope: Callable[[], AbstractContextManager[Any]]) -> dict[str, Statement]:
    return {"agog": _InNewThread(scope), UNTOUCHED: _InNewThread(contextlib.nullcontext)}


def workloads() -> Iterator[Workload]:
    for name, (ours, _, theirs) in OPS.items():
        prepare = functools.partial(_with_callback, ours, theirs)
        yield Workload(f"`{name}` with a callback", prepare, [Goal(("TorchDispatchMode",), 3, None)])
    for name, scope in (
        ("`a + b` after a callback, a profile and an async scope", _afterwards),
        ("`a + b` while another thread uses them", _meanwhile),
    ):
        yield Workload(name, functools.partial(_undisturbed, scope), [Goal((UNTOUCHED,), 0.9, 1)])
