"""The algorithms behind `ag.special`, the op. They load when a program first has that op.

Each is written once, on the numbers of `jets.py`. It then gives the code of every target, the NumPy reference
and the export, for the function and for each of its derivatives.
"""
