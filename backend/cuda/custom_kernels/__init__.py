"""CUDA kernels for the ops that are not loop nests: cumulative ops, sorts, factorisations and FFTs."""
