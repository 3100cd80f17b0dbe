"""The trees of a saved function's arguments and results, as JSON and as *templates*.

A template is a tree of tuples, lists, dicts, named tuples and static values, with a `Slot` in the place of
each tensor. It holds no class of the user's: a named tuple or a dataclass becomes a new named tuple with the
same name and fields.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from agog.frontend import tree
from agog.frontend.errors import TraceError
from agog.ir.dtypes import BY_NAME, DType
from agog.runtime.locations import user_location

_LITERALS = type(None), bool, int, str  # JSON has these as they are.


@dataclasses.dataclass(frozen=True)
class Slot:
    """A tensor of a template: the position of an input of the graph, or of an output."""

    number: int


def fields_of(x: Any) -> dict[str, Any] | None:
    """The fields of a named tuple or a dataclass by name, or None for anything else."""
    kind = None if tree.is_registered(type(x)) else tree.node_type(type(x))
    if kind is None or not (hasattr(x, "_fields") or dataclasses.is_dataclass(x)):
        return None
    children, names = kind.split(x)
    return dict(zip(x._fields if isinstance(x, tuple) else names, children, strict=True))  # type: ignore[attr-defined, arg-type]


def encode(x: Any, path: str, take: Callable[[Any, str], bool]) -> Any:
    """A tree as JSON. `take` is shown each leaf and its path in order, and says whether it is a tensor."""

    def each(child: Any, suffix: str) -> Any:
        return encode(child, path + suffix, take)

    if (fields := fields_of(x)) is not None:
        if private := [name for name in fields if name.startswith("_")]:
            raise _cannot_hold(f"{path} has the private field {private[0]}")
        items = [[name, each(child, f".{name}")] for name, child in fields.items()]
        return {"record": [type(x).__name__, items]}
    if type(x) in (tuple, list):
        return {type(x).__name__: [each(child, f"[{at}]") for at, child in enumerate(x)]}
    if type(x) in (dict, collections.OrderedDict, collections.defaultdict):
        keys = [encode(key, f"a key of {path}", lambda *_: False) for key in x]
        return {"dict": [[text, each(x[key], f"[{key!r}]")] for text, key in zip(keys, x, strict=True)]}
    if take(x, path):
        return {"tensor": None}
    if type(x) in _LITERALS:
        return x
    if type(x) is float:
        return {"float": x.hex()}
    if type(x) is complex:
        return {"complex": [x.real.hex(), x.imag.hex()]}
    if type(x) is DType:
        return {"dtype": x.name}
    raise _cannot_hold(f"{path} is a {type(x).__name__}")


def _cannot_hold(problem: str) -> TraceError:
    return TraceError(
        f"{problem}, which a saved function cannot hold (at {user_location()}). Use tensors, numbers, "
        "strings and dtypes, in tuples, lists, dicts, named tuples and dataclasses"
    )


def decode(data: Any) -> tuple[Any, int]:
    """The template for what `encode` gave, and how many tensors it has. Other JSON is a ValueError."""
    numbers = itertools.count()
    try:
        return _decoded(data, numbers), next(numbers)
    except (TypeError, ValueError, OverflowError, SyntaxError, RecursionError) as error:
        raise ValueError(f"a tree of its arguments or results is malformed ({error})") from None


def _decoded(data: Any, numbers: Iterator[int]) -> Any:
    match data:
        case None | bool() | int() | str():
            return data
        case {"tensor": None}:
            return Slot(next(numbers))
        case {"tuple": list(items)}:
            return tuple([_decoded(x, numbers) for x in items])
        case {"list": list(items)}:
            return [_decoded(x, numbers) for x in items]
        case {"dict": list(pairs)}:
            found = {_decoded(key, numbers): _decoded(x, numbers) for key, x in pairs}
            if len(found) == len(pairs) and not any(type(x) is Slot for x in tree.leaves(list(found))):
                return found
        case {"record": [str(name), list(pairs)]}:
            # `namedtuple` accepts only identifiers.
            cls = collections.namedtuple(name, [field for field, _ in pairs])  # type: ignore[misc]
            return cls._make([_decoded(x, numbers) for _, x in pairs])
        case {"float": str(text)}:
            return float.fromhex(text)
        case {"complex": [str(real), str(imaginary)]}:
            return complex(float.fromhex(real), float.fromhex(imaginary))
        case {"dtype": str(name)} if name in BY_NAME:
            return BY_NAME[name]
    raise ValueError(f"at {str(data)[:60]}")


def filler(template: Any) -> Callable[[Sequence[Any]], Any]:
    """A function from the values of the slots, by their numbers, to a new tree like the template."""
    if type(template) is Slot:
        return operator.itemgetter(template.number)
    if (kind := tree.node_type(type(template))) is None:
        return lambda _: template
    children, data = kind.split(template)
    parts, join = list(map(filler, children)), kind.join
    return lambda values: join(data, [part(values) for part in parts])


def slot_paths(template: Any, path: str) -> list[str]:
    """The code that reaches each tensor of a template from `path`."""
    return [each for each, x in tree.with_paths(template, path) if type(x) is Slot]
