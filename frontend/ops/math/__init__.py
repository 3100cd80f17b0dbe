"""Ops that compute on numbers: elementwise functions, reductions and products."""
