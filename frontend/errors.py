"""The errors that the front end adds to Python's own."""


class TraceError(TypeError):
    """Something was done in a trace, or to a traced value, that only works eagerly."""

    __module__ = "agog.errors"


class NumericsError(FloatingPointError):
    """`ag.debug.check_numerics` found a NaN or an infinity."""

    __module__ = "agog.errors"
