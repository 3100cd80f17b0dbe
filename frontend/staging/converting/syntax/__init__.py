"""Rewrites a function so that its control flow calls `statements.py`. It knows nothing of tensors.

`source.py` finds the syntax tree, `jumps.py` replaces `break`, `continue` and `return` by flags,
`liveness.py` finds the variables that matter where paths join, and `rewriting.py` makes the new code.
"""
