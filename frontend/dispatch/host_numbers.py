"""Python numbers that change between the calls of a staged function, such as a step count or a learning rate.

While the function is traced, a `HostNumber` stands for each. Arithmetic on it gives the real answer, and also
adds a line to a `HostProgram`, which runs in CPython before each later call:

    self.t += 1                       n0 = v3 + c0
    if self.t > warmup:               n1 = n0 > c1
        x = x / (1 - 0.9**self.t)     if not same(n1, c2): return None
                                      n2 = c3 ** n0
                                      n3 = c4 - n2

Returning None declines the call, which then needs another trace. An op takes `n3` as an input of the graph.
Any use that needs the value itself *pins* the number: the trace then serves only that value.

A symbolic size of a tensor is shown to the body as a `HostNumber` too. Integer arithmetic on sizes gives
another symbolic size, which needs no line unless another line reads it. A saved function cannot run Python,
so its trace has no lines: its graph computes floats such as `n**-0.5`, and any other use pins the sizes.
"""

from __future__ import annotations

import math
import operator
import struct
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from agog.frontend.dispatch.padded import Padded
from agog.frontend.dispatch.stand_ins import StandIn
from agog.frontend.sizes.floats import Formula, SavedSymbols, formula_for
from agog.frontend.tensor import Array
from agog.ir import Value, sizes
from agog.ir.sizes import Size
from agog.runtime.context import context

MAX_LINES = 10_000  # Past this, as in a long loop, it is quicker to trace again than to redo the arithmetic.

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
_SYMBOLS |= {"and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "gt": ">", "ge": ">="}
_TYPED_BY_OPERANDS = {f"{{}} {symbol} {{}}" for symbol in _SYMBOLS.values() if symbol != "**"}

_ON_SIZES: dict[str, Callable[..., Any]] = {
    **{f"{{}} {_SYMBOLS[x]} {{}}": getattr(operator, x) for x in ("add", "sub", "mul")},
    **{f"{{}} {_COMPARISONS[x]} {{}}": getattr(operator, x) for x in ("lt", "le", "gt", "ge")},
    "{} // {}": lambda a, b: b and a // b,  # The test is a guard against a ZeroDivisionError.
    "{} % {}": lambda a, b: b and a % b,
    "{} ** {}": lambda a, b: math.prod([a] * b) if type(b) is int and 0 <= b <= 4 else None,
    "{} == {}": lambda a, b: bool(sizes.equal(a, b)),
    "{} != {}": lambda a, b: not sizes.equal(a, b),
    "bool({})": bool,
    "-{}": operator.neg,
    "+{}": operator.pos,
    "abs({})": abs,
    "min": sizes.minimum,
    "max": sizes.maximum,
    "int": operator.pos,
}


def can_vary(x: object) -> bool:
    """Whether a value of this type can be passed at run time. A bool cannot: each has a trace of its own."""
    return type(x) in (int, float) or issubclass(type(x), np.floating | np.integer)


def is_scalar(x: object) -> bool:
    return type(x) in (HostNumber, Size, bool, int, float) or issubclass(type(x), np.number | np.bool_)


def same(a: Any, b: Any) -> bool:
    """Whether two values have one type and the same bits."""
    if type(a) is not type(b):
        return False
    if isinstance(a, float | np.floating):
        return struct.pack("d", a) == struct.pack("d", b)
    return bool(a == b)


def current(x: Any) -> Any:
    """The value that `x` has in this call. Nothing in the trace may come to depend on it."""
    return x.value if type(x) is HostNumber else x


def pinned(x: Any) -> Any:
    """The value of `x`, on which the trace depends from now on."""
    return x.program.pin(x) if type(x) is HostNumber else x


def unwrapped(x: Any) -> Any:
    """The `Size` that `x` stands for, if it does. Any other number is pinned."""
    return x.symbol if type(x) is HostNumber and x.symbol is not None and x.program.varies(x) else pinned(x)


def moving_parts(key: Any) -> list[HostNumber]:
    """The `HostNumber`s in an index, such as the `i` of `x[i : 5, 0]`."""
    if type(key) in (slice, tuple):
        parts = (key.start, key.stop, key.step) if type(key) is slice else key
        return [x for part in parts for x in moving_parts(part)]
    return [key] if type(key) is HostNumber else []


def with_numbers(key: Any, convert: Callable[[Any], Any]) -> Any:
    """An index with `convert` applied to each of its parts."""
    if type(key) is slice:
        return slice(convert(key.start), convert(key.stop), convert(key.step))
    return tuple([with_numbers(part, convert) for part in key]) if type(key) is tuple else convert(key)


class HostProgram:
    """The lines of Python that a trace runs before its plan.

    Attributes:
        trace: The trace, or None once it has ended.
        constants: The values of the names that start with `c`, and of the functions that the lines call.
        mentioned: The names that some line reads.
        pinned: The names of the numbers that were pinned.
        inputs: For each number that an op took, by name, the tensor that stands for it in the graph.
        sizes: The symbolic sizes that the body saw, by the name of the number that stands for each.
        size_readers: For each symbol, the Python that reads it from an argument, such as `v0.shape[1]`.
    """

    def __init__(self, trace: object) -> None:
        self.trace = trace
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {"same": same}
        self.mentioned: set[str] = set()
        self.pinned: set[str] = set()
        self.inputs: dict[str, Any] = {}
        self._operands: dict[str, list[str]] = {}  # the numbers from which each line computes its own
        self._known: dict[int | str, str] = {}  # the name of each constant, and of each expression's value
        self._numbers: list[weakref.ref[HostNumber]] = []
        self.sizes: dict[str, Size] = {}
        self.size_readers: dict[int, str] = {}
        self._is_saved = False
        self._formulas: dict[str, Formula] = {}  # in a trace for a saved function, by the number's name

    def of_size(self, size: Any) -> Any:
        """What the body is to see for an int or a `Size`."""
        if type(size) is not Size or size.low == size.high:
            return sizes.example_of(size)
        self._is_saved = type(size.symbols) is SavedSymbols
        self.sizes[name := f"s{size.number}"] = size
        number = self.number(size.example, name)
        number.symbol = size
        return number

    def in_graph(self, x: HostNumber) -> Value | None:
        """Emit the ops that compute a number, if it needs no line."""
        from agog.ir.ops import index_constant

        if x.name in self._formulas and self.varies(x):
            return self._formulas[x.name].emit()
        return index_constant(unwrapped(x)) if x.symbol is not None and self.varies(x) else None

    def size_lines(self, names: Iterable[str]) -> list[str]:
        """The lines that compute the sizes among these names. They come before all others."""
        if not (wanted := [self.sizes[name] for name in names if name in self.sizes]):
            return []
        from agog.ir.sizes.substitution import needed_for

        self.constants |= {f"size_{name}": function for name, function in sizes.symbols.OPERATIONS.items()}
        lines = []
        for size in needed_for(wanted):
            operands = ", ".join(f"s{x.number}" if type(x) is Size else str(x) for x in size.operands)
            text = f"size_{size.name}({operands})" if operands else self.size_readers[size.number]
            self.mentioned.update([] if operands else [text.partition(".")[0]])
            lines.append(f"s{size.number} = {text}")
        return lines

    def number(self, value: Any, name: str) -> HostNumber:
        number = HostNumber(value, name, self)
        self._numbers.append(weakref.ref(number))
        return number

    def survivors(self) -> list[HostNumber]:
        """The numbers that something still holds, and that are not pinned."""
        alive = (reference() for reference in self._numbers)
        return [x for x in alive if x is not None and x.name not in self.pinned]

    def origins(self, names: Iterable[str]) -> set[str]:
        """These names, and those of all the numbers from which they are computed."""
        found = set(names)
        for name in reversed(self._operands):
            found.update(self._operands[name] if name in found else ())
        return found

    def varies(self, x: object) -> bool:
        """Whether `x` is a number of this program that is not pinned, and this thread is in its trace."""
        if type(x) is not HostNumber or x.program is not self or x.name in self.pinned:
            return False
        return context.trace is not None and context.trace.outermost is self.trace

    def name_of(self, x: Any) -> str:
        """A name by which a line can read a number or a constant."""
        x = self.of_size(x) if type(x) is Size else x
        if type(x) is HostNumber and x.program is self and x.name not in self.pinned and not self._is_saved:
            self.mentioned.add(x.name)
            return x.name
        x = pinned(x)
        key = repr(x) if type(x) in (int, float) and abs(x) < 1e300 else id(x)
        self.constants[name := self._known.setdefault(key, f"c{len(self.constants)}")] = x
        return name

    def require(self, condition: str, *operands: Any) -> None:
        """Decline the calls for which a condition is false. It has a `{}` for each operand."""
        line = f"if not ({condition.format(*map(self.name_of, operands))}): return None"
        if line not in self._known:
            self._known[line] = ""
            self.lines.append(line)

    def record(self, value: Any, expression: str, *operands: Any) -> Any:
        """Note that `value` is what an expression gives, and return what the body is to see in its place."""
        if len(self.lines) >= MAX_LINES or not any(map(self.varies, operands)):
            for x in operands:
                pinned(x)
            return value
        if self.sizes and (result := self._on_sizes(expression, operands)) is not None:
            return self.of_size(result)
        if self._is_saved:
            return self._as_formula(value, expression, operands)
        text = expression.format(*map(self.name_of, operands))
        if text not in self._known:
            self._known[text] = f"n{len(self.lines)}"
            self.lines.append(f"{self._known[text]} = {text}")
        name = self._known[text]
        self._operands[name] = [x.name for x in operands if self.varies(x)]
        if not can_vary(value):
            self.require(f"same({name}, {{}})", value)
            return value
        if expression not in _TYPED_BY_OPERANDS:
            self.require(f"type({name}) is {{}}", type(value))
        return self.number(value, name)

    def _as_formula(self, value: Any, expression: str, operands: tuple[Any, ...]) -> Any:
        """`record` for a saved function: the graph computes the value, or else the operands are pinned."""
        parts = [
            self._formulas.get(x.name) or unwrapped(x) if self.varies(x) else pinned(x) for x in operands
        ]
        if type(value) in (float, np.float64) and (formula := formula_for(expression, parts)):
            self._formulas[name := f"f{len(self._formulas)}"] = formula
            return self.number(value, name)
        for x in operands:
            pinned(x)
        return value

    def _on_sizes(self, expression: str, operands: tuple[Any, ...]) -> Any:
        """The value of an expression of sizes and ints, if that can stay symbolic; otherwise None."""
        if operands[0] is min or operands[0] is max or operands[0] is int:
            expression, operands = operands[0].__name__, operands[1:]
        are_sizes = all(type(x) is int or (self.varies(x) and x.symbol is not None) for x in operands)
        if not are_sizes or expression not in _ON_SIZES or len(operands) > 2:
            return None
        return _ON_SIZES[expression](*map(unwrapped, operands))

    def apply(self, function: Callable[..., Any], expression: str, *operands: Any) -> Any:
        """Call `function` on the operands' present values, and record the expression that repeats that."""
        operands = tuple([self.of_size(x) if type(x) is Size else x for x in operands])
        try:
            value = function(*map(current, operands))
        except Exception:  # The body may catch it, and it depends on the values.
            for x in operands:
                pinned(x)
            raise
        return self.record(value, expression, *operands)

    def pin(self, x: HostNumber) -> Any:
        """Return the value of `x`, and make the trace serve only that value."""
        if x.name not in self.pinned and self.trace is not None:
            if x.symbol is not None:
                int(x.symbol)  # This adds the guard.
            elif x.name in self._formulas:
                self._formulas[x.name].pin()
            elif x.name in self._operands:  # A number that is read from outside gets a guard instead.
                self.require("same({}, {})", x, x.value)
            self.pinned.add(x.name)
        return x.value


class HostNumber:
    """Stands for an int, a float or a NumPy scalar, and passes for one in `isinstance`.

    It is no subclass of those, or C code would read its value unseen.
    """

    __slots__ = ("__weakref__", "name", "program", "symbol", "value")
    __array_ufunc__ = None  # so that NumPy leaves its operators to this class

    def __init__(self, value: Any, name: str, program: HostProgram) -> None:
        self.value, self.name, self.program = value, name, program
        self.symbol: Size | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.value, name)
        if name not in ("dtype", "shape", "ndim"):
            pinned(self)
        return found

    def __bool__(self) -> bool:
        return bool(self.program.apply(bool, "bool({})", self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(pinned(self), dtype)

    def __divmod__(self: Any, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> Any:
        return other // self, other % self

    def __round__(self, *digits: Any) -> Any:
        return self.program.apply(round, "round({}" + ",{}" * len(digits) + ")", self, *digits)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.value), (pinned(self),)

    def __copy__(self) -> HostNumber:
        return self

    def __deepcopy__(self, memo: object) -> HostNumber:
        return self


def _binary(name: str, symbol: str, is_reflected: bool) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")

    def method(self: HostNumber, other: Any) -> Any:
        operands = (other, self) if is_reflected else (self, other)
        if is_scalar(other):
            return self.program.apply(function, f"{{}} {symbol} {{}}", *operands)
        if issubclass(type(other), Array | Padded | StandIn):
            return NotImplemented
        return function(*map(pinned, operands))

    return method


def _unary(function: Callable[[Any], Any], expression: str) -> Callable[..., Any]:
    return lambda self: self.program.apply(function, expression, self)


def _on_the_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *more: function(pinned(self), *more)


def _define_methods() -> None:
    methods = {name: _binary(name, symbol, False) for name, symbol in (_SYMBOLS | _COMPARISONS).items()}
    methods |= {f"r{name}": _binary(name, symbol, True) for name, symbol in _SYMBOLS.items()}
    methods |= {"neg": _unary(operator.neg, "-{}"), "pos": _unary(operator.pos, "+{}")}
    methods |= {"abs": _unary(abs, "abs({})"), "invert": _unary(operator.invert, "~{}")}
    on_the_value = (
        int,
        float,
        complex,
        str,
        repr,
        format,
        hash,
        operator.index,
        math.trunc,
        math.floor,
        math.ceil,
    )
    methods |= {function.__name__: _on_the_value(function) for function in on_the_value}
    for name, method in methods.items():
        setattr(HostNumber, f"__{name}__", method)


_define_methods()
