"""The intermediate representation: types, graphs, the records of ops, and what reads them."""

from agog.ir.graph import Graph, Operation, Value
from agog.ir.types import TensorType
from agog.ir.verifier import verify

__all__ = ["Graph", "Operation", "TensorType", "Value", "verify"]
