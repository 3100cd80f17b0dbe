"""Modules, layers, optimisers and their files: plain Python over the ops."""
