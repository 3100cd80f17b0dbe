"""Trees (JAX's pytrees): nested tuples, lists, dicts, named tuples, dataclasses, registered classes and None.

Anything else is a leaf. None is a node with no children. `ag.tree` exports `leaves`, `map` and `register`.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from agog.frontend.staging.captures.libraries import Watched
from agog.frontend.staging.captures.notes import converted
from agog.runtime.bounded import Bounded
from agog.runtime.callee import expanders
from agog.runtime.locations import user_location

MAX_DEPTH = 200


class NodeType(NamedTuple):
    """How to `split` an object into its children and its static data, and how to `join` them again."""

    split: Callable[[Any], tuple[Iterable[Any], Hashable]]
    join: Callable[[Any, Sequence[Any]], Any]


class TreeDef(NamedTuple):
    """The structure of a tree without its leaves. The structure of a leaf is None."""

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
    """Whether this is one of agog's classes or a user's Module. Those are leaves even as dataclasses."""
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
    """Make the objects of a class nodes of trees, so that staging and transforms look inside them.

    Named tuples and dataclasses are nodes already.

    Args:
        cls: The class. Its subclasses are not included.
        flatten: `flatten(x)` returns the children of `x` and any other data, which must be hashable.
        unflatten: `unflatten(data, children)` rebuilds the object.

    Raises:
        ValueError: If the class is already registered.

    Example:
        >>> class Pair:
        ...     def __init__(self, a, b):
        ...         self.a, self.b = a, b
        >>> ag.tree.register(Pair, lambda x: ((x.a, x.b), None), lambda data, children: Pair(*children))
        >>> ag.tree.leaves(Pair(1, [2, 3]))
        [1, 2, 3]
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
    try:
        return found, _structure(tree, found)
    except RecursionError:
        raise too_deep(tree, "a tree") from None


def too_deep(tree: Any, what: str) -> Exception:
    """The error for a tree whose walk has passed Python's limit on recursion."""
    waiting: list[tuple[Any, str, frozenset[int]]] = [(tree, "", frozenset())]
    depth = 0
    while waiting and depth < MAX_DEPTH:
        x, path, ancestors = waiting.pop()
        if id(x) in ancestors:
            return ValueError(f"{what} holds itself, at {path}, and so has no end (at {user_location()})")
        if (kind := node_type(type(x))) is not None:
            pairs, depth = zip(kind.split(x)[0], child_paths(x), strict=True), len(ancestors)
            waiting += [(child, path + suffix, ancestors | {id(x)}) for child, suffix in pairs]
    if depth < MAX_DEPTH:  # The caller was near the limit already.
        return RecursionError("maximum recursion depth exceeded")
    return ValueError(f"{what} is nested more than {MAX_DEPTH} deep (at {user_location()})")


def is_registered(cls: type) -> bool:
    """Whether a user has said how to take this class apart."""
    return cls in _registered and cls.__module__ not in ("builtins", "collections")


def with_paths(tree: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Each leaf, with the code that reaches it from `path`."""
    if (kind := node_type(type(tree))) is None:
        yield path, tree
        return
    for child, suffix in zip(kind.split(tree)[0], child_paths(tree), strict=True):
        yield from with_paths(child, path + suffix)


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
    """Return the leaves of a tree, depth first. Those of a dict come in the dict's own order.

    Example:
        >>> ag.tree.leaves({"b": (1, 2), "a": [None, 3]})
        [1, 2, 3]
    """
    return [tree] if node_type(type(tree)) is None else flatten(tree)[0]


def map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply a function to each leaf of a tree, and return the results in a tree of the same structure.

    Args:
        function: Called with a leaf of `tree`, and what is at the same position in each of the `others`.
        tree: The tree that gives the structure.
        *others: Trees of that structure. They may have whole subtrees where `tree` has leaves.

    Raises:
        ValueError: If the structures differ.

    Example:
        >>> ag.tree.map(lambda x, y: x + y, {"a": 1, "b": (2, 3)}, {"a": 10, "b": (20, 30)})
        {'a': 11, 'b': (22, 33)}
    """
    try:
        return _map(converted(function), tree, *others)
    except RecursionError:
        raise too_deep(tree, "a tree") from None


def _map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    kind = node_type(type(tree))
    if kind is None:
        return function(tree, *others)
    children, data = kind.split(tree)
    if not others:
        return kind.join(data, [_map(function, child) for child in children])
    columns = [list(children)]
    for other in others:
        if (column := children_like(tree, other)) is None:
            raise ValueError(f"the trees differ: one has {outline(tree)} where another has {outline(other)}")
        columns.append(column)
    return kind.join(data, [_map(function, *row) for row in zip(*columns, strict=True)])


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
    """The code that reaches each child of a node, for messages: `[0]`, `['key']` or `.field`."""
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
    """A few words on the top level of a tree, for messages."""
    if isinstance(x, dict):
        return f"the keys {list(x)}"
    return f"a {type(x).__name__}" + (f" of length {len(x)}" if isinstance(x, tuple | list) else "")
