"""Writes the Python that ends each call of a trace: it makes the body's stores again, and builds its result.

For `self.m = self.m + x; log.append(self.m); return {"m": self.m}` that is

    def replay(values, r0):
        v1, v4 = values
        t0 = {c1: r0}
        v1.m = r0
        v4.append(r0)
        return t0

where `r0` is an output of the graph, and `v1` and `v4` are the objects that guards found. What the body made
is made anew, and a value that it used twice is one object.
"""

from __future__ import annotations

import functools
import gc
import keyword
import operator
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from agog.frontend import tree
from agog.frontend.conversion import stand_in_for
from agog.frontend.dispatch.host_numbers import HostNumber
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.padded import Padded, trimmed
from agog.frontend.dispatch.stand_ins import SCALAR, StandIn
from agog.frontend.errors import TraceError
from agog.frontend.staging.captures.footprint import Footprint
from agog.frontend.staging.captures.kinds import Kind, holder_of, is_plain, kind_of, namespace, slots_of
from agog.frontend.staging.captures.libraries import Watched
from agog.frontend.staging.captures.records import Store
from agog.frontend.staging.observing.escapes import reachable
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import Symbol
from agog.ir.sizes import Size
from agog.runtime.context import context
from agog.runtime.locations import user_location
from agog.runtime.native import loader
from agog.runtime.native.structs import Test


def compiled(name: str, parameters: Iterable[str], lines: Iterable[str], constants: dict[str, Any]) -> Any:
    """A function with these lines. Its module is agog's, so errors in it are blamed on the user's call."""
    space = {**constants, "__name__": __name__}
    exec(f"def {name}({', '.join(parameters)}):\n    " + "\n    ".join(lines), space)
    return space.pop(name)


def is_traced(x: object) -> bool:
    return type(x) is Tensor and type(loader.owner_of(x)) is Symbol


def _watched_number(x: Tensor) -> Any:
    is_watched = loader.is_watched(context.tapes, x)
    return library.ndarrays().array.new_array(x, SCALAR) if is_watched else x.item()


def is_assignment(store: Store) -> bool:
    """Whether it sets one attribute or item, so that a later one like it makes it needless."""
    name = store.function.__name__
    return name in ("setattr", "__setattr__", "__setitem__") and _holds_no_number(store.arguments[0])


def _holds_no_number(key: Any) -> bool:
    return not any(type(x) in (HostNumber, Tensor) for x in reachable(None, _ends(key)))


def _ends(key: Any) -> list[Any]:
    parts = key if type(key) is tuple else [key]
    return [end for x in parts for end in ((x.start, x.stop, x.step) if type(x) is slice else [x])]


def _counts_back(index: Any) -> bool:
    return type(index) is int and index < 0


def _is_alike(a: Store, b: Store) -> bool:
    return a.function is b.function and a.target is b.target


def _last_of_each(stores: Sequence[Store]) -> list[Store]:
    """The stores without those that are overwritten, whose values then need not be computed."""
    kept: list[Store] = []
    places: dict[int, dict[Any, int]] = {}  # An object shares its own with its `__dict__`.
    for store in stores:
        own = places.setdefault(id(holder_of(store.target)), {})
        if not is_assignment(store) or (isinstance(store.target, list) and _counts_back(store.arguments[0])):
            own.clear()
        elif (at := own.get(store.arguments[0])) is not None and _is_alike(kept[at], store):
            kept[at] = store
            continue
        else:
            own[store.arguments[0]] = len(kept)
        kept.append(store)
    return kept


class Replay:
    """The code that makes one result and the stores of a footprint.

    Attributes:
        outputs: The tensors and Variables that the graph must return. The first `shown` are in the result.
        needed: The names of the sources and numbers that the code reads.
        constants: The objects that every call shares.
        in_place: The outputs that are the new elements of NumPy's arrays, each with that input.
    """

    def __init__(
        self,
        footprint: Footprint,
        result: Any,
        written: Sequence[Any],
        choices: dict[int, Any],
        runs_once: bool,
    ) -> None:
        """`written` has the shadows of the arrays of NumPy's that the body has changed.

        `choices` has the tensors that, on some paths, are a Variable or an array from outside.
        """
        self._footprint, self._choices, self._runs_once = footprint, choices, runs_once
        self.outputs: list[Array] = []
        self.needed: dict[str, None] = {}
        self.constants: dict[str, Any] = {}
        self._lines: list[str] = []
        self._names: dict[int, tuple[str, Any]] = {}  # of each object that is made, with it to keep its id
        self._unfinished: dict[int, bool] = {}  # whether each list or dict being written holds itself
        self._location, self._is_in_result = user_location(), True
        try:
            self._result = self._expression(result)
        except RecursionError:
            raise tree.too_deep(result, f"the result of {footprint.name}") from None
        self.shown, self._is_in_result = len(self.outputs), False
        self.in_place = [self._write_back(x) for x in written]
        early = [store for store in footprint.stores if id(store) in footprint.early_stores]
        self._early_lines = list(map(self._statement, early))
        for store in _last_of_each(
            [store for store in footprint.stores if id(store) not in footprint.early_stores]
        ):
            self._location = store.location
            self._lines.append(self._statement(store))
        self._names.clear()
        del self._footprint, self._choices

    def function(self, names: Sequence[str] | None) -> Callable[..., Any] | None:
        """The function of the graph's outputs, which first takes the values with these `names`, if any.

        None means that it would return the only output.
        """
        outputs = [f"r{at}" for at in range(len(self.outputs))]
        if names is None and not self._lines and [self._result] == outputs:
            return None
        maker = self._lines[0].removeprefix("t0 = ").removesuffix("(r0)") if len(self._lines) == 1 else ""
        if names is None and self._result == "t0" and outputs == ["r0"] and maker in self.constants:
            only: Callable[..., Any] = self.constants[maker]
            return only
        unpack = [f"{', '.join(names)}, = values"] if names else []
        lines = [*unpack, *self._lines, f"return {self._result}"]
        function: Callable[..., Any] = compiled(
            "replay", ["values"] * (names is not None) + outputs, lines, self.constants
        )
        return function

    def early_function(self, names: Sequence[str] | None) -> Callable[[Any], None] | None:
        """The function that makes the stores which must come before the plan, if there are any."""
        if not self._early_lines or not names:
            return None
        lines = [f"{', '.join(names)}, = values", *self._early_lines]
        function: Callable[[Any], None] = compiled("replay", ["values"], lines, self.constants)
        return function

    def _statement(self, store: Store) -> str:
        target, *arguments = map(self._expression, (store.target, *store.arguments))
        if (
            store.function is setattr
            and (name := store.arguments[0]).isidentifier()
            and not keyword.iskeyword(name)
        ):
            return f"{target}.{name} = {arguments[1]}"
        if store.function in (dict.__setitem__, list.__setitem__) and type(store.target) in (dict, list):
            return f"{target}[{arguments[0]}] = {arguments[1]}"
        if store.function is list.append and type(store.target) is list:
            return f"{target}.append({arguments[0]})"
        return self._call(store.function, target, *arguments)

    def _constant(self, x: Any) -> str:
        self.constants[name := f"c{len(self.constants)}"] = x
        return name

    def _call(self, function: Any, *arguments: str) -> str:
        return f"{self._constant(function)}({', '.join(arguments)})"

    def _need(self, name: str) -> str:
        self.needed[name] = None
        return name

    def _define(self, x: Any, expression: str) -> str:
        name, _ = self._names.setdefault(id(x), (f"t{len(self._names)}", x))
        self._lines.append(f"{name} = {expression}")
        return name

    def _expression(self, x: Any) -> str:
        footprint = self._footprint
        cls = type(x := footprint.program.of_size(x) if type(x) is Size else x)
        if cls is HostNumber:
            return self._need(x.name) if x.program is footprint.program else self._constant(x.program.pin(x))
        if issubclass(cls, Array):
            exact = context.trace.numbers and context.trace.numbers.exact(x)
            return self._chosen(x, self._array(x)) if exact is None else self._number(exact)
        if cls is Padded:
            return self._padded(x)
        is_numpy = issubclass(cls, np.ndarray | StandIn) and footprint.source_behind(x) is None
        if is_numpy and (stand_in := stand_in_for(x)) is not None:
            return self._stand_in(stand_in)
        if (source := footprint.source_behind(x)) is not None:
            if id(x) in footprint.stand_ins and self._is_in_result:
                self.outputs += [each for each in tree.leaves(x) if isinstance(each, Array)]
            return self._constant(x) if kind_of(x) is Kind.FIXED else self._need(source.name)
        if id(x) in self._names:
            if self._unfinished.get(id(x)) is False:
                self._unfinished[id(x)] = True
                self._define(x, f"{cls.__name__}()")
            return self._names[id(x)][0]
        if is_plain(x) and any(type(each) is str and "<traced>" in each for each in tree.leaves(x)):
            raise self._cannot_make(
                "", "Its text needs a traced value: make it outside, or use ag.debug.print"
            )
        if (is_plain(x) and _holds_no_number(x)) or (self._runs_once and not self._holds_traced(x)):
            return self._constant(x)
        return self._made(x)

    def _holds_traced(self, x: Any) -> bool:
        stand_ins = self._footprint.stand_ins
        return any(
            is_traced(y)
            or type(y) is HostNumber
            or id(y) in stand_ins
            or (kind_of(y) is Kind.NUMPY and stand_in_for(y) is not None)
            for y in reachable(self._footprint, [x])
        )

    def _array(self, x: Array) -> str:
        """Each tensor of the result is an output, even one that the call can have more directly."""
        footprint, output = self._footprint, f"r{len(self.outputs)}"
        source = footprint.source_behind(x)
        if source is not None and source.test is Test.NONE and id(x) in footprint.stand_ins:
            source.test = Test.TYPE  # The key does not tell a tensor from NumPy data.
        if source is not None and not isinstance(source.value, Array):  # NumPy data has become a tensor.
            source = None
        if source is not None:
            name = self._need(source.name)
        else:
            name = self._constant(x) if x._marks else self._names.setdefault(id(x), (output, x))[0]
        if self._is_in_result or name == output:
            self.outputs.append(x)
        return name

    def _number(self, exact: Tensor) -> str:
        """Under a tape, a float such as `float(loss)` keeps its gradient, as a stand-in for NumPy's float."""
        from agog.passes.analysis.activity import active_values

        output, graph = self._array(exact), context.trace.graph
        if exact.dtype.is_inexact and context.trace.value_of(exact) in active_values(graph.inputs, graph.ops):
            kept = self._call(_watched_number, output)
            return f"({kept} if {self._constant(context)}.tapes else {output}.item())"
        return f"{output}.item()"

    def _stand_in(self, x: Any) -> str:
        """A view is taken from its whole array, so results share memory as they do in NumPy."""
        if id(x) not in self._names:
            whole, read_through = self._memory(x.cell), library.ndarrays().views.read_through
            view = self._call(read_through, whole, self._expression(x.steps)) if x.steps else whole
            if view == whole and not x.form.is_scalar:
                return whole
            self._define(x, f"{view}[()]" if x.form.is_scalar else view)
        return self._names[id(x)][0]

    def _memory(self, cell: Any) -> str:
        if (owner := cell.owner) is not None and (
            not owner.is_live or self._footprint.source_behind(owner.stand_in)
        ):
            return self._expression(owner.stand_in if owner.is_live else owner.array)
        if id(cell) in self._names:
            return self._names[id(cell)][0]
        results = library.ndarrays().results
        make = results.new_array if type(cell.value) is Padded else results.array_maker(cell.value._spec.type)
        value = cell.read()
        made = self._call(make, self._padded(value) if type(value) is Padded else self._array(value))
        return self._define(cell, self._chosen(value, made))

    def _chosen(self, x: Any, made: str) -> str:
        if (choice := self._choices.get(id(x))) is None:
            return made
        items = ", ".join(f"{number}: {self._expression(each)}" for number, each in choice.origins)
        return f"{{{items}}}.get({self._array(choice.tag)}.item(), {made})"

    def _write_back(self, shadow: Any) -> tuple[int, int]:
        self.outputs.append(shadow.stand_in.cell.tensor)
        write_back, number = library.ndarrays().results.write_back, len(self.outputs) - 1
        self._lines.append(self._call(write_back, self._need(shadow.source.name), f"r{number}"))
        return number, context.trace.graph.inputs.index(shadow.input)

    def _padded(self, x: Padded) -> str:
        """A tensor with run-time lengths is cut to them once the plan has run."""
        if id(x) in self._names:
            return self._names[id(x)][0]
        padded, *lengths = map(self._array, x.parts)
        return self._define(x, self._call(trimmed, padded, self._constant(tuple(x.extents)), *lengths))

    def _made(self, x: Any) -> str:
        """Write the lines that make an object like one which the body made."""
        cls, each = type(x), self._expression
        if cls in (list, dict):
            name, _ = self._names[id(x)] = f"t{len(self._names)}", x
            self._unfinished[id(x)] = False
            items = (
                map(each, x) if cls is list else (f"{each(key)}: {each(value)}" for key, value in x.items())
            )
            literal = ("[{}]" if cls is list else "{{{}}}").format(", ".join(items))
            self._lines.append(
                f"{name} {('+=' if cls is list else '|=') if self._unfinished.pop(id(x)) else '='} {literal}"
            )
            return name
        if issubclass(cls, tuple) and not namespace(x) and (cls is tuple or hasattr(cls, "_fields")):
            literal = f"({''.join(f'{each(item)}, ' for item in x)})"
            return self._define(
                x, literal if cls is tuple else self._call(tuple.__new__, self._constant(cls), literal)
            )
        if cls is slice:
            return self._call(slice, each(x.start), each(x.stop), each(x.step))
        if cls is types.CellType:
            name = self._define(x, self._call(cls))
            self._lines += [f"{name}.cell_contents = {each(held)}" for held in gc.get_referents(x)]
            return name
        if cls is types.FunctionType and id(x) in self._footprint.fresh:
            return self._function(x)
        if kind_of(x) is Kind.OBJECT or issubclass(cls, Watched):
            return self._instance(x)
        if kind_of(x) is Kind.NUMPY and not x.dtype.hasobject:
            return self._define(x, self._ndarray(x))
        if cls is object and id(x) in self._footprint.fresh:
            return self._define(x, self._call(object))
        if kind_of(x) is Kind.FIXED and cls is not functools.partial:
            if self._holds_traced(x):
                raise self._cannot_make(x, "Return the tensors themselves, and make it outside the function")
            return self._constant(x)
        return self._reduced(x)

    def _cannot_make(self, x: Any, cure: str) -> TraceError:
        return TraceError(
            f"{self._footprint.name} makes a {type(x).__name__} and keeps or returns it (at "
            f"{self._location}), but later calls could not make another. {cure}"
        )

    def _ndarray(self, x: Any) -> str:
        """A view stays one: of an outside array, which NumPy's use has pinned, or of a copy of its base."""
        outside = (each.value for each in self._footprint.known.values() if kind_of(each.value) is Kind.NUMPY)
        if any(np.may_share_memory(x, each) for each in outside):
            return f"{self._constant(x.view())}.view()"
        if type(x) is type(base := x.base) is np.ndarray and base.flags.owndata and x.size:
            offset = x.ctypes.data - base.ctypes.data
            shape, dtype, strides = map(self._constant, (x.shape, x.dtype, x.strides))
            return self._call(
                np.ndarray, shape, dtype, f"{self._expression(base)}.ravel('K')", str(offset), strides
            )
        return f"{self._constant(x.copy('K'))}.copy('K')"

    def _function(self, x: types.FunctionType) -> str:
        if id(x) not in self._names:  # Its cells come first, and are filled later, since one may hold it.
            for cell in x.__closure__ or ():
                self._expression(cell)
        if id(x) in self._names:
            return self._names[id(x)][0]
        parts = x.__defaults__, x.__closure__, x.__kwdefaults__, dict(vars(x))
        return self._define(
            x,
            self._call(_function_like, *map(self._constant, _fixed_parts(x)), *map(self._expression, parts)),
        )

    def _instance(self, x: Any) -> str:
        """Its `__init__` has run once, and must not run again."""
        cls = type(x)
        new = next(
            vars(each)["__new__"]
            for each in cls.__mro__
            if type(vars(each).get("__new__")) is types.BuiltinFunctionType
        )
        name = self._define(x, self._call(new, self._constant(cls)))
        if names := namespace(x):
            items = ", ".join(f"{key!r}: {self._expression(value)}" for key, value in names.items())
            self._lines.append(f"{self._call(namespace, name)}.update({{{items}}})")
        for slot in slots_of(x):
            self._lines.append(
                self._call(object.__setattr__, name, repr(slot), self._expression(getattr(x, slot)))
            )
        return name

    def _reduced(self, x: Any) -> str:
        """Make it as `copy` would."""
        try:
            parts = x.__reduce_ex__(4)
        except Exception:
            raise self._cannot_make(x, "Use a list, or make it outside the function") from None
        if isinstance(parts, str):
            return self._constant(x)
        padded: tuple[Any, ...] = *parts, None, None, None
        make, arguments, state, items, pairs = padded[:5]
        name = self._define(x, self._call(make, *map(self._expression, arguments)))
        self._lines.append(
            self._call(_restore, name, *map(self._expression, (state, list(items or ()), list(pairs or ()))))
        )
        return name


def _fixed_parts(function: types.FunctionType) -> tuple[Any, ...]:
    labels = {name: getattr(function, name) for name in ("__name__", "__qualname__", "__doc__", "__module__")}
    return function.__code__, function.__globals__, labels


def _function_like(
    code: types.CodeType,
    space: dict[str, Any],
    labels: dict[str, Any],
    defaults: Any,
    closure: Any,
    keywords: Any,
    own: Any,
) -> types.FunctionType:
    function = types.FunctionType(code, space, None, defaults, closure)
    for name, value in (labels | own | {"__kwdefaults__": keywords}).items():
        setattr(function, name, value)
    return function


def _restore(x: Any, state: Any, items: list[Any], pairs: list[Any]) -> None:
    if state is not None and hasattr(type(x), "__setstate__"):
        x.__setstate__(state)
    elif state is not None:
        for part in state if isinstance(state, tuple) else (state,):
            for name, value in (part or {}).items():
                object.__setattr__(x, name, value)
    for item in items:
        x.append(item)
    for key, value in pairs:
        operator.setitem(x, key, value)
