"""Ops that do no arithmetic: writes to Variables, calls to Python, custom gradients, and users' own ops."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from agog.ir import attributes as attr
from agog.ir.errors import require
from agog.ir.graph import Graph, Operation, Value
from agog.ir.primitive import Kind, Primitive, each
from agog.ir.types import TensorType


def _assign_type(variable: TensorType, value: TensorType) -> TensorType:
    require(variable == value, "the value must have the variable's type")
    return value


# (variable, value): writes a Variable. A Variable is an input of the graph, and after each write the result
# stands for it. So a later read sees the new value, but its gradient goes to the Variable and not to the
# value.
assign = Primitive(
    "ag.assign",
    Kind.OTHER,
    _assign_type,
    lambda _, value: value,
    each(lambda g, *_: g, None),
    has_effect=True,
    is_observable=True,
    aliases_variable=True,
)

# (like, value): gives `value`, and sends its gradient to `like`. It is an `ag.assign` without the write, for
# a graph that a backward pass runs again. An op also uses it to take its gradient from another formula.
stand_in = Primitive(
    "ag.stand_in",
    Kind.ELEMENTWISE,
    _assign_type,
    assign.reference,
    assign.derivative,
    aliases_variable=True,
    accepts_halves=True,
)


class Composite(Primitive, kw_only=True):
    """An op that was added with `ag.extend.primitive`. The `expand` pass replaces it by its body."""

    body: Callable[..., Graph]  # (*operand types, **attrs)

    def attributes_given(self, literals: Mapping[str, Any]) -> Mapping[str, attr.Attribute]:
        return dict.fromkeys(literals, attr.PLAIN)


def body_of(op: Operation) -> Graph:
    assert isinstance(op.primitive, Composite)
    return op.primitive.body(*[x.type for x in op.operands], **op.attrs)


@dataclass(frozen=True, eq=False)
class HostFunction:
    """Python code in a graph. `call` gets the operation's location, and then its operands as tensors."""

    name: str
    call: Callable[..., None]
    is_lost: bool = False  # It was read from text, which holds only its name.

    @property
    def is_callback(self) -> bool:
        """Whether it is `ag.debug.callback`, whose function may use Variables that are not its operands."""
        return self.name == "callback"

    def __repr__(self) -> str:
        return json.dumps(self.name)


def _lost(kind: str, name: str) -> Callable[..., NoReturn]:
    """A placeholder for Python code in a parsed graph, where only its name survives. Calling it raises."""
    return lambda *_: attr.refuse(f"the {kind} {name!r} was Python code, which IR text does not hold")


HOST_FUNCTION = attr.Attribute(
    lambda x: HostFunction(attr.STRING.decode(x), _lost("host function", x), is_lost=True)
)

# Gives its operands to a Python function.
host_call = Primitive(
    "ag.host_call",
    Kind.OTHER,
    lambda *operands, function: [],
    lambda *operands, function: (),
    has_effect=True,
    attributes={"function": HOST_FUNCTION},
    is_observable=True,
)


def all_ops(graph: Graph) -> Iterator[Operation]:
    """Every operation of the graph, and of its regions at any depth, in program order."""
    for op in graph.ops:
        yield op
        for region in op.regions:
            yield from all_ops(region)


@dataclass(frozen=True, eq=False)
class CustomRule:
    """A user's gradient rule. It is traced only during the backward pass, when it is known which results have
    gradients.

    `trace(gradients, find)` emits the operands' gradients. The rule may close over values of the graph in
    which it was made. Inlining copies those values, and each copy adds a mapping to `renamings`. `find`
    applies them all, to give the value's present counterpart.

    A rule that `is_linear` in the gradients gives the same Jacobian in forward mode. A user's may not be.
    """

    name: str
    trace: Callable[[Sequence[Value | None], Callable[[Value], Value]], Sequence[Value | None]]
    renamings: tuple[Mapping[Value, Value], ...] = ()
    is_linear: bool = False

    def renamed(self, renaming: Mapping[Value, Value]) -> CustomRule:
        return replace(self, renamings=(*self.renamings, renaming))

    def find(self, value: Value) -> Value:
        for renaming in self.renamings:
            value = renaming.get(value, value)
        return value

    def __repr__(self) -> str:
        return json.dumps(self.name)


_RULE = attr.Attribute(lambda x: CustomRule(attr.STRING.decode(x), _lost("gradient rule of", x)))
_PYTHON_OBJECT = attr.Attribute(lambda _: attr.refuse("a Python object, which IR text does not hold"))


def closure_message(name: str) -> str:
    return (
        f"{name} has a custom gradient but closes over a value that is being differentiated, whose "
        "gradient would be lost. Pass that value as an argument, or wrap it in ag.stop_gradient"
    )


def _custom_type(*operands: TensorType, count: int, arity: int, rule: CustomRule) -> list[TensorType]:
    require(min(count, arity) >= 0 and count + arity <= len(operands), "needs count + arity operands")
    return list(operands[:count])


# Returns its first `count` operands. The `rule` turns their gradients into those of the next `arity`
# operands. The rest are values that the function closed over, for which the rule has no gradient.
custom_gradient = Primitive(
    "ag.custom_gradient",
    Kind.OTHER,
    _custom_type,
    lambda *operands, count, arity, rule: operands[:count],
    attributes={"count": attr.INTEGER, "arity": attr.INTEGER, "rule": _RULE},
)

# A tensor from outside that a custom rule reads. It becomes an input of the backward graph.
external = Primitive(
    "ag.external",
    Kind.OTHER,
    lambda *, type, source: type,
    attributes={"type": attr.RESULT_TYPE, "source": _PYTHON_OBJECT},
)
