"""`Module`, a unit of generated code, and the functions that it defines (`Routine`) or calls (`Foreign`).

@routine(i64, i64)
def double(k: Builder, x: Value) -> Value:
    return x + x

text = str(Module(host(), double))
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from agog.backend.builder.function import Builder
from agog.backend.builder.layout import POINTER, MemoryType, register_type
from agog.backend.builder.pointers import Pointer
from agog.backend.builder.values import Operand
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
        raw = k.ir.call(self.within(k.module), raws)
        return None if self.result is None else k.wrap(raw, self.result)

    def within(self, module: Module) -> Any:
        return module.declare(self.name, self.signature(module))

    def signature(self, module: Module) -> Any:
        return module.signature(self.result, [register_type(of) for of in self.parameters])

    def pointer(self, k: Builder) -> Pointer:
        """The function's address."""
        return Pointer(k, ir.values.FormattedConstant(POINTER, self.within(k.module).get_reference()), u8)


@dataclass(frozen=True, eq=False)
class Routine(Foreign):
    """A function written with the builder. A module defines it when it is first called or exported.

    `unaliased` has the positions of pointers whose memory, if it is written, the call reaches in no other
    way.
    """

    body: Callable[..., Any]
    inline: bool = False
    unaliased: tuple[int, ...] = ()

    def within(self, module: Module) -> Any:
        if self not in module.defined:
            # A dot keeps an internal name apart from those of exports and of C functions.
            name = self.name if self in module.exports else module.raw.get_unique_name(f"{self.name}.local")
            function = module.defined[self] = ir.Function(module.raw, self.signature(module), name)
            function.linkage = "" if self in module.exports else "internal"
            function.attributes.add("nounwind")
            if self.inline:
                function.attributes.add("alwaysinline")
            if self.unaliased:
                function.attributes.add("noinline")  # LLVM makes the most of these where they are arguments.
            for at in self.unaliased:
                function.args[at].add_attribute("noalias")
            k = Builder(module, function, self.result)
            k.ret(self.body(k, *map(k.wrap, function.args, self.parameters)))
            k.ir.unreachable()
        return module.defined[self]


def routine(
    result: MemoryType | None, *parameters: MemoryType, inline: bool = False
) -> Callable[[Callable[..., Any]], Routine]:
    """Make `def body(k, *parameters)` a generated function. What the body returns, the function returns."""
    return lambda body: Routine(body.__name__, result, parameters, body, inline)


class Module:
    """Functions and data that compile to one object. `str(module)` is its LLVM text."""

    def __init__(self, machine: Machine, *exports: Routine) -> None:
        self.machine, self.raw, self.exports = machine, ir.Module(), exports
        self.defined: dict[Hashable, Any] = {}
        for exported in exports:
            exported.within(self)

    def __str__(self) -> str:
        return str(self.raw)

    def signature(self, result: MemoryType | None, parameters: list[Any]) -> Any:
        return ir.FunctionType(ir.VoidType() if result is None else register_type(result), parameters)

    def declare(self, name: str, signature: Any) -> Any:
        return self.raw.globals.get(name) or ir.Function(self.raw, signature, name)

    def variable(self, name: str, size: int, define: bool) -> Any:
        if name not in self.raw.globals:
            variable = ir.GlobalVariable(self.raw, ir.ArrayType(register_type(u8), size), name)
            variable.type = POINTER
            if define:
                variable.initializer, variable.align = variable.value_type(None), 64
        return self.raw.globals[name]

    def table(self, dtype: DType, numbers: tuple[float, ...]) -> Any:
        if (dtype, numbers) not in self.defined:
            array = ir.ArrayType(register_type(dtype), len(numbers))
            table = ir.GlobalVariable(self.raw, array, self.raw.get_unique_name("table"))
            table.type, table.linkage, table.global_constant = POINTER, "internal", True
            table.initializer = array(list(numbers))
            self.defined[dtype, numbers] = table
        return self.defined[dtype, numbers]
