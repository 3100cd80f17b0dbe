"""A builder of StableHLO text, in MLIR's generic form.

Python's operators on an `HloValue` append ops to the current block. They have StableHLO's semantics, not
agog's: `%` and `/` truncate as in C.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from agog.ir import halves
from agog.ir.dtypes import DType, boolean, i64
from agog.ir.primitive import Primitive
from agog.ir.types import Shape, TensorType
from agog.passes.stablehlo import syntax

HloValues: TypeAlias = Sequence["HloValue"]
Rules: TypeAlias = dict[Primitive, Callable[..., "HloValue | HloValues"]]  # (*operands, **attrs)


def _arithmetic(name: str, reflected: bool = False) -> Callable[[HloValue, HloValue | float], HloValue]:
    return lambda x, y: apply(name, y, x) if reflected else apply(name, x, y)


def _comparison(direction: str) -> Callable[[HloValue, HloValue | float], HloValue]:
    attribute = f"#stablehlo<comparison_direction {direction}>"
    return lambda x, y: emit(
        "compare", [x, x.like(y)], TensorType(boolean, x.shape), comparison_direction=attribute
    )


@dataclass(frozen=True, eq=False)
class HloValue:
    """An SSA value of the module being written. Both sides of an operator have one type, or
    one is a Python number."""

    name: str
    type: TensorType
    known: Any = None  # the number in every element, if it is a constant

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    def like(self, x: HloValue | float) -> HloValue:
        return x if isinstance(x, HloValue) else constant(self.type, x)

    def select(self, if_true: HloValue | float, if_false: HloValue | float) -> HloValue:
        model = next(x for x in (if_true, if_false) if isinstance(x, HloValue))
        return emit("select", [self, model.like(if_true), model.like(if_false)], model.type)

    def astype(self, dtype: DType) -> HloValue:
        return self if dtype is self.dtype else emit("convert", [self], TensorType(dtype, self.shape))

    def bitcast(self, dtype: DType) -> HloValue:
        return emit("bitcast_convert", [self], TensorType(dtype, self.shape))

    def clamp(self, low: int, high: int) -> HloValue:
        return apply("clamp", low, self, high)

    def reshape(self, shape: Shape) -> HloValue:
        return self if shape == self.shape else emit("reshape", [self], TensorType(self.dtype, shape))

    def transpose(self, axes: Shape) -> HloValue:
        type = TensorType(self.dtype, tuple([self.shape[axis] for axis in axes]))
        return emit("transpose", [self], type, permutation=axes)

    def broadcast(self, shape: Shape) -> HloValue:
        """Stretch the axes of size 1. New axes go last."""
        if shape == self.shape:
            return self
        axes = tuple(range(len(self.shape)))
        return emit("broadcast_in_dim", [self], TensorType(self.dtype, shape), broadcast_dimensions=axes)

    def __neg__(self) -> HloValue:
        return apply("negate", self)

    def __abs__(self) -> HloValue:
        return apply("abs", self)

    def __invert__(self) -> HloValue:
        return apply("not", self)

    def __rshift__(self, by: HloValue | float) -> HloValue:
        return apply("shift_right_arithmetic" if self.dtype.kind == "i" else "shift_right_logical", self, by)

    def __bool__(self) -> bool:
        raise TypeError("a StableHLO value is known only when the module runs")

    __add__ = __radd__ = _arithmetic("add")
    __mul__ = __rmul__ = _arithmetic("multiply")
    __sub__, __rsub__ = _arithmetic("subtract"), _arithmetic("subtract", reflected=True)
    __truediv__, __mod__ = _arithmetic("divide"), _arithmetic("remainder")  # as in C
    __and__, __or__, __xor__ = _arithmetic("and"), _arithmetic("or"), _arithmetic("xor")
    __lshift__ = _arithmetic("shift_left")
    __lt__, __le__ = _comparison("LT"), _comparison("LE")
    __gt__, __ge__ = _comparison("GT"), _comparison("GE")
    equals, differs = _comparison("EQ"), _comparison("NE")


@dataclass
class Block:
    """The lines of a function or a region. A region may use the values of the blocks around it."""

    numbers: Iterator[int] = field(default_factory=itertools.count)
    location: str = ""  # what ends each op's line
    lines: list[str] = field(default_factory=list)
    constants: dict[tuple[str, TensorType], HloValue] = field(default_factory=dict)

    def define(self, types: Sequence[TensorType]) -> list[HloValue]:
        return [HloValue(f"%{next(self.numbers)}", type) for type in types]


current: ContextVar[Block] = ContextVar("block")


@contextlib.contextmanager
def writing(block: Block) -> Iterator[Block]:
    token = current.set(block)
    try:
        yield block
    finally:
        current.reset(token)


def region(types: Sequence[TensorType], build: Callable[..., HloValues]) -> list[str]:
    """The lines that `build` writes, given a value of each type."""
    with writing(Block(current.get().numbers, current.get().location)) as block:
        inputs = block.define(types)
        emit_all("return", build(*inputs), [])
    label = [f"^bb0({', '.join(f'{x.name}: {syntax.tensor(x.type)}' for x in inputs)}):"] if inputs else []
    return label + [f"  {line}" for line in block.lines]


def emit_all(
    name: str, operands: HloValues, types: Sequence[TensorType], *regions: list[str], **attrs: str | Shape
) -> list[HloValue]:
    """Write an op, of the `stablehlo` dialect unless its name has another."""
    block = current.get()
    results = block.define(types)
    line = f'"{name if "." in name else f"stablehlo.{name}"}"({", ".join(x.name for x in operands)})'
    if results:
        line = f"{', '.join(x.name for x in results)} = {line}"
    for number, lines in enumerate(regions):
        block.lines += ["}, {" if number else f"{line} ({{", *lines]
        line = "})"
    if attrs:
        texts = {key: x if isinstance(x, str) else syntax.integers(x) for key, x in attrs.items()}
        line += f" {{{', '.join(f'{key} = {text}' for key, text in texts.items())}}}"
    gives = syntax.tensor(types[0]) if len(types) == 1 else f"({', '.join(map(syntax.tensor, types))})"
    takes = ", ".join(syntax.tensor(x.type) for x in operands)
    block.lines.append(f"{line} : ({takes}) -> {gives}{block.location}")
    return results


def emit(
    name: str, operands: HloValues, type: TensorType, *regions: list[str], **attrs: str | Shape
) -> HloValue:
    return emit_all(name, operands, [type], *regions, **attrs)[0]


def apply(name: str, *operands: HloValue | float) -> HloValue:
    """An op whose operands and result all have one type."""
    model = next(x for x in operands if isinstance(x, HloValue))
    return emit(name, list(map(model.like, operands)), model.type)


def constant(type: TensorType, value: float) -> HloValue:
    with np.errstate(all="ignore"):
        number = halves.as_numbers(value, type.dtype)[()]
    text, made = syntax.elements(number, type.dtype) if type.size else "", current.get().constants
    if (text, type) not in made:
        name = emit("constant", [], type, value=f"dense<{text}> : {syntax.tensor(type)}").name
        made[text, type] = HloValue(name, type, number.item())
    return made[text, type]


def index(number: HloValue | int) -> HloValue:
    return number if isinstance(number, HloValue) else constant(TensorType(i64, ()), number)


def positions(shape: Shape, axis: int) -> HloValue:
    """Each element's index along `axis`."""
    return emit("iota", [], TensorType(i64, shape), iota_dimension=f"{axis % len(shape)} : i64")


def combiner(dtype: DType, combine: Callable[[HloValue, HloValue], HloValue]) -> list[str]:
    """The region of a reduction or a scatter."""
    return region([TensorType(dtype, ())] * 2, lambda x, y: [combine(x, y)])


def repeat_while(
    holds: Callable[..., HloValue], step: Callable[..., HloValues], state: HloValues
) -> list[HloValue]:
    types = [x.type for x in state]
    return emit_all("while", state, types, region(types, lambda *now: [holds(*now)]), region(types, step))


def count(
    length: int, step: Callable[..., HloValues], state: HloValues, reverse: bool = False
) -> list[HloValue]:
    """Write a counted loop: `state = step(number, *state)` for each number below `length`."""

    def counted(done: HloValue, *now: HloValue) -> HloValues:
        return done + 1, *step(length - 1 - done if reverse else done, *now)

    return repeat_while(lambda done, *_: done < length, counted, [index(0), *state])[1:]
