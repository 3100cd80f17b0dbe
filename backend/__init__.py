"""Generates machine code for the ops of the `buffer` dialect. This is the only package that imports llvmlite.

`target.py` is the interface, and `cpu/` and `cuda/` implement it. They share the rest: `builder/`, in which
all generated code is written, the scalar rules, the math library, and the analysis of loop nests. In each
target, a `schedule` module chooses a kernel and its parameters for given shapes, a `spec` module describes
kernels, and the other modules emit their code.
"""
