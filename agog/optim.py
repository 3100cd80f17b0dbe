"""Optimisers, which update Variables by their gradients."""

from agog.frontend.models.optimizers import SGD, Adam, AdamW, Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]
