"""The CPU's kernels for host fallbacks on real matrices: determinants, QR, `eigh`, the SVD and `pinv`.

A task is one matrix, which it factors in float64, in the thread's scratch memory. There is one kernel for
each op and dtype. `schedule.py` says which sizes they take, and NumPy gets the rest.
"""
