"""An eager op's programs for any size. They take over once the op has been traced for several sizes.

Besides the sizes of tensors, these ints can be symbols: static ones, such as the `n` of `ag.zeros(n)` or of
`x[:n]`, and operands, which the body may compare with a size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

from agog.frontend.dispatch.arguments import OpArguments
from agog.frontend.dispatch.weak import Weak
from agog.frontend.sizes.changes import Changes, with_symbols, without_sizes
from agog.frontend.sizes.programs import SymbolicProgram
from agog.frontend.tensor import Array
from agog.ir.sizes import Symbols
from agog.runtime.bounded import Bounded
from agog.runtime.compile.templates import Read
from agog.runtime.native.structs import Code

STATIC_TRACES = 4  # before sizes become symbols. Most programs use an op on no more shapes than this.
MAX_HISTORIES, MAX_PROGRAMS = 256, 32


class _History(Changes):
    """The calls that differ only in their sizes and static ints, and the programs `found` for them."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[Any] = []  # of `op.Specialization`


class AnySize:
    """The symbolic programs of one op."""

    def __init__(self) -> None:
        self._histories: Bounded[Hashable, _History] = Bounded(MAX_HISTORIES)

    def find(self, arguments: OpArguments, trace: Callable[..., Any]) -> Any:
        """The `Specialization` for a call, or None if it needs one of its own. `trace` is `Op._trace`."""
        key = without_sizes(arguments.key_without_numbers)
        if (history := self._histories.get(key)) is None:
            history = self._histories[key] = _History()
        for each in history.found:
            if (found := _bound(each, arguments)) is not None:
                return found
        sizes = [*(size for x in arguments.leaves for size in _shape(x)), *arguments.numbers]
        history.note(sizes)
        if history.count <= STATIC_TRACES or not history.positions or history.failures > STATIC_TRACES:
            return None
        if (made := _traced(arguments, sizes, history.positions, trace)) is None:
            history.failures += 1
            return None
        history.found = [made, *history.found][:MAX_PROGRAMS]
        return _bound(made, arguments)


def _shape(x: Array | Weak) -> tuple[int, ...]:
    return x._spec.shape if isinstance(x, Array) else x.type.shape


def _bound(found: Any, arguments: OpArguments) -> Any:
    """The specialization for this call, with the limits that its own sizes give; or None."""
    program = found.program.for_numbers(arguments.numbers)
    if (sizes := program.sizes_for(arguments.leaves)) is None:
        return None
    found = found._replace(program=program, limits=sizes.apply(found.limits))
    return found if found.allows(arguments.leaves) else None


def _traced(arguments: OpArguments, sizes: list[int], positions: set[int], trace: Callable[..., Any]) -> Any:
    """Trace the op with symbols at these positions. Returns None if the body fails, or pins them all."""
    symbols, reads = Symbols(), list[Read]()
    given = iter(with_symbols(symbols, sizes, positions))
    varying, leaves = list(symbols.inputs), list[Any]()
    for at, x in enumerate(arguments.leaves):
        shape = tuple([next(given) for _ in _shape(x)])
        if isinstance(x, Array):
            leaves.append(x._spec.type._replace(shape=shape))
            continue
        leaves.append(weak := Weak(x.number, x.data))
        weak.type = x.type._replace(shape=shape)
        if isinstance(x.number, int):
            weak.bits = symbols.new(x.number, -math.inf)
            reads.append(Read(Code.SCALAR, at, 0, weak.bits))
    numbers = list(given)
    reads += [Read(Code.NUMBER, at, 0, x) for at, x in enumerate(numbers)]

    def make(*args: Any, **options: Any) -> SymbolicProgram:
        return SymbolicProgram(*args, symbols=symbols, int_reads=reads, **options)

    try:
        found = symbols.equating_if_needed(lambda: trace(arguments.replaced(leaves, numbers), make))
    except Exception:  # If the call is at fault, its own trace will say so.
        return None
    if all(x.low == x.high for x in varying) and max((x.example for x in varying), default=0) > 2:
        return None
    return found
