"""Branches, loops, `checkpoint` and `vmap`: what traces a Python function and builds IR around its graph."""
