"""The matrix product. Start at `schedule.py`, which chooses among the kernels that `spec.py` describes."""
