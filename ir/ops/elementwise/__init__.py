"""The primitives that work on each element by itself."""
