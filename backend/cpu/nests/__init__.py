"""Compiles loop nests for the CPU: elementwise maps, gathers, scatters and reductions.

The three schedules, `body.py` and `grid.py` choose a kernel and its parameters. The other modules emit it:
start at `loops.py`.
"""
