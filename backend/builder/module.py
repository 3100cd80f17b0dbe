"""`Module`, a unit of generated code, and the functions that it defines (`Routine`) or calls (`Foreign`).

@routine(i64, i64)
def double(k: Builder, x: Value) -> Value:
    return x + x

text = str(Module(host(), double))
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from agog.backend.builder.function import Builder
from agog.backend.builder.layout import MemoryType, bytes_type, register_type
from agog.backend.builder.pointers import Pointer
from agog.backend.builder.text import POINTER, Raw
from agog.backend.builder.values import Operand, literals
from agog.backend.machine import Machine
from agog.ir.dtypes import DType, u8


@dataclass(frozen=True, eq=False)
class Foreign:
    """A C function of this process, called as `function(k, *arguments)`."""

    name: str
    result: MemoryType | None
    parameters: tuple[MemoryType, ...]

    def __call__(self, k: Builder, *arguments: Operand | Pointer) -> Any:
        raws = [k.unwrap(x, of) for x, of in zip(arguments, self.parameters, strict=True)]
        raw = k.ir.call(register_type(self.result), self.within(k.module).name, raws)
        return None if self.result is None else k.wrap(raw, self.result)

    def within(self, module: Module) -> Raw:
        return module.declare(self.name, register_type(self.result), map(register_type, self.parameters))

    def pointer(self, k: Builder) -> Pointer:
        """The function's address."""
        return Pointer(k, self.within(k.module), u8)


@dataclass(frozen=True, eq=False)
class Routine(Foreign):
    """A function written with the builder. A module defines it when it is first called or exported.

    `unaliased` has the positions of pointers whose memory, if it is written, the call reaches in no other
    way.
    """

    body: Callable[..., Any]
    inline: bool = False
    unaliased: tuple[int, ...] = ()
    convention: ClassVar[str] = ""  # LLVM's name for the calling convention, if it is not C's

    def within(self, module: Module) -> Raw:
        if self not in module.defined:
            # A dot keeps an internal name apart from those of exports and of C functions.
            is_exported = self in module.exports
            function = module.defined[self] = module.reserve(self.name + ("" if is_exported else ".local"))
            arguments = [Raw(register_type(of), f"%a{at}") for at, of in enumerate(self.parameters)]
            k = Builder(module, self.result)
            k.ret(self.body(k, *map(k.wrap, arguments, self.parameters)))
            k.ir.effect("unreachable")
            module.define(function, f"{self._header(function, arguments, is_exported)} {{\n{k.ir}\n}}\n")
        found: Raw = module.defined[self]
        return found

    def _header(self, function: Raw, arguments: list[Raw], is_exported: bool) -> str:
        parameters = ", ".join(
            f"{x.type} noalias {x.name}" if at in self.unaliased else str(x) for at, x in enumerate(arguments)
        )
        words = (
            "define" if is_exported else "define internal",
            self.convention,
            f"{register_type(self.result)} {function.name}({parameters})",
            "alwaysinline" if self.inline else "",
            "noinline" if self.unaliased else "",  # LLVM makes the most of these where they are arguments.
            "nounwind",
        )
        return " ".join(filter(None, words))


def routine(
    result: MemoryType | None, *parameters: MemoryType, inline: bool = False
) -> Callable[[Callable[..., Any]], Routine]:
    """Make `def body(k, *parameters)` a generated function. What the body returns, the function returns."""
    return lambda body: Routine(body.__name__, result, parameters, body, inline)


class Module:
    """Functions and data that compile to one object. `str(module)` is its LLVM text."""

    def __init__(self, machine: Machine, *exports: Routine) -> None:
        self.machine, self.exports = machine, exports
        self.defined: dict[Hashable, Any] = {}
        self._globals: dict[str, str] = {}  # the text of each function and variable, by its name
        self._last_numbers: dict[str, int] = {}  # A built library has a table for each step.
        self._annotations: list[str] = []
        for exported in exports:
            exported.within(self)

    def __str__(self) -> str:
        lines = [*self._globals.values(), *(f"!{at} = !{{{x}}}" for at, x in enumerate(self._annotations))]
        if self._annotations:
            numbers = ", ".join(f"!{at}" for at in range(len(self._annotations)))
            lines.append(f"!nvvm.annotations = !{{{numbers}}}")
        return "\n".join([*lines, ""])

    def reserve(self, name: str, type: str = POINTER) -> Raw:
        """The address of a new function or variable, which needs `define`. A name in use gets a number."""
        unique, number = f'@"{name}"', self._last_numbers.get(name, 0)
        while unique in self._globals:
            unique = f'@"{name}.{(number := number + 1)}"'
        self._globals[unique], self._last_numbers[name] = "", number
        return Raw(type, unique)

    def define(self, address: Raw, text: str) -> None:
        self._globals[address.name] = text

    def annotate(self, function: Raw, name: str, number: int) -> None:
        """Give a property of a GPU's kernel."""
        self._annotations.append(f'{function}, !"{name}", i32 {number}')

    def declare(self, name: str, result: str, parameters: Iterable[str]) -> Raw:
        function = Raw(POINTER, f'@"{name}"')
        if function.name not in self._globals:
            self.define(function, f"declare {result} {function.name}({', '.join(parameters)})")
        return function

    def variable(self, name: str, size: int, define: bool) -> Raw:
        variable, type = Raw(POINTER, f'@"{name}"'), bytes_type(size)
        if variable.name not in self._globals:
            text = f"global {type} zeroinitializer, align 64" if define else f"external global {type}"
            self.define(variable, f"{variable.name} = {text}")
        return variable

    def table(self, dtype: DType, numbers: tuple[float, ...]) -> Raw:
        if (dtype, numbers) not in self.defined:
            table = self.defined[dtype, numbers] = self.reserve("table")
            type = f"[{len(numbers)} x {register_type(dtype)}]"
            self.define(table, f"{table.name} = internal constant {type} [{literals(dtype, numbers)}]")
        found: Raw = self.defined[dtype, numbers]
        return found
