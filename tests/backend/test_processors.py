"""Every kind of kernel on each instruction set: run if the host has it, and otherwise compiled."""

import subprocess
import sys
from pathlib import Path

import pytest

from agog.backend.machine import host

AVX2 = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma"
PROCESSORS = {
    "sse2": ("x86_64", "x86-64", "+sse2"),
    "avx2": ("x86_64", "haswell", AVX2),
    "avx512": ("x86_64", "skylake-avx512", f"{AVX2},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"),
    "neon": ("aarch64", "generic", "+neon"),
    "apple": ("aarch64", "apple-m1", "+neon"),
}
MACOS = "arm64-apple-darwin23.0.0"


@pytest.mark.slow
@pytest.mark.skipif(host().is_windows, reason="it knows the symbols of Linux and macOS")
@pytest.mark.parametrize("name", PROCESSORS)
def test_every_kind_of_kernel(name):
    architecture, cpu, features = PROCESSORS[name]
    is_x86 = architecture == "x86_64"
    runs = host().is_x86 == is_x86 and (not is_x86 or all(host().has(x[1:]) for x in features.split(",")))
    if name == "neon" and not runs:
        pytest.skip("the same code is compiled for Apple's processor, and .ci/arm runs this")
    triple = MACOS if name == "apple" else host().triple if runs else f"{architecture}-unknown-linux-gnu"
    script = Path(__file__).with_name("as_processor.py")
    command = [sys.executable, script, triple, cpu, features, "run" if runs else "compile"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3600)
    assert done.returncode == 0, done.stdout + done.stderr
