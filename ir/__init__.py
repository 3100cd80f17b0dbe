"""The intermediate representation: types, graphs, the records of ops, and what reads them."""

from agog.ir.graph import Graph, Operation, Value
from agog.ir.types import TensorType
from agog.ir.verifier import verify

__all__ = ["Graph", "Operation", "TensorType", "Value", "parse", "verify"]


def parse(text: str | bytes, *, file: str = "<text>") -> Graph:
    """The verified graph that `str(graph)` printed, in any dialect. Malformed text is an IRError with a line
    and a column. An op with no `loc(...)` gets its own line in `file` as its location."""
    from agog.ir.text import parser

    if not isinstance(text, str | bytes):
        raise TypeError(f"IR text is a str or bytes, not {type(text).__name__}")
    return parser.parse(text, file)
