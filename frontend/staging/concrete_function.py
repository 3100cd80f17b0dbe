"""Concrete functions: a trace that can be looked at, at every stage of the compiler."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from agog.frontend.dispatch.program import Program
from agog.frontend.tensor import Array
from agog.ir import Graph
from agog.ir.types import Shape, dense_strides
from agog.passes.memory.calling_convention import Boundary
from agog.runtime.devices.hardware import HOST

if TYPE_CHECKING:
    from pathlib import Path


def strides_of(x: Any) -> Shape:
    return x._spec.strides if isinstance(x, Array) else dense_strides(x.shape)


class ConcreteFunction:
    """A staged function, traced for particular arguments. Call it with arguments of the same types."""

    def __init__(
        self, graph: Graph, program: Program, strides: tuple[Shape, ...], call: Callable[..., Any]
    ) -> None:
        self._graph, self._program, self._call = graph, program, call
        self._boundary = Boundary(
            (*strides, *map(strides_of, program.captures)), sizes_vary=program.sizes_vary
        )

    @property
    def graph(self) -> Graph:
        """The traced IR. Its inputs are the tensors among the arguments, then the `captures`."""
        return self._graph

    @property
    def captures(self) -> tuple[Any, ...]:
        """The tensors, Variables and NumPy arrays that the function reads beside its arguments."""
        return self._program.captures

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(str(x.type) for x in side) for side in (self.graph.inputs, self.graph.outputs)
        )
        return f"<ConcreteFunction {self.graph.name}({inputs}) -> ({outputs})>"

    def ir(self, stage: str = "optimized", *, locations: bool = False) -> str:
        """The program as text at a stage: traced, optimized, fused, buffers, llvm, asm, ptx or stablehlo.

        With `locations`, each operation shows the Python line that it came from, except in machine code.
        """
        from agog.runtime.compile.listings import listing

        graph = self.graph if stage == "traced" else self._program.graph
        return listing(graph, self._boundary, stage, locations)

    def to_html(self) -> str:
        """A web page that links the Python source, every stage and the graph. It needs no other file."""
        from agog.frontend.viewer.page import page

        return page(self.graph, self._program.graph, self._boundary, HOST.target)

    def view(self, path: str | os.PathLike[str]) -> Path:
        """Write the page of `to_html` to this file, and return its path."""
        from pathlib import Path

        Path(path).write_bytes(self.to_html().encode())
        return Path(path)

    def _repr_html_(self) -> str:
        from agog.frontend.viewer.page import framed

        return framed(self.to_html())
