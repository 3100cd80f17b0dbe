"""The errors that the front end adds to Python's own."""


class TraceError(TypeError):
    """An operation that only works eagerly was used in a trace, or on a traced tensor.

    It is also raised when a traced tensor is used after its trace has ended.

    Example:
        >>> try:
        ...     ag.function(lambda x: x.tolist())(ag.asarray(1.0))
        ... except ag.errors.TraceError as error:
        ...     print(str(error).partition(" (")[0])
        tolist() needs the elements of a Tensor
    """

    __module__ = "agog.errors"


class NumericsError(FloatingPointError):
    """`ag.debug.check_numerics` found a NaN or an infinity.

    Example:
        >>> try:
        ...     with ag.debug.check_numerics():
        ...         ag.asarray(1.0) / 0
        ... except ag.errors.NumericsError as error:
        ...     print(str(error).partition(" (")[0])
        the result of divide has 1 infinity
    """

    __module__ = "agog.errors"
