"""`ag.save_function` and `ag.load_function`. The modules that do their work load on first use."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agog.frontend.saving.loaded import LoadedFunction


def save_function(path: str | os.PathLike[str], f: Callable[..., Any], *specs: Any) -> None:
    """Trace a function, and write it to one file with its weights. It needs the package `safetensors`.

    The file holds the traced program, and the present values of the tensors, Variables and arrays that it
    captures. `ag.load_function` runs it without the source, and `agog build` compiles it to a C library.
    The file is replaced atomically.

    Args:
        path: The file to write.
        f: A staged or a plain function, a bound method, a module or a loaded function.
        *specs: One for each leading parameter: a `TensorSpec`, an example tensor or array, a static value
            such as a number or a string, or a tree of those. By default they are the `input_signature` of
            `f`. The other parameters keep their defaults. A size of None in a `TensorSpec` stands for every
            size that `f` takes.

    Raises:
        TraceError: If the function does what a file cannot hold, such as calling Python or storing to a
            Python object, or if it needs a size that is None as a Python number.
        OSError: If the file cannot be written.

    Example:
        >>> import tempfile
        >>> scale = ag.Variable(3.0)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ag.save_function(f"{folder}/f.safetensors", lambda x: scale * x, ag.TensorSpec([2]))
        ...     f = ag.load_function(f"{folder}/f.safetensors")
        >>> f([1, 2])
        Tensor([3., 6.], dtype=float32)
    """
    from agog.frontend.saving import exporting, format

    if callable(path):
        raise TypeError("save_function takes the path first, and then the function")
    format.write(os.fsdecode(path), exporting.export(f, specs))


def load_function(path: str | os.PathLike[str]) -> LoadedFunction:
    """Read a function that `ag.save_function` wrote. No Python code is imported or run from the file.

    Its weights go to the default device. It needs the package `safetensors`.

    Raises:
        ValueError: If the file is damaged, is from a newer agog, or holds no function.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ag.save_function(f"{folder}/layer.safetensors", ag.nn.Linear(2, 3), ag.TensorSpec([None, 2]))
        ...     layer = ag.load_function(f"{folder}/layer.safetensors")
        >>> layer(ag.ones((5, 2))).shape, sorted(layer.variables)
        ((5, 3), ['bias', 'weight'])
    """
    from agog.frontend.saving import format, loaded

    return loaded.load(format.read(os.fsdecode(path)))
