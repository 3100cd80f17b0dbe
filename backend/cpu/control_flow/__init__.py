"""Compiles a whole loop or branch into one kernel, the *control-flow kernel*.

Its regions are lowered to the `scalar` dialect: small nests are unrolled, and so are matmuls that are small,
or are of a narrow matrix and a vector. For anything else the kernel has the runner run an ordinary step. The
passes in `passes/scalar/` then keep numbers in registers, and remove or hoist bounds checks. `schedule.py`
has the order.
"""
