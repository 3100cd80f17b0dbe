"""Emits the scalar operations of a loop nest's body, on any target.

This class knows what each kind of node means. A target's subclass knows where operands and parameters lie,
and how it holds several adjacent columns at once: as one LLVM vector on the CPU, and as a list of scalars on
a GPU.
"""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, Protocol, TypeVar

from agog.backend.builder import Value
from agog.backend.nests.spec import BodyNode, LoopCode
from agog.backend.scalar import RULES
from agog.ir import kernel, ops
from agog.ir.dtypes import DType

Lanes = TypeVar("Lanes")  # a node's value in each of the columns that are handled at once


class HasValues(Protocol[Lanes]):
    @property
    def values(self) -> dict[int, Lanes]:
        """The nodes that have been computed at this position in the loops, by number."""


At = TypeVar("At", bound=HasValues)  # type: ignore[type-arg]


class Evaluator(abc.ABC, Generic[At, Lanes]):
    code: LoopCode

    def compute(self, numbers: Iterable[int], *positions: At) -> None:
        """Emit the nodes with these numbers at each position, and record them in its `values`."""
        for number in numbers:
            node = self.code.nodes[number]
            # An indexed operand has no element of its own: `kernel.load` reads it.
            if node.primitive is not None or not self.code.accesses[node.at].coordinates:
                for at in positions:
                    at.values[number] = self._evaluate(node, at)

    def _evaluate(self, node: BodyNode, at: At) -> Lanes:
        match node.primitive:
            case None:
                return self.load(node.at, at)
            case ops.constant:
                return self._constant(node.at, node.dtype)
            case kernel.index:
                return self._index(node.at, at)
            case kernel.load:
                return self._gather(node.operands[0], node.operands[1:], node.at, at)
            case ops.check_index:
                rule: Callable[..., Value] = functools.partial(self._check, node.at, at)
            case _:
                rule = functools.partial(RULES[node.primitive], **dict(node.attrs))
        return self._apply(rule, [at.values[operand] for operand in node.operands])

    def _check(self, first: int, at: At, index: Value) -> Value:
        """Check bounds, and wrap a negative index. The parameters are the least index, size and error
        code."""
        size = self._param(first + 1)
        self._report((index < self._param(first)) | (index >= size), index, first + 2, at)
        return (index < 0).select(index + size, index)

    def _clamp(self, coordinates: Iterable[Value], first: int) -> Iterable[tuple[Value, Value, Value]]:
        """Each computed coordinate, clamped to its axis so that no access strays, with that axis's size and
        stride. Those are pairs of parameters, from number `first` on."""
        for axis, coordinate in enumerate(coordinates):
            size, stride = self._param(first + 2 * axis), self._param(first + 2 * axis + 1)
            yield coordinate.maximum(0).minimum(size - 1), size, stride

    @abc.abstractmethod
    def load(self, access: int, at: At) -> Lanes:
        """The current elements of an operand."""

    @abc.abstractmethod
    def _param(self, number: int) -> Value:
        """One of the body's parameters, as an int64."""

    @abc.abstractmethod
    def _constant(self, param: int, dtype: DType) -> Lanes:
        """The number in the low bytes of a parameter."""

    @abc.abstractmethod
    def _index(self, access: int, at: At) -> Lanes:
        """The current offsets of an access."""

    @abc.abstractmethod
    def _gather(self, access: int, coordinates: Sequence[int], param: int, at: At) -> Lanes:
        """The elements of an operand at the coordinates that these nodes hold. `param` is for `_clamp`."""

    @abc.abstractmethod
    def _apply(self, rule: Callable[..., Value], operands: Sequence[Lanes]) -> Lanes:
        """Apply a scalar rule in each lane."""

    @abc.abstractmethod
    def _report(self, is_outside: Value, index: Value, code_param: int, at: At) -> None:
        """Where `is_outside`, record the index and the error code, unless an error is recorded already."""
