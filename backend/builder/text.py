"""Writes the text of one LLVM function: its blocks, and the syntax of each instruction.

An instruction becomes a line of text at once, and a type is its spelling, such as `<8 x float>`. Nothing is
checked here, since LLVM parses and verifies every module. `llvmlite.ir`, which keeps an object for each
instruction and type, takes several times as long.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

POINTER, VOID = "ptr", "void"

_WEIGHTS = {
    None: "",
    True: ', !prof !{!"branch_weights", i32 99, i32 1}',
    False: ', !prof !{!"branch_weights", i32 1, i32 99}',
}


class Raw:
    """An LLVM value: its type, and the register, global or literal that stands for it."""

    __slots__ = ("name", "type")

    def __init__(self, type: str, name: str) -> None:
        self.type, self.name = type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class Block(NamedTuple):
    label: str
    lines: list[str]


def listed(values: Iterable[Raw]) -> str:
    return ", ".join([f"{x.type} {x.name}" for x in values])


class Body:
    """The blocks of a function. Instructions go at the end of `block`, and allocas in the entry block."""

    def __init__(self) -> None:
        self._registers, self._blocks = 0, [Block("entry", [])]
        self.block = self.new_block()

    def __str__(self) -> str:
        (_, allocas), *others = self._blocks
        blocks = [("entry", [*allocas, f"br label %{others[0].label}"]), *others]
        return "\n".join(["\n  ".join([f"{label}:", *lines]) for label, lines in blocks])

    def new_block(self) -> Block:
        self._blocks.append(block := Block(f"b{len(self._blocks)}", []))
        return block

    def value(self, type: str, instruction: str) -> Raw:
        """Append an instruction that has a result of this type."""
        self._registers += 1
        name = f"%v{self._registers}"
        self.block.lines.append(f"{name} = {instruction}")
        return Raw(type, name)

    def effect(self, instruction: str) -> None:
        """Append an instruction that has no result."""
        self.block.lines.append(instruction)

    def allocate(self, type: str, align: int | None = None) -> Raw:
        current, self.block = self.block, self._blocks[0]
        slot = self.value(POINTER, f"alloca {type}{_aligned(align)}")
        self.block = current
        return slot

    def jump(self, target: Block, following: Block) -> None:
        """End the block with a jump to `target`, and go on writing in `following`."""
        self.effect(f"br label %{target.label}")
        self.block = following

    def branch(self, condition: Raw, if_true: Block, if_false: Block, likely: bool | None = None) -> None:
        self.effect(f"br {condition}, label %{if_true.label}, label %{if_false.label}{_WEIGHTS[likely]}")

    def binary(self, operation: str, a: Raw, b: Raw, result: str | None = None) -> Raw:
        """Arithmetic, or a comparison such as "icmp slt", which needs the type of its `result`."""
        return self.value(result or a.type, f"{operation} {a.type} {a.name}, {b.name}")

    def cast(self, operation: str, x: Raw, type: str) -> Raw:
        return x if x.type == type else self.value(type, f"{operation} {x.type} {x.name} to {type}")

    def select(self, condition: Raw, a: Raw, b: Raw) -> Raw:
        return self.value(a.type, f"select {listed((condition, a, b))}")

    def offset(self, address: Raw, size: int, index: Raw, is_inbounds: bool = False) -> Raw:
        """`address + size * index`, in bytes."""
        operation = "getelementptr inbounds" if is_inbounds else "getelementptr"
        return self.value(
            POINTER, f"{operation} [{size} x i8], ptr {address.name}, {index.type} {index.name}"
        )

    def load(self, type: str, address: Raw, align: int | None = None) -> Raw:
        return self.value(type, f"load {type}, ptr {address.name}{_aligned(align)}")

    def store(self, x: Raw, address: Raw, align: int | None = None) -> None:
        self.effect(f"store {x.type} {x.name}, ptr {address.name}{_aligned(align)}")

    def atomic(self, operation: str, address: Raw, x: Raw, ordering: str) -> Raw:
        return self.value(x.type, f"atomicrmw {operation} {address}, {x} {ordering}")

    def compare_exchange(self, address: Raw, expected: Raw, wanted: Raw, ordering: str) -> Raw:
        """A struct of what was there, and whether that was the `expected`."""
        operands = listed((address, expected, wanted))
        return self.value(f"{{{wanted.type}, i1}}", f"cmpxchg {operands} {ordering} {ordering}")

    def member(self, struct: Raw, number: int, type: str) -> Raw:
        return self.value(type, f"extractvalue {struct}, {number}")

    def call(self, result: str, callee: str, arguments: Iterable[Raw], attributes: str = "") -> Raw:
        instruction = f"call {result} {callee}({listed(arguments)}){attributes and ' '}{attributes}"
        if result != VOID:
            return self.value(result, instruction)
        self.effect(instruction)
        return Raw(VOID, "")


def _aligned(align: int | None) -> str:
    return "" if align is None else f", align {align}"
