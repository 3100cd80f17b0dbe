"""The record that defines an op. Passes ask it for kinds and traits, never for names."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from agog.ir.attributes import Attribute
from agog.ir.errors import IRError
from agog.ir.graph import PRIMITIVES, Operation, Value, cursor
from agog.ir.types import TensorType


class Kind(enum.Enum):
    SOURCE = enum.auto()  # made from attributes alone
    ELEMENTWISE = enum.auto()
    VIEW = enum.auto()  # moves no data
    REDUCTION = enum.auto()
    CONTROL = enum.auto()  # runs regions
    OTHER = enum.auto()


# Given an operation, the number of an operand and the gradient of the result: that operand's gradient.
Derivative: TypeAlias = Callable[[Operation, int, Value], Value | None]

# Given an operation, and for each result its gradient or None: the gradient of the first operand.
Pullback: TypeAlias = Callable[..., Value | None]

# Given an operation, a batch's size, and operands of which some have that as an extra first axis: the result
# or results, with such an axis.
Batching: TypeAlias = Callable[..., Value | Sequence[Value]]


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    """Calling a primitive checks the operands' types and appends an operation to the current graph."""

    name: str
    kind: Kind
    infer: Callable[..., TensorType | list[TensorType]]  # (*operand types, **attrs); raises IRError
    reference: Callable[..., Any] | None = None  # (*arrays, **attrs), in NumPy
    derivative: Derivative | None = None
    is_exact: bool = False  # every backend gives the reference's bits, so it may be folded
    has_effect: bool = False
    is_linear: bool = False  # in all its float operands together
    multiplies_complex: bool = False  # Its rule multiplies by complex numbers, so gradients are conjugated.
    batching: Batching | None = None  # With none, it runs once for each of the batch.
    pullback: Pullback | None = None  # in place of `derivative`, for one operand and several results
    attributes: Mapping[str, Attribute] = field(default_factory=dict)  # the keywords of `infer`, in order

    # Further traits. A pass that treats some ops alike asks for one of these, and keeps no list of its own.
    is_observable: bool = False  # Running it twice would show. A failed check, though an effect, would not.
    aliases_variable: bool = (
        False  # The result stands for the Variable in operand 0, which gets its gradient.
    )
    updates_part: bool = (
        False  # The result is operand 0 with some elements replaced, and can reuse its buffer.
    )
    reads_part: bool = False  # The result is some elements of operand 0. The other operands say which.
    accepts_halves: bool = False  # Though elementwise, it does no arithmetic, so halves need no upcast.
    is_partwise: bool = False  # On complex numbers it is the same op on the real and the imaginary parts.
    fuses_with_user: bool = False  # Like an elementwise op or a reduction, it can share its user's kernel.
    accepts_any_strides: bool = False  # Its kernel never needs a row-major copy of an operand.
    runs_python: bool = False  # Python code, or a signal handler, may run before it ends.

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self

    def __repr__(self) -> str:
        return self.name

    @property
    def has_gradient(self) -> bool:
        return self.derivative is not None or self.pullback is not None

    def attributes_given(self, literals: Mapping[str, Any]) -> Mapping[str, Attribute]:
        """The attributes of an operation whose text has these fields. For most ops they are fixed."""
        return self.attributes

    def result_types(self, operands: Sequence[Value], attrs: dict[str, Any]) -> list[TensorType]:
        try:
            types = self.infer(*[x.type for x in operands], **attrs)
        except (IRError, TypeError) as error:
            found = ", ".join(str(x.type) for x in operands)
            raise IRError(f"{self.name}({found}): {error}") from None
        return types if isinstance(types, list) else [types]

    def emit(self, *operands: Value, **attrs: Any) -> Operation:
        op = Operation(self, operands, attrs, self.result_types(operands, attrs), cursor.location)
        cursor.append(op)
        return op

    def __call__(self, *operands: Value | float, **attrs: Any) -> Value:
        """Emit an op that has one result. A Python number takes the type of the last Value."""
        like = next((x.type for x in reversed(operands) if isinstance(x, Value)), None)
        constant = PRIMITIVES["ag.constant"]
        values = [x if isinstance(x, Value) else constant(type=like, value=x) for x in operands]
        return self.emit(*values, **attrs).result


def each(*rules: Callable[..., Value] | None) -> Derivative:
    """A derivative from one rule for each operand: `rule(gradient, result, *operands, **attrs)`."""

    def derivative(op: Operation, index: int, gradient: Value) -> Value | None:
        rule = rules[index]
        return None if rule is None else rule(gradient, op.result, *op.operands, **op.attrs)

    return derivative
