"""From kernels to machine code. The only package that imports llvmlite."""
