"""Optimisers, which update Variables in place by their gradients. Their arguments are PyTorch's."""

from agog.frontend.models.optimizers.algorithms import SGD, Adam, AdamW, RMSprop
from agog.frontend.models.optimizers.clipping import clip_by_global_norm
from agog.frontend.models.optimizers.groups import ParameterGroup
from agog.frontend.models.optimizers.optimizer import Optimizer
from agog.frontend.pickling.public_names import publish as _publish
from agog.frontend.spellings.hooks import explain_names as _explain_names

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "ParameterGroup", "RMSprop", "clip_by_global_norm"]

_publish(globals())
_explain_names(globals())
