"""Hands a call to the thread's executor, and has the public scopes that choose the executor and its mode.

By default `run_plan` runs the plan at once, and makes no node.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence

from agog.ir.ops import HostFunction
from agog.runtime.context import context, settings
from agog.runtime.executor import process as process  # It registers its hooks.
from agog.runtime.executor import writers
from agog.runtime.executor.executor import Executor
from agog.runtime.executor.futures import is_pending, resolve, resolved_value
from agog.runtime.executor.host_callbacks import refuse_unseen_write
from agog.runtime.executor.nodes import HostNode, Node, PlanNode, Results
from agog.runtime.native import loader
from agog.runtime.plan import Plan
from agog.runtime.profiling.profiles import new_observer
from agog.runtime.scope import Scope
from agog.runtime.storage import Spec, Storage


def run_plan(plan: Plan, specs: tuple[Spec | None, ...], inputs: Sequence[Storage | int]) -> Results | None:
    """The plan's results, or None if another thread got in the way, and the caller must start again.

    An int among the inputs is the bits of a scalar.
    """
    if not (plan.written and context.host_depth):
        return _run_plan(plan, specs, inputs)
    variables = [inputs[number] for number in plan.written]
    refuse_unseen_write(plan.graph.name, variables)
    results = _run_plan(plan, specs, inputs)
    refuse_unseen_write(plan.graph.name, variables)  # More work may have been queued meanwhile.
    return results


def _run_plan(plan: Plan, specs: tuple[Spec | None, ...], inputs: Sequence[Storage | int]) -> Results | None:
    if plan.meets_ranks:
        from agog.runtime.distributed.calls import CollectiveNode

        return CollectiveNode(plan, specs, inputs).submit(execute)
    if not context.needs_nodes and not loader.state.is_all_slow:
        results = loader.run(plan.address, 0, specs, *inputs)
        if results is not None:
            return results
    return execute(PlanNode(plan, specs, inputs))


def call_host(function: HostFunction, inputs: Sequence[Storage]) -> None:
    execute(HostNode(function, inputs))


def execute(node: Node) -> Results | None:
    """Run a node on the thread's executor: now, or in async mode from its queue."""
    node.managers, node.observer = context.managers, new_observer()
    if settings.logs_placement:
        print(f"agog: {node.name} runs on {node.device} (at {node.location})", file=sys.stderr)
    if node.written:
        executor = context.executor
        writers.await_turn(node.name, node.variables(), lambda: executor._admit(node))
    if context.is_async:
        return context.executor._submit(node)
    if not node.managers:
        for x in node.inputs:
            if not isinstance(x, int) and is_pending(x):
                resolved_value(x)
    return _run_after_others(node) if node.obstacles() else context.executor._run(node)


def _run_after_others(node: Node) -> Results | None:
    """Run a sync call whose inputs are pending, from a temporary executor's queue.

    There it can be cancelled, and it keeps its turn while another thread goes on queueing writes to a
    Variable.
    """
    context.executor._admit(node)
    queue = Executor()
    try:
        results = queue._submit(node)
        queue.wait()
    finally:
        queue._close()
    for x in results or ():
        resolve(x)
    return results


def executor_scope(executor: Executor) -> Scope:
    """Run this thread's ops on an executor, inside a `with` block or a decorated function.

    They run asynchronously if the executor is `asynchronous`. Leaving does not wait: `executor.wait()` does.

    Example:
        >>> executor = ag.Executor()
        >>> with ag.executor_scope(executor):
        ...     y = ag.ones(2) + 1
        >>> executor.shutdown()
        >>> y.tolist()
        [2.0, 2.0]
    """
    if not isinstance(executor, Executor):
        raise TypeError(f"executor_scope needs an ag.Executor, not {type(executor).__name__}")
    return Scope(lambda: _using(executor))


@contextlib.contextmanager
def _using(executor: Executor) -> Iterator[None]:
    try:
        with context.scope({"executor": executor, "is_async": executor.asynchronous}):
            yield
    except KeyboardInterrupt:
        executor._abandon(" by Ctrl-C")
        raise


def async_scope() -> Scope:
    """Let this thread's ops return at once, while their work runs in order on the executor's thread.

    Reading a result waits for it. Leaving the scope waits for all of the work, raises any error of it that
    nothing has raised yet, and clears the error.

    Example:
        >>> with ag.async_scope():
        ...     y = ag.ones(2) + 1
        >>> y.tolist()
        [2.0, 2.0]
    """
    return Scope(_in_async_mode)


@contextlib.contextmanager
def _in_async_mode() -> Iterator[None]:
    executor = context.executor
    try:
        with context.scope({"is_async": True}):
            yield
    except KeyboardInterrupt:
        executor._abandon(" by Ctrl-C")
        executor.clear_error()
        raise
    except BaseException as error:
        if (unseen := executor._take_unseen_error()) is not None:
            error.add_note(f"Work that was submitted in the async scope failed too: {unseen!r}")
        raise
    if (unseen := executor._take_unseen_error()) is not None:
        try:
            raise unseen
        finally:
            del unseen  # or its traceback would hold it, in a cycle


def async_wait() -> None:
    """Wait for all that was submitted to this thread's executor, and raise its error if it has one.

    It also waits for the kernels that are queued on GPUs.

    Example:
        >>> with ag.async_scope():
        ...     y = ag.ones(2) + 1
        ...     ag.async_wait()
    """
    context.executor.wait()


def async_clear_error() -> None:
    """Let this thread's executor accept work again after an error.

    The results of the work that failed or was dropped still raise that error when they are read.

    Example:
        >>> x = ag.ones(2)
        >>> with ag.async_scope():
        ...     try:
        ...         y = x[ag.asarray([5])]
        ...         ag.async_wait()
        ...     except IndexError:
        ...         ag.async_clear_error()
        ...     (x + 1).tolist()
        [2.0, 2.0]
    """
    context.executor.clear_error()
