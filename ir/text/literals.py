"""Parses the leaves of IR text: types, numbers, strings, and the lists and records in attributes.

It knows nothing of any op. What a literal means is up to the kind of attribute that the op declares.
"""

from __future__ import annotations

import json
import math
import re
import struct
from typing import Any

from agog.ir.dtypes import BY_NAME, i64, u64
from agog.ir.graph import PRIMITIVES
from agog.ir.text.sizes import SizeTable
from agog.ir.text.tokens import Token, Tokens
from agog.ir.types import MAX_RANK, MAX_SIZE, TensorType, dense_strides

MAX_DEPTH = 8  # of lists in an attribute

# The attributes, and the fields of records, that may hold symbolic sizes. No type rule compares an axis or a
# count with a guard, so those must be integers.
_SIZED = "shape", "steps", "size", "length", "value", "extents", "after"

_DTYPES = {dtype.mnemonic: dtype for dtype in BY_NAME.values()}
_WORDS = {"true": True, "false": False, "null": None, **_DTYPES}
_TYPE = re.compile(
    r"(?P<kind>tensor|buffer)<(?P<sizes>(?:\??\d{1,20}x)*+)(?P<dtype>\w+)"
    r"(?:,strides=\[(?P<strides>-?\d{1,19}(?:,-?\d{1,19})*+)\])?(?:,offset=(?P<offset>-?\d{1,19}))?>",
    re.ASCII,
)


def read_type(tokens: Tokens, sizes: SizeTable) -> TensorType:
    token = tokens.expect("type", "a type, such as tensor<2x3xf32>")
    match = _TYPE.fullmatch(re.sub(r"\s*([<>,=[\]x])\s*", r"\1", " ".join(token.text.split())))
    if match is None or (match["kind"] == "tensor" and (match["strides"] or match["offset"])):
        raise tokens.error(token, f"{token} is not a type. One looks like tensor<2x3xf32> or tensor<i64>")
    if match["dtype"] not in _DTYPES:
        raise tokens.error(token, f"{token} has no dtype. The dtypes are {', '.join(_DTYPES)}")
    shape = tuple(
        [sizes.find(tokens, token, x) if "?" in x else int(x) for x in match["sizes"].split("x")[:-1]]
    )
    if any(size < 0 for size in shape):
        raise tokens.error(token, "a size is negative")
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


def read_fields(tokens: Tokens, sizes: SizeTable, depth: int = 0) -> dict[str, tuple[Token, Any]]:
    """Read `name = literal, ...}`, after the `{`. Gives each name's token, for errors, and its literal."""
    fields = {}
    for _ in tokens.listed("}"):
        name = tokens.expect("name", "the name of an attribute")
        if name.text in fields:
            raise tokens.error(name, f"{name} is given twice")
        tokens.expect("=")
        fields[name.text] = name, _read_value(tokens, sizes, name.text, depth)
    return fields


def _read_value(tokens: Tokens, sizes: SizeTable, key: str, depth: int) -> Any:
    token = tokens.next
    if depth > MAX_DEPTH:
        raise tokens.error(token, f"an attribute can be nested at most {MAX_DEPTH} deep")
    if tokens.accept("["):
        return tuple([_read_value(tokens, sizes, key, depth + 1) for _ in tokens.listed("]")])
    if tokens.accept("{"):
        return {name: value for name, (_, value) in read_fields(tokens, sizes, depth + 1).items()}
    if tokens.accept("size"):
        if key not in _SIZED:
            raise tokens.error(token, f"{key[:40]} cannot be a symbolic size")
        return sizes.find(tokens, token, token.text)
    if token.kind == "name" and (token.text in _WORDS or token.text in PRIMITIVES):
        return (_WORDS if token.text in _WORDS else PRIMITIVES)[tokens.take().text]
    if token.kind not in ("number", "string"):
        raise tokens.error(token, f"expected the value of an attribute, but found {token}")
    return read_number(tokens) if token.kind == "number" else read_string(tokens)
