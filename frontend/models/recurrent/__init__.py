"""Recurrent layers and their cells, after PyTorch's."""
