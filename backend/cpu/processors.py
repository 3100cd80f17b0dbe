"""The processors that `agog build --cpu` can name.

The code generators need a processor's features, which LLVM does not tell, and LLVM ends the process on a name
that it does not know. So this lists the names, each with those of its features that the generators ask about.
"""

from __future__ import annotations

from agog.backend.machine import Machine, host

_AVX2 = "+sse2,+avx,+avx2,+f16c,+fma"
_X86 = {
    "+sse2": "x86-64 x86-64-v2 nehalem westmere sandybridge ivybridge",
    _AVX2: "x86-64-v3 haswell broadwell skylake alderlake raptorlake meteorlake znver1 znver2 znver3",
    f"{_AVX2},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl": (
        "x86-64-v4 skylake-avx512 cascadelake icelake-client icelake-server tigerlake sapphirerapids "
        "emeraldrapids graniterapids znver4 znver5"
    ),
}
_ARM = {"+neon": "generic cortex-a53 cortex-a72 cortex-a76 neoverse-n1 apple-m1 apple-m2 apple-m3"}


def processors() -> dict[str, Machine]:
    """Those of this machine's architecture, by name. "native" is this very processor."""
    table = _X86 if host().is_x86 else _ARM
    listed = {
        cpu: Machine(host().triple, cpu, features) for features in table for cpu in table[features].split()
    }
    return {"native": host(), **listed}
