"""The symbolic sizes of one trace of a staged function: which they are, and what the body sees of them.

The body reads a size as a `HostNumber` that carries the `Size`. Its integer arithmetic and its comparisons
stay symbolic, and anything else, such as `n**-0.5`, is a line of the trace's prologue.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from agog.frontend.dispatch.host_numbers import HostNumber
from agog.frontend.sizes.changes import with_symbols
from agog.frontend.sizes.programs import SymbolicProgram
from agog.frontend.tensor import Array
from agog.ir import Graph, TensorType, ops
from agog.ir.sizes import Size, Symbols


def sizes_of(leaves: Sequence[Any]) -> list[int]:
    return [size for x in leaves for size in x.shape]


class CallSizes:
    """The `types` of a call's leaves, with a symbol at each of these positions among their sizes."""

    def __init__(self, leaves: Sequence[Any], positions: Collection[int]) -> None:
        self.symbols = Symbols()
        are_fixed = [isinstance(x, Array) and x._marks for x in leaves for _ in x.shape]  # a Variable's
        free = [at for at in positions if not are_fixed[at]]
        given = iter(with_symbols(self.symbols, sizes_of(leaves), free))
        self.types = [TensorType(x.dtype, tuple([next(given) for _ in x.shape])) for x in leaves]

    @property
    def are_pinned(self) -> bool:
        return all(x.low == x.high for x in self.symbols.inputs)

    def suit(self, graph: Graph) -> bool:
        """Whether the graph can be given other sizes. Python code in it may have kept these."""
        for op in ops.all_ops(graph):
            primitive = op.primitive
            if primitive in (ops.host_call, ops.custom_gradient) or isinstance(primitive, ops.Composite):
                return False
            if _has_host_numbers([*op.attrs.values(), *(x.type for x in op.results)]):
                return False
        return True

    def program(self, graph: Graph, *args: Any, **options: Any) -> SymbolicProgram:
        return SymbolicProgram(graph, *args, symbols=self.symbols, **options)

    def readers(self, number: int, name: str) -> dict[int, str]:
        """For each symbol in a leaf's shape, the Python that reads it from the variable with this name."""
        shape = enumerate[Any](self.types[number].shape)
        return {size.number: f"{name}.shape[{axis}]" for axis, size in shape if type(size) is Size}


def _has_host_numbers(x: Any) -> bool:
    if type(x) is Graph:
        return _has_host_numbers([each.type for each in x.inputs])
    return any(map(_has_host_numbers, x)) if issubclass(type(x), tuple | list) else type(x) is HostNumber
