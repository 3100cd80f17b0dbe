"""Compiles a whole loop or branch into one kernel, the *control-flow kernel* (`_Driver` in the code).

Small nests are unrolled into it, and buffers that only they touch stay in registers. It also computes matmuls
that are small, or are of a narrow matrix and a vector. For anything else it has the runner run an ordinary
step. Trip counts, constants and addresses are kernel parameters, which this package calls words.
"""
