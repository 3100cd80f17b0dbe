"""Describes a processor to the code generators: its LLVM target, its vector width and what it can do."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import ClassVar

import llvmlite.binding as llvm

from agog.backend.forks import cached_property
from agog.ir.dtypes import DType, f16


@dataclass(frozen=True)
class Machine:
    """An LLVM target: its triple, processor name and comma-separated features."""

    triple: str
    cpu: str
    features: str

    # These are true of any CPU. The machine of an accelerator is a subclass that overrides them.
    runs_in_process: ClassVar[bool] = True  # Its code is loaded by `jit.Library`, and may call C functions.
    has_simd: ClassVar[bool] = True  # A vector is one register, and not only several scalars.
    allows_unaligned_loads: ClassVar[bool] = True
    intrinsics: ClassVar[tuple[str, ...]] = ("llvm.",)  # the prefixes of those that LLVM can lower for it

    def has(self, feature: str) -> bool:
        return f",+{feature}," in f",{self.features},"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_linux(self) -> bool:
        return "-linux" in self.triple

    @property
    def is_macos(self) -> bool:
        return "-apple-" in self.triple

    @property
    def is_windows(self) -> bool:
        return "-windows" in self.triple

    @cached_property
    def vector_bits(self) -> int:
        return 512 if self.has("avx512f") else 256 if self.has("avx2") else 128

    @cached_property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    @cached_property
    def has_fma(self) -> bool:
        return not self.is_x86 or self.has("fma")

    @cached_property
    def converts_long_vectors(self) -> bool:
        """Whether it has no need to convert a vector of int64 to floats lane by lane."""
        return not self.is_x86 or self.has("avx512dq")

    @cached_property
    def converts_on_adders(self) -> bool:
        """Whether conversions between floats take the units that add, and leave those for FMAs idle."""
        return self.cpu.startswith("znver") and self.has_fma

    @cached_property
    def has_slow_masked_stores(self) -> bool:
        """AMD's processors do those of AVX2 in microcode."""
        return self.cpu.startswith("znver") and not self.has("avx512f")

    def lanes(self, dtype: DType) -> int:
        """How many elements fill one vector register."""
        return self.vector_bits // dtype.bits

    def can_mask(self, dtype: DType) -> bool:
        """Whether one instruction loads or stores only some lanes of a vector of `dtype`."""
        return self.has("avx512bw") or (self.has("avx2") and dtype.bits >= 32)

    def can_convert(self, half: DType) -> bool:
        """Whether one instruction converts exactly between float32 and this 16-bit float."""
        # x86's instruction for bfloat16 flushes subnormals to zero.
        return half is f16 and (self.has("f16c") or self.triple.startswith(("aarch64", "arm64")))


@functools.cache
def host() -> Machine:
    """The processor that this process runs on."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on some systems; the name then implies them.
        features = ""
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
