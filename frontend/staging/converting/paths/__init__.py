"""What one path through a branch or a loop changes, and how the changes of several paths become one.

A `Region` runs a path, and leaves a value for each `Place`. `values.py` has the types of those values, and
`joins.py` turns them into tensors and back. The `aliases` say which of the results may be the same object.
"""
