"""CUDA kernels for the ops that are not loop nests: cumulative ops, sorting, and small factorisations."""
