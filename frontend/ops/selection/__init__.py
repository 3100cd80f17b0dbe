"""Ops that select or reorder elements: indexing, masks, sorting and sets."""
