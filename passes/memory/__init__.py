"""Gives tensors their buffers: layouts, updates in place, and the reuse of memory."""
