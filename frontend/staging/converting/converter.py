"""`Converter`: the state of conversion for one traced call, through all the runs of its body.

A loop with Python bounds is *rolled* if it becomes one of the IR, and otherwise unrolls. Rolling it makes its
numbers unknown. If that turns out to break later code, the body runs again, and the loop then unrolls.

Every trace loads this module. The rest of the package loads only when some function has control flow.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from agog.frontend.errors import TraceError
from agog.frontend.staging.converting import callees, instructions
from agog.frontend.staging.converting.paths.aliases import Aliases
from agog.frontend.staging.converting.paths.origins import Choice, Origins, identity
from agog.frontend.tensor import Array
from agog.frontend.tracing import Trace
from agog.runtime.context import context
from agog.runtime.locations import location_outside_libraries, user_frame, user_location
from agog.runtime.python import stepping
from agog.runtime.python.frames import Frame
from agog.runtime.python.instructions import Instruction, after_loads

# To unroll more steps than this would keep the user waiting for what may be a plain error.
MOST_UNROLLED_AGAIN = 5_000


class Rolled(NamedTuple):
    steps: int  # with those of the loops inside it
    gives_numbers: bool


class Converter:
    """Decides what is converted and which loops roll. The observer and the converted statements call it.

    Attributes:
        may_start_again: Whether the body can be run again. If not, no loop with Python bounds is rolled.
        regions: The open `Region`s, the outermost first.
        rolled: The loops with Python bounds that this run has rolled, by the keys of their sites.
        long: The loops to roll from their first step.
        unrolled: Those never to roll.
        why_unrolled: By its file and line, the error that ended the last attempt to roll a loop.
        folded: The calls of `sum` and the like whose comprehensions must run as `for` statements.
        written_arrays: The paths of the NumPy arrays from outside to which the body writes traced values.
        steps: How many steps of loops with Python bounds this run stands for.
        unrolled_steps: How many of those it has run one by one.
        statements: By the file and line of each run-time branch or loop, how many steps it surely runs.
        taped_branches: How many of those a tape has recorded whose paths may leave a value unused.
        inner_ops: How many ops its regions have.
        updates: How many assignments into tensors and arrays it has made, and loops it has rolled or called.
        choices: After a run, the joined tensors that may be the caller's own objects, by id.
        has_unsettled: Whether some variable may be unset, or have no one type: see `Unsettled`.
        late_errors: For each exception that is to be made when the function runs, by id: it, and its maker.
    """

    def __init__(self, *, is_enabled: bool = True, may_start_again: bool = False) -> None:
        self.is_enabled, self.may_start_again = is_enabled, may_start_again
        self.long: set[Hashable] = set()
        self.unrolled: set[Hashable] = set()
        self.why_unrolled: dict[tuple[str, int], str] = {}
        self.folded: set[Hashable] = set()
        self.written_arrays: set[str] = set()
        self._reasons: dict[CodeType, str] = {}
        self._reset()

    def _reset(self) -> None:
        self.regions: list[Any] = []
        self.rolled: dict[Hashable, Rolled] = {}
        self.steps = self.unrolled_steps = self.inner_ops = self.updates = self.taped_branches = 0
        self.statements: dict[tuple[str, int], int] = {}
        self.aliases, self.origins, self.has_unsettled = Aliases(), Origins(), False
        self.choices: dict[int, Choice] = {}
        self.late_errors: dict[int, tuple[BaseException, Any]] = {}
        self._before = len(self.long), len(self.unrolled), len(self.written_arrays) + len(self.folded)

    @contextlib.contextmanager
    def converting(self, trace: Trace) -> Iterator[None]:
        """One run of the body."""
        self._reset()
        trace.converter = self
        try:
            yield
            self.aliases.check_containers()
            self.choices = self.origins.choices(self.aliases.of)
        finally:
            while self.regions:  # Ctrl-C can come between two arms.
                self.regions[-1].abandon()
            trace.converter, self.aliases, self.origins, self.late_errors = None, Aliases(), Origins(), {}

    @contextlib.contextmanager
    def enabled(self, is_enabled: bool) -> Iterator[None]:
        outer, self.is_enabled = self.is_enabled, is_enabled
        try:
            yield
        finally:
            self.is_enabled = outer

    # Running the body again

    def asks_for_another_run(self, has_made_variables: bool) -> bool:
        """Whether the run that has ended was spoilt by an attempt to roll, or could be much shorter."""
        return len(self.unrolled) > self._before[1] or (
            len(self.long) > self._before[0] and not has_made_variables
        )

    def retreats(self) -> bool:
        """After a failed run, choose loops to unroll. Returns whether another run might succeed."""
        if len(self.written_arrays) + len(self.folded) > self._before[2]:
            return True
        if len(self.unrolled) == self._before[1]:
            small = {key: x for key, x in self.rolled.items() if x.steps <= MOST_UNROLLED_AGAIN}
            self.unrolled.update([key for key, x in small.items() if x.gives_numbers] or small)
        return len(self.unrolled) > self._before[1]

    def keep_in_python(self, what: str) -> None:
        """End any attempt to roll a loop around this point."""
        if any(region.is_attempt for region in self.regions):
            raise self.refusal(f"the body of a loop {what} (at {user_location()})")

    # Errors

    @staticmethod
    def refusal(message: str) -> TraceError:
        """An error that ends the current trace, even if the user's code catches it."""
        error = TraceError(message)
        context.trace.swallowed = context.trace.swallowed or error
        return error

    def needs_number(self, how: str, cure: str) -> TraceError:
        why = self.why_not_converted() if how == "bool()" else ""
        return self.refusal(
            f"{how} needs a Python number that is not known until the function runs, since it comes from a "
            f"tensor or from a run-time branch or loop (at {location_outside_libraries()}). {why}{cure}"
        )

    def why_not_converted(self) -> str:
        """A sentence on why the test that the user's code is making was left to Python."""
        from agog.runtime.python.source_matching import originals

        frame, _ = user_frame()
        if frame is None or not self.is_enabled:
            return ""
        if reason := self._reasons.get(frame.f_code):
            return f"{frame.f_code.co_name} was not converted, because {reason}. "
        is_passed_over = (code := frame.f_code) not in originals and code not in self._reasons
        if is_passed_over and callees.has_tests(code) and code.co_name[0] != "<":
            return (
                f"{code.co_name} was not converted, because Python or a library called it. Move the test "
                "into a function that it calls. "
            )
        return (
            "Only the tests of `if`, `while`, `assert`, `and`, `or` and `not` are converted, in called code. "
        )

    # What agog's own code asks

    def converted(self, function: Any) -> Any:
        observer = stepping.current.stepper
        if not self.is_enabled or observer is None or not observer.is_active:
            return function
        return callees.converted(function, self._reasons)

    def calls_a_loop(self, ops: int) -> None:
        """An op or a function of this many ops has a loop inside it, as a sampler that rejects does."""
        self.inner_ops += ops
        self.updates += 1

    def will_write(self, x: Array) -> None:
        """`x` is about to be assigned into, or is a Variable that has been written."""
        self.updates += not x._marks
        if self.regions:
            self.regions[-1].will_write(x)
        for other in self.aliases.of(x):
            self.spoil(other)

    def spoil(self, x: Array) -> None:
        """A write may or may not have reached `x`, so it must not be used again."""
        self.aliases.may_lose(x)
        self.aliases.spoil(x, self.regions[-1] if self.regions else None)

    def may_be_a_variable(self, x: Array) -> bool:
        return any(other._marks for other in self.aliases.of(x))

    def may_be_either(self, a: Any, b: Any) -> bool:
        """Whether `a is b` may hold in plain Python, although they are two objects here."""
        if not all(isinstance(x, np.ndarray | Array) for x in (a, b)):
            return a is not b and self.aliases.is_frozen(a) and self.aliases.is_frozen(b)
        if a is b or (x := identity(a)) is None or (y := identity(b)) is None or x is y:
            return False
        return self.aliases.may_be_same(x, y) or self.origins.is_carried(x) or self.origins.is_carried(y)

    def check_tape(self, tape: object, sources: Sequence[Any]) -> None:
        """A tape is asked for gradients. It sees a run-time branch or loop as one op."""
        if any(tape in region.trace.outer_tapes for region in self.regions):
            raise self.refusal(
                "a tape that records around a run-time branch or loop is asked for a gradient inside it (at "
                f"{user_location()}). Ask after that statement, or after the tape's `with` block"
            )
        if any(self.aliases.was_joined_on(tape, x) for x in sources):
            raise self.refusal(
                "a tape is asked for the gradient of one of several results of a run-time branch "
                f"or loop that it recorded (at {user_location()}). Start the tape after that statement"
            )

    def will_emit(self, has_paths: bool, least_steps: int = 0) -> None:
        """The op for a run-time branch or loop comes next."""
        line = user_location()[:2]
        self.statements[line] = min(least_steps, self.statements.get(line, least_steps))
        self.taped_branches += has_paths and bool(context.tapes)

    def check_connections(self, targets: Sequence[Array], sources: Mapping[int, Array], first: int) -> None:
        """A tape that was made at the op numbered `first` has gradients for these numbered sources."""
        from agog.frontend.staging.converting.paths.connections import partly_connected

        trace = context.trace
        starts, ends = (list(map(trace.value_of, each)) for each in (sources.values(), targets))
        for at in partly_connected(trace.graph.ops[first:], starts, ends, self.statements):
            number, source = list(sources.items())[at]
            name = getattr(source, "name", None) or source._spec.type
            raise self.refusal(
                f"source {number} of tape.gradient ({name}) is used on only some paths through a run-time "
                "branch, or only in a loop that may run no step. On the others its gradient would be None "
                f'(at {user_location()}). Pass unconnected_gradients="zero" for zeros there, or use ag.grad'
            )

    # What the observer shows

    def takes_over(self, frame: Frame, instruction: Instruction) -> bool:
        """An instruction is about to run. Returns whether it is conversion's own, and so is not observed."""
        if instruction.kind == "call" and instructions.calls_statements(frame, instruction):
            return True
        if self.is_enabled and context.trace.numbers is not None:
            instructions.guard_numbers(self, frame, instruction)
        return False

    def substitute(self, frame: Frame, instruction: Instruction) -> None:
        """An instruction has been observed. Make it call converted code."""
        if self.is_enabled and context.trace is not None:
            instructions.substitute(self, frame, instruction)

    def after_load(self, frame: FrameType, offset: int) -> None:
        """If a variable that holds an `Unsettled` has just been loaded, put its value on the stack."""
        if found := after_loads(frame.f_code).get(offset):
            from agog.frontend.staging.converting.paths.values import Unsettled

            stopped = Frame(frame, found[0])
            for at in range(-found[1], 0):
                if type(stopped[at]) is Unsettled:
                    stopped[at] = stopped[at].read()
