"""Writes and reads files in the safetensors format.

The safetensors library writes a file and validates its header. To load, agog then reads each tensor's bytes
itself, or on request maps the file and makes tensors that point into the mapping.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import stat
from collections.abc import Iterator, Mapping
from io import BufferedReader
from typing import Any, TypeAlias, cast

import numpy as np

from agog.backend.system.files import evict_pages, replace_durably
from agog.frontend.conversion import sharing
from agog.frontend.ops.creation import asarray
from agog.frontend.tensor import Array, Tensor
from agog.ir.dtypes import BY_NAME, boolean, c128
from agog.ir.types import MAX_RANK, MAX_SIZE, TensorType
from agog.runtime.arrays import tensor_of, to_stored
from agog.runtime.context import UNSEEN, context
from agog.runtime.devices.copies import copied
from agog.runtime.devices.device import CPU
from agog.runtime.devices.placement import default_device
from agog.runtime.native import loader
from agog.runtime.storage import spec_of

Path: TypeAlias = str | os.PathLike[str]

VERSION, VERSION_KEY = 1, "agog_version"
_ALIGNMENT = 64  # a cache line, as for agog's own buffers

# The dtypes by their names in safetensors, such as "F32" and "U8". The format has no complex128.
_DTYPES = {"BOOL": boolean} | {
    x.mnemonic.upper().replace("UI", "U"): x for x in BY_NAME.values() if x not in (boolean, c128)
}


def _safetensors() -> Any:
    try:
        import safetensors
    except ImportError:
        pass
    else:
        if hasattr(safetensors, "TensorSpec"):
            return safetensors
    raise ImportError('ag.save and ag.load need safetensors 0.8 or later: pip install "safetensors>=0.8"')


def write(
    path: str, stored: Mapping[str, tuple[str, np.ndarray[Any, Any]]], metadata: dict[str, str]
) -> None:
    """Replace a file atomically. Each tensor is given as the name of its dtype and a contiguous array."""
    library = _safetensors()
    specs = {
        name: library.TensorSpec(dtype=dtype, shape=x.shape, data_ptr=x.ctypes.data, data_len=x.nbytes)
        for name, (dtype, x) in stored.items()
    }
    try:
        with replacing(path) as temporary:
            library.serialize_file(specs, temporary, metadata={VERSION_KEY: str(VERSION), **metadata})
    except library.SafetensorError as error:
        raise OSError(f"cannot save {path}: {error}") from None
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) if error.errno else error from None


def to_store(path: str, name: str, x: Any) -> tuple[str, np.ndarray[Any, Any]]:
    """The name of the dtype of `x`, and its elements as a contiguous array on the host."""
    if name == "__metadata__":
        raise ValueError(f"cannot save {path}: the format keeps the name {name!r} for itself")
    try:
        if not isinstance(x, Array):
            with context.scope(UNSEEN):
                shared = sharing(x, CPU) if isinstance(x, np.ndarray) else None
                exact = np.float64(x) if isinstance(x, float) else x
                x = asarray(exact, device=CPU) if shared is None else shared
        if x.dtype not in _DTYPES.values():
            raise TypeError(f"the format has no {x.dtype}")
    except (TypeError, ValueError) as error:
        raise TypeError(f"cannot save {name!r}, a {type(x).__name__}, in {path}: {error}") from None
    return x.dtype.name, np.asarray(x._read("ag.save", to_stored), order="C")


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yield a temporary file, which replaces `path` and takes its permissions if the block succeeds."""
    target = os.path.realpath(path)
    is_folder = not os.path.basename(path) or os.path.isdir(target)
    if is_folder or (os.path.exists(target) and not os.path.isfile(target)):
        raise (IsADirectoryError if is_folder else OSError)(f"cannot save {path}: it is no file")
    temporary = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}.tmp")
    os.close(os.open(temporary, os.O_CREAT | os.O_EXCL, 0o666))
    try:
        mode = stat.S_IMODE(os.stat(target if os.path.exists(target) else temporary).st_mode)
        yield temporary
        replace_durably(temporary, target, mode)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


@contextlib.contextmanager
def opened(path: str) -> Iterator[tuple[BufferedReader, dict[str, TensorType], dict[str, str]]]:
    """Yield the open file, the types of its tensors in the order of their bytes, and its metadata."""
    library = _safetensors()
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise ValueError(f"cannot load {path}: only a regular file can be loaded")
    while True:  # The library opens the file by name, and a save may replace it in between.
        with open(path, "rb") as file:
            types, metadata = _read_header(library, path)
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                yield file, types, metadata
                return


def read(path: str) -> tuple[dict[str, tuple[TensorType, _Bytes]], dict[str, str]]:
    """The type and the bytes of each tensor in a file, and its metadata."""
    with opened(path) as (file, types, metadata):
        offset, stored = _first_byte(file, types), {}
        for name, type in types.items():
            stored[name] = type, _read(file, offset, type.nbytes)
            offset += type.nbytes
        return stored, metadata


def _first_byte(file: BufferedReader, types: dict[str, TensorType]) -> int:
    # The library has checked that the tensors fill the end of the file, with no gap.
    return os.fstat(file.fileno()).st_size - sum(type.nbytes for type in types.values())


def tensors_in(file: BufferedReader, types: dict[str, TensorType], is_mapped: bool) -> dict[str, Tensor]:
    offset, tensors, pages = _first_byte(file, types), {}, _Pages.of(file) if is_mapped else None
    for name, type in types.items():
        if pages is None:
            data = _read(file, offset, type.nbytes)
            tensors[name] = tensor_on(type, data, data)
        else:
            tensors[name] = tensor_on(type, np.frombuffer(pages, np.uint8, type.nbytes, offset), pages)
            if loader.owner_of(tensors[name]) is not pages:
                evict_pages(pages)
        offset += type.nbytes
    return tensors


def tensor_on(type: TensorType, data: np.ndarray[Any, Any], owner: object) -> Tensor:
    """A tensor on the default device, which shares the bytes if it can."""
    device = default_device()
    if type.dtype is boolean:  # Kernels rely on a true byte being 1.
        tensor = tensor_of(data != 0, spec_of(type, device))
    elif not type.size:
        tensor = tensor_of(data, spec_of(type, device))
    elif not device.is_host:
        tensor = copied(loader.borrow(spec_of(type), owner, data.ctypes.data), device)
    else:
        tensor = loader.borrow(spec_of(type, device), owner, data.ctypes.data)
    return cast(Tensor, tensor)


def _read_header(library: Any, path: str) -> tuple[dict[str, TensorType], dict[str, str]]:
    """The type of each tensor, in the order of their bytes, and the metadata."""
    try:
        with library.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            parts = {name: file.get_slice(name) for name in file.offset_keys()}
            found = {name: (part.get_dtype(), tuple(part.get_shape())) for name, part in parts.items()}
    except library.SafetensorError as error:
        raise ValueError(f"cannot load {path}: it is truncated, or no safetensors file ({error})") from None
    if (version := metadata.get(VERSION_KEY, str(VERSION))) != str(VERSION):
        raise ValueError(f"cannot load {path}: it was saved in format {version}, by a newer agog")
    for name, (code, shape) in found.items():
        if code not in _DTYPES:
            raise ValueError(f"cannot load {path}: {name!r} has the dtype {code}, which agog lacks")
        if len(shape) > MAX_RANK or np.prod([float(size or 1) for size in shape]) >= MAX_SIZE:
            raise ValueError(f"cannot load {path}: {name!r} has too large a shape, {shape}")
    return {name: TensorType(_DTYPES[code], shape) for name, (code, shape) in found.items()}, metadata


class _Bytes(np.ndarray[Any, Any]):
    """The bytes of one tensor, which nothing else can write.

    They are not from agog's pool, which would keep them after a model has converted or updated its weights.
    """


def _read(file: BufferedReader, offset: int, size: int) -> _Bytes:
    room = np.empty(size + _ALIGNMENT, np.uint8)
    data = room[-room.ctypes.data % _ALIGNMENT :][:size].view(_Bytes)
    if offset < 0 or file.seek(offset) + file.readinto(data.data) != offset + size:
        raise ValueError(f"cannot load {file.name}: it was truncated while it was being read")
    return data


class _Pages(mmap.mmap):
    """A memory-mapped file. The tensors that point into it keep it open."""

    @classmethod
    def of(cls, file: BufferedReader) -> _Pages:
        return cls(file.fileno(), 0, access=mmap.ACCESS_READ)


def is_loaded(x: Array) -> bool:
    """Whether `x` has the memory that `load` gave it."""
    return isinstance(loader.owner_of(x), _Bytes | _Pages)


def evict(x: Array) -> None:
    """If `x` points into a mapped file, drop its pages, so that a file and its copy are not both resident."""
    if isinstance(pages := loader.owner_of(x), _Pages):
        evict_pages(pages)
