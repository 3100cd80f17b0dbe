"""`kernel.contract`: a matmul whose A is a view with many axes, such as the windows of a convolution.

A is never copied. Its element `[i, j]` lies at the sum of two offsets, which a task looks up in a table for
its rows and a table for its depth. `schedule.py` picks one of three kernels, each named for the axis along
which its vectors run: `by_columns.py`, `by_rows.py` and `by_depth.py`.
"""
