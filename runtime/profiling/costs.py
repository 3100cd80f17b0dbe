"""The figures that a profile reports: of a line, a kernel, a staged function, and a cause of slowness."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from agog.ir.graph import Graph, Location
from agog.passes.memory.calling_convention import Boundary


class Cost(NamedTuple):
    """What one line, module or kernel took, in all the calls of a profile.

    Attributes:
        name: The names of its ops, joined by "+".
        location: The `file`, `line` and `module` of its slowest part.
        runs: How many times it ran. For a line or a module, that is the count of its most frequent kernel.
        seconds: Its time. That of a loop leaves out the kernels that the loop runs.
        backward_seconds: How much of that went to gradients.
        bytes: The size of the tensors that it writes. Each kernel counts once, at its largest.
        parts: For a kernel, the cost of each of the user's ops in it, the slowest first.
        number: For a kernel of a staged function, its position among the ops of the "buffers" stage.
        loop: For a kernel that a loop or branch runs, the `number` of the outermost one.

    Example:
        >>> x = ag.ones(256)
        >>> with ag.profile() as record:
        ...     y = x * x + x
        >>> (line,) = record.costs(by="line")
        >>> sorted(line.name.split("+")), line.runs, line.bytes
        (['add', 'multiply'], 1, 2048)
    """

    name: str
    location: Location
    runs: int
    seconds: float
    backward_seconds: float
    bytes: int
    parts: Sequence[Cost] = ()
    number: int | None = None
    loop: int | None = None


class Cause(NamedTuple):
    """A reason for slowness that the program's author can mend.

    Attributes:
        kind: "retrace", "unrolled loop", "copy in a loop" or "python step".
        function: The name of the staged function.
        location: The line to look at.
        problem: A sentence on what happened.
        cure: A sentence on what to do.
        times: How many retraces, steps of the loop, copies or entries into Python there were.
        seconds: The running time that went to it. It is 0 for the first two kinds, which cost compile time.

    Example:
        >>> f = ag.function(lambda x: x + 1)
        >>> with ag.profile() as record:
        ...     _ = f(ag.ones(2)), f(ag.ones((2, 2)))
        >>> [cause.kind for cause in record.causes]
        ['retrace']
    """

    kind: Literal["retrace", "unrolled loop", "copy in a loop", "python step"]
    function: str
    location: Location
    problem: str
    cure: str
    times: int = 1
    seconds: float = 0.0


class ProfiledFunction(NamedTuple):
    """The calls of one compiled form of a staged function, or of its backward pass.

    Attributes:
        name: The function's name, with the name scopes around its calls.
        device: The name of the device that it ran on.
        location: The line of its first call.
        graph: The graph that was compiled. Its sizes may be symbolic.
        boundary: The layouts of its inputs, which the compiler also needs.
        calls: How many times it ran.
        seconds: The time of those calls.
        kernels: A `Cost` for each kernel that ran, the slowest first.
        lines: A `Cost` for each of its lines, the slowest first.
        causes: What could be mended in it.

    Example:
        >>> f, x = ag.function(lambda x: ag.exp(x) + 1), ag.ones(2)
        >>> with ag.profile() as record:
        ...     y = f(x)
        >>> (function,) = record.functions
        >>> function.calls, [kernel.name for kernel in function.kernels]
        (1, ['exp+add'])
    """

    name: str
    device: str
    location: Location
    graph: Graph
    boundary: Boundary
    calls: int
    seconds: float
    kernels: Sequence[Cost]
    lines: Sequence[Cost]
    causes: Sequence[Cause]


Cause.__module__ = Cost.__module__ = ProfiledFunction.__module__ = "agog.types"  # for pickles
