"""Finds the values that a staged function reads from outside its arguments, and guards its traces on them.

If a function computes `x * config.rate`, the trace holds the rate as a constant, and is stale once
`config.rate` is rebound. `bytecode.py` finds that the code reads this access path. `analysis.py` follows it
to the live value. `assumptions.py` decides what must stay the same, and `guards.py` checks that on each call.
"""
