"""Runs compiled graphs, and holds the tensors that they work on.

Start at `plan.py`, which is what runs, and `storage.py`, which is what a tensor is. `compile/` makes plans,
`native/` is the generated C-level core that dispatches calls and runs them, `executor/` queues them, and
`devices/` says where. This package may import `backend`, `passes` and `ir`, and never `frontend`.
"""
