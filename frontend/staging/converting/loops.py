"""`Loop`: decides, step by step, how a converted `for` or `while` runs.

What it loops over                           How it runs
A run-time length, or a traced test          Rolled into a loop of the IR (`rolling.py`), or refused
More than `MOST_UNROLLED` steps              Rolled if it can be, perhaps after a step or two in Python
Fewer, that are long and assign into arrays  Likewise
Anything else                                In Python. After a traced `break`, each step is under a branch

A run-time loop whose first step changes a variable's type has that step *peeled*: it runs apart, and both it
and the rolled rest are under a branch on whether there is any step.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from agog.frontend.dispatch.host_numbers import current, pinned
from agog.frontend.errors import TraceError
from agog.frontend.staging.captures.kinds import MISSING, Kind, kind_of, lookup
from agog.frontend.staging.captures.libraries import Watched
from agog.frontend.staging.converting.branches import fork, is_converting, truth, unswallowable
from agog.frontend.staging.converting.converter import Converter
from agog.frontend.staging.converting.paths.places import footprints
from agog.frontend.staging.converting.paths.regions import Site
from agog.frontend.staging.converting.sequences import ENDLESS, Rows, rows_of
from agog.frontend.staging.observing import steps
from agog.frontend.staging.observing.unrolling import MOST_UNROLLED
from agog.runtime.context import context
from agog.runtime.locations import user_location
from agog.runtime.python.frames import Frame
from agog.runtime.python.instructions import variable_names

if TYPE_CHECKING:
    from agog.frontend.staging.converting.fork import Fork
    from agog.frontend.staging.converting.rolling import Rolling

MOST_NESTED = 64  # steps of short loops inside one another, in all
MOST_OPS = 250  # in all the steps of a short loop that assigns into arrays, which therefore do not fuse
ATTEMPTS = 3  # A first step often differs, as where a total starts at 0 or a state at None.
MOST_PEELED = 2


class Finite(NamedTuple):
    """An iterator that nothing else holds, and that can run to its end with no effect."""

    iterator: Iterator[Any]

    @staticmethod
    def is_known(x: Any) -> bool:
        if issubclass(type(x), Finite | Rows | Watched) or kind_of(x) in (Kind.TENSOR, Kind.NUMPY):
            return True
        is_builtin = kind_of(x) is Kind.CONTAINER or type(x).__module__ == "builtins"
        return is_builtin and lookup(type(x), "__len__") is not MISSING


class Loop:
    """Each step runs in a `with` block, after `advances` has returned true."""

    def __init__(self, site: tuple[Any, ...], *items: Any) -> None:
        self._site, self._position = Site(*site), 0
        self._item: Any = None
        self._converter: Any = context.trace.converter if is_converting() else None
        self._rows = rows_of(items[0]) if items and self._converter else None
        self._iterator: Iterator[Any] | None = None
        if items and self._rows is None:
            for footprint in footprints() if self._converter else ():
                steps.iterate(footprint, items[0])
            self._iterator = items[0].iterator if type(items[0]) is Finite else iter(items[0])
        self._is_finite = bool(items) and Finite.is_known(items[0])
        self._fork: Fork | None = None
        self._rolling: Rolling | None = None
        self._peeled: list[Fork] = []
        self._peels = False
        self._is_over, self._attempts, self._next_attempt = False, 0, 0
        self._unrolled_before = self._converter.unrolled_steps if self._converter else 0
        self._work_before = self._work() if self._converter else (0, 0)
        code = sys._getframe(1).f_code
        self._flag = self._site.flag and variable_names(code).index(self._site.flag)

    def _work(self) -> tuple[int, int]:
        """How many ops have been traced, and how many updates."""
        return len(context.trace.graph.ops) + self._converter.inner_ops, self._converter.updates

    def _is_heavy(self, steps: int) -> bool:
        """Whether the first step shows that to unroll all of these would only lengthen the compilation."""
        ops, updates = (now - before for now, before in zip(self._work(), self._work_before, strict=True))
        return self._position == 1 < steps and updates > 0 and ops * steps > MOST_OPS

    def _goes_on(self, frame: FrameType) -> Any:
        return True if self._flag is None else Frame(frame).variable(self._flag)  # type: ignore[arg-type]

    def advances(self) -> bool:
        frame, error = sys._getframe(1), None
        try:
            going = self._goes_on(frame)
            if not self._is_over and going is not False and self._starts_step(going, frame):
                return True
        except BaseException as raised:
            error = raised
        self._end(frame, error)
        return False

    def _end(self, frame: FrameType, error: BaseException | None) -> None:
        self._is_over = True
        self._rows = self._iterator = self._item = None  # so that a generator ends now, as in Python
        while self._peeled:
            try:
                (peeled := self._peeled.pop()).turn(frame, error)
                peeled.join(None)
                error = None
            except BaseException as raised:
                error = raised
        if error is not None:
            raise unswallowable(error)

    def _peel(self, going: Any, frame: FrameType) -> None:
        rows, self._peels = self._rows, False
        runs = going if rows is None else truth(self._position < rows.length) & going
        self._peeled.append(fork(runs, self._site, frame))
        self._item = None if rows is None else rows.at(self._position)
        self._position += 1

    def _starts_step(self, going: Any, frame: FrameType) -> bool:
        if self._peels:
            self._peel(going, frame)
            return True
        if self._rolling is None and self._converter is not None and is_converting():
            self._rolling = self._choose_rolling(going, frame)
        if self._rolling is not None:
            self._item = self._rolling.start(frame)
            return True
        if going is not True and not self._is_finite:
            raise TraceError(
                f"a tensor decides when the `for` at {user_location()} ends, but it takes its items from an "
                "iterator, which would be left in the wrong place. Loop over a range, a tensor or a list"
            )
        if self._rows is not None:
            if not self._position < pinned(self._rows.length):
                return False
            self._item = self._rows.at(self._position)
        elif self._iterator is not None and (item := next(self._iterator, MISSING)) is not MISSING:
            self._item = item
        elif self._iterator is not None:
            return False
        self._position += 1
        if self._converter is not None:
            self._converter.steps += 1
            self._converter.unrolled_steps += 1
        if going is not True:
            self._fork = fork(going, self._site, frame)
        return True

    def _choose_rolling(self, going: Any, frame: FrameType) -> Rolling | None:
        rows, site, converter = self._rows, self._site, self._converter
        if self._iterator is not None:
            return None
        is_endless = rows is None or (
            type(rows.length if rows.is_static else None) is int and rows.length == ENDLESS
        )
        if (rows is not None and not rows.is_static) or (is_endless and going is not True):
            return self._roll(going, frame, is_attempt=False, may_peel=len(self._peeled) < MOST_PEELED)
        is_barred = site.yields or site.key in converter.unrolled or not converter.may_start_again
        if is_barred or self._attempts == ATTEMPTS or self._position < self._next_attempt:
            return None
        nested = converter.unrolled_steps - self._unrolled_before
        if rows is None or is_endless:
            is_worth_it = site.key in converter.long or (self._position > 1 and nested >= MOST_UNROLLED)
            if rows is not None:  # With no traced `break` yet, it would roll into a loop that never ends.
                is_worth_it = is_worth_it and site.flag is not None
        else:
            is_size = getattr(rows.length, "symbol", None) is not None  # Unrolling would pin it.
            # If the length changes between calls, this is a guard.
            is_long = rows.length > (self._position if is_size else MOST_UNROLLED)
            left = current(rows.length) - self._position
            if self._is_heavy(current(rows.length)):
                converter.long.add(site.key)
            is_nested = self._position and nested * (left + self._position) > MOST_NESTED * self._position
            is_worth_it = (left > 1 or (is_size and is_long)) and (
                is_long or is_nested or site.key in converter.long or going is not True
            )
        if not is_worth_it:
            return None
        self._attempts += 1
        return self._roll(going, frame, is_attempt=True)

    def _roll(self, going: Any, frame: FrameType, **how: bool) -> Rolling:
        # Imported here, since a trace whose loops all unroll does not need it.
        from agog.frontend.staging.converting.rolling import Rolling

        return Rolling(self._site, frame, self._rows, self._position, going, **how)

    def item(self) -> Any:
        item, self._item = self._item, None
        return item() if self._rolling is not None else item

    def __enter__(self) -> None:
        pass

    def __exit__(self, cls: object, error: BaseException | None, traceback: object) -> bool:
        try:
            if self._fork is not None:
                step, self._fork = self._fork, None
                step.turn(sys._getframe(1), error)
                step.join(None)
            elif self._rolling is not None:
                self._end_rolled_step(self._rolling, error, sys._getframe(1))
            elif error is not None and self._peeled:
                raise error
            else:
                return False
        except BaseException as raised:
            self._end(sys._getframe(1), raised)
        return True

    def _end_rolled_step(self, rolling: Rolling, error: BaseException | None, frame: FrameType) -> None:
        from agog.frontend.staging.converting.rolling import (
            MOST_IN_PYTHON,
            BetterInPythonError,
            FirstStepDiffersError,
        )

        converter: Converter = self._converter
        self._rolling = None
        try:
            self._is_over = rolling.finish(error, self._goes_on(frame))
        except FirstStepDiffersError:
            rolling.give_up()
            self._peels = True
        except BetterInPythonError:
            rolling.give_up()
            self._next_attempt = (
                ENDLESS if self._position >= MOST_IN_PYTHON or not rolling.is_endless else MOST_IN_PYTHON
            )
        except Exception as reason:
            if not rolling.may_unroll:
                raise
            rolling.give_up()
            if logging := sys.modules.get("logging"):  # Otherwise nothing can be listening.
                message = "the loop at %s runs a step in Python, because: %s"
                logging.getLogger("agog").debug(message, user_location(), reason, exc_info=True)
            converter.why_unrolled[user_location()[:2]] = str(reason)
            self._next_attempt = self._position + 1
        else:
            self._rolling = None if self._is_over else rolling
            is_learnt = self._is_over and rolling.is_attempt and self._attempts == 1 and self._position
            if is_learnt and converter.unrolled_steps - self._unrolled_before >= MOST_UNROLLED:
                converter.long.add(self._site.key)
            if self._is_over and rolling.stop is not None:
                self._is_over, self._position = False, rolling.stop
