"""Stores nested dicts in a file whose names are flat.

A tensor's name is its keys, joined by dots, which is what other readers see. A key may have dots of its own,
so the file's metadata also gets an outline of the dicts: JSON in which each tensor is a null.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

OUTLINE_KEY = "agog_tree"


def flattened(path: str, tree: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The leaves by name, and the metadata from which `nested` rebuilds the tree. `path` is for errors."""
    leaves: dict[str, Any] = {}
    for name, x in _leaves(path, tree, ""):
        if name in leaves:
            raise ValueError(f"cannot save {path}: two tensors would have the name {name!r}")
        leaves[name] = x
    is_flat = not any(isinstance(x, Mapping) for x in tree.values())
    return leaves, {} if is_flat else {OUTLINE_KEY: json.dumps(_filled(tree, dict.fromkeys(leaves), ""))}


def nested(path: str, tensors: dict[str, Any], metadata: Mapping[str, str]) -> dict[str, Any]:
    """The tree that was saved. The names stay flat if another program has since changed them."""
    if OUTLINE_KEY not in metadata:
        return tensors
    try:
        outline = json.loads(metadata[OUTLINE_KEY])
        names = [name for name, _ in _leaves(path, outline, "")]
    except (ValueError, AttributeError, RecursionError):
        raise ValueError(f"cannot load {path}: {OUTLINE_KEY!r} in its metadata is damaged") from None
    return _filled(outline, tensors, "") if sorted(names) == sorted(tensors) else tensors


def _leaves(path: str, tree: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, x in tree.items():
        if not isinstance(key, str):
            raise TypeError(f"cannot save {path}: a name is a string, not {key!r}")
        if isinstance(x, Mapping):
            yield from _leaves(path, x, f"{prefix}{key}.")
        else:
            yield prefix + key, x


def _filled(tree: Mapping[str, Any], leaves: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {
        key: _filled(x, leaves, f"{prefix}{key}.") if isinstance(x, Mapping) else leaves[prefix + key]
        for key, x in tree.items()
    }
