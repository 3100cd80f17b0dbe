"""CUDA kernels for fused loop nests: maps, reductions, gathers and scatters. Start at `spec.py`."""
