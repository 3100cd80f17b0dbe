"""The CPU's kernels for ops that are not loop nests: sorts, cumulative ops and factorisations.

Each op has a row in the table of `schedule.py`, and one in that of `kernels.py`.
"""
