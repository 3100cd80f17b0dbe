"""Compiles loop nests for the CPU: elementwise maps, gathers, scatters and reductions.

`schedule.py`, `reduction_schedule.py`, `body.py` and `grid.py` choose a kernel and its parameters. The other
modules emit it: start at `loops.py`.
"""
