"""A typed writer of LLVM IR, in which generated code reads as code.

Python's `for` and `if` run while generating; `with k.loop(...)` and `with k.when(...)` run in the
generated function. Only this package touches blocks, instructions and address arithmetic.
"""

from agog.backend.builder.function import Builder, Local, Loop
from agog.backend.builder.module import Foreign, Module, Routine, routine
from agog.backend.builder.pointers import Pointer
from agog.backend.builder.values import Operand, Value

__all__ = [
    "Builder",
    "Foreign",
    "Local",
    "Loop",
    "Module",
    "Operand",
    "Pointer",
    "Routine",
    "Value",
    "routine",
]
