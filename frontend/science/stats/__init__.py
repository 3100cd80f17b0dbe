"""The distributions of `ag.stats`.

`distribution.py` makes the public objects, and `families.py` has what the formulas of all of them share.
"""
