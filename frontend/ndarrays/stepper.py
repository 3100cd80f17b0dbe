"""Lets an eager transform follow a watched value into NumPy's own arrays and through `math`.

The function runs at full speed until NumPy or `math` first asks such a value for its elements. That
instruction is then done again, by the table, and from there on the user's code is stepped through, so that
`routing.py` sees each use of an array that has a shadow.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import operator
import sys
import traceback
from collections.abc import Callable
from types import BuiltinFunctionType, FrameType
from typing import Any

import numpy as np

from agog.frontend import tree
from agog.frontend.dispatch.numpy_hooks import involves_numpy, is_numpys, writes_tensors_in_place
from agog.frontend.dispatch.stand_ins import is_stand_in
from agog.frontend.ndarrays import calling, routing
from agog.frontend.ndarrays.functions.table import TABLE, agog_function
from agog.frontend.ndarrays.operands import as_result, holds_tracked, is_tensor, to_tensor
from agog.frontend.ndarrays.shadows import shadow_of
from agog.frontend.ndarrays.shadows.eager import EagerShadows
from agog.frontend.staging.captures.libraries import is_library, package_of
from agog.frontend.staging.function import Function
from agog.frontend.staging.methods import BoundFunction
from agog.runtime.context import context
from agog.runtime.python import stepping
from agog.runtime.python.calls import Call, callee_of, running_instruction
from agog.runtime.python.frames import Frame
from agog.runtime.python.instructions import Instruction, instructions_of

_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees erf exp exp2 expm1 fabs fmod hypot
    lgamma log log10 log1p log2 pow radians sin sinh sqrt tan tanh
"""
_REAL = {getattr(math, name) for name in _MATH.split()}
_TESTS = {math.isnan, math.isinf, math.isfinite, math.isclose}


class Stepper:
    """It steps through the frames above `base`, until it is closed. To a trace it is an idle observer."""

    is_active = False

    def __init__(self, base: FrameType) -> None:
        self.shadows = context.shadows = EagerShadows()
        self._redone: tuple[FrameType, Instruction, Any] | None = None  # with its result
        self._error: TypeError | None = None  # or with this, which the next step raises
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        self._hooks = contextlib.ExitStack()
        self._hooks.enter_context(
            stepping.stepping(self, list(filter(self.enter, frames[: frames.index(base)])))
        )

    def close(self) -> None:
        self._hooks.close()
        context.shadows = None
        self.shadows.write_back()

    def with_shadows(self, x: Any) -> Any:
        leaves = tree.leaves(x)
        return (
            tree.map(self.shadows.current, x) if any(self.shadows.current(y) is not y for y in leaves) else x
        )

    def enter(self, frame: FrameType) -> bool | None:
        return None if is_library(frame.f_globals.get("__name__")) else True

    def step(self, frame: FrameType, offset: int) -> None:
        if self._redone is not None and self._redone[0] is frame:
            (_, last, result), self._redone = self._redone, None
            if (error := self._error) is not None:
                self._error = None
                raise error
            if offset == last.next and not last.kind.startswith("store"):
                Frame(frame, last.next_height)[-1] = result
        if (instruction := instructions_of(frame.f_code).get(offset)) is None or context.trace is not None:
            return
        stopped = Frame(frame, instruction.height)
        routing.guard(stopped, instruction)
        if instruction.kind == "operate" and instruction.name.endswith("="):
            self._route_in_place(stopped, instruction)
        elif instruction.kind in ("call", "operate") or involves_numpy(stopped, instruction):
            routing.route(stopped, instruction)
        if not instruction.kind.startswith("call"):
            return
        self.shadows.require_unseen_by(Call(stopped, instruction))
        if _is_on_numbers(function := callee_of(stopped, instruction)):
            call = Call(stopped, instruction)
            call.function = _on_numbers(call) or function
        elif issubclass(type(function), Function):  # The fast path would miss the shadows of its captures.
            Call(stopped, instruction).function = function._miss
        elif type(function) is BoundFunction:
            Call(stopped, instruction).function = functools.partial(
                function.__func__._miss, function.__self__
            )

    def _route_in_place(self, frame: Frame, instruction: Instruction) -> None:
        """`self.u += x` must store the array again, since its shadow is of no use after the transform."""
        target = frame[-2]
        routing.route(frame, instruction)
        is_write = not is_tensor(frame[-1]) or writes_tensors_in_place()
        if is_write and is_stand_in(frame[-2]) and not is_stand_in(target):
            self._redone = frame.python, instruction, target

    def redo(self, frame: FrameType, instruction: Instruction, compute: Callable[[], Any]) -> None:
        """Compute the result that the next step puts in place of NumPy's. It runs once for an instruction."""
        if self._redone is None or self._redone[:2] != (frame, instruction):
            try:
                self._redone = frame, instruction, compute()
            except TypeError as error:  # NumPy would put an error of its own in the place of a refusal.
                self._redone, self._error = (frame, instruction, None), error

    def _ignore(self, *_: object) -> None:
        pass

    read = calls_back = may_raise = _ignore


def follows_conversion() -> bool:
    """A watched value is being converted. Returns whether the instruction that asked keeps its gradient."""
    frame, callee = sys._getframe(), None
    while package_of(frame.f_globals.get("__name__")) == "agog" and frame.f_back is not None:
        frame = frame.f_back
    while package_of(frame.f_globals.get("__name__")) == "numpy" and frame.f_back is not None:
        frame, callee = frame.f_back, frame
    if is_library(frame.f_globals.get("__name__")) or (instruction := running_instruction(frame)) is None:
        return False
    compute = _again_from_inside(callee) or _again(Frame(frame, instruction.height), instruction)
    if compute is not None:
        context.transform.stepper().redo(frame, instruction, compute)
    return compute is not None


def _again_from_inside(frame: FrameType | None) -> Callable[[], Any] | None:
    """For a function of NumPy's in Python, which has taken its arguments off the caller's stack."""
    function = None if frame is None else Frame(frame).function
    if frame is None or function not in TABLE:
        return None
    names, values = inspect.getargvalues(frame), frame.f_locals
    args = [values[name] for name in names.args[: frame.f_code.co_argcount]]
    keywords = values.get(names.keywords or "", {})
    return functools.partial(calling.call, function, *args, *values.get(names.varargs or "", ()), **keywords)


def _again(frame: Frame, instruction: Instruction) -> Callable[[], Any] | None:
    if instruction.kind == "store_item":
        value, target, *parts = frame.top(instruction.operands)
        if issubclass(type(target), np.ndarray | np.flatiter):
            key = parts[0] if len(parts) == 1 else slice(*parts)
            return lambda: operator.setitem(routing.target_for(target, value), key, value)
    if instruction.kind == "store_attribute" and instruction.name in routing.PARTS:
        value, target = frame.top(2)
        if issubclass(type(target), np.ndarray):
            return lambda: setattr(shadow_of(target), instruction.name, value)
    if instruction.kind != "call":  # In `f(*x)`, Python may have freed `x` by now.
        return None
    function = callee_of(frame, instruction)
    is_native = is_numpys(function) and not hasattr(function, "__code__")
    if not (is_native or _is_on_numbers(function) or function is operator.setitem) or function is np.fromiter:
        return None
    call = Call(frame, instruction)
    found = _on_numbers(call) or routing.replacement_for(call.function, call.args, call.keywords)
    return found and functools.partial(found, *call.args, **call.keywords)


def _is_on_numbers(function: Any) -> bool:
    return function is float or (type(function) is BuiltinFunctionType and function.__self__ is math)


def _on_numbers(call: Call) -> Callable[..., Any] | None:
    """What to call in place of `float` or a function of `math`, if an argument is watched.

    `float` of a tensor is left to be refused, since it is as likely to be meant as a constant.
    """
    function = call.function
    if not _is_on_numbers(function) or not holds_tracked(call.args):
        return None
    is_known = function in _REAL or function in _TESTS or (function is float and is_stand_in(call.args[0]))
    return functools.partial(_apply, function) if is_known else None


def _apply(function: Any, *args: Any, **keywords: Any) -> Any:
    """Its result is a float64 of NumPy's, or a tensor if it was given only tensors."""
    with context.scope({"tapes": ()}):
        answer = function(*args, **keywords)  # raises what it would in plain code
    if function in _TESTS:
        return answer
    are_tensors = not any(map(is_stand_in, args))
    x, *rest = ((each if are_tensors else to_tensor(each, float)) for each in args)
    if function is math.log and rest:
        result = (
            agog_function("log")(x) / agog_function("log")(*rest)
            if is_tensor(rest[0])
            else agog_function("log")(x) / math.log(*rest)
        )
    elif function is math.hypot:
        result = functools.reduce(agog_function("hypot"), rest, abs(x))
    else:
        result = x if function is float else agog_function(function.__name__)(x, *rest)
    return result.reshape(()) if are_tensors else as_result(result.reshape(()))
