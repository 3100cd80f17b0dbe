"""The optimisers of `ag.optim`, and gradient clipping."""
