"""The part of the builder that only a GPU has: kernels, thread indices, shared memory, barriers, shuffles and
inline PTX.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from agog.backend.builder.function import Builder
from agog.backend.builder.layout import bytes_type, register_type
from agog.backend.builder.module import Module, Routine
from agog.backend.builder.pointers import Pointer
from agog.backend.builder.text import POINTER, VOID, Raw
from agog.backend.builder.values import Operand, Value
from agog.ir.dtypes import BY_NAME, DType, boolean, f32, f64, i32, i64, u8, u32

_GLOBAL, _SHARED = "ptr addrspace(1)", "ptr addrspace(3)"
_REGISTERS = {f32: "f", f64: "d"}, {16: "h", 32: "r", 64: "l"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Kernel(Routine):
    """An entry point for blocks of exactly `threads`, with few enough registers for `blocks` at once."""

    threads: int
    blocks: int | None = None
    convention: ClassVar[str] = "ptx_kernel"

    def within(self, module: Module) -> Raw:
        is_new, function = self not in module.defined, super().within(module)
        if is_new:
            for name, count in ("reqntidx", self.threads), ("minctasm", self.blocks):
                if count is not None:
                    module.annotate(function, name, count)
        return function


def _special(k: Builder, name: str) -> Value:
    return Value(k, k.intrinsic(f"nvvm.read.ptx.sreg.{name}", register_type(u32), [], []), u32)


def thread_index(k: Builder) -> Value:
    """In its block, as an int32."""
    return _special(k, "tid.x").astype(i32)


def block_index(k: Builder, axis: str = "x") -> Value:
    """As an int64."""
    return _special(k, f"ctaid.{axis}").astype(i64)


def barrier(k: Builder) -> None:
    """Wait for every thread of the block, and see what they stored. All of them must come here."""
    k.intrinsic("nvvm.barrier.cta.sync.aligned.all", VOID, [k.constant(i32, 0).raw], [])


def device_pointer(address: Value, element: DType) -> Pointer:
    """LLVM follows the cast back, and so emits global loads and stores."""
    k = address.k
    raw = k.ir.cast("inttoptr", address.raw, _GLOBAL)
    return Pointer(k, k.ir.cast("addrspacecast", raw, POINTER), element)


def global_address(pointer: Pointer) -> Value:
    """The converse of `device_pointer`."""
    k = pointer.k
    raw = k.ir.cast("addrspacecast", pointer.raw, _GLOBAL)
    return Value(k, k.ir.cast("ptrtoint", raw, register_type(i64)), i64)


def pinned(pointer: Pointer) -> Pointer:
    """The same global address, made opaque to LLVM. It would otherwise reassociate the sum that gave it, and
    keep a register throughout a loop for each loop-invariant term.
    """
    assert isinstance(pointer.element, DType)
    (address,) = ptx(pointer.k, "mov.b64 $0, $1;", [i64], global_address(pointer), is_pure=True)
    return device_pointer(address, pointer.element)


def shared_array(k: Builder, element: DType, count: int) -> Pointer:
    """Uninitialised memory of the block, aligned to 16 bytes. A kernel may have 48 KB in all."""
    array, memory = k.module.reserve("shared", _SHARED), bytes_type(element.itemsize * count)
    k.module.define(array, f"{array.name} = internal addrspace(3) global {memory} undef, align 16")
    return Pointer(k, k.ir.cast("addrspacecast", array, POINTER), element)


def dynamic_shared(k: Builder, align: int) -> Pointer:
    """The block's memory whose size the launch gives. Only this kind can exceed 48 KB."""
    array = k.module.reserve("dynamic", _SHARED)
    k.module.define(array, f"{array.name} = external addrspace(3) global {bytes_type(0)}, align {align}")
    return Pointer(k, k.ir.cast("addrspacecast", array, POINTER), u8)


def shared_address(pointer: Pointer) -> Value:
    """The 32-bit address by which inline PTX names a place in a `shared_array`."""
    k = pointer.k
    raw = k.ir.cast("addrspacecast", pointer.raw, _SHARED)
    return Value(k, k.ir.cast("ptrtoint", raw, register_type(u32)), u32)


def load_vector(pointer: Pointer, lanes: int) -> Value:
    """Adjacent numbers, by one instruction. The address must be a multiple of their size."""
    k, dtype = pointer.k, pointer.element
    assert isinstance(dtype, DType)
    raw = k.ir.load(register_type(dtype, lanes), pointer.raw, align=lanes * dtype.itemsize)
    return Value(k, raw, dtype, lanes)


def store_vector(pointer: Pointer, vector: Value) -> None:
    """The converse of `load_vector`."""
    pointer.k.ir.store(vector.raw, pointer.raw, align=vector.lanes * vector.dtype.itemsize)


def load_vector_lanes(pointer: Pointer, count: int) -> list[Value]:
    """As `load_vector`, for any dtype, with a Value for each lane."""
    if pointer.element is boolean:
        return [x != 0 for x in load_vector_lanes(pointer.to(u8), count)]
    vector = load_vector(pointer, count)
    return [vector.lane(lane) for lane in range(count)]


def store_vector_lanes(pointer: Pointer, values: Sequence[Value]) -> None:
    """The converse of `load_vector_lanes`."""
    values = [x.astype(u8) if x.dtype is boolean else x for x in values]
    store_vector(pointer, pointer.k.vector(values) if len(values) > 1 else values[0])


def atomic(pointer: Pointer, operation: str, value: Value) -> Value:
    """Apply "add", "max" or "xchg" indivisibly, in no particular order. Returns what was there."""
    operation = f"f{operation}" if value.dtype.is_float else operation
    return value.like(pointer.k.ir.atomic(operation, pointer.raw, value.raw, "monotonic"))


def update_atomically(pointer: Pointer, update: Callable[[Value], Value]) -> None:
    """Replace a number of 32 or 64 bits by `update` of it. It tries again if another thread came between."""
    k, dtype = pointer.k, pointer[0].dtype
    word = BY_NAME[f"uint{dtype.bits}"]
    seen = k.local(word, 0)  # A guess, which the first try corrects.
    with k.repeat() as tries:
        expected = seen.value
        wanted = update(expected.bitcast(dtype)).bitcast(word)
        outcome = k.ir.compare_exchange(pointer.raw, expected.raw, wanted.raw, "monotonic")
        seen.value = Value(k, k.ir.member(outcome, 0, expected.raw.type), word)
        tries.leave_if(seen.value == expected)


def from_bits(word: Value, dtype: DType) -> Value:
    """The number in the low bytes of an integer."""
    low = word.astype(BY_NAME[f"uint{dtype.bits}"])
    return low != 0 if dtype is boolean else low.bitcast(dtype)


def shuffle(value: Value, operand: Operand, mode: str = "bfly") -> Value:
    """The value of another lane of the warp, all of which must come here. That lane is this one's xor the
    operand ("bfly"), less it ("up") or plus it ("down") if there is such a lane, or the operand ("idx")."""
    k, dtype = value.k, value.dtype

    def moved(word: Value) -> Value:
        operands = [k.convert(x, i32).raw for x in (-1, word.astype(i32), operand, 0 if mode == "up" else 31)]
        return Value(k, k.intrinsic(f"nvvm.shfl.sync.{mode}.i32", register_type(u32), operands, []), u32)

    bits = value.astype(u8) if dtype is boolean else value.as_bits("uint")
    if dtype.bits <= 32:
        return from_bits(moved(bits), dtype)
    return from_bits(moved(bits >> 32).astype(i64) << 32 | moved(bits).astype(i64), dtype)


def ptx(
    k: Builder, template: str, results: Sequence[DType], *operands: Value, is_pure: bool = False
) -> list[Value]:
    """Inline PTX, in which $0, $1, ... are the results and then the operands. Unless `is_pure` is set, it
    may touch memory and work with the rest of the warp."""
    return _inline(k, template, results, [_constraint(x.dtype) for x in operands], operands, is_pure)


def ptx_in_place(template: str, updated: Sequence[Value], *operands: Value) -> list[Value]:
    """Inline PTX that both reads and writes n registers, from $0 on, and returns their new values. LLVM
    numbers those twice, so the other operands start at $2n."""
    inputs = [*map(str, range(len(updated))), *(_constraint(x.dtype) for x in operands)]
    return _inline(updated[0].k, template, [x.dtype for x in updated], inputs, [*updated, *operands], False)


def _constraint(dtype: DType) -> str:
    floats, integers = _REGISTERS
    return floats.get(dtype) or integers[dtype.bits]


def _inline(
    k: Builder,
    template: str,
    results: Sequence[DType],
    inputs: Sequence[str],
    operands: Sequence[Value],
    is_pure: bool,
) -> list[Value]:
    constraints = [*(f"={_constraint(x)}" for x in results), *inputs, *([] if is_pure else ["~{memory}"])]
    types = list(map(register_type, results))
    returned = f"{{{', '.join(types)}}}" if len(types) > 1 else types[0] if types else VOID
    code = f'asm{"" if is_pure else " sideeffect"} "{template}", "{",".join(constraints)}"'
    raw = k.ir.call(returned, code, [x.raw for x in operands], "readnone" if is_pure else "convergent")
    raws = [k.ir.member(raw, at, type) for at, type in enumerate(types)] if len(types) > 1 else [raw]
    return [Value(k, each, dtype) for each, dtype in zip(raws, results, strict=False)]
