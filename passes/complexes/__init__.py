"""Complex numbers never reach a target. `splitting` turns their arithmetic into that of their parts, and
`interleaving` lets each nest read and write those parts where they lie in memory."""

from __future__ import annotations

from agog.ir import Graph, ops


def _is_complex(graph: Graph) -> bool:
    return any(x.dtype.is_complex for op in ops.all_ops(graph) for x in (*op.operands, *op.results))


def split_complex(graph: Graph) -> Graph:
    """Compute on complex numbers through their parts. Then they are only moved, made and taken apart."""
    if not _is_complex(graph):
        return graph
    from agog.passes.complexes.splitting import split

    return split(graph)


def interleave(graph: Graph) -> Graph:
    """Give each nest two real views in place of a complex buffer."""
    if not _is_complex(graph):
        return graph
    from agog.passes.complexes.interleaving import with_real_nests

    return with_real_nests(graph)
