"""`SymbolicProgram`: a program whose graph has symbolic sizes, and so serves calls of many shapes.

The compiler adds guards of its own, on sizes and on strides. So it runs on a copy of the graph with new
symbols, a *variant*, which has one template. A call that fails those guards compiles another variant, and is
not traced again. A GPU, or a trace around the call, gets the graph with the call's own sizes put in.
"""

from __future__ import annotations

import copy
import functools
import math
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from agog.frontend.dispatch.program import MAX_PLANS, Leaf, Program, Remember, spec_for_plan
from agog.frontend.dispatch.weak import Weak
from agog.frontend.tensor import Array, Tensor
from agog.ir import Graph
from agog.ir.sizes import Size, Symbols
from agog.ir.sizes.substitution import Substitution
from agog.ir.types import Shape, dense_strides
from agog.passes import manager
from agog.runtime.bounded import Bounded
from agog.runtime.callee import DispatchEntry
from agog.runtime.compile.planner import make_template
from agog.runtime.compile.templates import Read, Template, bound, unchecked
from agog.runtime.context import context
from agog.runtime.devices.device import Device
from agog.runtime.native.structs import Code
from agog.runtime.plan import Plan
from agog.runtime.storage import Spec

MAX_VARIANTS = 32  # for one choice of inputs to watch


def _value(read: Read, leaves: Sequence[Any], numbers: Sequence[int]) -> Any:
    if read.code is Code.NUMBER:
        return numbers[read.source]
    leaf = leaves[read.source]
    if read.code is Code.SCALAR:
        return leaf.bits
    if not isinstance(leaf, Array | Weak):  # NumPy's, or a TensorSpec
        return leaf.shape[read.word]
    tensor: Any = leaf if isinstance(leaf, Array) else leaf.data
    spec = tensor._spec
    return (*spec.type.shape, *spec.strides)[read.word]


class SymbolicProgram(Program):
    """A program whose sizes are `symbols`. A call gives them values, mostly by the shapes of its inputs.

    Args:
        int_reads: Where to find the symbols that are an op's int arguments, such as the `n` of `ag.zeros(n)`.
        otherwise: Gives the graph for sizes that fail the guards, if such calls may come.

    Attributes:
        numbers: The static ints of the call at hand. `for_numbers` gives a copy that has them.
    """

    symbols: Symbols

    def __init__(
        self,
        graph: Graph,
        *args: Any,
        symbols: Symbols,
        int_reads: Sequence[Read] = (),
        otherwise: Callable[[Substitution], Graph] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(graph, *args, **options)
        self.symbols, self._int_reads, self.numbers = symbols, int_reads, tuple[int, ...]()
        self._otherwise = otherwise
        self._variants: dict[Hashable, list[_Variant]] = {}
        self._fixed: Bounded[Hashable, Program] = Bounded(MAX_PLANS)
        self._can_compile = [not os.environ.get("AGOG_DUMP")]  # A list, which the copies share.

    def for_numbers(self, numbers: Sequence[int]) -> SymbolicProgram:
        twin = copy.copy(self)
        twin.numbers = tuple(numbers)
        return twin

    def _reads_for(self, leaves: Sequence[Any]) -> tuple[list[Read], list[Any]]:
        reads = [*_shape_reads(self.graph.inputs[: len(leaves)]), *self._int_reads]
        return reads, [_value(x, leaves, self.numbers) for x in reads]

    def sizes_for(self, leaves: Sequence[Any]) -> Substitution | None:
        """The sizes of a call, from its first leaves; or None if the graph does not serve that call."""
        return bound(self.symbols, *self._reads_for(leaves))

    def serves(self, leaves: Sequence[Any]) -> bool:
        return self.sizes_for(leaves) is not None

    def fixed(self, leaves: Sequence[Any]) -> Program:
        sizes = unchecked(self.symbols, *self._reads_for(leaves))
        key = tuple(sizes.values.values())
        if not (is_served := self.serves(leaves)) and self._otherwise is None:
            raise ValueError(f"{self.graph.name} was not traced for the sizes of these arguments")
        if (found := self._fixed.get(key)) is None:
            graph = self._otherwise(sizes) if self._otherwise and not is_served else sizes.apply(self.graph)
            found = self.with_graph(graph)
            if Size not in map(type, key):
                self._fixed[key] = found
        return found

    def _call(self, leaves: Sequence[Leaf], device: Device, remember: Remember) -> Sequence[Tensor] | None:
        specs = list(map(spec_for_plan, leaves))
        is_here = all(x is None or (x.device and x.device.hardware is device.hardware) for x in specs)
        if context.trace is None and device.hardware.is_host and is_here and self._can_compile[0]:
            key = self._watched(leaves, context.tapes), device, *(x and (x.loan,) for x in specs)
            variant = self._variant(key, leaves, device)
            if variant and not (variant.is_due_own_plan() and remember is not None):
                return variant._call(leaves, device, remember and functools.partial(variant.offer, remember))
        return self.fixed(leaves)._call(leaves, device, remember)

    def _variant(self, key: Hashable, leaves: Sequence[Leaf], device: Device) -> _Variant | None:
        for variant in self._variants.get(key, ()):
            if (found := variant.bound_to(leaves, self.numbers)) is not None:
                return found
        if (sizes := self.sizes_for(leaves)) is None:
            return None
        try:
            variant = _Variant(self, sizes, leaves, device)
        except MemoryError:
            return None
        except (TypeError, ValueError, ArithmeticError, LookupError):
            if manager.always_verify:  # The tests want to know of a pass that fails on symbols.
                raise
            self._can_compile[0] = False  # The plan for these very sizes may compile, or will say why not.
            return None
        self._variants[key] = [variant, *self._variants.get(key, ())][:MAX_VARIANTS]
        return variant.bound_to(leaves, self.numbers)


def _shape_reads(inputs: Sequence[Any]) -> list[Read]:
    return [Read(Code.LAYOUT, at, *pair) for at, x in enumerate(inputs) for pair in enumerate(x.shape)]


def _strides(shape: Shape, spec: Spec, symbols: Symbols) -> Shape:
    """The strides of a call's input, in terms of its symbolic shape.

    A stride that spans another axis becomes that axis's size times its stride. Any other above 2 becomes a
    new symbol. A trace depends on the strides of a NumPy array, so those stay as they are.
    """
    example, strides = spec.shape, spec.strides
    if strides == dense_strides(example):
        return dense_strides(shape)
    if spec.loan:
        return strides
    found, spans = list[Any](strides), dict[int, Any]()
    for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis])):
        step = abs(strides[axis])
        if step in spans:
            found[axis] = -spans[step] if strides[axis] < 0 else spans[step]
        elif step > 2:
            found[axis] = symbols.new(strides[axis], -math.inf)
            found[axis].is_at_most(2 if strides[axis] > 0 else -3)  # for the guard
        spans[step * example[axis]] = abs(found[axis]) * shape[axis]
    return tuple(found)


class _Variant(Program):
    """The program for one choice of layouts and of inputs to watch, and for a range of sizes."""

    # `bound_to` sets these, on a copy for one call.
    _sizes: Substitution
    _numbers: Sequence[int]
    _key: Hashable

    def __init__(
        self, source: SymbolicProgram, sizes: Substitution, leaves: Sequence[Leaf], device: Device
    ) -> None:
        self._symbols = symbols = Symbols()
        symbols.has_equations = source.symbols.has_equations
        old = source.symbols.sizes
        renamed = Substitution(
            source.symbols, {at: symbols.new(x, old[at].low) for at, x in sizes.values.items()}
        )
        renamed.passes_guards()  # This copies the guards to the new symbols.
        vars(self).update(vars(source.with_graph(renamed.apply(source.graph))), symbols=symbols)
        self._reads = [*_shape_reads(self.graph.inputs), *renamed.apply(list(source._int_reads))]
        specs, strides = list(map(spec_for_plan, leaves)), list[Shape]()
        for at, (x, spec) in enumerate(zip(self.graph.inputs, specs, strict=True)):
            strides.append(() if spec is None else _strides(x.shape, spec, symbols))
            self._reads += [Read(Code.LAYOUT, at, *pair) for pair in enumerate(strides[-1], len(x.shape))]
        taped = self._taped(leaves, context.tapes) if context.tapes else None
        graph, boundary, saved = self._to_compile(taped, specs, tuple(strides), device)
        self._template: Template = make_template(
            graph, boundary, device, self.is_staged, saved, symbols, self._reads
        )
        self._instances: Bounded[Hashable, Plan] = Bounded(MAX_PLANS)

    def bound_to(self, leaves: Sequence[Leaf], numbers: Sequence[int]) -> _Variant | None:
        """A copy for one call, or None if the template does not serve that call."""
        values = [_value(x, leaves, numbers) for x in self._reads]
        if (sizes := bound(self._symbols, self._reads, values)) is None:
            return None
        twin = copy.copy(self)
        twin._sizes, twin._numbers = sizes, numbers
        twin._key = tuple(
            [x for x, read in zip(values, self._reads, strict=True) if read.code is not Code.SCALAR]
        )
        return twin

    def is_due_own_plan(self) -> bool:
        """Whether it has a loop and these sizes have come before. A loop gains from constant sizes."""
        return self._template.has_loops and self._key in self._instances

    def _plan(self, *_: Any) -> Plan:
        if (plan := self._instances.get(self._key)) is None:
            plan = self._instances[self._key] = self._template.instance(self._sizes)
        return plan

    def offer(self, remember: Any, entry: DispatchEntry) -> None:
        """Give the fast path the template with the entry, so that it can serve other sizes."""
        entry.template, entry.numbers = self._template, self._numbers
        entry.is_provisional = self._template.has_loops
        remember(entry)
