"""The kinds of attribute that an op can declare.

An attribute is a compile-time constant of an operation, written in braces in IR text. Each op's record maps
the names of its attributes to their kinds:

    concat = Primitive("ag.concat", ..., attributes={"axis": attr.AXIS})

The parser reads a *literal* (a number, a string, a dtype, a list...) and the kind checks and converts it.
Kinds compare by identity, so the printer and the passes can ask whether an attribute is, say, an `AXIS`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn

import numpy as np

from agog.ir import halves
from agog.ir.dtypes import DType, i64
from agog.ir.errors import IRError
from agog.ir.sizes.symbols import Size


@dataclass(frozen=True, eq=False)
class Attribute:
    """A kind of attribute.

    `decode` converts a literal, or raises IRError with the words that complete "axis must be ...".
    `written_as` says where text holds the value: in the braces, as a region, or as the result's type.
    """

    decode: Callable[[Any], Any] = lambda literal: literal
    written_as: Literal["field", "region", "result type"] = "field"
    is_required: bool = True


def refuse(expected: str) -> NoReturn:
    raise IRError(expected)


def optional(kind: Attribute) -> Attribute:
    """An attribute that an operation may leave out."""
    return replace(kind, is_required=False)


def or_null(kind: Attribute) -> Attribute:
    return Attribute(lambda x: None if x is None else kind.decode(x))


def instance_of(cls: type, expected: str) -> Attribute:
    return Attribute(lambda x: x if isinstance(x, cls) else refuse(expected))


def list_of(kind: Attribute) -> Attribute:
    """A list in text, and a tuple in memory."""

    def decode(items: Any) -> tuple[Any, ...]:
        if type(items) is not tuple:
            refuse("a list")
        try:
            return tuple(map(kind.decode, items))
        except IRError as error:
            refuse(f"a list, each item {error}")

    return Attribute(decode)


def record_of(cls: Any, *kinds: Attribute) -> Attribute:
    """A NamedTuple with fields of these kinds, written like `{axis = 0, size = 3}`."""

    def decode(fields: Any) -> Any:
        given = cls._field_defaults | fields if isinstance(fields, dict) else {}
        if given.keys() != set(cls._fields):
            refuse(f"like {{{', '.join(f'{name} = ...' for name in cls._fields)}}}")
        return cls(*(kind.decode(given[name]) for kind, name in zip(kinds, cls._fields, strict=True)))

    return Attribute(decode)


def _integer(x: Any) -> int:
    number: int = x if type(x) in (int, Size) and x <= i64.limits[1] else refuse("an integer")
    return number


def _plain(x: Any) -> Any:
    if isinstance(x, tuple):
        return tuple(map(_plain, x))
    is_plain = x is None or isinstance(x, int | float | str | DType)
    return (
        x
        if is_plain and type(x) is not Size
        else refuse("a number, a string, a dtype, null, or a list of those")
    )


BOOLEAN = instance_of(bool, "true or false")
STRING = instance_of(str, "a string")
DTYPE = instance_of(DType, "a dtype, such as f32")
INTEGER = Attribute(_integer)
INTEGERS = list_of(INTEGER)

# One axis, or several, of the operands. The default batching rule moves them past the batch axis.
AXIS = Attribute(_integer)
AXES = list_of(INTEGER)

# One element of the result. It is printed with no more digits than the result's dtype needs.
ELEMENT = Attribute(lambda x: x if isinstance(x, int | float) else refuse("a number"))

# All the elements of a tensor, as `Numbers`. The parser knows the dtype, and calls `Numbers.decode`.
ELEMENTS = Attribute()

# Any attribute of an op that was added with `ag.extend`.
PLAIN = Attribute(_plain)

REGION = Attribute(written_as="region")
RESULT_TYPE = Attribute(written_as="result type")


@dataclass(frozen=True)
class Numbers:
    """Elements in row-major order. They are held as bytes, so that they compare by their bits."""

    dtype: DType
    data: bytes

    @property
    def array(self) -> Any:
        """Halves are given in float32."""
        if self.dtype.is_half:
            return halves.from_bits(np.frombuffer(self.data, np.uint16), self.dtype)
        return np.frombuffer(self.data, self.dtype.dtype)

    @classmethod
    def decode(cls, items: Any, dtype: DType) -> Numbers:
        for x in items if type(items) is tuple else refuse("a list"):
            if not isinstance(x, int | float):
                refuse("a list of numbers")
            if not dtype.is_inexact and (isinstance(x, float) or not dtype.limits[0] <= x <= dtype.limits[1]):
                refuse(f"a list of numbers that fit {dtype}, unlike {x}")
        with np.errstate(all="ignore"):
            return cls(dtype, halves.as_stored(items, dtype).tobytes())
