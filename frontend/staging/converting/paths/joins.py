"""`Joined`: the places that the paths of a branch or a loop change, each with its type."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from agog.frontend.errors import TraceError
from agog.frontend.staging.converting.paths.origins import identity, whole
from agog.frontend.staging.converting.paths.places import UNSET, Contents, Place
from agog.frontend.staging.converting.paths.regions import Region
from agog.frontend.staging.converting.paths.values import (
    NOTHING,
    Conflict,
    Elements,
    Maybe,
    Node,
    Number,
    Same,
    Type,
    may_be_written,
)
from agog.frontend.staging.converting.syntax.jumps import RESULT
from agog.frontend.tensor import Array, Tensor
from agog.frontend.tracing import value_of
from agog.ir import TensorType
from agog.passes.optimize.trace_cleanup import drop_unused

Values = Mapping[Place, Any]


def readable(place: Place, x: Any) -> Any:
    """`x`, or NOTHING for a result that is unset. The result is read only on a path that has set it."""
    return NOTHING if x is UNSET and place.name == RESULT else x


def type_for(place: Place, x: Any) -> Type:
    """The type of what one path leaves in a place."""
    return Elements(x._spec.type) if isinstance(place, Contents) else Same(readable(place, x))


def _named(place: Place, path: str = "") -> str:
    name = ("the result" if place.name == RESULT else place.name) + path
    return name if " " in name else f"`{name}`"


def worded(place: Place, type: Type, what: str, paths: tuple[str, str]) -> Type:
    """The type, with its message if it is a conflict. Raises if the place cannot wait until it is read."""
    if isinstance(type, Maybe) and not place.is_variable:
        raise TraceError(
            f"`{place.name}` is set on only some paths through {what}. Give it a value before that"
        )
    if not isinstance(type, Conflict):
        return type
    if not type.problem:
        name = _named(place, type.path)
        problem = (
            f"{name} is {type.first} {paths[0]}, but {type.second} {paths[1]} {what}, which runs on values "
            "that are known only at run time. Give it one structure, shape and dtype, as with astype, "
            "ag.broadcast_to or ag.zeros_like in place of None. Only tensors, numbers and trees of them, "
            "such as tuples and dataclasses, may differ"
        )
        type = dataclasses.replace(type, problem=problem)
    if not place.is_variable or place.name == RESULT:
        raise TraceError(type.problem)
    return type


class Joined:
    def __init__(self, types: dict[Place, Type]) -> None:
        self.types = types

    def leaf_types(self) -> list[TensorType]:
        return [each for type in self.types.values() for each in type.leaf_types()]

    def leaves(self, values: Values) -> list[Array]:
        """Emit the tensors that carry these values."""
        return [x for place, type in self.types.items() for x in type.leaves(values[place])]

    def parts(self, values: Values) -> Iterator[tuple[Place, Type, Any]]:
        for place, type in self.types.items():
            yield from ((place, *part) for part in type.parts(values[place]))

    def tensors(self, values: Values) -> list[Array | None]:
        """For each part that may be written, the tensor, the Variable or the cell. None for a number."""
        return [identity(x) for _, type, x in self.parts(values) if may_be_written(type)]

    def wholes(self, values: Values) -> list[Array | None]:
        """The same, with None for a view too."""
        return [whole(x) for _, type, x in self.parts(values) if may_be_written(type)]

    def build(self, leaves: Iterable[Tensor], is_data: bool = False) -> dict[Place, Any]:
        """The values that these leaves carry. With `is_data`, a tensor has decided which path ran."""
        remaining = iter(leaves)
        return {
            place: (_as_data(type) if is_data else type).build(remaining, place.name)
            for place, type in self.types.items()
        }

    def finish(self, region: Region, values: Values, more: Sequence[Array] = ()) -> None:
        """Give a region its outputs: the leaves of the values, and then `more`."""
        with region.reopened():
            outputs = [value_of(x) for x in (*self.leaves(values), *more)]
        drop_unused(region.trace.graph, 0, outputs)
        region.converter.inner_ops += len(region.trace.graph.ops)
        region.finish(outputs, [x.type for x in outputs])

    def freeze_containers(self, results: Values, paths: Sequence[Values], regions: Sequence[Region]) -> None:
        """A new list stands for those of the paths. If one has another name, none of them may change."""
        aliases = regions[0].converter.aliases
        nodes = ([id(x) for _, kind, x in self.parts(path) if isinstance(kind, Node)] for path in paths)
        shared = {at for each in nodes for at, count in Counter(each).items() if count > 1} - {id(NOTHING)}
        for place, type in self.types.items():
            found = [x for path in paths for kind, x in type.parts(path[place]) if isinstance(kind, Node)]
            is_older = any(id(x) in region.footprint.known for x in found for region in regions)
            if is_older or any(aliases.is_frozen(x) or id(x) in shared for x in found):
                made = [x for kind, x in type.parts(results[place]) if isinstance(kind, Node)]
                mutable = (x for x in (*found, *made) if x is not NOTHING and not isinstance(x, tuple))
                aliases.freeze(mutable, f"after {regions[0].what}, {_named(place)}")

    def freeze_copies(self, values: Values, region: Region) -> None:
        """The lists that a loop's body finds are copies, so it must not change them."""
        for place, type, x in self.parts(values):
            if isinstance(type, Node) and not isinstance(x, tuple):
                region.converter.aliases.freeze([x], f"in {region.what}, `{place.name}`")


def _as_data(type: Type) -> Type:
    return Number(type.dtype, type.bounds._replace(is_data=True)) if isinstance(type, Number) else type


def assign(values: Values) -> None:
    for place, x in values.items():
        if x is not NOTHING and (x is not UNSET or place.get() is not UNSET):
            place.set(x)
