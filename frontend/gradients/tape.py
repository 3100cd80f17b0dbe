"""The gradient tape. Its backward pass calls programs, so outer tapes record it and traces take it in."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Literal, Self

from agog.frontend import tree
from agog.frontend.errors import TraceError
from agog.frontend.gradients.jacobians import jacobians
from agog.frontend.ops.creation import asarray, ones_like, zeros_like
from agog.frontend.ops.math.elementwise import identity
from agog.frontend.tensor import Array, Tensor
from agog.frontend.variable import Variable
from agog.runtime.context import context, settings
from agog.runtime.locations import user_location
from agog.runtime.native import loader
from agog.runtime.profiling.profiles import one_step
from agog.runtime.tapes import Tape


class GradientTape:
    """Records the ops that run inside `with`, on the tensors that it watches, to give gradients afterwards.

    Unless it is `persistent`, it gives them once and frees what it saved. With `watch_accessed_variables`
    it watches every trainable Variable that is read.
    """

    __module__ = "agog"

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent, self._is_spent = bool(persistent), False
        self._is_eager = True
        self._tape = Tape(bool(watch_accessed_variables))

    def __enter__(self) -> Self:
        if self._is_recording():
            raise RuntimeError("this tape is already recording")
        trace = context.trace
        self._is_eager = trace is None
        context.switch(trace, (*context.tapes, self._tape))
        return self

    def __exit__(self, *exception: object) -> None:
        context.switch(context.trace, tuple([tape for tape in context.tapes if tape is not self._tape]))

    def _is_recording(self) -> bool:
        tapes = context.tapes
        return bool(tapes) and any(tape is self._tape for tape in tapes)

    def watch(self, tensors: Any) -> None:
        """Record what is computed from now on from these float tensors or Variables, in any tree."""
        for x in tree.leaves(tensors):
            _require_floats(x, "watch")
            loader.watch(self._tape, x)

    def watched_variables(self) -> tuple[Variable, ...]:
        """The Variables that it watches, in the order in which it began to."""
        return tuple(self._tape.variables.values())

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Leave what runs inside off this tape."""
        if not self._is_recording():
            raise RuntimeError("this tape is not recording")
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def reset(self) -> None:
        """Forget all that was recorded and watched."""
        loader.clear(self._tape)
        self._tape.variables.clear()
        self._is_spent = False

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Literal["none", "zero"] = "none",
    ) -> Any:
        """The gradients of the sum of all elements of `target` with respect to `sources`, in a tree like it.

        `output_gradients`, a tree like `target`, weights those elements. A source that the target does not
        depend on gives None, or zeros if `unconnected_gradients` is "zero".
        """
        if context.device is not None:  # A gradient belongs where its value is.
            with context.scope({"device": None}):
                return self.gradient(target, sources, output_gradients, unconnected_gradients)
        if (context.profiles or settings.run_metadata) and context.step_id is None:
            with one_step():
                return self.gradient(target, sources, output_gradients, unconnected_gradients)
        leaves, structure = self._checked(sources, unconnected_gradients)
        seeds = seeds_for(target, output_gradients)
        self._spend()
        gradients = self._backward(seeds, leaves, self._persistent)
        if unconnected_gradients == "zero":
            gradients = [zeros_like(x) if g is None else g for x, g in zip(leaves, gradients, strict=True)]
        return tree.unflatten(structure, iter(gradients))

    def jacobian(
        self, target: Any, sources: Any, unconnected_gradients: Literal["none", "zero"] = "none"
    ) -> Any:
        """The derivative of each element of `target` by each element of a source, with the shape
        `target.shape + source.shape`. For trees it gives a tree like `target` of trees like `sources`."""
        return self._jacobian(target, sources, unconnected_gradients, is_batched=False)

    def batch_jacobian(
        self, target: Any, source: Any, unconnected_gradients: Literal["none", "zero"] = "none"
    ) -> Any:
        """The Jacobian of each row of `target` by the same row of `source`, with the shape
        `target.shape + source.shape[1:]`. No row of the target may depend on another row of the source."""
        return self._jacobian(target, source, unconnected_gradients, is_batched=True)

    def _jacobian(self, target: Any, sources: Any, unconnected_gradients: str, is_batched: bool) -> Any:
        leaves, structure = self._checked(sources, unconnected_gradients)
        for y in tree.leaves(target):
            _require_floats(y, "take the Jacobian of")
            _require_real(y, "take the Jacobian of")
            for x in leaves if is_batched else ():
                if not y.shape or y.shape[:1] != x.shape[:1]:
                    raise ValueError(
                        f"batch_jacobian: {y.shape} and {x.shape} must share a first axis "
                        f"(at {user_location()})"
                    )

        def vjp(y: Array, seed: Tensor) -> list[Tensor | None]:
            return self._backward({y._id: seed} if y._id else {}, leaves, keeps=True)

        def of(y: Array) -> Any:
            found = jacobians(vjp, y, leaves, y.shape[:is_batched], unconnected_gradients == "zero")
            return tree.unflatten(structure, iter(found))

        self._spend()
        with context.scope({"device": None}), one_step():
            result = tree.map(of, target)
        if not self._persistent:
            loader.clear(self._tape)
        return result

    def _checked(self, sources: Any, unconnected_gradients: str) -> tuple[list[Any], tree.Structure]:
        """The sources, flattened, if this tape can give their gradients."""
        if self._is_spent:
            raise RuntimeError("this tape has given its gradients; make it with persistent=True to ask again")
        if self._is_eager != (context.trace is None):
            raise TraceError(
                "a tape must record and give its gradients on the same side of an ag.function: move the "
                "`with` block and tape.gradient both inside it, or both outside"
            )
        if unconnected_gradients not in ("none", "zero"):
            raise ValueError(f"unconnected_gradients is 'none' or 'zero', not {unconnected_gradients!r}")
        leaves, structure = tree.flatten(sources)
        for source in leaves:
            if not (isinstance(source, Array) and loader.watches(self._tape, source)):
                self._check_unseen(source)
        return leaves, structure

    def _spend(self) -> None:
        if not self._persistent:
            if self._is_recording():
                self.__exit__()
            self._is_spent = True

    def _backward(self, seeds: dict[int, Tensor], sources: list[Any], keeps: bool) -> list[Tensor | None]:
        """The backward pass, from gradients by id. It frees the entries, unless it `keeps` them."""
        ids = tuple([source._id for source in sources])
        found: dict[int, Any] = dict.fromkeys(ids)
        loader.walk_backward(self._tape, keeps, seeds, ids, found)
        found |= seeds
        gradients = [found[source_id] for source_id in ids]
        if len(set(ids)) < len(ids):  # One object twice would show an item assignment in both places.
            return [None if x is None else identity(x) for x in gradients]
        return gradients

    def _check_unseen(self, source: Any) -> None:
        """A trainable Variable that nothing read is merely unconnected. Any other is a mistake."""
        _require_floats(source, "take a gradient with respect to")
        if not (isinstance(source, Variable) and source.trainable and self._tape._watches_accessed):
            raise ValueError(
                f"this {type(source).__name__} ({source._spec.type}) was never watched by the tape. Call "
                "tape.watch on it before the ops that use it"
            )


def _require_floats(x: Any, action: str) -> None:
    if not isinstance(x, Array):
        raise TypeError(f"cannot {action} a {type(x).__name__}: make it a tensor with ag.asarray first")
    if not x.dtype.is_inexact:
        raise TypeError(
            f"cannot {action} a tensor of {x.dtype}: an integer or bool has no gradient, only a float "
            f"(at {user_location()})"
        )


def _require_real(target: Array, action: str, other_cure: str = "") -> None:
    if target.dtype.is_complex:
        raise TypeError(
            f"cannot {action} a tensor of {target.dtype} (at {user_location()}). Use its ag.real, ag.imag or "
            f"ag.abs{other_cure}"
        )


def seeds_for(target: Any, output_gradients: Any) -> dict[int, Tensor]:
    """The gradient with which each target starts, by its id. One that no tape has seen has no id."""
    if output_gradients is None and isinstance(target, Array) and target._spec.dtype.is_float:
        return {target._id: ones_like(target)} if target._id else {}
    if not tree.leaves(target):
        raise TypeError(f"the target, {target!r}, holds no tensor")
    seeds: dict[int, Tensor] = {}

    def seed(x: Any, given: Any = None) -> None:
        _require_floats(x, "take the gradient of")
        if given is None:
            _require_real(x, "take the gradient of", ", or pass output_gradients")
        gradient = ones_like(x) if given is None else asarray(given, x.dtype, device=x._spec.device)
        if gradient.shape != x.shape:
            raise ValueError(
                f"an output gradient has the shape {gradient.shape}, but its target {x.shape} "
                f"(at {user_location()})"
            )
        if x._id:
            seeds[x._id] = seeds[x._id] + gradient if x._id in seeds else gradient

    tree.map(seed, target, *([] if output_gradients is None else [output_gradients]))
    return seeds
