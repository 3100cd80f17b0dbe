"""Turns a loop or branch into the code of its kernel, and that kernel's parameters."""

from __future__ import annotations

from agog.backend.cpu.control_flow.inlining import COSTLY_WORK, is_costly
from agog.backend.cpu.control_flow.lowering import Lowering
from agog.backend.cpu.spec import ControlFlowCode
from agog.backend.machine import Machine
from agog.backend.nests.body import as_param
from agog.backend.target import Call, CpuBindings, CpuLaunch
from agog.ir import Graph, Operation, ops, scalar
from agog.ir.sizes.substitution import map_sizes, sizes_in
from agog.passes import manager
from agog.passes.scalar.parameters import lift_constants
from agog.passes.scalar.pipeline import SCALAR_PASSES
from agog.passes.scalar.polling import expected_time, time_of
from agog.passes.scalar.rewriting import inner_ops, is_loop

SHARED_FROM = 100_000  # nanoseconds that a loop is expected to take, if threads are to share it
MOST_THOROUGH = 3_000  # instructions. LLVM's full pipeline would take seconds on more.


def schedule_control_flow(op: Operation, bindings: CpuBindings, machine: Machine) -> CpuLaunch:
    lowering = Lowering(op, bindings, machine)
    after: dict[str, Graph] = {}
    readable = manager.run_passes(
        lowering.graph, SCALAR_PASSES, manager.always_verify, lambda name, x, _: after.update({name: x})
    )
    memory, used = lowering.memory, {x for each in ops.all_ops(readable) for x in each.operands}
    roots = [root for root, x in memory.inputs.items() if x in used]
    readable.inputs = [memory.inputs[root] for root in roots]
    graph, constants = lift_constants(bindings.probed(op, readable), bindings.may_specialise)
    if sizes_in(graph):  # A symbolic size that has not become a parameter is compiled in.
        graph = map_sizes(graph, int)
    params: list[int] = []
    for root in roots:
        slot, offset = bindings.address(root)
        params += slot, offset * root.dtype.itemsize
    params += [as_param(x.attrs["value"], x.result.dtype) for x in constants]
    unaliased = tuple([at for at, root in enumerate(roots) if memory.is_unaliased(root)])
    code = ControlFlowCode(str(graph), unaliased, _is_thorough(graph), graph, readable)
    launch = CpuLaunch(
        [Call(code, params)], 1, int(sum(map(time_of, ops.all_ops(readable)))), is_control_flow=True
    )
    if not op.attrs.get("is_parallel"):
        return launch
    is_ordered = not memory.can_be_shared(op) or expected_time(after["scalar-dce"]) < SHARED_FROM
    return launch._replace(tasks=max(0, op.attrs["upper"] - op.attrs["lower"]), is_ordered=is_ordered)


def _is_thorough(graph: Graph) -> bool:
    """Whether it is of moderate size, and has a loop that never asks the runner to run a step."""
    every = list(ops.all_ops(graph))
    is_tight = (all(x.primitive is not scalar.steps for x in inner_ops(op)) for op in every if is_loop(op))
    return sum(COSTLY_WORK if is_costly(op) else 1 for op in every) <= MOST_THOROUGH and any(is_tight)
