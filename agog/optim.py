"""Optimisers, which update Variables in place by their gradients. Their arguments are PyTorch's."""

from agog.frontend.models.optimizers import SGD, Adam, AdamW, Optimizer
from agog.frontend.pickling.public_names import publish as _publish

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]

_publish(globals())
