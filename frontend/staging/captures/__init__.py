"""Finds what a body reads and writes outside its own frames, so that its trace can stand in for it.

If a function does `self.t += 1` and computes `x * config.rate`, its trace is right only while the rate stays
the same, and each call must count. So while the body runs, `observer.py` stops before each instruction of the
user's code, and looks at its operands. `attributes.py`, `containers.py`, `arrays.py` and `calls.py` say what
each instruction means, in a `Footprint`:

- Each value that it reads from outside is a *source*: a path such as `config.rate`, and a test of the value.
  `guards.py` checks those before each call.
- Each change that it makes outside is a *store*. Those are undone when the trace ends, and `replay.py` writes
  the Python that makes them again after each call.
- What C code or a library is handed *escapes* (`escapes.py`), and counts as read in full.
- What cannot be guarded, such as the clock, is refused (`unseen.py`).
"""
