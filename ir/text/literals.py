"""Reads types and attributes from IR text. What an attribute may hold follows from its name."""

from __future__ import annotations

import json
import math
import re
import struct
from collections.abc import Callable
from types import UnionType
from typing import Any, NoReturn, TypeAlias

import numpy as np

from agog.ir import halves, ops
from agog.ir.dtypes import BY_NAME, DType, i64, u64
from agog.ir.errors import IRError
from agog.ir.graph import PRIMITIVES
from agog.ir.kernel import Nest
from agog.ir.text.tokens import Token, Tokens
from agog.ir.types import MAX_RANK, MAX_SIZE, TensorType, dense_strides

MAX_DEPTH = 8  # of lists in an attribute

_DTYPES = {dtype.mnemonic: dtype for dtype in BY_NAME.values()}
_WORDS = {"true": True, "false": False, "null": None, **_DTYPES}
_TYPE = re.compile(
    r"(?P<kind>tensor|buffer)<(?P<sizes>(?:\d{1,20}x)*+)(?P<dtype>\w+)"
    r"(?:,strides=\[(?P<strides>-?\d{1,19}(?:,-?\d{1,19})*+)\])?(?:,offset=(?P<offset>-?\d{1,19}))?>",
    re.ASCII,
)


def read_type(tokens: Tokens) -> TensorType:
    token = tokens.expect("type", "a type, such as tensor<2x3xf32>")
    match = _TYPE.fullmatch(re.sub(r"\s*([<>,=[\]x])\s*", r"\1", " ".join(token.text.split())))
    if match is None or (match["kind"] == "tensor" and (match["strides"] or match["offset"])):
        raise tokens.error(token, f"{token} is not a type. One looks like tensor<2x3xf32> or tensor<i64>")
    if match["dtype"] not in _DTYPES:
        raise tokens.error(token, f"{token} has no dtype. The dtypes are {', '.join(_DTYPES)}")
    shape = tuple(map(int, match["sizes"].split("x")[:-1]))
    type = checked_size(tokens, token, TensorType(_DTYPES[match["dtype"]], shape))
    if match["kind"] == "tensor":
        return type
    strides = tuple(map(int, match["strides"].split(","))) if match["strides"] else dense_strides(shape)
    if len(strides) != len(shape):
        raise tokens.error(token, "a buffer needs one stride for each axis")
    return type._replace(strides=strides, offset=int(match["offset"] or 0))


def checked_size(tokens: Tokens, token: Token, type: TensorType) -> TensorType:
    if len(type.shape) > MAX_RANK:
        raise tokens.error(token, f"a tensor can have at most {MAX_RANK} axes")
    if math.prod(filter(None, type.shape)) >= MAX_SIZE:
        raise tokens.error(token, "a tensor must have fewer than 2**60 elements")
    return type


def read_string(tokens: Tokens) -> str:
    token = tokens.expect("string", "a string")
    try:
        return str(json.loads(token.text, strict=False))
    except ValueError:
        raise tokens.error(token, "this string has a bad escape") from None


def read_number(tokens: Tokens) -> float:
    token = tokens.expect("number", "a number")
    if token.text.startswith("nan("):
        return float(struct.unpack(">d", bytes.fromhex(token.text[4:-1]))[0])
    if not token.text.lstrip("+-").isdigit():
        return float(token.text)
    if len(token.text) > 21 or not i64.limits[0] <= int(token.text) <= u64.limits[1]:
        raise tokens.error(token, "an integer must fit in 64 bits")
    return int(token.text)


def read_fields(tokens: Tokens, depth: int = 0) -> dict[str, tuple[Token, Any]]:
    """What follows a `{`: each name, with its first token and its plain value."""
    fields = {}
    for _ in tokens.listed("}"):
        name = tokens.expect("name", "the name of an attribute")
        if name.text in fields:
            raise tokens.error(name, f"{name} is given twice")
        tokens.expect("=")
        fields[name.text] = name, _read_value(tokens, depth)
    return fields


def _read_value(tokens: Tokens, depth: int) -> Any:
    token = tokens.next
    if depth > MAX_DEPTH:
        raise tokens.error(token, f"an attribute can be nested at most {MAX_DEPTH} deep")
    if tokens.accept("["):
        return tuple([_read_value(tokens, depth + 1) for _ in tokens.listed("]")])
    if tokens.accept("{"):
        return {name: value for name, (_, value) in read_fields(tokens, depth + 1).items()}
    if token.kind == "name" and (token.text in _WORDS or token.text in PRIMITIVES):
        return (_WORDS if token.text in _WORDS else PRIMITIVES)[tokens.take().text]
    if token.kind not in ("number", "string"):
        raise tokens.error(token, f"expected the value of an attribute, but found {token}")
    return read_number(tokens) if token.kind == "number" else read_string(tokens)


# Makes an attribute from its plain value, or raises IRError with what it should have been.
Decoder: TypeAlias = Callable[[Any], Any]


def _refuse(expected: str) -> NoReturn:
    raise IRError(expected)


def _instance(cls: type | UnionType, expected: str) -> Decoder:
    return lambda x: x if isinstance(x, cls) else _refuse(expected)


def _integer(x: Any) -> int:
    return x if type(x) is int and x <= i64.limits[1] else _refuse("an integer")


def _optional(decode: Decoder) -> Decoder:
    return lambda x: None if x is None else decode(x)


def _each(decode: Decoder) -> Decoder:
    def decoded(items: Any) -> tuple[Any, ...]:
        try:
            return tuple(map(decode, items if type(items) is tuple else _refuse("something")))
        except IRError as error:
            _refuse(f"a list, each item {error}" if type(items) is tuple else "a list")

    return decoded


def _record(cls: Any, *decoders: Decoder) -> Decoder:
    def decoded(fields: Any) -> Any:
        given = cls._field_defaults | fields if isinstance(fields, dict) else {}
        if given.keys() != set(cls._fields):
            _refuse(f"like {{{', '.join(f'{name} = ...' for name in cls._fields)}}}")
        return cls(*(decode(given[name]) for decode, name in zip(decoders, cls._fields, strict=True)))

    return decoded


def _lost(kind: str, name: str) -> Callable[..., NoReturn]:
    return lambda *_: _refuse(f"the {kind} {name!r} was Python code, which IR text does not hold")


def plain(x: Any) -> Any:
    """An attribute of an op from outside the package, which may have any name."""
    if isinstance(x, tuple):
        return tuple(map(plain, x))
    is_plain = x is None or isinstance(x, int | float | str | DType)
    return x if is_plain else _refuse("a number, a string, a dtype, null, or a list of those")


def numbers(items: Any, dtype: DType) -> ops.Numbers:
    for x in items if type(items) is tuple else _refuse("a list"):
        if not isinstance(x, int | float):
            _refuse("a list of numbers")
        if not dtype.is_inexact and (isinstance(x, float) or not dtype.limits[0] <= x <= dtype.limits[1]):
            _refuse(f"a list of numbers that fit {dtype}, unlike {x}")
    with np.errstate(all="ignore"):
        return ops.Numbers(dtype, halves.as_stored(items, dtype).tobytes())


_string, _integers = _instance(str, "a string"), _each(_integer)
_span = _record(ops.Span, _integer, _integer, _integer)
_maps = _each(_each(_optional(_integer)))

DECODERS: dict[str, Decoder] = {
    **dict.fromkeys(("axes", "shape", "steps", "targets"), _integers),
    **dict.fromkeys(("axis", "size", "step", "dilation", "length", "carries", "count", "arity"), _integer),
    **dict.fromkeys(("at", "stride", "extent"), _integer),
    **dict.fromkeys(
        (
            "wraps",
            "accumulate",
            "reverse",
            "lower",
            "unit_diagonal",
            "full",
            "inverse",
            "is_early",
            "is_variable",
        ),
        _instance(bool, "true or false"),
    ),
    "value": lambda x: x if isinstance(x, int | float) else _refuse("a number"),
    "message": _string,
    "label": _string,
    "root": _integer,
    "norm": _string,
    "dtype": _instance(DType, "a dtype, such as f32"),
    "span": _span,
    "spans": _each(_span),
    "nest": _record(Nest, _integers, _optional(_integers), _maps, _maps),
    "by": _instance(ops.Reduction, "a reduction, such as ag.reduce_sum"),
    "of": _instance(ops.CustomKernel | ops.HostFallback, "a procedure, such as ag.argsort"),
    "function": lambda x: ops.HostFunction(_string(x), _lost("host function", x), is_lost=True),
    "rule": lambda x: ops.CustomRule(_string(x), _lost("gradient rule of", x)),
}
