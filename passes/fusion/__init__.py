"""Takes the `ag` dialect to the `kernel` dialect.

`lower_control.py`, `convolutions.py`, `sorts.py` and `views.py` prepare the graph, and `lower.py` gives each
op a loop nest. `fuse.py`, `epilogues.py` and `siblings.py` merge the nests into fewer kernels.
"""
