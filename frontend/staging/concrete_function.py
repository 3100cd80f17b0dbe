"""`ConcreteFunction`: one trace of a staged function, whose IR can be inspected at every compiler stage."""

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
    """A staged function, traced for particular arguments. `Function.trace` returns one.

    Call it with arguments of the same types and static values. Any others are a TypeError.

    Example:
        >>> double = ag.function(lambda x: x * 2).trace(ag.TensorSpec([2]))
        >>> double(ag.ones(2))
        Tensor([2., 2.], dtype=float32)
    """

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
        """Return the program as text, at a stage of the compiler.

        Args:
            stage: One of "traced", "optimized", "fused", "buffers", "scalar", "llvm", "asm", "ptx" and
                "stablehlo".
            locations: Whether each operation shows the Python line that it came from. Machine code never
                does.

        Example:
            >>> "ag.exp" in ag.function(ag.exp).trace(ag.TensorSpec([2])).ir("traced")
            True
        """
        from agog.runtime.compile.listings import listing

        graph = self.graph if stage == "traced" else self._program.graph
        return listing(graph, self._boundary, stage, locations)

    def to_html(self) -> str:
        """Return a self-contained web page that links the Python source, every stage and the graph.

        Example:
            >>> page = ag.function(ag.exp).trace(ag.TensorSpec([2])).to_html()
            >>> "</html>" in page
            True
        """
        from agog.frontend.viewer.page import page
        from agog.frontend.viewer.panes import gather

        return page(gather(self.graph, self._program.graph, self._boundary, HOST.target))

    def view(self, path: str | os.PathLike[str]) -> Path:
        """Write the page of `to_html` to a file, and return its path.

        Example:
            >>> import tempfile
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     ag.function(ag.exp).trace(ag.TensorSpec([2])).view(f"{folder}/exp.html").name
            'exp.html'
        """
        from pathlib import Path

        Path(path).write_bytes(self.to_html().encode())
        return Path(path)

    def _repr_html_(self) -> str:
        from agog.frontend.viewer.page import framed

        return framed(self.to_html())
