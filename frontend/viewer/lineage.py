"""Maps each op to the call in the source that it came from, and to the fusion group and kernel that run it.

No pass records this. But the ops of one call share a `Location` object, and passes copy that reference to the
ops that they make. So the identity of a `Location` tells calls apart, even those of one line in a Python
loop. Such a call is an origin.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from agog.backend.cpu.target import CpuTarget
from agog.frontend.viewer.rows import ANY_GROUP, RowMark
from agog.ir import Graph, Operation, buffer, kernel, ops
from agog.ir.graph import UNKNOWN, Location
from agog.passes.manager import stages
from agog.passes.memory.calling_convention import Boundary
from agog.runtime.compile.attribution import launch_key
from agog.runtime.compile.linker import Linker


class FusionGroup(NamedTuple):
    """A launch, loop or branch of the `buffers` graph, and the indices of the kernels that run it."""

    op: Operation
    depth: int
    kernels: list[int]
    is_inlined: bool  # into the control-flow kernel of the enclosing loop or branch

    @property
    def kernel_names(self) -> str:
        return ("in " if self.is_inlined else "") + " + ".join(f"kernel{at}" for at in self.kernels)


def is_control(op: Operation) -> bool:
    """Whether its regions are whole programs, as a loop's are, and not the scalar body of a nest."""
    return bool(op.regions) and "nest" not in op.attrs


def members(op: Operation) -> list[Operation]:
    """The op and the scalar ops of its body, in the order in which they run."""
    body = [] if is_control(op) else [each for region in op.regions for each in region.ops]
    return [op, *body] if op.primitive in (kernel.matmul, buffer.matmul) else [*body, op]


def called(op: Operation) -> list[str]:
    """The names of the user's ops that this op computes. If the IR text has none, those of the primitives."""
    names = [each.location.name or _short_name(each) for each in members(op)]
    return list(dict.fromkeys(filter(None, names))) or ["copy"]


def _short_name(op: Operation) -> str:
    if op.primitive in (ops.constant, kernel.generic, buffer.launch):
        return ""
    return str(op.attrs.get("by") or op.attrs.get("of") or op.name).partition(".")[2]


def _fingerprints(op: Operation, location: Location) -> Iterator[Hashable]:
    """Keys that stay the same while an op is lowered and fused, by which its fusion group is found."""
    location_id = id(location)
    if op.primitive in (ops.matmul, kernel.matmul, buffer.matmul):
        yield location_id, op.operands[0].shape, op.operands[1].shape
    elif not op.regions:
        yield location_id, op.attrs.get("by") or op.attrs.get("of") or op.primitive
    if "nest" in op.attrs:
        yield location_id, id(op.attrs["body"])


class Numbering:
    """The origins, fusion groups and distinct kernels of a page, which may show several functions."""

    def __init__(self) -> None:
        self.origins: list[Location] = []
        self.codes: list[Hashable] = []
        self.groups = itertools.count()
        self._origin_numbers: dict[int, int] = {}
        self._code_numbers: dict[str, int] = {}

    def origin(self, location: Location) -> int:
        number = self._origin_numbers.setdefault(id(location), len(self.origins))
        if number == len(self.origins):
            self.origins.append(location)
        return number

    def kernel(self, code: Hashable) -> int:
        number = self._code_numbers.setdefault(repr(code), len(self.codes))
        if number == len(self.codes):
            self.codes.append(code)
        return number


class Lineage:
    """Compiles a graph through every stage, and keeps track of its ops."""

    def __init__(self, graph: Graph, boundary: Boundary, target: CpuTarget, numbering: Numbering) -> None:
        self._numbering = numbering
        self._originals: dict[int, Location] = {}  # by the id of a copy
        self.graphs: dict[str, Graph] = {}
        for name, lowered in stages(graph, boundary):
            self.graphs[name] = lowered
            if name == "optimized":
                self.graphs.update(stages(self._with_distinct_locations(lowered), boundary, first=name))
                break
        buffers = self.graphs["buffers"]
        self.linker = Linker(buffers, target, not boundary.sizes_vary)
        self._launched = {
            launch_key(op): (op, [numbering.kernel(call.code) for call in launch.calls])
            for op, launch in self.linker.launches()
        }
        self.groups = {next(numbering.groups): group for group in self._find_groups(buffers, 0, [])}
        self.numbers = {group.op: number for number, group in self.groups.items()}
        self._candidates: dict[Hashable, set[int]] = defaultdict(set)
        for number, group in self.groups.items():
            for each in members(group.op):
                locations = each.location, self._original(each)
                for fingerprint in (
                    id(each.location),
                    *(x for at in locations for x in _fingerprints(each, at)),
                ):
                    self._candidates[fingerprint].add(number)

    def _with_distinct_locations(self, graph: Graph) -> Graph:
        """A copy with a `Location` object for each op, since one call's ops may end in several groups."""
        renamed, copies = {x: x for x in graph.inputs}, []
        for op in graph.ops:
            copy = op.copy(tuple([renamed[x] for x in op.operands]))
            copy.attrs = {
                k: self._with_distinct_locations(x) if isinstance(x, Graph) else x
                for k, x in op.attrs.items()
            }
            copy.location = Location(*op.location)
            self._originals[id(copy.location)] = op.location
            renamed.update(zip(op.results, copy.results, strict=True))
            copies.append(copy)
        return graph.with_ops(copies, [renamed[x] for x in graph.outputs])

    def _original(self, op: Operation) -> Location:
        return self._originals.get(id(op.location), op.location)

    def _find_groups(self, graph: Graph, depth: int, outer_kernels: list[int]) -> Iterator[FusionGroup]:
        for op in graph.ops:
            if is_control(op) or op.primitive in (buffer.launch, buffer.matmul, buffer.procedure):
                launched, own = self._launched.get(launch_key(op), (None, []))
                kernels = own if launched is op else [*outer_kernels, *own]
                yield FusionGroup(op, depth, kernels, is_inlined=not own)
                for region in op.regions if is_control(op) else ():
                    yield from self._find_groups(region, depth + 1, kernels)

    def origin(self, op: Operation) -> int:
        """The number of the call that the op came from."""
        return self._numbering.origin(self._original(op))

    def nested(self) -> Iterator[tuple[int, int]]:
        """The origin of each loop or branch, with that of each op in it."""
        for op in (op for graph in self.graphs.values() for op in ops.all_ops(graph) if is_control(op)):
            inner = (x for region in op.regions for x in ops.all_ops(region) if x.location != UNKNOWN)
            yield from ((self.origin(op), self.origin(x)) for x in inner)

    def group(self, op: Operation) -> int:
        """The one group that does this op's work, or ANY_GROUP if none does or several might."""
        if op in self.numbers:
            return self.numbers[op]
        fingerprints = id(op.location), *_fingerprints(op, op.location)
        found = [
            self._candidates[fingerprint] for fingerprint in fingerprints if fingerprint in self._candidates
        ]
        common = set.intersection(*found) if found else set()
        return common.pop() if len(common) == 1 else ANY_GROUP

    def marks(self, op: Operation, group: int) -> list[RowMark]:
        return [(origin, group) for origin in dict.fromkeys(map(self.origin, members(op)))]

    def kernel_marks(self) -> Iterator[tuple[int, list[RowMark]]]:
        """For each launch of a kernel, its number and the marks of the ops that it computes."""
        for number, (op, _, kernels, _) in self.groups.items():
            if len(kernels) == 1:
                yield kernels[0], self.marks(op, number)
            else:  # A matmul and its epilogue.
                yield kernels[0], [(self.origin(op), number)]
                body = dict.fromkeys(map(self.origin, members(op)[1:] or [op]))
                yield kernels[1], [(origin, number) for origin in body]
