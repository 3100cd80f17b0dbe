"""All that depends on the version of CPython: its objects, its frames, its bytecode and its tracing hooks."""
