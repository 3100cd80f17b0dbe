"""Trees: any nesting of tuples, lists, dicts, named tuples, dataclasses, registered classes and None."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from agog.frontend.staging.captures.libraries import Watched
from agog.runtime.bounded import Bounded
from agog.runtime.callee import expanders


class NodeType(NamedTuple):
    split: Callable[[Any], tuple[Iterable[Any], Hashable]]
    join: Callable[[Any, Sequence[Any]], Any]


class TreeDef(NamedTuple):
    """The structure of a tree that is not a leaf. That of a leaf is None."""

    type: type
    data: Hashable
    children: tuple[TreeDef | None, ...]


Structure: TypeAlias = TreeDef | None


def _keys(mapping: dict[Any, Any]) -> Any:
    return tuple(mapping), tuple([type(key) for key in mapping])  # 1, 1.0 and True are different keys


def _mapping(cls: type[Any]) -> NodeType:
    return NodeType(
        lambda x: (x.values(), _keys(x)), lambda data, items: cls(zip(data[0], items, strict=True))
    )


_registered: dict[type, NodeType] = {
    type(None): NodeType(lambda x: ((), None), lambda data, items: None),
    tuple: NodeType(lambda x: (x, None), lambda data, items: tuple(items)),
    list: NodeType(lambda x: (x, None), lambda data, items: list(items)),
    dict: _mapping(dict),
    collections.OrderedDict: _mapping(collections.OrderedDict),
    collections.defaultdict: NodeType(
        lambda x: (x.values(), (tuple(x), x.default_factory)),
        lambda data, items: collections.defaultdict(data[1], zip(data[0], items, strict=True)),
    ),
}
_known: Bounded[type, NodeType | None] = Bounded(1024)


def _dataclass(cls: type[Any]) -> NodeType:
    fields = [field.name for field in dataclasses.fields(cls)]

    def split(x: Any) -> tuple[Iterable[Any], Hashable]:
        names = tuple({name: None for name in (*fields, *getattr(x, "__dict__", ())) if hasattr(x, name)})
        return [getattr(x, name) for name in names], names

    def join(names: Sequence[str], items: Sequence[Any]) -> Any:
        x = object.__new__(cls)  # __post_init__ has run once, and may not expect gradients or traced values.
        for name, item in zip(names, items, strict=True):
            object.__setattr__(x, name, item)
        return x

    return NodeType(split, join)


def _is_agogs(cls: type) -> bool:
    """A user's Module counts: like any other, it goes by identity."""
    return cls.__module__.partition(".")[0] == "agog" or issubclass(cls, Watched)


def node_type(cls: type[Any]) -> NodeType | None:
    """How to take apart and rebuild objects of a class; None if they are leaves."""
    try:
        return _known[cls]
    except KeyError:
        found = _registered.get(cls)
    if found is None and issubclass(cls, tuple) and hasattr(cls, "_fields"):
        found = NodeType(lambda x: (x, None), lambda data, items: tuple.__new__(cls, items))
    elif found is None and dataclasses.is_dataclass(cls) and not _is_agogs(cls):
        found = _dataclass(cls)
    _known[cls] = found
    return found


def register(
    cls: type,
    flatten: Callable[[Any], tuple[Iterable[Any], Hashable]],
    unflatten: Callable[[Any, Sequence[Any]], Any],
) -> None:
    """Make objects of `cls` nodes of trees.

    `flatten(x)` returns the children and any other data, which must be hashable. `unflatten(data, children)`
    makes an object from them again.
    """
    if not isinstance(cls, type) or not callable(flatten) or not callable(unflatten):
        raise TypeError("tree.register takes a class and two functions")
    if cls in _registered:
        raise ValueError(f"{cls.__name__} is already a node of trees")
    _registered[cls] = NodeType(flatten, unflatten)
    _known.pop(cls, None)
    expanders.pop(cls, None)


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    found: list[Any] = []
    return found, _structure(tree, found)


def _structure(tree: Any, found: list[Any]) -> Structure:
    kind = node_type(type(tree))
    if kind is None:
        found.append(tree)
        return None
    children, data = kind.split(tree)
    return TreeDef(type(tree), data, tuple([_structure(child, found) for child in children]))


def unflatten(structure: Structure, items: Iterator[Any]) -> Any:
    if structure is None:
        return next(items)
    cls, data, children = structure
    kind = node_type(cls)
    assert kind is not None
    return kind.join(data, [next(items) if child is None else unflatten(child, items) for child in children])


def leaves(tree: Any) -> list[Any]:
    """The leaves of a tree, depth first. A dict's come in its own order."""
    return flatten(tree)[0]


def map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """A tree like `tree`, of `function(leaf, *the same place in each of the others)`."""
    cls = type(tree)
    kind = node_type(cls)
    if kind is None:
        return function(tree, *others)
    children, data = kind.split(tree)
    if not others:
        return kind.join(data, [map(function, child) for child in children])
    columns = [list(children)]
    for other in others:
        if (column := children_like(tree, other)) is None:
            raise ValueError(f"the trees differ: one has {outline(tree)} where another has {outline(other)}")
        columns.append(column)
    return kind.join(data, [map(function, *row) for row in zip(*columns, strict=True)])


def children_like(node: Any, other: Any) -> list[Any] | None:
    """The children of `other`, in the order of those of `node`; None if it is another kind of node."""
    kind = node_type(type(node))
    if kind is None or type(other) is not type(node):
        return None
    if isinstance(node, dict) and other.keys() == node.keys():
        return [other[key] for key in node]
    (children, data), (others, other_data) = kind.split(node), kind.split(other)
    found = list(others)
    return found if other_data == data and len(found) == len(list(children)) else None


def child_paths(node: Any) -> list[str]:
    """How code would reach each child of a node."""
    if isinstance(node, dict):
        return [f"[{key!r}]" for key in node]
    kind = node_type(type(node))
    assert kind is not None
    children, data = kind.split(node)
    count = len(list(children))
    names = getattr(node, "_fields", data if dataclasses.is_dataclass(node) else None)
    if type(node) in _registered or not isinstance(names, tuple):
        return [f"[{at}]" for at in range(count)]
    return [f".{name}" for name in names]


def outline(x: Any) -> str:
    if isinstance(x, dict):
        return f"the keys {list(x)}"
    return f"a {type(x).__name__}" + (f" of length {len(x)}" if isinstance(x, tuple | list) else "")
