"""Values, operations and graphs: the one structure that every dialect uses.

A graph is a single block. An attribute that is itself a graph is a region; it sees only its own inputs.
Nothing changes once it is built, so a pass makes a new graph, which may share operations with the old.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from agog.ir.dtypes import DType
from agog.ir.errors import IRError
from agog.ir.types import Shape, TensorType

if TYPE_CHECKING:
    import networkx

    from agog.ir.primitive import Primitive

PRIMITIVES: dict[str, Primitive] = {}


class Location(NamedTuple):
    """The line of Python that an operation came from, and the op that was called there, after any name
    scopes: "encoder/softmax". The operations of one such call share one Location object."""

    file: str
    line: int
    name: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


UNKNOWN = Location("<unknown>", 0)


class Value:
    """A result of an operation, or an input of a graph. Arithmetic on it adds operations, strictly:
    both sides have one type, or one is a Python number."""

    __slots__ = ("op", "type")

    def __init__(self, type: TensorType, op: Operation | None = None) -> None:
        self.type, self.op = type, op

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    def made_by(self, primitive: Primitive) -> Operation | None:
        return self.op if self.op is not None and self.op.primitive is primitive else None

    def __add__(self, other: Value | float) -> Value:
        return PRIMITIVES["ag.add"](self, other)

    def __sub__(self, other: Value | float) -> Value:
        return PRIMITIVES["ag.subtract"](self, other)

    def __rsub__(self, other: float) -> Value:
        return PRIMITIVES["ag.subtract"](other, self)

    def __mul__(self, other: Value | float) -> Value:
        return PRIMITIVES["ag.multiply"](self, other)

    def __truediv__(self, other: Value | float) -> Value:
        return PRIMITIVES["ag.divide"](self, other)

    def __rtruediv__(self, other: float) -> Value:
        return PRIMITIVES["ag.divide"](other, self)

    def __neg__(self) -> Value:
        return PRIMITIVES["ag.negative"](self)

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        return f"<{self.op.primitive.name if self.op else 'input'} : {self.type}>"


class Operation:
    """One use of a primitive."""

    __slots__ = ("attrs", "location", "operands", "primitive", "results")

    def __init__(
        self,
        primitive: Primitive,
        operands: tuple[Value, ...],
        attrs: dict[str, Any],
        types: Iterable[TensorType],
        location: Location,
    ) -> None:
        self.primitive, self.operands, self.attrs, self.location = primitive, operands, attrs, location
        self.results = tuple([Value(type, self) for type in types])

    @property
    def name(self) -> str:
        return self.primitive.name

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def regions(self) -> list[Graph]:
        return [attr for attr in self.attrs.values() if isinstance(attr, Graph)]

    @property
    def has_effect(self) -> bool:
        """Whether it must run, in program order, even if nothing uses its results."""
        if self.primitive.has_effect:
            return True
        return any(op.has_effect for x in self.attrs.values() if isinstance(x, Graph) for op in x.ops)

    def copy(self, operands: tuple[Value, ...]) -> Operation:
        """The same operation on other operands, with new results."""
        return Operation(self.primitive, operands, self.attrs, [x.type for x in self.results], self.location)


class _Cursor(threading.local):
    """Where this thread's new operations go, and the location that they get."""

    def __init__(self) -> None:
        self.graphs: list[Graph] = []
        self.location = UNKNOWN
        self.outer_locations: list[Location] = []

    def append(self, op: Operation) -> None:
        if not self.graphs:
            raise IRError(f"{op.primitive.name} was called outside `with graph:`")
        self.graphs[-1].ops.append(op)


cursor = _Cursor()


class Graph:
    """Inputs, operations in the order in which they run, and outputs. Inside `with graph:`, calling a
    primitive appends to it; leaving the block puts the cursor's location back."""

    __slots__ = ("inputs", "name", "ops", "outputs")

    def __init__(self, name: str = "", inputs: Sequence[Value] = ()) -> None:
        self.name, self.inputs = name, list(inputs)
        self.ops: list[Operation] = []
        self.outputs: list[Value] = []

    def add_input(self, type: TensorType) -> Value:
        self.inputs.append(Value(type))
        return self.inputs[-1]

    def with_ops(self, ops: list[Operation], outputs: Sequence[Value] | None = None) -> Graph:
        graph = Graph(self.name, self.inputs)
        graph.ops, graph.outputs = ops, list(self.outputs if outputs is None else outputs)
        return graph

    def __enter__(self) -> Graph:
        cursor.graphs.append(self)
        cursor.outer_locations.append(cursor.location)
        return self

    def __exit__(self, *exception: object) -> None:
        cursor.graphs.pop()
        cursor.location = cursor.outer_locations.pop()

    def __str__(self) -> str:
        from agog.ir.text.printer import to_text

        return to_text(self)

    __repr__ = __str__

    def to_networkx(self) -> networkx.DiGraph[str]:
        """The data flow: a node for each input, operation and output, with `op`, `types` and `location`.

        Those of a loop or branch have names like "op2/body/op0". An edge lists the `operands` that it feeds
        and the `results` that it carries, and is `ordered` if it leads from one effect to the next.
        """
        from agog.ir.graph_export import to_networkx

        return to_networkx(self)

    def to_dot(self) -> str:
        """The data flow in Graphviz's language. Regions are clusters, and dashed edges order the effects."""
        from agog.ir.graph_export import to_dot

        return to_dot(self)
