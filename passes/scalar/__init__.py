"""Passes on the `scalar` dialect, which the CPU target runs on each loop or branch that it compiles."""
