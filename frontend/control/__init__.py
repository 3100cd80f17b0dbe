"""What takes a Python function and runs it as a region: branches, loops, checkpoints and `vmap`."""
