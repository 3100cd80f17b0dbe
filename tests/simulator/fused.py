"""An exactly rounded multiply-add on arrays, which NumPy lacks."""

import ctypes

import numpy as np

from agog.backend import jit
from agog.backend.machine import host
from simulator.values import F32, F64

# Of three rows of n numbers, the first becomes first * second + third.
LOOP = """
define void @fma_{type}(ptr %rows, i64 %n) {{
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %first = getelementptr {type}, ptr %rows, i64 %i
  %second = getelementptr {type}, ptr %first, i64 %n
  %third = getelementptr {type}, ptr %second, i64 %n
  %a = load {type}, ptr %first
  %b = load {type}, ptr %second
  %c = load {type}, ptr %third
  %result = call {type} @llvm.fma.{suffix}({type} %a, {type} %b, {type} %c)
  store {type} %result, ptr %first
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %n
  br i1 %more, label %loop, label %end
end:
  ret void
}}
"""

# Compiled on import: taking LLVM's lock inside the driver's could deadlock with a finalizer.
_text = LOOP.format(type="float", suffix="f32") + LOOP.format(type="double", suffix="f64")
_library = jit.Library(jit.compile_object(_text, host()))
_signature = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
_LOOPS = {F32: _signature(_library.address("fma_float")), F64: _signature(_library.address("fma_double"))}


def fma(a, b, c):
    count = max(len(a), len(b), len(c))
    rows = np.empty((3, count), a.dtype)
    rows[0], rows[1], rows[2] = a, b, c
    _LOOPS[a.dtype](ctypes.addressof(ctypes.c_char.from_buffer(rows)), count)
    return rows[0]
