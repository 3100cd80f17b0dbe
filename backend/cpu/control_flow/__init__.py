"""Compiles a whole loop or branch into one kernel, the *control-flow kernel*.

Its regions are lowered to the `scalar` dialect: small nests are unrolled, and so are matmuls that are small,
or are of a narrow matrix and a vector. Any other op stays an ordinary step, which the kernel asks the runner
to run. The passes in `passes/scalar/` then keep numbers in registers, and remove or hoist bounds checks.
Start at `schedule.py`.
"""
