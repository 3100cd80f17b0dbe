"""Matrix multiplication on the CPU: C = A B, for each matrix of a batch.

There is one kernel for each dtype, which holds several strategies. `schedule.py` picks the strategy and the
block sizes for a shape, and passes them as parameters. The code calls M `rows`, N `columns` and K `depth`,
since `k` is the builder.
"""
