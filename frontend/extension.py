"""`ag.extend`: lets users add ops and rewrite rules. Both are written with ordinary ops on traced tensors.

A new op is an `ops.Composite`, which the `expand` pass replaces by its traced body. A rule is wrapped as a
pass from graph to graph.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from agog.frontend.dispatch.op import Op
from agog.frontend.dispatch.statics import static_key
from agog.frontend.errors import TraceError
from agog.frontend.gradients.custom import custom_gradient
from agog.frontend.ops.creation import asarray
from agog.frontend.ops.promotion import as_value, common_dtype
from agog.frontend.staging.signature import TensorSpec
from agog.frontend.tensor import Array, ArrayLike, Tensor
from agog.frontend.tracing import Trace, symbol_of, traced
from agog.ir import Graph, Operation, TensorType, Value, ops
from agog.ir.attributes import PLAIN
from agog.ir.errors import IRError
from agog.ir.graph import PRIMITIVES, cursor
from agog.ir.primitive import Kind
from agog.passes.analysis.effects import is_observable
from agog.passes.optimize.inline import inline, inline_calls
from agog.passes.rewriting import everywhere
from agog.runtime.bounded import Bounded
from agog.runtime.context import UNSEEN, context
from agog.runtime.devices.device import ANYWHERE
from agog.runtime.locations import user_location
from agog.runtime.python import version as python_version

_NAME = re.compile(r"(?!(ag|kernel|buffer|agog)\.)[A-Za-z_]\w*(\.\w+)+", re.ASCII)


def primitive(
    name: str,
    *,
    type_rule: Callable[..., TensorSpec] | None = None,
    derivative: Callable[..., Any] | None = None,
) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Make the decorated function `body(*tensors, **attributes)` a new op of the IR.

    The compiler replaces the op by its body, so it fuses like any other op and works with every transform.
    The op's attributes are the body's keyword-only parameters. The body must return one tensor, and may use
    only its operands.

    Args:
        name: The op's name in the IR, as "dialect.op". The dialect cannot be one of agog's.
        type_rule: `type_rule(*specs, **attributes)` returns the `TensorSpec` of the result, or raises. By
            default the type is inferred from the body.
        derivative: `derivative(gradient, result, *tensors, **attributes)` returns a gradient, or None, for
            each tensor. By default the body is differentiated.

    Example:
        >>> @ag.extend.primitive("example.scale")
        ... def scale(x, *, by):
        ...     return x * by
        >>> scale(ag.asarray([1.0, 2.0]), by=3)
        Tensor([3., 6.], dtype=float32)
    """
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ValueError(
            f"an op's name is like 'mine.softplus', in a dialect other than agog's; {name!r} is not"
        )

    def decorate(body: Callable[..., Tensor]) -> Callable[..., Tensor]:
        definition = _Definition(name, body, type_rule, derivative)
        record = ops.Composite(name, Kind.OTHER, definition.infer, body=definition.graph)
        signature = python_version.signature(body)

        def emit(operands: Sequence[ArrayLike], **attrs: Any) -> Tensor:
            dtype = common_dtype(*operands)  # for Python numbers
            values = [as_value(x, None if isinstance(x, Array) else dtype) for x in operands]
            definition.infer(*(x.type for x in values), **attrs)  # Emitting would wrap its errors.
            return traced(record(*values, **attrs))

        keywords = [each.name for each in signature.parameters.values() if each.kind is each.KEYWORD_ONLY]
        op = Op(emit, name, keywords=keywords)

        @functools.wraps(body)
        def call(*args: Any, **kwargs: Any) -> Tensor:
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{name}{signature}: {error} (at {user_location()})") from None
            bound.apply_defaults()
            attrs = {key: _attribute(name, key, x) for key, x in bound.kwargs.items()}
            result: Tensor = op([_operand(x) for x in bound.args], **attrs)
            return result

        return call

    return decorate


def _operand(x: Any) -> Any:
    return x if isinstance(x, Array | int | float | complex) else asarray(x, device=ANYWHERE)


def _in_python(x: Any) -> Any:
    """`x` with lists as tuples and NumPy scalars as Python numbers, so that IR text can hold it."""
    if isinstance(x, list | tuple):
        return tuple(map(_in_python, x))
    return x.item() if isinstance(x, np.generic) else x


def _attribute(name: str, key: str, x: Any) -> Any:
    try:
        if key in ("type", "nest", "operands"):
            raise IRError("called something else")
        return PLAIN.decode(_in_python(x))
    except IRError as error:
        raise TypeError(f"{name}: the attribute {key} must be {error}. Pass tensors by position") from None


class _Definition:
    """A user's op: traces its body once for each combination of operand types and attributes."""

    def __init__(
        self,
        name: str,
        body: Callable[..., Tensor],
        type_rule: Callable[..., TensorSpec] | None,
        derivative: Callable[..., Any] | None,
    ) -> None:
        self._name, self._body, self._type_rule, self._derivative = name, body, type_rule, derivative
        self._graphs: Bounded[Any, Graph] = Bounded(256)

    def infer(self, *types: TensorType, **attrs: Any) -> TensorType:
        spec = self._type_rule and self._type_rule(*(TensorSpec(x.shape, x.dtype) for x in types), **attrs)
        found = self.graph(*types, **attrs).outputs[0].type
        if self._type_rule and not (isinstance(spec, TensorSpec) and found[:2] == (spec.dtype, spec.shape)):
            raise IRError(f"its body gives {found}, but its type rule {spec}")
        return found

    def graph(self, *types: TensorType, **attrs: Any) -> Graph:
        key = types, static_key(sorted(attrs.items()))
        if (graph := self._graphs.get(key)) is None:
            with context.scope(UNSEEN), Trace(self._name, is_closed=True) as trace:
                result = self._evaluate(list(map(trace.argument, types)), attrs)
                trace.graph.outputs = [trace.value_of(result)]
            if trace.captures() or is_observable(trace.graph):
                raise TraceError(
                    f"the body of {self._name} may use only its operands: it can close over no tensor, "
                    "array or Variable, nor draw from the global stream or call the host"
                )
            graph = self._graphs[key] = inline_calls(trace.graph)
        return graph

    def _evaluate(self, operands: Sequence[Tensor], attrs: dict[str, Any]) -> Tensor:
        def forward(*operands: Tensor) -> Tensor:
            if not isinstance(result := self._body(*operands, **attrs), Tensor):
                raise TypeError(f"the body must return one tensor, not {type(result).__name__}")
            return result

        if (derivative := self._derivative) is None:
            return forward(*operands)

        def with_rule(*operands: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
            result = forward(*operands)
            return result, lambda gradient: derivative(gradient, result, *operands, **attrs)

        with_rule.__name__ = self._name
        result: Tensor = custom_gradient(with_rule)(*operands)
        return result


class Match(NamedTuple):
    """An operation that `made_by` found.

    Attributes:
        name: The op's name in the IR, such as "ag.add".
        operands: Its operands, as traced tensors.
        attrs: Its attributes, by name.

    Example:
        >>> @ag.function
        ... def f(x):
        ...     match = ag.extend.made_by(x + x, "ag.add")
        ...     print(match.name, len(match.operands), match.attrs)
        >>> _ = f.trace(ag.TensorSpec([2]))
        ag.add 2 {}
    """

    name: str
    operands: tuple[Tensor, ...]
    attrs: dict[str, Any]


def _match(op: Operation) -> Match:
    return Match(op.name, tuple(map(traced, op.operands)), dict(op.attrs))


def _value(x: Tensor) -> Value:
    if not isinstance(x, Array) or (symbol := symbol_of(x)) is None:
        raise TypeError("needs a traced tensor, such as an operand that a rewrite was given")
    return symbol.value


def made_by(x: Tensor, name: str) -> Match | None:
    """In a rewrite, return the operation that computed `x` if it is an op of this name, or else None.

    Example:
        >>> @ag.extend.rewrite("ag.log")
        ... def cancel_exp(x):
        ...     inner = ag.extend.made_by(x, "ag.exp")
        ...     return inner.operands[0] if inner else None
        >>> f = ag.function(lambda x: ag.log(ag.exp(x)), passes=[cancel_exp])
        >>> "ag.exp" in f.trace(ag.TensorSpec([2])).ir()
        False
    """
    op = _value(x).op
    return _match(op) if op is not None and op.primitive is _known(name) else None


def constant_value(x: Tensor) -> float | None:
    """In a rewrite, return the number in every element of `x` if it is a constant, or else None.

    Example:
        >>> @ag.extend.rewrite("ag.multiply")
        ... def double_by_adding(x, y):
        ...     return x + x if ag.extend.constant_value(y) == 2 else None
        >>> f = ag.function(lambda x: x * 2, passes=[double_by_adding])
        >>> "ag.add" in f.trace(ag.TensorSpec([2])).ir()
        True
    """
    number: float | None = ops.constant_value(_value(x))
    return number


def _known(name: str) -> object:
    if name not in PRIMITIVES:
        raise ValueError(f"there is no op {name!r}. Names are as in the IR's text, such as 'ag.add'")
    return PRIMITIVES[name]


def rewrite(*names: str) -> Callable[[Callable[..., Any]], Callable[[Graph], Graph]]:
    """Turn the decorated function `rule(*operands, **attributes)` into a pass.

    The pass calls the rule for each operation that has one of these names, with operands that are already
    rewritten. The rule returns a tensor of the same type to replace the result, or None to keep it. Give the
    pass to `ag.function(passes=...)` or `agog.passes.run`.

    Args:
        *names: Names of ops as the IR's text shows them. Each must have one result, no region and no effect.

    Example:
        >>> @ag.extend.rewrite("ag.exp")
        ... def linearize(x):
        ...     return 1 + x
        >>> ag.function(ag.exp, passes=[linearize])(ag.asarray([0.0, 0.5]))
        Tensor([1. , 1.5], dtype=float32)
    """
    if not names or not all(isinstance(name, str) and _known(name) for name in names):
        raise TypeError("rewrite takes the names of ops: write @rewrite('ag.add')")

    def decorate(rule: Callable[..., Any]) -> Callable[[Graph], Graph]:
        def visit(op: Operation, operands: Sequence[Value]) -> Sequence[Value] | None:
            return _offer(rule, op, operands) if op.name in names else None

        def apply(graph: Graph) -> Graph:
            with Graph(graph.name, graph.inputs) as result:
                result.outputs = inline(graph, graph.inputs, visit=visit)
            return result

        run = functools.wraps(rule, assigned=("__module__", "__name__", "__doc__"))(everywhere(apply))
        del run.__wrapped__
        return run

    return decorate


def _offer(rule: Callable[..., Any], op: Operation, operands: Sequence[Value]) -> Sequence[Value] | None:
    """Trace the rule on one operation. If it replaces the result, emit its ops and return the new value."""
    name = getattr(rule, "__name__", "a rewrite")
    if op.has_effect or len(op.results) != 1 or op.regions:
        raise IRError(f"{name} cannot rewrite {op.name}: only an op with one result, no region and no effect")
    with context.scope(UNSEEN), Trace(name, is_closed=True) as trace:
        new = rule(*map(traced, operands), **{key: x for key, x in op.attrs.items() if key != "type"})
        if new is None:
            return None
        if not isinstance(new, Array) or new._spec.type != op.result.type:
            found = new._spec.type if isinstance(new, Array) else f"a {type(new).__name__}"
            raise IRError(
                f"{op.location}: {name} returned {found} for {op.name}, which gives {op.result.type}"
            )
        value = trace.value_of(new)
    if trace.sources:
        raise TraceError(f"{name} may use only its operands: it can close over no tensor, array or Variable")
    for each in trace.graph.ops:
        each.location = op.location._replace(name=each.location.name)
        cursor.append(each)
    return [value]
