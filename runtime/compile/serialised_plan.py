"""A plan as plain data, with names where a `Plan` has addresses.

Linkers make it, and the disk cache holds it.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from agog.runtime.compile.kernels import Kernel, named_kernel
from agog.runtime.native.structs import StepKind

RELEASE_GIL_FROM = 200_000  # nanoseconds of work; a plan with less keeps the GIL while it runs

# The steps that the native core has, in `native/runner.py` and `native/parallel_loops.py`.
COPY, FILL, SUBVIEW, PARALLEL_LOOP = "copy_step", "fill_step", "subview_step", "parallel_loop_step"

# Those in `native/stack.py`, by the name of their op.
STACK_STEPS = {f"buffer.{name}": f"{name}_step" for name in ("push", "pop", "height", "seek")}


class StepData(NamedTuple):
    """One step of a plan.

    Each of its one or two `calls` is the name of a kernel or of a native step, and its parameters. A step
    with no calls runs Python code on its `operands`: the NumPy reference of the op in `fallback`, or else the
    graph's host call with the number `host`. A profile shows the `label`.

    A callback's last operands are the buffers in which the loop or branch around it keeps the Variables that
    it writes. `variables` says which inputs those are.
    """

    label: str
    calls: list[tuple[str, list[int]]]
    tasks: int = 1
    kind: int = StepKind.SERIAL
    host: int = 0
    operands: Sequence[ResultData] = ()
    launched: str = ""  # the name of the kernel, if the call is a launch on a GPU
    fallback: tuple[str, dict[str, Any]] | None = None  # the op's name and attributes
    stages: int = 1
    variables: Sequence[int] = ()


class ResultData(NamedTuple):
    """A tensor that a plan hands to Python. See `native.structs.Result`."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    owner: int
    slot: int
    offset: int


class Check(NamedTuple):
    """The source line of an `ag.check_index`, and its attributes that say what it raises."""

    message: str
    file: str
    line: int
    is_value: bool
    raises: str
    size: int = 0  # what the message has in place of "{size}"


@dataclass
class SerialisedPlan:
    """The fields mean what those of `native.structs.Plan` do.

    The first of the `checks` has the error code 1.
    """

    input_count: int
    slot_count: int = 0
    reuses_inputs: bool = False  # whether it may update the buffer of a tensor or a Variable in place
    allocations: list[tuple[int, int, bool]] = field(default_factory=list)  # size, donor, is on the device
    steps: list[StepData] = field(default_factory=list)
    inner_steps: list[StepData] = field(default_factory=list)
    results: list[ResultData] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    commits: list[tuple[int, int, int]] = field(default_factory=list)
    first_update: int | None = None
    nanoseconds: float = 0  # a rough estimate, for one core
    needs_scratch: bool = False
    has_loops: bool = False
    has_regions: bool = False  # loops or branches
    sources: list[Any] = field(default_factory=list)  # of a staged function: each a `_Source`, or its JSON
    kernels: dict[str, Kernel] = field(default_factory=dict)

    def for_sizes(self, substitute: Callable[[Any], Any]) -> SerialisedPlan:
        """The plan with ints for its symbolic sizes. Those of the `sources` can wait for a profile."""
        return replace(self, **{name: substitute(x) for name, x in vars(self).items() if name != "sources"})

    def to_bytes(self) -> bytes:
        """One line of JSON, then the object code of each kernel."""
        codes = {name: kernel.code for name, kernel in self.kernels.items()}
        fields = {**vars(self), "kernels": {name: len(code) for name, code in codes.items()}}
        return b"".join([json.dumps(fields).encode(), b"\n", *codes.values()])

    @classmethod
    def from_bytes(cls, data: bytes) -> SerialisedPlan:
        line, _, codes = data.partition(b"\n")
        fields, start = json.loads(line), 0
        for name, size in fields["kernels"].items():
            fields["kernels"][name] = named_kernel(name, codes[start : start + size].__bytes__)
            start += size
        for table in "steps", "inner_steps":
            steps = (StepData(*step) for step in fields[table])
            fields[table] = [x._replace(operands=[ResultData(*each) for each in x.operands]) for x in steps]
        fields["results"] = [ResultData(*result) for result in fields["results"]]
        fields["checks"] = [Check(*check) for check in fields["checks"]]
        return cls(**fields)
