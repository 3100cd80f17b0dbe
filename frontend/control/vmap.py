"""`ag.vmap`, with JAX's conventions.

It traces the function on one slice, and `passes/batching` batches that graph. An eager call first asks
`reuse.py` for the program of an earlier call.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from agog.frontend import tree
from agog.frontend.control import padded_results
from agog.frontend.control.bodies import Body, Environment, run
from agog.frontend.control.matching import (
    as_leaf,
    describe,
    named_leaves,
    require_functions,
    require_leaf,
    type_of,
)
from agog.frontend.control.numpy_leaves import NUMPY, private
from agog.frontend.control.transformed import copyable
from agog.frontend.spellings.hooks import explains_keywords
from agog.frontend.staging.captures.guards import NOTHING
from agog.frontend.staging.captures.notes import converted
from agog.frontend.tensor import Tensor
from agog.ir import TensorType, Value, ops
from agog.ir.sizes import same_shape
from agog.passes.control_builders import Values
from agog.runtime.locations import user_location


def _error(problem: str) -> ValueError:
    return ValueError(f"vmap: {problem} (at {user_location()})")


def _axes(axes: Any, x: Any, name: str) -> list[int | None]:
    """An axis for each leaf of `x`. `axes` is a prefix of that tree: one int may cover a whole subtree."""
    if axes is None or (hasattr(axes, "__index__") and not isinstance(axes, bool)):
        return [None if axes is None else int(axes)] * len(tree.leaves(x))
    kind = tree.node_type(type(x))
    if isinstance(axes, tuple | list) and isinstance(x, tuple | list) and len(axes) == len(x):
        parts: list[Any] | None = list(axes)
    else:
        parts = tree.children_like(x, axes) if kind else None
    if kind is None or parts is None:
        raise _error(f"{name} has {axes!r} for {describe(x)}. It needs an int, None, or a tree like that one")
    return [
        axis for part, child in zip(parts, kind.split(x)[0], strict=True) for axis in _axes(part, child, name)
    ]


def _moved(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(len(x.shape)) if axis != source]
    order.insert(destination, source)
    return ops.transposed(x, order)


@copyable
@explains_keywords
def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Return a function that applies `f` to every slice of its arguments, and stacks the results.

    `f` is traced on a single slice, and its ops are rewritten to work on the whole batch.

    Args:
        f: The function to vectorise.
        in_axes: The axis to slice along, or None for an argument that every slice shares. A tuple gives one
            of those, or a tree of them, for each positional argument. Keyword arguments are sliced along axis
            0.
        out_axes: Where the batch axis goes in the results, in the same form.

    Example:
        >>> rows = ag.asarray([[1.0, 2.0], [3.0, 4.0]])
        >>> ag.vmap(lambda row, w: ag.sum(row * w), in_axes=(0, None))(rows, ag.asarray([1.0, 10.0]))
        Tensor([21., 43.], dtype=float32)
    """
    from agog.frontend.control import reuse  # It loads the observer, which `import agog` must not.

    require_functions("vmap", f=f)

    @functools.wraps(f, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree.flatten((args, kwargs))
        axes = [*_axes(in_axes, args, "in_axes"), *_axes(0, kwargs, "")]
        batches: dict[int, tuple[Tensor, int]] = {}
        for at, axis in enumerate(axes):
            if axis is not None:
                require_leaf("vmap", "an argument to map over", leaves[at])
                x = as_leaf(leaves[at])
                if not -x.ndim <= axis < x.ndim:
                    raise _error(f"an argument that is {describe(x)} has no axis {axis}")
                batches[at] = x, axis % x.ndim
        shapes = [(x._spec.type.shape, axis) for x, axis in batches.values()]
        sizes = [shape[axis] for shape, axis in shapes]
        if not sizes or not same_shape(sizes, sizes[:1] * len(sizes)):
            found = ", ".join(f"axis {axis} of {x.shape}" for x, axis in batches.values()) or "nothing"
            raise _error(f"needs axes of one size to map over, but got {found}")
        size = sizes[0]

        # An argument with nothing to slice is passed as it is, so that a store to it is seen.
        mapped_ids = {id(leaves[at]) for at in batches}
        shared = {at: x for at, x in enumerate(args) if mapped_ids.isdisjoint(map(id, tree.leaves(x)))}

        others = [x for at, x in enumerate(leaves) if at not in batches]
        tensors, sliced = [x for x, _ in batches.values()], tuple([axis for _, axis in batches.values()])
        forms = [(x._spec.type, leaves[at].__class__) for at, (x, _) in batches.items()]
        places, layout = tree.flatten(out_axes)
        recipe = *axes, *forms, *shared, layout, *map(repr, places)
        eager = reuse.EagerCall.of("vmap", f, [*shared.values(), *others], structure, recipe)
        if eager and (result := eager.repeated(tensors)) is not NOTHING:
            return result

        def single(*slices: Tensor) -> Any:
            own = dict(zip(batches, slices, strict=True))
            items = [private(own[at], x, is_slice=True) if at in own else x for at, x in enumerate(leaves)]
            copies, named = tree.unflatten(structure, iter(items))
            call = functools.partial(eager.observed, f) if eager else converted(f)
            return call(*[shared.get(at, x) for at, x in enumerate(copies)], **named)

        types = [
            TensorType(x.dtype, shape[:axis] + shape[axis + 1 :])
            for (x, _), (shape, axis) in zip(batches.values(), shapes, strict=True)
        ]
        given = eager.given if eager else (f, *shared.values(), *(x for x in others if isinstance(x, NUMPY)))
        body = Body("vmap", single, types, given, "at least once")
        body.result = padded_results.settled(body.trace, body.result)
        named = named_leaves("vmap", "result", body.result)
        body.finish([x for _, x in named], [type_of(x) for _, x in named])
        destinations = _axes(out_axes, body.result, "out_axes")

        def placed(x: Value, original: Value, axis: int | None, path: str) -> Value:
            if axis is None and x.type != original.type:
                raise _error(f"out_axes is None for {path}, which is not the same for the whole batch")
            if axis is None:
                return x
            x = ops.with_batch_axis(x, original, size)
            if not -len(x.shape) <= axis < len(x.shape):
                raise _error(f"{path}, stacked to the shape {x.shape}, has no axis {axis}")
            return _moved(x, 0, axis % len(x.shape))

        def build(given: Values, outer: Environment) -> Values:
            from agog.passes.batching import emit_batched
            from agog.passes.extents import narrow_for_batching

            fronted = [_moved(x, axis, 0) for x, (_, axis) in zip(given, batches.values(), strict=True)]
            graph = narrow_for_batching(body.graph, len(given))
            outputs = emit_batched(graph, body.arguments(fronted, outer), size)
            return list(map(placed, outputs, body.graph.outputs, destinations, [path for path, _ in named]))

        keep = functools.partial(eager.keep, body) if eager else None
        results = run("vmap", [body], tensors, build, recipe=(sliced, tuple(destinations)), keep=keep)
        return body.numpy.restored(tree.unflatten(tree.flatten(body.result)[1], iter(results)))

    return mapped
