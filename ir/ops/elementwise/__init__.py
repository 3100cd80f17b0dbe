"""The elementwise primitives. `arithmetic.elementwise` defines one in a line."""
