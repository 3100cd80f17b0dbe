"""Errors that give agog's spelling for a name from NumPy, PyTorch, TensorFlow or JAX.

`table.py` has the advice, and loads at the first such error. `hooks.py` notices the names.
"""
