"""Lowers ops to loop nests, and fuses those into fewer kernels."""
