"""Gives the body of a staged function its arguments, and notes the source of each part of them.

A tree is copied, around traced tensors. If the body turns out to write to it, the trace is started again with
the caller's own tree, which is then an outside object like any other.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from agog.frontend import tree
from agog.frontend.conversion import from_numpy
from agog.frontend.dispatch.arguments import is_array_data
from agog.frontend.dispatch.library import library
from agog.frontend.dispatch.stand_ins import SCALAR, is_stand_in
from agog.frontend.staging.captures.footprint import Footprint, path_of
from agog.frontend.staging.captures.kinds import Kind, children_of, kind_of
from agog.frontend.staging.captures.records import Source
from agog.frontend.staging.observing import containers
from agog.frontend.staging.signature import BoundCall, is_passed
from agog.frontend.tensor import Array
from agog.frontend.tracing import Trace
from agog.ir.types import TensorType
from agog.runtime.native.structs import Accessor, Test

if TYPE_CHECKING:
    from agog.frontend.sizes.staged import CallSizes


def _data(node: Any) -> tuple[Any]:
    """The static data of a node, in a form that is compared by value."""
    kind = tree.node_type(type(node))
    assert kind is not None
    return (kind.split(node)[1],)


class TracedArguments:
    """The arguments of a call, as its body gets them.

    `sources` has the source of each, by name, and `paths` the code that reaches each of the call's leaves.
    """

    def __init__(self, call: BoundCall, trace: Trace, footprint: Footprint, sizes: CallSizes | None) -> None:
        self._sizes = sizes
        self._footprint, self._marks = footprint, trace.numpy_arguments
        self._copies: list[tuple[str, Any, Any, tuple[Any, ...], Any]] = []
        self.sources: dict[str, Source] = {}
        self.paths = [""] * len(call.leaves)
        types = sizes.types if sizes else [TensorType(x.dtype, x.shape) for x in call.leaves]
        inputs = list(map(trace.argument, types, call.leaves))
        self._leaves = [
            x if isinstance(x, Array) and x._marks else tensor
            for x, tensor in zip(call.leaves, inputs, strict=True)
        ]
        given = {}
        for name, x in call.values.items():
            self._keeps_numpy = name not in call.specified
            self._name, self._numbers = name, iter(call.leaves_of(name))
            is_keyed = name not in call.by_path
            source = self.sources[name] = self._source(None, Accessor.ARGUMENT, name, x, is_keyed)
            given[name] = footprint.shown(source) if name in call.uncopied else self._copy(source, is_keyed)
        self.args, self.kwargs = call.arranged(given)

    def _next_leaf(self, source: Source) -> Any:
        number = next(self._numbers)
        self.paths[number] = source.path
        if self._sizes is not None:
            self._footprint.program.size_readers |= self._sizes.readers(number, source.name)
        return self._leaves[number]

    def _source(self, parent: Source | None, accessor: Accessor, key: Any, x: Any, is_keyed: bool) -> Source:
        path = key if parent is None else path_of(parent.path, accessor, key)
        is_node = tree.node_type(type(x)) is not None
        if is_keyed and (is_node or is_passed(x) or kind_of(x) in (Kind.PLAIN, Kind.FIXED)):
            source = self._footprint.assume(parent, accessor, key, path, x, is_hidden=is_passed(x))
        else:
            if parent is not None and parent.path in self._footprint.changing:
                self._footprint.changing.add(path)
            source = self._footprint.read_argument(parent, accessor, key, path, x)
        return source

    def _copy(self, source: Source, is_keyed: bool) -> Any:
        footprint, x = self._footprint, source.value
        kind = tree.node_type(type(x))
        if kind is None or x is None:
            if self._keeps_numpy and isinstance(x, np.ndarray | np.generic) and is_passed(x):
                return self._stand_in(source, is_keyed)
            shown = (
                (self._next_leaf(source) if is_passed(x) else x) if is_keyed else self._found_by_path(source)
            )
            if is_passed(x) and shown is not x:
                footprint.stand_ins[id(shown)] = self._marks.mark(shown, x), source
                footprint.converted.append(source)
            return shown
        if source.test is Test.EQUAL:  # a tuple of plain values
            return x
        for held in tree.leaves(_data(x)):  # The key or a guard has these by identity.
            if kind_of(held) in (Kind.OBJECT, Kind.FOREIGN, Kind.CONTAINER):
                footprint.root(held, f"{source.path}'s data")
        children = [self._copy(each, is_keyed) for each in self._parts(source, is_keyed)]
        copy = kind.join(kind.split(x)[1], children)
        if children or not isinstance(x, tuple):
            footprint.stand_ins[id(copy)] = copy, source
            self._copies.append((self._name, x, copy, children_of(copy), _data(copy)))
        return copy

    def _stand_in(self, source: Source, is_keyed: bool) -> Any:
        footprint, x, ndarrays = self._footprint, source.value, library.ndarrays()
        if isinstance(x, np.ndarray) or (is_stand_in(x) and not is_keyed):
            shown = ndarrays.shadows.of_trace().argument(
                x, source, self._next_leaf(source) if is_keyed else None
            )
            footprint.converted.append(source)
        elif is_keyed:
            shown = ndarrays.results.private_copy(self._next_leaf(source), SCALAR)
        else:
            return footprint.shown(source)
        footprint.stand_ins[id(shown)] = shown, source
        return shown

    def _parts(self, source: Source, is_keyed: bool) -> Iterator[Source]:
        """The source of each child of a node. Unless the key has the node's structure, that is guarded."""
        footprint, x, children = self._footprint, source.value, children_of(source.value)
        if not is_keyed and type(x) is dict:
            containers.read_keys(footprint, source, tuple(x))
        elif not is_keyed and (tree.is_registered(type(x)) or not isinstance(x, tuple | list)):
            footprint.require_equal(source, _data)
        accessor, keys = Accessor.ITEM, list[Any](range(len(children)))
        if tree.is_registered(type(x)):
            source = footprint.derive(source, children_of, children)
        elif isinstance(x, dict):
            keys = list(x)
        elif dataclasses.is_dataclass(x):
            accessor, keys = Accessor.ATTRIBUTE, _data(x)[0]
        if not is_keyed and isinstance(source.value, tuple | list):
            footprint.read(source, Accessor.LENGTH, None)
        for key, child in zip(keys, children, strict=True):
            yield self._source(source, accessor, key, child, is_keyed)

    def _found_by_path(self, source: Source) -> Any:
        footprint = self._footprint
        if not is_array_data(source.value):
            return footprint.shown(source)
        if type(source.value) is not np.ndarray:
            source.test = Test.TYPE  # A NumPy scalar is a tensor here, and no constant.
            source = footprint.read(source, Accessor.CALL, np.asanyarray)
        source = footprint.known[id(source.value)]
        footprint.arrays_given[source] += 1
        footprint.converted.append(source)
        return from_numpy(source.value)

    def written(self, held: set[int]) -> set[str]:
        """The arguments that the body must get uncopied, since it changed one or the graph keeps its copy.

        `held` has the ids of the objects that callbacks and gradient rules keep.
        """
        targets = {id(store.target) for store in self._footprint.stores}
        return {
            name
            for name, original, copy, children, data in self._copies
            if (id(copy) in held and not isinstance(copy, tuple))
            or id(original) in targets
            or _data(copy) != data
            or len(now := children_of(copy)) != len(children)
            or not all(map(operator.is_, now, children))
        }
