"""`Op`: a staged function whose body the library supplies. Every eager op is one.

The body runs on traced tensors, once for each combination of operand types and static arguments:

    @op
    def scale(x: ArrayLike, by: int) -> Tensor:
        return traced(as_value(x)) * by

A call goes to the native fast path first. `Op._miss` runs when that has no entry, and whenever a trace, a
callback or another scope needs Python.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, cast

from agog.frontend.debugging.interception import Interceptor
from agog.frontend.dispatch.arguments import OpArguments, is_operand
from agog.frontend.dispatch.host_numbers import pinned, with_numbers
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.numpy_hooks import on_a_float
from agog.frontend.dispatch.padded import Padded, from_parts, has_extents, outlines_of, parts_of
from agog.frontend.dispatch.program import Program, as_tuple
from agog.frontend.dispatch.weak import Weak, require_within
from agog.frontend.ops.promotion import REALS_ONLY, kind_order
from agog.frontend.spellings.hooks import advised
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import Trace
from agog.ir.dtypes import i64
from agog.ir.errors import IRError
from agog.ir.types import MAX_RANK
from agog.passes.optimize.upcast import upcast_op_body
from agog.runtime.bounded import Bounded
from agog.runtime.callee import MAX_ENTRIES, Callee, DispatchEntry
from agog.runtime.context import context
from agog.runtime.locations import user_location
from agog.runtime.native.structs import Role
from agog.runtime.python.stepping import at_full_speed

if TYPE_CHECKING:
    from agog.frontend.sizes.eager import AnySize

F = TypeVar("F", bound=Callable[..., Any])

MAX_SPECIALIZATIONS = 64  # for one key

_ROLES = {"ArrayLike": Role.OPERAND, "Index": Role.INDEX, "Sequence[ArrayLike]": Role.TREE}

_USUAL_OPERANDS = {Tensor, float, int}

BAD_INPUT = TypeError, ValueError, IndexError, ArithmeticError, MemoryError


def located(error: Exception, name: str) -> Exception:
    """The error, with the op's name and the user's line added to its message unless it has a location."""
    if len(error.args) != 1 or "(at " in str(error):
        return error
    return type(error)(f"{name}: {advised(error, name)} (at {user_location()})").with_traceback(
        error.__traceback__
    )


def write_out(result: Any, out: Any, name: str) -> Any:
    """What `out=` does for the op with this name: `out[...] = result`. Returns `out`, if there is one."""
    out = out[0] if type(out) is tuple and len(out) == 1 else out
    if out is None:
        return result
    if not isinstance(result, Tensor | Padded):
        problem = "only an op with one result takes `out`"
    elif not isinstance(out, Array | Padded):
        problem = f"`out` must be a tensor or a Variable, not {type(out).__name__}. Otherwise use the result"
    elif kind_order(result.dtype) > kind_order(out.dtype):
        problem = f"cannot store {result.dtype} in an `out` of {out.dtype}: cast the result with ag.astype"
    else:
        out[...] = cast(Tensor, result)
        return out
    raise located(TypeError(problem), name)


def _as_list(*results: Tensor) -> list[Tensor]:
    return list(results)


def _rebuilder(results: Any) -> Callable[..., Any]:
    """The function that packs a program's outputs as the body packed these results."""
    if results is None:
        return tuple  # It is written in C, so a write to a Variable runs no Python.
    if hasattr(results, "_fields"):
        return type(results)
    return _as_list if isinstance(results, list) else as_tuple


def _padded_rebuilder(results: Sequence[Any], rebuild: Callable[..., Any] | None) -> Callable[..., Any]:
    """As `rebuild`, from the parts of results that may be `Padded`."""
    outlines, join = outlines_of(results), rebuild or (lambda only: only)
    return lambda *parts: join(*from_parts(outlines, parts))


def _views_of_first(count: int, arguments: OpArguments) -> list[tuple[int, int]]:
    return [(result, 0) for result in range(count)] if not isinstance(arguments.leaves[0], Weak) else []


class Specialization(NamedTuple):
    """A traced program, and the values of its Python number operands for which it is valid.

    Each of the `limits` is the index of a `Weak` leaf, and the least and greatest `bits` that it may have.
    """

    program: Program
    limits: list[tuple[int, int, int]]
    held: list[object]  # kept alive because the key has their ids

    def allows(self, leaves: Sequence[Any]) -> bool:
        return all(low <= leaves[number].bits <= high for number, low, high in self.limits)


class Op(Callee):
    """A callable that traces its body into programs, and caches them.

    A parameter's annotation gives its role: see `_ROLES`. Any other parameter is static, as are the
    `keywords` that the body takes through `**`. `donated` is as for `named_op`.

    Every op takes the keyword `out`, which its body never sees. To take it by position too, as NumPy's
    functions do, a body has a parameter `out: Out = None`.
    """

    __name__: str

    def __init__(
        self,
        body: Callable[..., Any],
        name: str | None = None,
        donated: int | None = None,
        keywords: Sequence[str] = (),
    ) -> None:
        code = inspect.unwrap(body).__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        roles = [
            _ROLES.get(body.__annotations__[each].removesuffix(" | None"), Role.STATIC) for each in names
        ]
        names, roles = (*names, *keywords), roles + [Role.STATIC] * len(keywords)
        super().__init__(names, roles)
        functools.update_wrapper(self, body)
        self._body, self._name, self._donated = body, name or body.__name__, donated
        self.gives_views: Callable[..., bool] | None = None  # set by `views_if`
        self.for_extents: str | None = None  # set by `on_extents`
        self._out_at = next((at for at, x in enumerate(names) if body.__annotations__.get(x) == "Out"), None)
        self._role_of: dict[int | str, Role] = {
            **dict(enumerate(roles)),
            **dict(zip(names, roles, strict=True)),
        }
        self._interceptor = Interceptor(self._name, inspect.unwrap(body), names, roles, donated is not None)
        self._specializations: Bounded[Hashable, list[Specialization]] = Bounded(MAX_ENTRIES)
        self._any_size: AnySize | None = None

    def __repr__(self) -> str:
        return f"<agog op {self._name}>"

    def __reduce__(self) -> str:
        return self.__name__

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """An op binds like the function that it looks like; `inspect` and `help` then treat it as one."""
        return self if instance is None else functools.partial(self, instance)

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        if (at := self._out_at) is not None and len(args) > at and args[at] is not None:
            return write_out(self(*args[:at], None, *args[at + 1 :], **kwargs), args[at], self._name)
        if "out" in kwargs and ("out" not in self._role_of or (at is not None and kwargs["out"] is not None)):
            out = kwargs.pop("out")
            return write_out(self(*args, **kwargs), out, self._name)
        trace = context.trace
        if trace is not None and trace.is_library:
            if trace.has_extents and has_extents([*args, *kwargs.values()]):
                return library.extents().run(self, *args, **kwargs)
            return self._body(*args, **kwargs)
        if (callbacks := context.callbacks) and not (muted := context.muted)[0]:
            return self._interceptor.call(self, args, kwargs, callbacks, muted, trace)
        if trace is not None and trace.numbers is not None:
            args, kwargs = self._weakened(trace.numbers, args, kwargs)
        return self._dispatch(args, kwargs) if trace is None else at_full_speed(self._dispatch, args, kwargs)

    def _dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            arguments = OpArguments(args, kwargs, self._role_of)
            program, limits, _ = self._specialization(arguments)
        except BAD_INPUT as error:
            if context.trace is not None and (symbols := context.trace.outermost.symbols):
                symbols.has_failed = True
            # The caller may catch the error, and other values may not raise it.
            with_numbers((*args, *kwargs.values()), pinned)
            if unknown := [each for each in kwargs if each not in self._role_of]:
                message = f"{self._name}() got an unexpected keyword argument {unknown[0]!r}"
                raise located(TypeError(message), self._name) from None
            raise located(error, self._name) from None
        for number, low, high in limits:
            require_within(arguments.leaves[number], low, high)

        def remember(entry: DispatchEntry) -> None:
            entry.limits = [field for limit in limits for field in limit]
            entry.held += arguments.held
            self._remember(args, kwargs, entry)

        return program(arguments.leaves, remember if arguments.repeatable else None)

    def _weakened(
        self, numbers: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """In a loop's body a tensor may stand for a Python number. This makes such operands weak again."""

        def convert(at: int | str, x: Any) -> Any:
            role = self._role_of.get(at)
            if role not in (Role.OPERAND, Role.TREE):
                return x
            if role is Role.OPERAND and isinstance(x, list | tuple):
                return numbers.as_data(x)
            return numbers.weakened(numbers.beside(x, self._name, (*args, *kwargs.values())))

        return tuple(map(convert, range(len(args)), args)), {at: convert(at, x) for at, x in kwargs.items()}

    def _miss_as_operator(self, *operands: Any) -> Any:
        """The slow path of `x + y` and the like.

        An unknown operand gives NotImplemented, except in an index.
        """
        for x in operands:
            if (
                type(x) not in _USUAL_OPERANDS
                and not is_operand(x)
                and self._role_of.get(1) is not Role.INDEX
            ):
                return NotImplemented
        if context.has_floats and (result := on_a_float(self._name, operands)) is not None:
            return result
        trace = context.trace
        if trace is None and (callbacks := context.callbacks) and not (muted := context.muted)[0]:
            return self._interceptor.call(self, operands, {}, callbacks, muted, None)  # as `_miss` would
        if trace is not None and trace.numbers is not None and self._role_of.get(1) is not Role.INDEX:
            return trace.numbers.operate(self._miss, operands, self._name)
        return self._miss(*operands)

    def _specialization(self, arguments: OpArguments) -> Specialization:
        """Find or trace the program for a call."""
        key, trace = arguments.cache_key, context.trace
        symbols: Any = trace.outermost.symbols if trace is not None else None
        cache: dict[Hashable, list[Specialization]] = self._specializations
        if is_symbolic := symbols is not None and arguments.has_symbols:
            cache = symbols.cache.setdefault(self, {})
        for found in cache.get(key, ()):
            if found.allows(arguments.leaves):
                return found
        if (
            trace is None
            and cache
            and not arguments.has_extents
            and (shared := self._for_any_size(arguments))
        ):
            return shared
        build = functools.partial(self._trace, arguments)
        found = symbols.equating_if_needed(build) if is_symbolic else build()
        cache[key] = [found, *cache.get(key, ())][:MAX_SPECIALIZATIONS]
        return found

    def _for_any_size(self, arguments: OpArguments) -> Specialization | None:
        if self._any_size is None:
            from agog.frontend.sizes.eager import AnySize

            self._any_size = AnySize()
        found: Specialization | None = self._any_size.find(arguments, self._trace)
        return found

    def _trace(self, arguments: OpArguments, make: Callable[..., Program] = Program) -> Specialization:
        with Trace(self._name, is_library=True) as trace:
            args, kwargs = arguments.traced(trace)
            trace.has_extents = arguments.has_extents
            body = functools.partial(library.extents().run, self) if trace.has_extents else self._body
            try:
                result = body(*args, **kwargs)
            except IRError:  # The primitives reject complex operands, which saves each op a check.
                values = (*trace.graph.inputs, *(x for each in trace.graph.ops for x in each.results))
                if any(x.dtype.is_complex for x in values):
                    raise TypeError(REALS_ONLY) from None
                raise
            is_single = isinstance(result, Tensor | Padded)
            results = [result] if is_single else result or ()
            trace.graph.outputs = list(map(trace.value_of, parts_of(results)))
        if any(len(x.shape) > MAX_RANK for x in trace.graph.outputs):
            raise ValueError(f"a tensor can have at most {MAX_RANK} axes")
        rebuild = None if is_single else _rebuilder(result)
        rebuild = _padded_rebuilder(results, rebuild) if trace.has_extents else rebuild
        is_viewed = self.gives_views is not None and self.gives_views(*args, **kwargs)
        program = make(
            upcast_op_body(trace.graph),
            trace.captures(),
            rebuild,
            is_staged=False,
            donated=self._donated,
            request=trace.request,
            views=_views_of_first(len(results), arguments) if is_viewed else (),
        )
        scalars = [(number, x) for number, x in enumerate(arguments.leaves) if isinstance(x, Weak)]
        limits = [(number, *x.limits) for number, x in scalars if x.limits != i64.limits]
        return Specialization(program, limits, arguments.held)


def op(body: F) -> F:
    """Make a function an op."""
    return cast(F, Op(body))


def named_op(name: str, *, donated: int | None = None) -> Callable[[F], F]:
    """Like `op`, but with the name that errors, callbacks and profiles show.

    The result may reuse the memory of the leaf whose index is `donated`. The caller must then drop that leaf.
    """

    def decorate(body: F) -> F:
        return cast(F, Op(body, name, donated))

    return decorate


def views_if(condition: Callable[..., bool]) -> Callable[[F], F]:
    """Declare that an op's results are views of its first operand, if `condition` holds for its arguments.

    A view is what NumPy would write through, whether or not the memory is shared here. See `writes.py`.
    """

    def decorate(op: F) -> F:
        cast(Op, op).gives_views = condition
        return op

    return decorate


def on_extents(rule: Literal["elementwise", "reducing", "composed"]) -> Callable[[F], F]:
    """Declare how an op takes a `Padded`, if its module loads too late for `ops/extents/rules.py` to list it.

    An "elementwise" body broadcasts its operands. A "reducing" one broadcasts those that are positional, and
    then reduces them. A "composed" one only passes them on to other ops.
    """

    def decorate(op: F) -> F:
        cast(Op, op).for_extents = rule
        return op

    return decorate


def view_op(body: F) -> F:
    """Make a function an op whose results are always views of its first operand."""
    return views_if(lambda *args, **kwargs: True)(op(body))
