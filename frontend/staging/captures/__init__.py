"""What a body reads and writes outside its own frames, and how its trace does the same on each call.

If a function does `self.t += 1` and computes `x * config.rate`, its trace is right only while the rate stays
the same, and each call must count. `observing/` finds that out while the body runs, and fills a `Footprint`:

- Each value that it reads from outside is a *source*: a path such as `config.rate`, and a test of the value.
  `guards.py` checks those before each call, and `prologue.py` makes the graph's inputs from them.
- Each change that it makes outside is a *store*. Those are undone when the trace ends, and `replay.py` writes
  the Python that makes them again after each call.
"""
