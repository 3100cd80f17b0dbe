"""`Primitive`, the record that defines an op.

A record holds all that is independent of the target: the type rule, the attributes, a NumPy reference, the
derivative (VJP) and batching rules, and traits. Passes that treat a class of ops alike ask for a `Kind` or a
trait. A target's code for the op is in `agog.backend`.
"""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, TypeAlias, dataclass_transform

from agog.ir.attributes import Attribute
from agog.ir.errors import IRError
from agog.ir.graph import PRIMITIVES, Operation, Value, cursor
from agog.ir.types import TensorType


class Kind(enum.Enum):
    """The broad class of an op, which decides how it is lowered."""

    SOURCE = enum.auto()  # made from attributes alone
    ELEMENTWISE = enum.auto()
    VIEW = enum.auto()  # moves no data
    REDUCTION = enum.auto()
    CONTROL = enum.auto()  # runs regions
    OTHER = enum.auto()


# The VJP for one operand: `(operation, operand's index, result's gradient)` gives that operand's gradient.
Derivative: TypeAlias = Callable[[Operation, int, Value], Value | None]

# The VJP of an op with several results: `(operation, *gradients)`, with None for a result that has no
# gradient, gives the gradient of the first operand.
Pullback: TypeAlias = Callable[..., Value | None]

# The rule for `vmap`: `(operation, batch size, *operands)` gives the results, batch axis first. At least one
# operand has the batch axis, also first. The others are as they were.
Batching: TypeAlias = Callable[..., Value | Sequence[Value]]


@dataclass_transform(eq_default=False)
class _Record:
    """A base for immutable classes whose annotations are their fields, as with a frozen dataclass.

    A dataclass compiles methods for each subclass, which for op records cost a twentieth of `import agog`.
    """

    _fields: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        """`kw_only` is for type checkers, which need it where a required field follows one with a default."""
        cls._fields = cls._fields | inspect.get_annotations(cls)

    def __init__(self, *values: Any, **named: Any) -> None:
        given = dict(zip(self._fields, values, strict=False), **named)
        missing = [name for name in self._fields if name not in given and not hasattr(self, name)]
        if missing or len(given.keys() & self._fields) != len(values) + len(named):
            raise TypeError(f"{type(self).__name__} has the fields {list(self._fields)}, not {list(given)}")
        vars(self).update({name: given.get(name, getattr(type(self), name, None)) for name in self._fields})
        self.__post_init__()

    def __post_init__(self) -> None:
        pass

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")


class Primitive(_Record):
    """Calling a primitive checks the operands' types and appends an operation to the current graph."""

    name: str
    kind: Kind
    infer: Callable[..., TensorType | list[TensorType]]  # (*operand types, **attrs); raises IRError
    reference: Callable[..., Any] | None = None  # (*arrays, **attrs), in NumPy
    derivative: Derivative | None = None
    is_exact: bool = False  # every backend gives the reference's bits, so it may be folded
    has_effect: bool = False  # It is never dropped, and keeps its order among the other effects.
    is_linear: bool = False  # jointly in its float operands, so its JVP is the op itself
    multiplies_complex: bool = False  # Its rule multiplies by complex numbers, so gradients are conjugated.
    batching: Batching | None = None  # With none, `vmap` scans over the batch.
    pullback: Pullback | None = None  # in place of `derivative`, for one operand and several results
    attributes: Mapping[str, Attribute] = MappingProxyType({})  # the keywords of `infer`, in order

    # Further traits. A pass that treats some ops alike asks for one of these, and keeps no list of its own.
    is_observable: bool = False  # Running it twice would show. A failed check, though an effect, would not.
    aliases_variable: bool = False  # The result stands for the Variable in operand 0, for gradients too.
    updates_part: bool = False  # The result is operand 0 with some elements replaced, in place if possible.
    reads_part: bool = False  # The result is some elements of operand 0. The other operands say which.
    accepts_halves: bool = False  # Though elementwise, it does no arithmetic, so halves need no upcast.
    is_partwise: bool = False  # On complex numbers it is the same op on the real and the imaginary parts.
    fuses_with_user: bool = False  # Like an elementwise op or a reduction, it can share its user's kernel.
    accepts_any_strides: bool = False  # Its kernel never needs a row-major copy of an operand.
    is_isolated: bool = True  # Its regions use only their own inputs, and no value from around them.
    runs_python: bool = False  # Python code, or a signal handler, may run before it ends.

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return find_primitive, (self.name,)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles of agog 0.1.0 hold all of a record's fields. Only the name still counts."""
        vars(self).update(vars(find_primitive(state["name"])))

    @property
    def has_gradient(self) -> bool:
        return self.derivative is not None or self.pullback is not None

    def attributes_given(self, literals: Mapping[str, Any]) -> Mapping[str, Attribute]:
        """The attributes of an operation whose text has these fields. For most ops they are fixed."""
        return self.attributes

    def result_types(self, operands: Sequence[Value], attrs: dict[str, Any]) -> list[TensorType]:
        """Run the type rule. Its errors gain the op's name and its operands' types."""
        try:
            types = self.infer(*[x.type for x in operands], **attrs)
        except (IRError, TypeError) as error:
            found = ", ".join(str(x.type) for x in operands)
            raise IRError(f"{self.name}({found}): {error}") from None
        return types if isinstance(types, list) else [types]

    def emit(self, *operands: Value, **attrs: Any) -> Operation:
        """Append an operation, with any number of results, to the current graph."""
        op = Operation(self, operands, attrs, self.result_types(operands, attrs), cursor.location)
        cursor.append(op)
        return op

    def __call__(self, *operands: Value | float, **attrs: Any) -> Value:
        """Emit an op that has one result. A Python number takes the type of the last Value."""
        like = next((x.type for x in reversed(operands) if isinstance(x, Value)), None)
        constant = PRIMITIVES["ag.constant"]
        values = [x if isinstance(x, Value) else constant(type=like, value=x) for x in operands]
        return self.emit(*values, **attrs).result


def find_primitive(name: str) -> Primitive:
    """The record that a pickle names."""
    if name not in PRIMITIVES:
        raise IRError(f"there is no op {name}: first import the module that adds it")
    return PRIMITIVES[name]


def each(*rules: Callable[..., Value | None] | None) -> Derivative:
    """A derivative from one rule for each operand: `rule(gradient, result, *operands, **attrs)`."""

    def derivative(op: Operation, index: int, gradient: Value) -> Value | None:
        rule = rules[index]
        return None if rule is None else rule(gradient, op.result, *op.operands, **op.attrs)

    return derivative
