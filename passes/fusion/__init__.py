"""Takes the `ag` dialect to the `kernel` dialect.

`lower_control.py` and `views.py` prepare the graph, `lower.py` gives each op a loop nest, and `fuse.py` and
`epilogues.py` merge the nests into fewer kernels.
"""
