"""Observes a body while it is traced, to find what it reads and writes outside its own frames.

`observer.py` stops before each instruction of the user's code, and `steps.py` looks at its operands. The
other files say what each kind of access means, and record it in a `Footprint` (see `captures/`). What C code
or a library is handed *escapes* (`escapes.py`), and counts as read in full. What no guard could follow, such
as the clock, is refused (`unseen.py`).
"""
