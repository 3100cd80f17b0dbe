"""Writes the C header of a built library, and decides which names C and C++ allow."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from agog.backend.machine import Machine, host
from agog.backend.system.process import has_symbol
from agog.ir import TensorType
from agog.ir.dtypes import DType, boolean, f32, f64
from agog.runtime.compile.serialised_plan import Check

NO_MEMORY, NULL_POINTER = -1, -2  # The error codes of checks are positive.

# The keywords of C and C++, and the words that compilers or the standard headers define.
_RESERVED = frozenset(
    """alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class co_await
    co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue
    decltype default delete do double dynamic_cast else enum errno explicit export extern false float
    for friend goto if imaginary inline int linux long main mutable namespace new noexcept noreturn not
    not_eq nullptr offsetof operator or or_eq private protected public register reinterpret_cast
    requires restrict return short signed sizeof static static_assert static_cast std stderr stdin
    stdout struct switch template this thread_local throw true try typedef typeid typename typeof
    typeof_unqual union unix unsigned using virtual void volatile while xor xor_eq EOF I INFINITY NAN
    NULL pthread_atfork""".split()  # noqa: SIM905
)
_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]*")  # C reserves those that begin with an underscore.
_STANDARD_TYPE = re.compile(r"(u?int\w*|w?char\d*|size|ptrdiff)_t")


class Tensor(NamedTuple):
    """A parameter of the entry point. `path` is the Python that reaches it, such as `batch['x']`."""

    path: str
    type: TensorType
    is_input: bool


def identifier(text: str) -> str:
    """A C identifier that resembles the text, though it may be a reserved one."""
    if _IDENTIFIER.fullmatch(text):
        return text
    name = "_".join(re.findall(r"[A-Za-z0-9]+", text))
    return name if name[:1].isalpha() else f"x{name}"


def _is_reserved(name: str) -> bool:
    return name in _RESERVED or bool(_STANDARD_TYPE.fullmatch(name))


def check_name(name: str) -> None:
    """Raise ValueError unless a library can export a function of this name."""
    if not _IDENTIFIER.fullmatch(name):
        raise ValueError(f"{name!r} is not a C identifier that begins with a letter")
    if _is_reserved(name):
        raise ValueError(f"{name} is a reserved word in C or C++")
    if has_symbol(name):
        raise ValueError(f"{name} is also a name in the C library, whose place it would take")


def _element(dtype: DType) -> tuple[str, str]:
    """The C type in which elements are passed, and a remark if C has no type for the dtype itself."""
    if dtype.is_complex:
        return _element(dtype.part)[0], ", as pairs of a real and an imaginary part"
    if dtype.is_half:
        return "uint16_t", ", as their bits"
    return {boolean: "bool", f32: "float", f64: "double"}.get(dtype, f"{dtype.name}_t"), ""


def _comment(text: str) -> str:
    """Text that cannot end a comment, start another, or splice a line."""
    plain = " ".join(text.encode("ascii", "replace").decode().split())
    return re.sub(r"[^ -~]|(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", plain).rstrip("\\")


def _failure(check: Check) -> str:
    kind = check.raises or ("ValueError" if check.is_value else "IndexError")
    message = check.message if check.raises else check.message.replace("{}", "<value>")
    return _comment(f"{kind}: {message} (at {check.file}:{check.line})")


def header(name: str, tensors: Sequence[Tensor], checks: Sequence[Check], machine: Machine) -> str:
    prefix = name.upper()
    taken = {f"{prefix}_NO_MEMORY", f"{prefix}_NULL_POINTER"}
    parameters, described = [], []
    for path, type, is_input in tensors:
        parameter, (element, remark) = identifier(path), _element(type.dtype)
        while parameter in taken or _is_reserved(parameter):
            parameter += "_"
        taken.add(parameter)
        parameters.append(f"{'const ' * is_input}{element} *{parameter}")
        described.append(
            (parameter, f"{'in ' if is_input else 'out'}  {type.dtype}{list(type.shape)}{remark}")
        )
    codes = [
        (0, "Success."),
        (NO_MEMORY, f"{prefix}_NO_MEMORY: memory could not be allocated."),
        (NULL_POINTER, f"{prefix}_NULL_POINTER: the pointer to a tensor that has elements is null."),
        *enumerate(map(_failure, checks), 1),
    ]
    width = max((len(parameter) for parameter, _ in described), default=0)
    processor = (
        f"{machine.cpu}, with all the features of the machine that built it"
        if machine is host()
        else machine.cpu
    )
    introduction = (
        "Each pointer is to a tensor's elements, contiguous and in row-major order, at any address. "
        f"An output may overlap an input, but not another output. Several threads may call {name} at once."
    )
    lines = [
        *textwrap.wrap(introduction, 100),
        "",
        *(f"  {parameter:{width}}  {text}" for parameter, text in described),
        "",
        "It returns one of these codes. After an error, the contents of the outputs are unspecified.",
        "",
        *(f"  {code:3}  {text}" for code, text in codes),
    ]
    comment = "\n".join(f" * {line}".rstrip() for line in lines)
    return f"""\
/* Written by `agog build`, for {machine.triple} and the processor {processor}. */

#ifndef AGOG_BUILT_{name}_H
#define AGOG_BUILT_{name}_H

#include <stdbool.h>
#include <stdint.h>

#define {prefix}_NO_MEMORY ({NO_MEMORY})
#define {prefix}_NULL_POINTER ({NULL_POINTER})

#ifdef __cplusplus
extern "C" {{
#endif

/*
{comment}
 */
int {name}({", ".join(parameters) or "void"});

#ifdef __cplusplus
}}
#endif

#endif
"""
