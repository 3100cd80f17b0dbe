"""What conversion does at an instruction of the user's code, which the observer has stopped before.

It may put another callee on the stack, or refuse a use that would show that a Python number is a tensor.
"""

from __future__ import annotations

import functools
import importlib
import itertools
import math
import operator
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType
from typing import Any

from agog.frontend.control import loop_numbers
from agog.frontend.control.loop_numbers import is_python_number
from agog.frontend.dispatch.padded import Padded
from agog.frontend.dispatch.stand_ins import is_stand_in
from agog.frontend.errors import TraceError
from agog.frontend.staging.captures.kinds import Kind, kind_of, lookup
from agog.frontend.staging.captures.libraries import is_users
from agog.frontend.staging.converting.callees import STATEMENTS_MODULE
from agog.frontend.staging.observing import steps, unseen
from agog.frontend.staging.observing.known_calls import is_among
from agog.frontend.tensor import Array, Tensor
from agog.runtime.locations import user_location
from agog.runtime.python.calls import callee_of, callee_position
from agog.runtime.python.frames import NULL, Frame
from agog.runtime.python.instructions import Instruction

_OWN = {STATEMENTS_MODULE, f"{__package__}.branches", f"{__package__}.loops"}
_ON_NUMBERS = {
    id(x) for x in (int, float, complex, bool, round, pow, range, len, min, max, any, all, Array.item)
}
_CALL_THEIR_FIRST = map, functools.reduce, itertools.starmap
_LOOK_CLOSELY = *steps.FORMATTERS, ascii, id, hash, hasattr, getattr
# The libraries whose functions only pass values on, or apply operators to them.
_BLIND = {"agog", "builtins", "math", "collections", "_collections", "copy", "dataclasses", "types"}
_BLIND |= {"functools", "_functools", "itertools", "_operator", "contextlib"}
_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "@": "matmul", "**": "pow"}
_PARTS = "real", "imag"
_KEEP_IT_A_NUMBER = "Only compute and compare with it, index a tensor with it, or return it"


def is_run_time(x: object) -> bool:
    """Whether `x` is a tensor, a Variable or a stand-in whose elements the trace cannot know."""
    if type(x) is Padded or is_stand_in(x):
        return True
    return issubclass(type(x), Array) and (x._spec.device is None or bool(x._marks))  # type: ignore[attr-defined]


def as_tensor(x: Any) -> Any:
    """The elements of a stand-in. Anything else as it is."""
    return x.read() if is_stand_in(x) else x


def calls_statements(frame: Frame, instruction: Instruction) -> bool:
    function = callee_of(frame, instruction)
    function = function.__func__ if type(function) is MethodType else function
    return type(function) in (FunctionType, type) and function.__module__ in _OWN


def _callee_and_arguments(frame: Frame, instruction: Instruction) -> list[Any]:
    operands = [x for x in frame.top(instruction.operands) if x is not NULL]
    if instruction.kind == "call":
        return operands[: len(operands) - instruction.number]
    return [operands[0], *(operands[1] if type(operands[1]) in (tuple, list) else ())]


def substitute(converter: Any, frame: Frame, instruction: Instruction) -> None:
    match instruction.kind:
        case "call" | "call_unpacked":
            function, *args = _callee_and_arguments(frame, instruction)
            frame[callee_position(frame, instruction)] = _callee(converter, function, args)
            if instruction.kind == "call" and args and is_among(function, _CALL_THEIR_FIRST):
                at = -len(args) - instruction.number
                frame[at] = converter.converted(frame[at])
        case "load_attribute" if instruction.name in _PARTS and is_python_number(frame[-1]):
            frame[-1] = _Rerouted(
                frame[-1], functools.partial(_builtin_functions().part, instruction.name), ""
            )
        case "load_item" if instruction.operands == 2 and _is_lookup(*frame.top(2)):
            frame[-2] = _Rerouted(frame[-2], _builtin_functions().look_up, "__getitem__")
        case "load_attribute" if type(found := lookup(type(frame[-1]), instruction.name)) is property:
            if not is_users(lookup(type(frame[-1]), "__getattribute__")):
                _reroute(converter, frame, -1, found.fget)
        case "load_item" if instruction.operands == 2:
            _reroute(converter, frame, -2, lookup(type(frame[-2]), "__getitem__"))
        case "operate" if name := _OPERATORS.get(instruction.name):
            _reroute(converter, frame, -2, lookup(type(frame[-2]), f"__{name}__"))


def _is_lookup(table: Any, index: Any) -> bool:
    is_int = (
        type(table) in (list, tuple) and is_run_time(index) and not index.ndim and index.dtype.kind in "iu"
    )
    return is_int and set(map(type, table)) in ({bool}, {int}, {float}, {int, float})


def _builtin_functions() -> Any:
    return importlib.import_module(f"{__package__}.builtin_functions")


def _callee(converter: Any, function: Any, args: list[Any]) -> Any:
    if type(function) is MethodType and function.__func__ is Array.item:
        return functools.partial(_callee(converter, Array.item, [function.__self__]), function.__self__)
    if id(function) in _ON_NUMBERS or (type(function) is BuiltinFunctionType and function.__self__ is math):
        may_hide_one = is_among(function, (min, max, any, all)) and any(
            kind_of(x) is not Kind.PLAIN for x in args
        )
        if may_hide_one or any(map(is_run_time, args)):
            return _builtin_functions().in_place_of(function, args)
    return converter.converted(function)


class _Rerouted:
    """Stands on the stack for an object for one instruction, which then runs a converted method of it."""

    def __init__(self, x: Any, method: Any, name: str) -> None:
        object.__setattr__(self, "parts", (x, method, name))

    def __getattribute__(self, name: str) -> Any:
        x, method, _ = object.__getattribute__(self, "parts")
        return method(x)

    def __getitem__(self, other: Any) -> Any:
        x, method, name = object.__getattribute__(self, "parts")
        if (result := method(x, other)) is NotImplemented and name != "__getitem__":
            return getattr(operator, name)(x, other)  # Python tries it again, and then the other operand.
        return result

    __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = __pow__ = __getitem__


def _reroute(converter: Any, frame: Frame, position: int, method: Any) -> None:
    x, other = frame[position], frame[-1]
    has_precedence = type(other) is not type(x) and issubclass(type(other), type(x))
    if is_users(method) and not has_precedence and (new := converter.converted(method)) is not method:
        frame[position] = _Rerouted(x, new, method.__name__)


def _numbers_in(x: Any, depth: int = 2) -> Iterator[Tensor]:
    if type(x) is Tensor and is_python_number(x):
        yield x
    elif depth and type(x) in (tuple, list, dict) and len(x) <= 64:
        for item in x.values() if type(x) is dict else x:
            yield from _numbers_in(item, depth - 1)


def guard_numbers(converter: Any, frame: Frame, instruction: Instruction) -> None:
    """Refuse an instruction that would treat a tensor otherwise than the Python number that it stands for."""
    if instruction.kind in ("load_global", "load_cell", "store_cell"):
        return
    operands = frame.top(instruction.operands)
    _guard_joined(converter, instruction, operands)
    if any(next(_numbers_in(x), None) is not None for x in operands) and (
        use := _telling_use(frame, instruction, operands)
    ):
        converter.needs_number(use, _KEEP_IT_A_NUMBER)


def _guard_joined(converter: Any, instruction: Instruction, operands: list[Any]) -> None:
    """Refuse one that would show that a joined value is not the very object that a path left."""
    if instruction.kind == "identify" and converter.may_be_either(*operands):
        raise converter.refusal(
            f"`is` compares objects that may be the same after a run-time branch or loop (at "
            f"{user_location()}). Set a flag on the path that makes them so, and test that"
        )
    if any(map(converter.aliases.is_frozen, operands)):  # A change may be undone before the function ends.
        try:
            converter.aliases.check_containers()
        except TraceError as error:
            raise converter.refusal(str(error)) from None
    if not operands or type(x := operands[0]) is not Tensor:
        return
    origins = converter.origins.candidates(x, converter.aliases.of(x))
    is_update = instruction.kind == "operate" and instruction.name.endswith("=")
    makes_a_tensor = issubclass(type(operands[-1]), Array) and not is_python_number(operands[-1])
    if is_update and not makes_a_tensor and any(map(is_stand_in, origins)):
        raise converter.refusal(
            f"`{instruction.name}` updates what is the caller's NumPy array on one path, and a tensor on "
            f"another (at {user_location()}). Start with ag.asarray of it, or write x = x + y"
        )
    is_write = instruction.kind in ("load_attribute", "load_method") and instruction.name.startswith("assign")
    if is_write and not all(map(is_stand_in, origins)):
        raise converter.refusal(
            f"this calls {instruction.name} on a Variable that a run-time branch or loop has chosen (at "
            f"{user_location()}). Write to each Variable by its own name, under the branch"
        )


def _telling_use(frame: Frame, instruction: Instruction, operands: list[Any]) -> str | None:
    """Words for the instruction, if it could tell a traced number from a Python one, as a dict key could."""
    first = operands[0]
    match instruction.kind:
        case "format" | "operate" if instruction.kind == "format" or type(first) is str:
            return None if steps.feeds_output(frame, instruction) else "making text"
        case "identify" if all(is_python_number(x) or type(x) in (bool, int, float) for x in operands):
            return "`is`"
        case "match" if is_python_number(first):
            return "`match`"
        case "load_attribute" | "load_method" if is_python_number(first) and instruction.name not in _PARTS:
            return f"`.{instruction.name}`"
        case "build_set":
            return "a set"
        case "build_dict" | "load_item" | "store_item" | "contains":
            at = {"load_item": (0, 1), "store_item": (1, 2), "contains": (1, 0)}.get(instruction.kind)
            keys = operands[::2] if at is None else [operands[at[1]]]
            is_hashed = at is None or issubclass(type(operands[at[0]]), dict | set | frozenset)
            return "a key" if is_hashed and next(_numbers_in(keys), None) is not None else None
        case "call" | "call_unpacked":
            return _telling_call(frame, instruction)
    return None


def _telling_call(frame: Frame, instruction: Instruction) -> str | None:
    function, *args = _callee_and_arguments(frame, instruction)
    if is_among(function, (isinstance, type)) and instruction.kind == "call":
        for at in range(-instruction.operands, 0):
            if is_python_number(frame[at]):
                frame[at] = loop_numbers.example(frame[at])
        return None
    if is_among(function, _LOOK_CLOSELY) or type(getattr(function, "__self__", None)) is str:
        return None if steps.feeds_output(frame, instruction) else f"{function.__name__}()"
    if type(function) is MethodDescriptorType and isinstance(args[0], dict | set):
        return "a key" if function.__name__ != "update" and any(map(is_python_number, args[1:2])) else None
    function = function.__func__ if type(function) is MethodType else function
    is_plain_function = type(function) is FunctionType and not is_users(function)
    if unseen.is_output(function) or (args and unseen.is_output(args[0])):
        return None
    package = unseen.home_of(function)
    if (is_plain_function or package == "numpy") and package not in _BLIND and "namedtuple" not in package:
        return f"{package}.{function.__name__}"
    return None
