"""Links the plan that a profile runs in place of one with loops or branches. Its kernels have probes.

The probes count into a table of 64-bit words, which is a further allocation and the plan's last result. So
each run has its own, and the runner need know nothing of them. The first word is the clock's address.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from agog.backend.target import CpuLaunch
from agog.ir import Graph, Operation, Value, buffer, scalar
from agog.ir.graph import Location
from agog.passes.memory.calling_convention import Boundary
from agog.passes.scalar.probes import Block, Prober
from agog.runtime.compile.attribution import INDIRECT_WORK, launch_key, merged, work_of
from agog.runtime.compile.linker import Linker
from agog.runtime.compile.serialised_plan import FILL, ResultData, SerialisedPlan, StepData
from agog.runtime.devices.hardware import HOST
from agog.runtime.native import loader
from agog.runtime.profiling.anatomy import _Block, _Part, _Source


class ProbingLinker(Linker):
    def __init__(self, graph: Graph, boundary: Boundary) -> None:
        super().__init__(graph, HOST.target, not boundary.sizes_vary)
        self._words, self._roots = 1, dict[Operation, Block]()
        self._originals = {launch_key(op): op for op in buffer.all_steps(graph)}

    def _reserve(self) -> None:
        self._table = self._allocate(0)

    def probed(self, control: Operation, code: Graph) -> Graph:
        prober = Prober(self._table, self._words)
        code = prober.run(code)
        self._words, self._roots[control] = prober.end, prober.root
        return code

    def _prologue(self) -> list[StepData]:
        return [StepData("", [])]  # `link` makes it fill the table, once the size is known.

    def link(self, with_sources: bool = True) -> SerialisedPlan:
        plan, size = super().link(with_sources), 8 * self._words
        self._grow(self._table, size)
        words = [loader.address("read_nanoseconds"), *[0] * (self._words - 1)]
        plan.steps[0].calls.append((FILL, [self._table, 0, size, *words]))
        plan.results.append(ResultData("int64", (self._words,), (1,), self._table, self._table, 0))
        return plan

    def _source(self, op: Operation, steps: Sequence[StepData | CpuLaunch]) -> _Source:
        source = super()._source(op, steps)
        if op not in self._roots:
            return source
        return source._replace(parts=source.parts[:1], block=self._block(self._roots[op], op.location))

    def _block(self, block: Block, outer: Location) -> _Block:
        source = None
        if block.step is not None:
            op, step = self._inner[block.step]
            source = self._source(self._originals[launch_key(op)], [step])
        parts = merged(_parts(block.ops), outer)
        return _Block(block.counter, parts, [self._block(x, outer) for x in block.blocks], source)


def _parts(straight: Sequence[Operation]) -> Iterator[_Part]:
    """The work of straight-line code. An access costs more if its index was itself loaded from memory."""
    loaded = set[Value]()  # the results of loads, and all that is computed from them
    for op in straight:
        is_access = op.primitive in (scalar.load, scalar.store)
        if is_access and op.operands[-1] in loaded:
            yield _Part(op.location, INDIRECT_WORK)
        elif op.primitive not in (scalar.poll, scalar.alloca) and (work := work_of(op)):
            yield _Part(op.location, work)
        if op.primitive is scalar.load or not loaded.isdisjoint(op.operands):
            loaded.update(op.results)
