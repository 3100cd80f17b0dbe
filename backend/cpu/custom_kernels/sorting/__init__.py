"""`sort` and `argsort` of each row, as a merge sort whose comparisons are all on whole vectors.

`keys.py` turns elements into items that can be compared with `min` and `max`, `networks.py` sorts a few
registers of them, and `kernel.py` merges the runs. `buckets.py` sorts random keys another way.
"""
