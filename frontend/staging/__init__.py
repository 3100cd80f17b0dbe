"""`ag.function`: traces a Python function once for each kind of call, and caches the traces.

`signature.py` turns a call into a key, `trace.py` makes a trace, and `captures/` guards it on what the
function reads from outside. `function.py` ties them together.
"""
