"""A plan as a C library that needs no Python: what `agog build` writes. Start at `library.py`."""
