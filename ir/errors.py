"""The error that the IR raises."""


class IRError(ValueError):
    """A graph, or an operation being added to one, breaks a rule of the IR."""

    __module__ = "agog.errors"


def require(condition: object, message: str) -> None:
    if not condition:
        raise IRError(message)
