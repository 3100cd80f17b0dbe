"""The samplers of `ag.random` that load on first use. `frontend/ops/random.py` has the generator."""
