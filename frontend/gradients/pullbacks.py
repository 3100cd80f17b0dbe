"""Differentiates a `Program` for the tape: the forward graph that saves residuals, and its pullbacks.

A pullback is the backward program for one choice of outputs that have cotangents and inputs that need them.
Each is built when a backward pass first asks for it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from agog.frontend.debugging.numerics import check_gradient, check_results
from agog.frontend.dispatch.program import Program, ProgramCallee, as_tuple
from agog.frontend.gradients.replay import keeping_types, replay
from agog.frontend.tensor import Tensor
from agog.ir import ops
from agog.ir.graph import Graph, Location
from agog.ir.sizes import Symbols
from agog.passes.autodiff.reverse import Backward, Differentiation, Observer
from agog.passes.autodiff.unused_paths import Paths
from agog.runtime.context import context
from agog.runtime.locations import on_behalf_of, user_location
from agog.runtime.tapes import Pullback, Recording


class TapedProgram:
    """A program with some inputs watched: its `forward` graph, and the `recording` that it adds to tapes."""

    def __init__(
        self,
        differentiation: Differentiation,
        watched: Sequence[int],
        is_staged: bool,
        sizes_vary: bool,
        symbols: Symbols | None,
    ) -> None:
        self.forward = forward = differentiation.forward
        outputs = differentiation.differentiable
        saved, sized = differentiation.saved, None
        if symbols is not None:
            from agog.frontend.sizes.gradients import SizedGradients

            sized = SizedGradients(differentiation, watched, symbols)
            self.forward, saved = sized.forward, sized.saved
        numbers = {value: number for number, value in enumerate(self.forward.inputs)}
        position = {number: at for at, number in enumerate(watched)}

        @functools.cache
        def make_pullback(wanted: bytes, given: bytes, paths: Paths | None = None) -> Pullback:
            def differentiate(observe: Observer | None) -> tuple[Program, list[int]]:
                def derive(source: Differentiation) -> Backward:
                    with context.scope({"is_muted": True}):  # Custom rules are traced now, for all callers.
                        return source.backward(
                            list(compress(outputs, given)), list(compress(watched, wanted)), observe, paths
                        )

                backward = derive(differentiation)
                make: Callable[..., Program] = (
                    Program if sized is None else functools.partial(sized.program, derive)
                )
                program = make(
                    backward.graph,
                    tuple(backward.externals),
                    as_tuple,
                    is_staged=is_staged,
                    sizes_vary=sizes_vary,
                )
                return program, backward.produces

            program, produces = differentiate(None)
            check = functools.partial(check_gradient, differentiation.forward.name)
            pullback = _Pullback(program, lambda: differentiate(check)[0], _has_user_rules(forward))
            return pullback, tuple([position[number] for number in produces])

        self._tables = watched, outputs, [numbers.get(value, -1) for value in saved]
        self._make_pullback = make_pullback
        self._work = math.inf if is_staged or symbols is not None else _work(forward)
        self.recording = Recording(*self._tables, make_pullback, self._work)

    def recording_here(self) -> Recording:
        """A recording for one call, whose backward ops get the source location of that call."""
        here, shared, branches = user_location(), self._make_pullback, _taped_branches()
        origin = here._replace(name=context.name_scope, module=here.module or context.module)

        def make_pullback(wanted: bytes, given: bytes) -> Pullback:
            # Once the tape has a run-time branch or loop, this call's results may be unused on some paths.
            converter = context.trace and context.trace.converter
            is_joined = converter is not None and converter.aliases.were_taped
            paths = Paths.UNSURE if _taped_branches() > branches else Paths.UNSEEN
            vjp, positions = shared(wanted, given, paths) if is_joined else shared(wanted, given)
            return functools.partial(_call_from, origin, vjp), positions

        return Recording(*self._tables, make_pullback, self._work)


def _work(forward: Graph) -> float:
    """The `work` of a `Recording`. A pullback does about as much as the forward graph of its op."""
    if _has_user_rules(forward) or any(op.regions or op.primitive.is_observable for op in forward.ops):
        return math.inf
    return sum(x.type.size for x in (*forward.inputs, *(y for op in forward.ops for y in op.results)))


def _has_user_rules(graph: Graph) -> bool:
    return any(
        not op.attrs["rule"].is_linear
        if op.primitive is ops.custom_gradient
        else isinstance(op.primitive, ops.Composite)
        for op in ops.all_ops(graph)
    )


def _taped_branches() -> int:
    converter = context.trace and context.trace.converter
    return 0 if converter is None else int(converter.taped_branches)


def _call_from(origin: Location, vjp: Callable[..., tuple[Any, ...]], *args: Tensor) -> tuple[Any, ...]:
    with on_behalf_of(origin):
        return vjp(*args)


class _Pullback(ProgramCallee):
    """A backward program. It is called like any other, so an outer tape records it and a trace stages it.

    Op callbacks see the backward pass of an op one primitive at a time, and that of a staged function as one
    call. Under `check_numerics`, a second version runs that has a check after each gradient rule.
    """

    def __init__(self, program: Program, make_checked: Callable[[], Program], has_user_rules: bool) -> None:
        super().__init__(program)
        self._checked, self._has_user_rules = functools.cache(make_checked), has_user_rules

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._has_user_rules and context.trace is not None:
            context.trace.has_user_rules = True
        if not context.listeners:
            return super()._miss(*args)
        others = [each for each in context.listeners if each is not check_results]
        program = self._program if len(others) == len(context.listeners) else self._checked()
        program = program.fixed(args)
        if program.is_staged or not others:
            gradients = program.call_with_callbacks(others, args, ())
            return keeping_types([x.type for x in program.graph.outputs], gradients, program.graph.name)
        return replay(program.graph, args, others)
