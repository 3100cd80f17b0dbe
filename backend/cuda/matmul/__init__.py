"""CUDA kernels for matrix products. `schedule.py` picks one of four, which `spec.py` describes."""
