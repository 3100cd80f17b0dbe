"""Values, operations and graphs: the one structure that every dialect uses.

A graph is a single block in SSA form. An attribute that is itself a graph is a region. A region is isolated
from above, except in the `scalar` dialect: it can use only its own inputs. Nothing changes once it is built,
so a pass makes a new graph, which may share operations with the old one.

There is no builder object. Inside `with graph:`, calling a primitive appends an operation at this thread's
insertion point, `cursor`.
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

# Every op of every dialect, by its name in text. A record adds itself when it is created.
PRIMITIVES: dict[str, Primitive] = {}


class Location(NamedTuple):
    """Where an operation came from: a line of Python, and the `name` of the op that was called there,
    after any name scopes ("encoder/softmax"). `module` is the path of the module that called it
    ("model.layers.2"). All the operations of one such call share one Location object.
    """

    file: str
    line: int
    name: str = ""
    module: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def is_backward(self) -> bool:
        """Whether the operation is part of the gradient of that call."""
        return self.name.endswith("_backward")

    def within(self, call: Location) -> Location:
        """This location in a function's graph, with what it lacks taken from a call of that function."""
        file, line, *_ = self if self.line else call
        return Location(file, line, self.name, self.module or call.module)


UNKNOWN = Location("<unknown>", 0)


def backward_locations(forward: Iterable[Operation]) -> dict[Operation, Location]:
    """For each operation, the location of its gradient. Those that share a location still do."""
    found, made = dict[Operation, Location](), dict[int, Location]()
    for op in forward:
        if (x := op.location).name and not x.is_backward and id(x) not in made:
            made[id(x)] = x._replace(name=f"{x.name}_backward")
        found[op] = made.get(id(x), x)
    return found


class Value:
    """An SSA value: a result of an operation, or an input of a graph.

    While a graph is being built, `+`, `-`, `*` and `/` on values append operations to it. They neither
    promote nor broadcast: both sides have one type, or one is a Python number.

    Attributes:
        type: Its `TensorType`.
        op: The `Operation` that defines it, or None for an input.

    Example:
        >>> graph = ag.function(lambda x: -x).trace(ag.ones(2)).graph
        >>> (y,) = graph.outputs
        >>> y.op.name, y.shape, graph.inputs[0].op
        ('ag.negative', (2,), None)
    """

    __slots__ = ("op", "type")

    def __init__(self, type: TensorType, op: Operation | None = None) -> None:
        self.type, self.op = type, op

    @property
    def dtype(self) -> DType:
        """The type of its elements."""
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        """The size of each of its axes."""
        return self.type.shape

    def made_by(self, primitive: Primitive) -> Operation | None:
        """The operation that defines this value if it applies `primitive`, and None otherwise."""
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
    """One application of a primitive to operands: a line of IR text.

    Attributes:
        primitive: The record that defines the op.
        operands: The values that it reads.
        results: The values that it defines.
        attrs: Its compile-time constants, by name. Regions are among them.
        location: The `file` and `line` of the Python code that it came from.

    Example:
        >>> graph = ag.ir.parse('''func (%x: tensor<2x3xf32>) {
        ...   %y = ag.reduce_sum %x {axes = [1]}
        ...   return %y
        ... }''')
        >>> (op,) = graph.ops
        >>> op.name, op.attrs, op.result.shape
        ('ag.reduce_sum', {'axes': (1,)}, (2,))
    """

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
        """The op's name in IR text, such as `ag.add`."""
        return self.primitive.name

    @property
    def result(self) -> Value:
        """The result of an operation that has exactly one."""
        (result,) = self.results
        return result

    @property
    def regions(self) -> list[Graph]:
        """The graphs among its attributes, such as the body of a loop."""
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
    """This thread's insertion point: the graph that new operations go to, and the location that they get."""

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
    """A function in the IR: inputs, operations in the order in which they run, and outputs.

    A graph comes from tracing, from `agog.ir.parse` or from a pass. Treat it as immutable, and use `with_ops`
    to make a changed one. `str(graph)` is its text. Inside `with graph:`, calling a primitive appends an
    operation to it.

    Attributes:
        name: The name after `@` in its text. It may be empty.
        inputs: A list of `Value`.
        ops: A list of `Operation`.
        outputs: A list of `Value`.

    Example:
        >>> def square(x):
        ...     return x * x
        >>> print(ag.function(square).trace(ag.ones(2)).graph, end="")
        agog.ir version 1
        func @square(%0: tensor<2xf32>) {
          %1 = ag.multiply %0, %0 : tensor<2xf32>
          return %1
        }
    """

    __slots__ = ("input_names", "inputs", "name", "ops", "outputs")

    def __init__(self, name: str = "", inputs: Sequence[Value] = ()) -> None:
        self.name, self.inputs = name, list(inputs)
        self.input_names: Sequence[str] = ()  # as Python spells them, in the trace of a staged function
        self.ops: list[Operation] = []
        self.outputs: list[Value] = []

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        for name, x in ({"input_names": ()} | state[1]).items():  # A stored graph may have no names.
            setattr(self, name, x)

    def add_input(self, type: TensorType) -> Value:
        """Append an input to a graph that is being built, and return it."""
        self.inputs.append(Value(type))
        return self.inputs[-1]

    def with_ops(self, ops: list[Operation], outputs: Sequence[Value] | None = None) -> Graph:
        """A new graph with this one's name and inputs, and other operations.

        Args:
            ops: The new graph's operations. They may be shared with this graph.
            outputs: Its outputs, if they differ from this graph's.

        Example:
            >>> graph = ag.function(lambda x: -x).trace(ag.ones(2)).graph
            >>> identity = graph.with_ops([], graph.inputs)
            >>> len(identity.ops), len(graph.ops)
            (0, 1)
        """
        graph = Graph(self.name, self.inputs)
        graph.input_names = self.input_names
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
        """The data flow as a `networkx.DiGraph`.

        There is a node for each input, operation and output, with the attributes `op`, `types` and
        `location`. Nodes inside a loop or a branch have names like `op2/body/op0`. An edge lists the
        `operands` that it feeds and the `results` that it carries, and is `ordered` if it leads from one
        effect to the next.

        Example:
            >>> graph = ag.function(lambda x: -x).trace(ag.ones(2)).graph
            >>> list(graph.to_networkx().edges)
            [('input0', 'op0'), ('op0', 'output0')]
        """
        from agog.ir.drawing.graph_export import to_networkx

        return to_networkx(self)

    def to_dot(self) -> str:
        """The data flow in Graphviz's DOT language. Regions are clusters, and dashed edges order the effects.

        Example:
            >>> graph = ag.function(lambda x: -x).trace(ag.ones(2)).graph
            >>> '"input0" -> "op0"' in graph.to_dot()
            True
        """
        from agog.ir.drawing.graph_export import to_dot

        return to_dot(self)
