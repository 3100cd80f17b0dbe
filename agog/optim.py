"""Optimisers, which update Variables in place by their gradients. Their arguments are PyTorch's."""

from agog.frontend.models.optimizers.algorithms import SGD, Adam, AdamW, Optimizer
from agog.frontend.pickling.public_names import publish as _publish
from agog.frontend.spellings.hooks import explain_names as _explain_names

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]

_publish(globals())
_explain_names(globals())
