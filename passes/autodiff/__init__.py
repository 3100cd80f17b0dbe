"""Automatic differentiation of graphs, in reverse mode and in forward mode."""
