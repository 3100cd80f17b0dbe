"""Runs work at once, or from a queue on another thread.

A call normally runs its plan directly (`execution.run_plan`). In async mode, or under a profile or a
cancellation scope, it becomes a node (`nodes.py`) for an `Executor`. A queued node returns futures.
"""
