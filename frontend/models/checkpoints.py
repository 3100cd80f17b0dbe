"""`ag.save` and `ag.load`: nested dicts of tensors, in one safetensors file or in the shards of an index."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from agog.frontend.models import files
from agog.frontend.models.files import Path
from agog.frontend.tensor import Tensor

_SNIFFED = 64  # bytes


def save(
    path: Path,
    tree: Mapping[str, Any] | None = None,
    metadata: Mapping[str, str] | None = None,
    *,
    tensors_by_name: Mapping[str, Any] | None = None,
) -> None:
    """Write a dict of tensors to a safetensors file. It needs the package `safetensors`.

    The file is replaced atomically, and tensors that were loaded from the old one keep their values.

    Args:
        path: The file to write.
        tree: A dict, such as a `state_dict()`, of tensors, Variables, NumPy arrays, numbers and further such
            dicts. A lone Python float is stored as float64. Other programs see the keys joined by dots.
        metadata: Strings by name, for the file's header.
        tensors_by_name: Another name for `tree`.

    Raises:
        TypeError: If a name is not a string, or a value is complex128, which the format lacks.
        ValueError: If two tensors would have one name, as in `{"a.b": x, "a": {"b": y}}`.
        OSError: If the file cannot be written.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ag.save(f"{folder}/state.safetensors", {"model": {"weight": ag.ones(2)}, "epoch": 3})
        ...     ag.load(f"{folder}/state.safetensors")["model"]
        {'weight': Tensor([1., 1.], dtype=float32)}
    """
    from agog.frontend.models import nesting  # It imports json, which `import agog` does not.

    if isinstance(path, Mapping):
        raise TypeError("save takes the path first, and then the tensors")
    if tree is not None and tensors_by_name is not None:
        raise TypeError("save takes either `tree` or `tensors_by_name`, not both")
    path, tree = os.fsdecode(path), tensors_by_name if tree is None else tree
    if not isinstance(tree, Mapping):
        found = type(tree).__name__
        raise TypeError(f"save needs a dict of tensors by name, such as a state_dict(), not a {found}")
    notes = {} if metadata is None else metadata
    if not isinstance(notes, Mapping) or not all(isinstance(x, str) for each in notes.items() for x in each):
        raise TypeError(f"cannot save {path}: the metadata is a dict of strings by name, not {metadata!r}")
    leaves, outline = nesting.flattened(path, tree)
    # The metadata may be that of another file, whose own entries do not describe this one.
    notes = {key: x for key, x in notes.items() if key not in (files.VERSION_KEY, nesting.OUTLINE_KEY)}
    files.write(path, {name: files.to_store(path, name, x) for name, x in leaves.items()}, notes | outline)


def load(path: Path, mmap: bool = False) -> dict[str, Any]:
    """The tensors of a safetensors file, as a dict by name. It needs the package `safetensors`.

    Nested dicts that `ag.save` wrote come back nested.

    Args:
        path: The file to read, or the index of a sharded checkpoint, such as "model.safetensors.index.json".
        mmap: Whether to map the file into memory, so that its pages are read only when they are used. Bools,
            and tensors that go to a GPU, are still copied. While the tensors live, the file may be deleted or
            saved over, but nothing may write to it in place, as `cp` does.

    Raises:
        ValueError: If the file is truncated, is in another format, is from a newer agog, or has a dtype that
            agog lacks. Also if an index names a shard outside its folder, or one with other tensors.
        FileNotFoundError: If the file or a shard is missing.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ag.save(f"{folder}/state.safetensors", {"weight": ag.ones(2)})
        ...     ag.load(f"{folder}/state.safetensors")
        {'weight': Tensor([1., 1.], dtype=float32)}
    """
    from agog.frontend.models import nesting

    if _is_index(path := os.fsdecode(path)):
        return _load_shards(path, mmap)
    with files.opened(path) as (file, types, metadata):
        return nesting.nested(path, files.tensors_in(file, types, mmap), metadata)


def _is_index(path: str) -> bool:
    """A safetensors file may start with a brace too, but as part of a length, which has zero bytes."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(_SNIFFED)
    return start.lstrip().startswith(b"{") and b"\0" not in start


def _load_shards(index: str, mmap: bool) -> dict[str, Tensor]:
    """Every shard is checked before any is read."""
    places, tensors = _weight_map(index), dict[str, Tensor]()
    with contextlib.ExitStack() as stack:
        shards = []
        for shard in dict.fromkeys(places.values()):
            file, types, _ = stack.enter_context(files.opened(_shard_path(index, shard)))
            listed = {name for name, place in places.items() if place == shard}
            if (name := min(listed ^ types.keys(), default=None)) is not None:
                problem = (
                    "lacks {!r}, which the index puts"
                    if name in listed
                    else "has {!r}, which the index does not put"
                )
                raise ValueError(f"cannot load {index}: the shard {shard} {problem.format(name)} there")
            shards.append((file, types))
        for file, types in shards:
            tensors |= files.tensors_in(file, types, mmap)
    return {name: tensors[name] for name in places}


def _weight_map(index: str) -> dict[str, str]:
    """The shard of each tensor."""
    import json

    try:
        with open(index, "rb") as file:
            places = json.load(file).get("weight_map")
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"cannot load {index}: it is no safetensors file, and no valid JSON ({error})"
        ) from None
    if not isinstance(places, dict) or not all(isinstance(x, str) for x in places.values()):
        raise ValueError(f"cannot load {index}: an index needs a 'weight_map', from names to files")
    return places


def _shard_path(index: str, shard: str) -> str:
    """Only the name must stay in the folder. In Hugging Face's cache, each file is a link that leads out."""
    if (name := PurePath(shard)).anchor or os.pardir in name.parts:
        raise ValueError(f"cannot load {index}: the shard {shard!r} is outside the index's folder")
    if not os.path.isfile(path := os.path.join(os.path.dirname(index), shard)):
        raise FileNotFoundError(errno.ENOENT, f"cannot load {index}: a shard is missing", path)
    return path
