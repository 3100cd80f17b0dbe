"""The errors that the front end adds to Python's own."""


class TraceError(TypeError):
    """Something was done in a trace, or to a traced value, that only works eagerly."""

    __module__ = "agog.errors"
