"""Makes an object file that other programs link: position-independent code with one exported symbol.

`jit.py` compiles each kernel to an object of its own, for this process. Here each stops at optimised bitcode.
Those are linked into the module that calls them, and all names but one are made internal, so that any number
of such objects fit in one program.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from ctypes import c_void_p
from dataclasses import astuple
from typing import Any, TypeAlias

import llvmlite.binding as llvm

from agog.backend import jit
from agog.backend.builder import Builder, Foreign, Module, Pointer, Routine
from agog.backend.builder.layout import bytes_type
from agog.backend.builder.text import Raw
from agog.backend.machine import Machine
from agog.backend.target import KERNEL_NAME
from agog.ir.dtypes import i64, u8

MAX_DATA = 15 << 27  # bytes. Code reaches its data by 32-bit offsets, which must span the code too.
ALIGNMENT = 64

_KERNEL_PREFIX = "kernel."
_MARKER = hashlib.sha256(b"where the data of an object begins").digest()

Word: TypeAlias = int | Pointer  # A pointer must be that of a function or a table, known at link time.


class _Unlinked(Machine):
    """For a module whose undefined symbols are left to a linker, so that this process need not have them."""

    intrinsics = ("",)


def kernel_pointer(k: Builder, name: str) -> Pointer:
    """The address of the kernel that `compile_object` is given under this name."""
    return Foreign(_KERNEL_PREFIX + name, None, (c_void_p, c_void_p, i64, i64, c_void_p)).pointer(k)


def word_table(k: Builder, words: Sequence[Word]) -> Pointer:
    """Read-only 64-bit words in the module. The program's loader fills in those that are addresses."""
    items = [f"i64 ptrtoint ({x.raw} to i64)" if isinstance(x, Pointer) else f"i64 {int(x)}" for x in words]
    return Pointer(k, _constant(k.module, f"constant [{len(items)} x i64] [{', '.join(items)}]"), i64)


def embedded_data(k: Builder, size: int) -> Pointer:
    """Room for the read-only bytes that `compile_object` is given. A module may ask for it once.

    Weights would take several times their size as text, and be slow to parse. So LLVM is given a marker
    followed by zeros, which are overwritten in the object that it emits.
    """
    marker, room = bytes_type(len(_MARKER)), bytes_type(size)
    escaped = "".join(f"\\{byte:02X}" for byte in _MARKER)
    contents = f'{{{marker}, {room}}} {{{marker} c"{escaped}", {room} zeroinitializer}}'
    # Without `externally_initialized`, LLVM would fold loads of it to zero.
    return Pointer(k, _constant(k.module, f"externally_initialized constant {contents}"), u8)


def _constant(module: Module, definition: str) -> Raw:
    address = module.reserve("table")
    module.define(address, f"{address.name} = internal {definition}, align {ALIGNMENT}")
    return address


def compile_object(
    entry: Routine, name: str, machine: Machine, kernels: Mapping[str, bytes], data: Sequence[tuple[int, Any]]
) -> bytearray:
    """An object that exports only `entry`, under this name.

    Args:
        entry: The function, which may call the C library.
        name: Its symbol.
        machine: The processor.
        kernels: The bitcode of each kernel whose `kernel_pointer` it takes.
        data: The contents of its `embedded_data`, as offsets and buffers of bytes.
    """
    own = jit.bitcode(str(Module(machine, entry)), _Unlinked(*astuple(machine)))
    with jit.own_context() as context, llvm.parse_bitcode(own, context) as module:
        for kernel, code in kernels.items():
            with llvm.parse_bitcode(code, context) as part:
                part.get_function(KERNEL_NAME).name = _KERNEL_PREFIX + kernel
                module.link_in(part)
        exported = module.get_function(entry.name)
        for symbol in *module.functions, *module.global_variables:
            if not symbol.is_declaration and symbol.name != entry.name:
                symbol.linkage, symbol.name = "internal", f"{name}.{symbol.name}"
        exported.name = name
        if exported.name != name:
            raise ValueError(f"the entry point cannot be named {name}, since it calls that C function")
        module.verify()
        image = bytearray(jit.position_independent_object(module, machine))
    if data:
        start = image.index(_MARKER)
        for offset, part in data:
            image[start + offset : start + offset + len(part)] = memoryview(part)
    return image
