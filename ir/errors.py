"""`IRError`, and the `require` with which type rules raise it."""


class IRError(ValueError):
    """A graph, or an operation being added to one, breaks a rule of the IR; or IR text is malformed.

    For text, `line` and `column` count from 1, and `problem` is the message without them.
    """

    __module__ = "agog.errors"
    line: int | None = None
    column: int | None = None
    problem: str = ""


def require(condition: object, message: str) -> None:
    if not condition:
        raise IRError(message)
