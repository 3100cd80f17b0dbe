"""The Python half of dispatch, which runs when the native fast path has no entry for a call.

`op.py` splits the arguments (`arguments.py`), and finds or traces a `Program` for them. `program.py` runs it,
and gives the fast path an entry for the next such call.
"""
