"""Ops that reshape, join or repeat tensors, and leave the values of their elements alone."""
