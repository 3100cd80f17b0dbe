"""Kernels that work on whole rows or matrices. `schedule.py` and `kernels.py` have a row for each."""
