"""Links a graph of the `buffer` dialect into a plan whose steps launch kernels on a GPU.

The host runs the plan, loops and branches included. It waits for the GPU only to read a condition or an
offset that was computed there, and to learn whether a bounds check has failed before it does what cannot be
undone.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence

from agog.backend.cpu.target import CpuTarget
from agog.backend.cuda.launch import ERROR_BYTES, MAX_PARAMS, Address, Code, CudaLaunch, HostValue
from agog.backend.cuda.target import CudaTarget
from agog.ir import Graph, Operation, Value, buffer, ops
from agog.ir.primitive import Kind
from agog.passes.memory.calling_convention import Boundary
from agog.passes.memory.workspace import ALIGNMENT
from agog.runtime.compile import serialised_plan
from agog.runtime.compile.kernels import kernel_for
from agog.runtime.compile.linker import Linker, label_of
from agog.runtime.compile.serialised_plan import RELEASE_GIL_FROM, STACK_STEPS, StepData
from agog.runtime.cuda.residence import Residence
from agog.runtime.cuda.structs import (
    BRANCH,
    CHECK,
    CLEAR,
    COPY,
    DOWNLOAD,
    FILL,
    FOR,
    LAUNCH,
    LOOP,
    POP,
    PUSH,
    UPLOAD,
)
from agog.runtime.native.structs import StepKind

CALL_NANOSECONDS = 3_000  # of the host's time, for one call of the driver
SCRATCH_ALIGNMENT = 256


def _built_in(label: str, name: str, *params: int) -> StepData:
    return StepData(label, [(name, list(params))])


def _span(x: Value) -> tuple[int, int]:
    """In bytes: where the memory of `x` begins, counted from its first element, and how long it is."""
    if not x.type.size:
        return 0, 0
    reaches = [
        (size - 1) * stride * x.dtype.itemsize for size, stride in zip(x.shape, x.type.layout, strict=True)
    ]
    return sum(min(0, reach) for reach in reaches), sum(map(abs, reaches)) + x.dtype.itemsize


class GpuLinker(Linker):
    """Beside the graph's buffers, a plan gets two allocations: scalars on the host, and `extras` on the
    device. The extras hold the record of a failed check, the scalars that had to be uploaded, and one op's
    scratch memory at a time.
    """

    is_on_device = True

    def __init__(self, graph: Graph, boundary: Boundary, host: CpuTarget, target: CudaTarget) -> None:
        self._cuda, self._given = target, [graph.inputs[number] for number in boundary.transient]
        self._residence = Residence(graph, self._given)
        self.is_on_host = self._residence.is_on_host
        self._host_words = itertools.count()
        super().__init__(graph, host, not boundary.sizes_vary)
        self.target = target
        self._codes: dict[Code, None] | None = None  # while it only lists them
        self._fetched: dict[Value, Address] = {}  # scalars that the host has read, and that have not changed
        self._may_have_failed = False  # whether a check on the device can have run since the host last asked
        written = (op for op in buffer.all_steps(graph) if op.primitive in (buffer.commit, buffer.alloc))
        self._lasting = {
            self._residence.storage(op.operands[1] if op.primitive is buffer.commit else op.result)
            for op in written
            if op.operands
        }

    # Addresses

    def _reserve(self) -> None:
        self._host, self._extras = self._allocate(0, is_on_device=False), self._allocate(0)
        self.error_address, self._is_check_due = Address(self._extras, 0), self._host_word()
        if any(op.primitive is buffer.hosted for op in buffer.all_steps(self._graph)):
            self._staging = self._allocate(0, is_on_device=False)
        self._moves: list[StepData] = []
        for x in self._given:
            if not self.is_on_host(x):
                source, self._addresses[x] = (
                    self._addresses[x],
                    (self._extras, ERROR_BYTES + 8 * len(self._moves)),
                )
                self._moves.append(_built_in("copy", UPLOAD, *source, *self._addresses[x], x.dtype.itemsize))
        self._scratch_begin = self._scratch_end = ERROR_BYTES + 8 * len(self._moves)
        self._grow(self._extras, self._scratch_end * bool(self._moves))

    def _temporary(self, x: Value, slot: int, offset: int) -> tuple[int, int]:
        return self._host_word() if self.is_on_host(x) else super()._temporary(x, slot, offset)

    def _host_word(self) -> Address:
        offset = 8 * next(self._host_words)
        self._grow(self._host, offset + 8)
        return Address(self._host, offset)

    def scratch(self, size: int) -> Address:
        start = self._scratch_end + -self._scratch_end % SCRATCH_ALIGNMENT
        self._scratch_end = start + size
        self._grow(self._extras, self._scratch_end)
        return Address(self._extras, start)

    # Steps

    def _prologue(self) -> list[StepData]:
        if not any(map(self._checks_on_device, buffer.all_steps(self._graph))):
            return self._moves
        self._grow(self._extras, ERROR_BYTES)
        return [
            *self._moves,
            _built_in("check", CLEAR, *self.error_address, ERROR_BYTES),
            self._set_due(False),
        ]

    def _epilogue(self) -> list[StepData]:
        return self._check()

    def _steps(self, op: Operation) -> list[StepData]:
        if op.primitive in (buffer.alloc, buffer.view):
            return []
        if op.primitive is buffer.window:
            fetch, start = self._fetch(op.operands[1])
            return [*fetch, self._subview(op, start)]
        storages = set(map(self._residence.storage, op.operands))
        if self._fetched:
            self._fetched = {
                x: at
                for x, at in self._fetched.items()
                if (storage := self._residence.storage(x)).op is None or storage not in storages
            }
        if op.primitive.kind is Kind.CONTROL:
            return [self._control(op)]
        is_seen = op.primitive is buffer.host_call or isinstance(op.attrs.get("of"), ops.Collective)
        is_final = is_seen or not storages.isdisjoint(self._lasting)
        return [*(self._check() if is_final else ()), *self._work(op)]

    def _work(self, op: Operation) -> list[StepData]:
        is_copy = op.primitive in (buffer.copy, buffer.store)
        if op.primitive in (buffer.commit, buffer.host_call):
            return super()._steps(op)
        if op.primitive is buffer.hosted:
            return self._through_host(op)
        if op.primitive in buffer.STACK_OPS:
            return self._on_stack(op, op.operands[0])
        if (is_copy or op.primitive is buffer.launch) and self._residence.runs_on_host(op):
            return [] if self._codes is not None else super()._steps(op)
        if is_copy or op.primitive is buffer.fill:
            ((_, params),) = super()._steps(op)[0].calls
            name = FILL if not is_copy else UPLOAD if self.is_on_host(op.operands[0]) else COPY
            self._plan.nanoseconds += CALL_NANOSECONDS
            return [_built_in("copy" if is_copy else "literal", name, *params)] * bool(
                op.operands[0].type.size
            )
        self._scratch_end = self._scratch_begin
        launches = self._cuda.schedule(op, self)
        # Where sizes vary, a launch with nothing to do has its kernel ready for the next size.
        bound = (self._launch(label_of(op), x) for x in launches if all(x.grid) or not self.may_specialise)
        steps = [step for step in bound if step is not None]
        if steps and self._checks_on_device(op):
            self._may_have_failed = True
            steps.append(self._set_due(True))
        return steps

    def _on_stack(self, op: Operation, x: Value) -> list[StepData]:
        """The stack's bytes are on the device, and its height is on the host."""

        def step(name: str, *params: int) -> StepData:
            return _built_in("undo log", name, *params)._replace(kind=StepKind.CONTROL_FLOW)

        if op.primitive is buffer.seek:
            fetch, height = self._fetch(x)
            return [*fetch, step(STACK_STEPS[op.name], *height)]
        if op.primitive is buffer.height:
            height = self._byte_address(x) if self.is_on_host(x) else self._host_word()
            return [step(STACK_STEPS[op.name], *height), *self._upload(height, x)]
        self._plan.nanoseconds += CALL_NANOSECONDS
        name = PUSH if op.primitive is buffer.push else POP
        return [step(name, *self._byte_address(x), x.type.nbytes, self.is_on_host(x))] * bool(x.type.size)

    def _upload(self, source: tuple[int, int], x: Value) -> list[StepData]:
        """The steps that give a scalar the value that the host has for it, if it lies on the device."""
        if self.is_on_host(x):
            return []
        return [_built_in("copy", UPLOAD, *source, *self._byte_address(x), x.dtype.itemsize)]

    def _through_host(self, op: Operation) -> list[StepData]:
        """Download all that each operand spans, compute, and upload the results."""
        downloads, uploads, copies, end = list[StepData](), list[StepData](), [], 0
        for at, x in enumerate(op.operands):
            (slot, offset), (low, size) = self._byte_address(x), _span(x)
            there, here = (slot, offset + low), (self._staging, end)
            copies.append(self._result(x)._replace(owner=self._staging, slot=self._staging, offset=end - low))
            if size and at < op.attrs["arity"]:
                downloads.append(_built_in("copy", DOWNLOAD, *there, *here, size))
            elif size:
                uploads.append(_built_in("copy", UPLOAD, *here, *there, size))
            end += size + -size % ALIGNMENT
        self._grow(self._staging, end)
        self._plan.nanoseconds += RELEASE_GIL_FROM
        return [*downloads, self._host_fallback(op, copies), *uploads]

    def _launch(self, label: str, launch: CudaLaunch) -> StepData | None:
        name = ""
        if self._codes is not None:
            self._codes[launch.code] = None
        else:
            kernel = kernel_for(self._cuda, launch.code)
            name, self._plan.kernels[kernel.name] = kernel.name, kernel
        if not all(launch.grid):
            return None
        if launch.grid[0] >= 1 << 31:
            raise ValueError(f"{label} has more work than a GPU can take in one launch")
        words, patches = [], list[int]()
        for at, word in enumerate(launch.params):
            words.append((word + (1 << 63)) % (1 << 64) - (1 << 63) if isinstance(word, int) else word.offset)
            if not isinstance(word, int):
                patches += at, word.slot, word.size if isinstance(word, HostValue) else 0
        table = self.scratch(8 * len(words)) if len(words) > MAX_PARAMS else (0, 0)
        shape = launch.shared_bytes, *launch.grid, launch.threads
        params = [*shape, *table, len(words), len(patches) // 3, *words, *patches]
        self._plan.nanoseconds += CALL_NANOSECONDS
        return StepData(label, [(LAUNCH, params)], launched=name)

    def _control(self, op: Operation) -> StepData:
        """A loop or branch is a single step, because a commit may be due just after it. Its regions become
        inner steps, with any pending bounds check among them.
        """
        is_loop, runs, before = buffer.is_loop(op), [], self._may_have_failed
        after = before or any(
            self._checks_on_device(x) for region in op.regions for x in buffer.all_steps(region)
        )
        self._may_have_failed, self._fetched = after if is_loop else before, {}
        is_counted = op.primitive is buffer.for_loop
        deciding = buffer.bounds_of(op) if is_counted else op.operands[:1]
        fetches, addresses = zip(*map(self._fetch, deciding), strict=True)
        fetch, params = [*itertools.chain(*fetches)], [*itertools.chain(*addresses)]
        at_entry = self._may_have_failed
        for region in op.regions:
            self._may_have_failed, self._fetched = at_entry, {}
            runs.append([step for inner in region.ops for step in self._steps(inner)])
        self._may_have_failed, self._fetched = after, {}
        if is_counted:
            runs[0][:0] = self._upload(addresses[0], deciding[0])
            params.append(op.attrs["reverse"])
        inner_steps = self._plan.inner_steps
        bounds = list(itertools.accumulate(map(len, (inner_steps, fetch, *runs))))
        inner_steps += itertools.chain(fetch, *runs)
        step = _built_in(label_of(op), FOR if is_counted else LOOP if is_loop else BRANCH, *params, *bounds)
        return step._replace(kind=StepKind.CONTROL_FLOW)

    def _fetch(self, x: Value) -> tuple[Sequence[StepData], tuple[int, int]]:
        """The steps that bring a scalar to the host, and its address there."""
        if self.is_on_host(x) or x in self._fetched:
            return (), self._fetched.get(x) or self._byte_address(x)
        place = self._fetched[x] = self._host_word()
        self._plan.nanoseconds += RELEASE_GIL_FROM
        return [
            *self._check(),
            _built_in("wait", DOWNLOAD, *self._byte_address(x), *place, x.dtype.itemsize),
        ], place

    # Checks

    def _checks_on_device(self, op: Operation) -> bool:
        return "nest" in op.attrs and buffer.can_fail(op) and not self._residence.runs_on_host(op)

    def _set_due(self, is_due: bool) -> StepData:
        return _built_in("check", serialised_plan.FILL, *self._is_check_due, 8, is_due)

    def _check(self) -> list[StepData]:
        if not self._may_have_failed:
            return []
        self._may_have_failed = False
        self._plan.nanoseconds += RELEASE_GIL_FROM
        return [_built_in("check", CHECK, *self.error_address, *self._is_check_due)]

    def codes(self) -> list[Hashable]:
        """The distinct kernels that the graph launches on the GPU. Nothing is compiled."""
        self._codes = {}
        self.link()
        return list(self._codes)
