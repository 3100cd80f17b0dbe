"""Turns Python's own `if`, `while` and `for` into the IR's branches and loops, where their tests are traced.

`syntax/` rewrites a function's source so that each such statement asks `statements.py` what to do. On Python
values it then runs as it always did. On traced ones, each path runs once as a `Region`: its ops go to a graph
of their own, and what it changes in Python is noted and undone. `paths/` finds one type for what the paths
leave in each place, and `fork.py` or `rolling.py` emits the op that computes it.

`converter.py` holds the state of all this for one trace. The observer shows it each call before it is made,
so that it can put a converted function in the callee's place.
"""
