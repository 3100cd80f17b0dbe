"""`LoadedFunction`: what `ag.load_function` returns."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from agog.frontend import tree
from agog.frontend.dispatch.program import Program
from agog.frontend.dispatch.statics import from_numpy_as, static_key, teach_fast_path
from agog.frontend.models.files import tensor_on
from agog.frontend.ops import random
from agog.frontend.saving import trees
from agog.frontend.saving.format import CONSTANT, PARAMETER, STREAM, Capture, SavedFunction
from agog.frontend.saving.served import described
from agog.frontend.saving.trees import Slot
from agog.frontend.sizes.programs import SymbolicProgram
from agog.frontend.staging.input_signature import converted_data
from agog.frontend.staging.signature import TensorSpec
from agog.frontend.tensor import Array
from agog.frontend.variable import Variable
from agog.ir import Graph
from agog.ir.sizes import example_of
from agog.ir.sizes.substitution import sizes_in
from agog.runtime.callee import Callee, DispatchEntry
from agog.runtime.context import UNSEEN, context
from agog.runtime.locations import user_location
from agog.runtime.native.structs import Role


def load(saved: SavedFunction) -> LoadedFunction:
    with context.scope(UNSEEN):
        captures = tuple(map(_restored, saved.captures))
    # Only the tensors keep the bytes, so that those of a Variable are freed once it is written.
    emptied = [x._replace(data=np.empty(0, np.uint8)) for x in saved.captures]
    return LoadedFunction(dataclasses.replace(saved, captures=emptied), captures)


def _restored(capture: Capture) -> Array:
    if capture.role == STREAM:
        return random._stream
    tensor = tensor_on(capture.type, capture.data, capture.data)
    if capture.role == CONSTANT:
        return tensor
    return Variable._holding(tensor, trainable=capture.role == PARAMETER, name=capture.name)


class LoadedFunction(Callee):
    """A function that `ag.load_function` has read.

    Call it as the original was called, by position or by name. Tensors must have the saved dtypes and shapes,
    in which None is any size that the original took. NumPy arrays, lists and numbers are converted as for an
    `input_signature`. It composes with gradients, `vmap` and staging.

    It has Variables of its own, which start from the saved values and keep what it writes to them. It draws
    random numbers from this process's global stream.
    """

    def __init__(self, saved: SavedFunction, captures: tuple[Array, ...]) -> None:
        super().__init__()
        self._saved, self.__name__, self._specs = saved, saved.name, saved.specs
        templates, results = trees.decode(saved.arguments)[0], trees.decode(saved.results)[0]
        self._templates = dict(zip(saved.parameters, templates, strict=True))
        self._arguments, self.__signature__ = trees.filler(templates), _signature(self._templates)
        self._variables = {
            entry.name: x
            for entry, x in zip(saved.captures, captures, strict=True)
            if isinstance(x, Variable) and entry.role != STREAM
        }
        fill = trees.filler(results)
        rebuild = None if type(results) is Slot else lambda *outputs: fill(outputs)
        self._captures, self._programs = captures, [_program(x, captures, rebuild) for x in saved.graphs]

    @property
    def variables(self) -> dict[str, Variable]:
        """Its Variables, by name. Those of a module have their names in its `state_dict`."""
        return dict(self._variables)

    def parameters(self) -> list[Variable]:
        """Its trainable Variables, as an optimiser takes them."""
        return [x for x in self._variables.values() if x.trainable]

    @property
    def input_signature(self) -> tuple[Any, ...]:
        """A tree for each parameter, with a `TensorSpec` in the place of each tensor."""
        specs: tuple[Any, ...] = self._arguments(self._specs)
        return specs

    @property
    def graph(self) -> Graph:
        """Its IR. The inputs are the tensors among the arguments, and then the weights.

        With None sizes there are several graphs. This is the first, which has a symbol for each.
        """
        graph = self._saved.graphs[0]
        return graph.with_ops(list(graph.ops))

    def __repr__(self) -> str:
        return f"<agog function {self.__name__}({', '.join(self._templates)}), loaded>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self!r} cannot be pickled. Write it with ag.save_function, and pass the path")

    def __deepcopy__(self, memo: dict[int, Any]) -> LoadedFunction:
        own = set(map(id, self._variables.values()))
        captures = (copy.deepcopy(x, memo) if id(x) in own else x for x in self._captures)
        return LoadedFunction(self._saved, tuple(captures))

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        """The slow path, for arguments that the dispatch cache lacks: check them, and run the graph."""
        try:
            self.__signature__.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.__name__}{self.__signature__}: {error} (at {user_location()})") from None
        as_written = *zip(self._templates, args, strict=False), *kwargs.items()
        found = [each for name, x in as_written for each in self._tensors(name, self._templates[name], x)]
        # The fast path numbers the leaves as they were written, and the graph takes them as they were saved.
        order = sorted(range(len(found)), key=lambda at: found[at][0])
        with context.scope({"is_muted": True}):  # Op callbacks must not see these conversions.
            data = [self._conformed(*found[at]) for at in order]
            is_converted = any(x is not found[at][2] for x, at in zip(data, order, strict=True))
            leaves = [] if is_converted else list(map(_as_leaf, data))
        if is_converted:  # The fast path caches only the converted call.
            return self(*self._arguments(data))
        self._check_variables()
        program = self._program_for(leaves, [found[at][1] for at in order])
        if context.listeners:
            return program.call_with_callbacks(context.listeners, leaves, ())
        return program(leaves, functools.partial(self._offer, args, kwargs, order))

    def _program_for(self, leaves: Sequence[Array], paths: Sequence[str]) -> Program:
        """The first program that serves these sizes.

        In a trace with symbolic sizes, it is chosen by their values in this call. So the trace gets the
        guards of that program, and none from those that were passed over.
        """
        shapes = [x._spec.type.shape for x in leaves]
        specs = [
            TensorSpec(list(map(example_of, shape)), x.dtype) for x, shape in zip(leaves, shapes, strict=True)
        ]
        program = next((x for x in self._programs if _serves(x, specs, [x.shape for x in specs])), None)
        if program is None:
            got = ", ".join(f"{path} of shape {_pinned(x)}" for path, x in zip(paths, shapes, strict=True))
            raise ValueError(
                f"{self.__name__} was saved for {described(self._saved.graphs, paths, specs)}, "
                f"but got {got} (at {user_location()})"
            )

        def add_guards() -> None:
            if not _serves(program, leaves, shapes):
                raise ValueError(f"{self.__name__} needs equal sizes (at {user_location()})")

        if symbolic := sizes_in(shapes):
            for x, shape in zip(program.graph.inputs, shapes, strict=False):
                for wanted, size in zip(x.shape, shape, strict=True):
                    if type(wanted) is int:
                        int(size)  # which pins it
            symbolic[0].symbols.equating_if_needed(add_guards)
        return program

    def _offer(
        self, args: Sequence[Any], kwargs: dict[str, Any], order: list[int], entry: DispatchEntry
    ) -> None:
        """Add the call to the dispatch cache, with its leaves in the order of the graph's inputs."""
        entry.inputs = [*order, *range(len(order), len(entry.inputs))]
        self._remember(args, kwargs, entry)

    def _tensors(self, path: str, template: Any, x: Any) -> Iterator[tuple[int, str, Any]]:
        """Check the structure of an argument, and yield the slot, the path and the value of each tensor."""
        if type(template) is Slot:
            yield template.number, path, x
            return
        teach_fast_path(type(x))
        expected, given = _children(template), _children(x)
        if expected is None:
            if static_key(x) != static_key(template):
                raise self._mismatch(path, repr(template), repr(x) if given is None else tree.outline(x))
        elif given is None or given.keys() != expected.keys():
            wanted, got = (", ".join(each or ()) or "nothing" for each in (expected, given))
            raise self._mismatch(path, f"a tree with {wanted}", f"a {type(x).__name__} with {got}")
        else:
            for suffix, child in given.items():
                yield from self._tensors(path + suffix, expected[suffix], child)

    def _conformed(self, number: int, path: str, x: Any) -> Any:
        """`x` as a tensor or a NumPy array with the type of the graph's input. All types are checked here."""
        type, new = self._specs[number], x
        wanted = f"{type.dtype}{list(type.shape)}"
        if not isinstance(x, Array):
            try:
                new = converted_data(x, type.dtype)
            except (TypeError, ValueError, OverflowError) as error:
                cls = TypeError if isinstance(error, TypeError) else ValueError
                raise self._mismatch(path, wanted, f"a {x.__class__.__name__}: {error}", cls) from None
        if isinstance(new, Array) and new.dtype is not type.dtype:
            raise self._mismatch(path, wanted, f"{new.dtype}: tensors are not cast, so use astype")
        shape = new._spec.type.shape if isinstance(new, Array) else new.shape
        if len(shape) != len(type.shape) or any(
            a not in (None, example_of(b)) for a, b in zip(type.shape, shape, strict=True)
        ):
            raise self._mismatch(path, wanted, f"the shape {_pinned(shape)}", ValueError)
        return new

    def _check_variables(self) -> None:
        """Raise if a Variable has changed its type, as it does under `to` of a module that holds it."""
        for entry, x in zip(self._saved.captures, self._captures, strict=True):
            if x._spec.type != entry.type:
                raise TypeError(
                    f"{self.__name__} was saved with {entry.name} as {entry.type}, but that has become "
                    f"{x._spec.type} (at {user_location()}). Convert the original, and save it again"
                )

    def _mismatch(self, path: str, wanted: str, got: str, cls: type[Exception] = TypeError) -> Exception:
        return cls(f"{self.__name__} was saved for {wanted} as {path}, but got {got} (at {user_location()})")


def _pinned(shape: Sequence[int]) -> list[int]:
    """A shape for an error. A trace around the call may catch that, and then serves only these sizes."""
    return list(map(int, shape))


def _program(graph: Graph, captures: tuple[Array, ...], rebuild: Any) -> Program:
    if symbolic := sizes_in([x.shape for x in graph.inputs]):
        return SymbolicProgram(graph, captures, rebuild, is_staged=True, symbols=symbolic[0].symbols)
    return Program(graph, captures, rebuild, is_staged=True)


def _serves(program: Program, leaves: Sequence[Any], shapes: Sequence[Any]) -> bool:
    if program.symbols is not None:
        return program.serves(leaves)
    return all(x.shape == shape for x, shape in zip(program.graph.inputs, shapes, strict=False))


def _signature(templates: dict[str, Any]) -> inspect.Signature:
    """The last parameters may be left out if they hold no tensor, since only one value fits each."""
    parameters, is_optional = list[inspect.Parameter](), True
    for name, template in reversed(templates.items()):
        is_optional = is_optional and not trees.slot_paths(template, name)
        default = template if is_optional else inspect.Parameter.empty
        parameters.append(inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default))
    return inspect.Signature(parameters[::-1])


def _children(x: Any) -> dict[str, Any] | None:
    """The children of a node, by the code that reaches each. A list thus passes for a tuple."""
    if (fields := trees.fields_of(x)) is not None:
        return {f".{name}": child for name, child in fields.items()}
    if tree.node_type(type(x)) is None or tree.is_registered(type(x)) or x is None:
        return None
    return {f"[{key!r}]": child for key, child in (x.items() if isinstance(x, dict) else enumerate(x))}


def _as_leaf(x: Any) -> Array:
    if isinstance(x, Array):
        return x
    teach_fast_path(type(x))
    leaf: Array = from_numpy_as(x, Role.TREE)
    return leaf
