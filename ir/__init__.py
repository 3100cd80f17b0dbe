"""The intermediate representation: a graph of operations on typed SSA values, as in MLIR.

`graph.py` has the structure, `primitive.py` the record that defines an op, and `text/` the printer and the
parser. The dialects are `ops/` (`ag`: whole tensors), `kernel.py` (loop nests), `buffer.py` (memory),
`scalar.py` (loads and stores) and `stack.py` (the undo log). Nothing here imports the rest of agog.
"""

from agog.ir.graph import Graph, Operation, Value
from agog.ir.types import TensorType
from agog.ir.verifier import verify

__all__ = ["Graph", "Operation", "TensorType", "Value", "parse", "verify"]


def parse(text: str | bytes, *, file: str = "<text>") -> Graph:
    """Read IR text, of any dialect, into a verified graph.

    Args:
        text: What `str(graph)` prints, or the same written by hand. Bytes are UTF-8, or UTF-16 with a BOM.
        file: The file name for locations. An op with no `loc(...)` is located at its own line in this file.

    Raises:
        IRError: The text is malformed or breaks a type rule. The error has a `line` and a `column`.

    Example:
        >>> graph = ag.ir.parse('''func (%x: tensor<2xf32>) {
        ...   %y = ag.add %x, %x
        ...   return %y
        ... }''')
        >>> ag.from_ir(graph)(ag.ones(2)).tolist()
        [2.0, 2.0]
    """
    from agog.ir.text import parser

    if not isinstance(text, str | bytes):
        raise TypeError(f"IR text is a str or bytes, not {type(text).__name__}")
    return parser.parse(text, file)
