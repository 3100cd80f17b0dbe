"""Choices that a plan makes for each call, where `if` or `min` would make one choice and add a guard.

On ints these are Python's own operations. On sizes a comparison gives a *flag*, a size that is 0 or 1, which
`&` and `|` combine. A comparison that the bounds decide is a bool.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, TypeVar

from agog.ir.sizes.symbols import LARGEST, Size

T = TypeVar("T")


def example_of(x: Any) -> int:
    """Its value in the call at hand, with no guard. Nothing but speed may come to depend on that."""
    example: int = x.example if type(x) is Size else x
    return example


def _apply(name: str, a: Any, b: Any) -> Any:
    return (a if type(a) is Size else b).symbols.apply(name, a, b)


def minimum(a: Any, b: Any) -> Any:
    if type(a) is not Size and type(b) is not Size:
        return a if a <= b else b
    return _apply("minimum", a, b) if max(map(abs, map(example_of, (a, b)))) < LARGEST else min(a, b)


def maximum(a: Any, b: Any) -> Any:
    if type(a) is not Size and type(b) is not Size:
        return a if a >= b else b
    return _apply("maximum", a, b) if max(map(abs, map(example_of, (a, b)))) < LARGEST else max(a, b)


def less(a: Any, b: Any) -> Any:
    if type(a) is not Size and type(b) is not Size:
        return a < b
    return flag if type(flag := _apply("less", a, b)) is Size else bool(flag)


def at_most(a: Any, b: Any) -> Any:
    return less(a, b + 1)


def equal(a: Any, b: Any) -> Any:
    return at_most(a, b) & at_most(b, a)


def negated(flag: Any) -> Any:
    return 1 - flag if type(flag) is Size else not flag


def select(flag: Any, if_true: T, if_false: T) -> T:
    """One of two ints, or of two named tuples of them."""
    if type(flag) is not Size:
        return if_true if flag else if_false
    a: Any = if_true
    b: Any = if_false
    if issubclass(type(a), tuple):
        chosen: T = a._make(select(flag, *pair) for pair in zip(a, b, strict=True))
        return chosen
    is_same = a is b or (Size not in (type(a), type(b)) and a == b)
    result: T = a if is_same else flag.symbols.apply("select", flag, a, b)
    return result


def scaled(count: int, factor: float) -> int:
    """Roughly `count * factor`, as an integer, since a float would pin a size."""
    return count * round(1024 * factor) // 1024


def same_shape(a: Sequence[int], b: Sequence[int]) -> bool:
    """`a == b`, with a guard for either answer. It is for an op whose meaning depends on that."""
    return len(a) == len(b) and bool(functools.reduce(operator.and_, map(equal, a, b), True))
