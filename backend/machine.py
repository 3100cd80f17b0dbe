"""What code generation needs to know about a processor."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import llvmlite.binding as llvm

from agog.ir.dtypes import DType


@dataclass(frozen=True)
class Machine:
    """An LLVM target: its triple, processor name and comma-separated features."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f",+{feature}," in f",{self.features},"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith("nvptx")

    @functools.cached_property
    def vector_bits(self) -> int:
        return 512 if self.has("avx512f") else 256 if self.has("avx2") else 128

    @functools.cached_property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    @functools.cached_property
    def has_fma(self) -> bool:
        return not self.is_x86 or self.has("fma")

    def lanes(self, dtype: DType) -> int:
        """How many elements fill one vector register."""
        return self.vector_bits // dtype.bits

    def can_mask(self, dtype: DType) -> bool:
        """Whether one instruction loads or stores only some lanes of a vector of `dtype`."""
        return self.has("avx512bw") or (self.has("avx2") and dtype.bits >= 32)


@functools.cache
def host() -> Machine:
    """The processor that this process runs on."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on some systems; the name then implies them.
        features = ""
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
