"""Compiles loop nests for the CPU: elementwise maps and reductions."""
