"""Modules, layers, optimisers and checkpoint files, after PyTorch's. They are plain Python over the ops."""
