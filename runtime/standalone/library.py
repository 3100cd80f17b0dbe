"""Compiles a graph and its weights to an object file and a C header."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from agog.backend import objects
from agog.backend.cpu.target import BitcodeTarget
from agog.backend.machine import Machine
from agog.ir import Graph, Operation, buffer, ops
from agog.passes.manager import stages
from agog.passes.memory.bufferize import dense_copy
from agog.passes.memory.calling_convention import Boundary
from agog.runtime.compile.linker import Linker
from agog.runtime.standalone.entry_point import EntryPoint
from agog.runtime.standalone.header import Tensor, header
from agog.runtime.standalone.layout import Layout

KERNEL_COPY_FROM = 4096  # elements


class Library(NamedTuple):
    code: bytearray
    header: str


def compile_library(
    graph: Graph, name: str, paths: Sequence[str], weights: Sequence[Any], machine: Machine
) -> Library:
    """Compile a graph that writes no Variable. What cannot run without Python is a ValueError.

    The plan is the one that agog itself runs on contiguous inputs, so the results have the same bits.

    Args:
        graph: Its inputs are the arguments, and then the weights.
        name: That of the entry point, which `header.check_name` has accepted.
        paths: What the header calls each argument, and then each output.
        weights: The bytes of each.
        machine: The processor to compile for.
    """
    *_, (_, buffers) = stages(graph, Boundary(tuple([x.type.layout for x in graph.inputs])))
    for op in buffer.all_steps(buffers):
        _check(op)
    plan = Linker(_with_contiguous_outputs(buffers), BitcodeTarget(machine)).link()
    inputs = [x.type for x in graph.inputs]
    layout = Layout.of(plan, inputs, len(weights))
    if layout.weight_bytes > objects.MAX_DATA:
        raise ValueError(
            f"its weights take {layout.weight_bytes:,} bytes, and a library holds at most "
            f"{objects.MAX_DATA:,}. Pass the largest as arguments"
        )
    checks = list(dict.fromkeys(plan.checks))  # An unrolled loop repeats its checks.
    entry = EntryPoint(plan, layout, checks).routine()
    kernels = {key: kernel.code for key, kernel in plan.kernels.items()}
    data = [(offset, x) for offset, x in zip(layout.weights, weights, strict=True) if len(x)]
    code = objects.compile_object(entry, name, machine, kernels, data)
    count = len(inputs) - len(weights)
    arguments = [Tensor(path, type, True) for path, type in zip(paths[:count], inputs, strict=False)]
    results = [Tensor(path, x.type, False) for path, x in zip(paths[count:], graph.outputs, strict=True)]
    return Library(code, header(name, [*arguments, *results], checks, machine))


def _with_contiguous_outputs(buffers: Graph) -> Graph:
    """Add a kernel that copies each large strided output, since that is faster than the entry point's loops.

    It comes after all the passes, so it cannot change how anything is computed.
    """
    with buffers.with_ops(list(buffers.ops)) as result:
        result.outputs = [
            x if x.type.is_dense or x.dtype.is_complex or x.type.size < KERNEL_COPY_FROM else dense_copy(x)
            for x in buffers.outputs
        ]
    return result


def _check(op: Operation) -> None:
    if op.primitive is buffer.host_call:
        raise ValueError(f"it calls Python for `{op.attrs['function'].name}` (at {op.location})")
    if op.primitive is buffer.hosted and not BitcodeTarget.has_kernel(op):
        of, called = op.attrs["of"], op.location.name.rpartition("/")[2]
        why = "is a collective, and needs MPI" if isinstance(of, ops.Collective) else "runs in NumPy"
        what = of.name if f"ag.{called}" in (of.name, "ag.") else f"{of.name} for {called}"
        raise ValueError(f"it uses {what}, which {why} (at {op.location}). Compute that outside the function")
    assert op.primitive is not buffer.commit
