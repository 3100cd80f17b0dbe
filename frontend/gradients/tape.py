"""`GradientTape`: the public interface to the native tape (`runtime/tapes.py`).

The backward pass walks the tape's entries and calls their pullbacks. Those are ordinary programs, so an outer
tape records them and a trace stages them.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any, Literal, Self

from agog.frontend import tree
from agog.frontend.dispatch.padded import Padded, refusal
from agog.frontend.dispatch.stand_ins import is_stand_in
from agog.frontend.errors import TraceError
from agog.frontend.gradients.jacobians import goes_by_rows, jacobians
from agog.frontend.ops.creation import asarray, ones_like, zeros_like
from agog.frontend.ops.math.elementwise import same_value
from agog.frontend.tensor import Array, Tensor
from agog.frontend.variable import Variable
from agog.runtime.context import context, settings
from agog.runtime.locations import user_location
from agog.runtime.native import loader
from agog.runtime.profiling.profiles import one_step
from agog.runtime.tapes import Tape


class GradientTape:
    """Records the ops in a `with` block that depend on watched tensors, to compute gradients afterwards.

    Tapes nest, which gives higher derivatives.

    Args:
        persistent: Whether gradients can be asked for more than once. Otherwise the first request frees what
            the tape saved.
        watch_accessed_variables: Whether to watch every trainable Variable that the block reads.

    Example:
        >>> w = ag.Variable(3.0)
        >>> with ag.GradientTape() as tape:
        ...     loss = w * w
        >>> tape.gradient(loss, w)
        Tensor(6., dtype=float32)
    """

    __module__ = "agog"

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent, self._is_spent = bool(persistent), False
        self._is_eager = True
        self._scope = context.trace and context.trace.scope
        self._first_op = len(context.trace.graph.ops) if context.trace else 0
        self._fallbacks: dict[int, int] = {}  # see `_watch_as`
        self._tape = Tape(bool(watch_accessed_variables), self._persistent)

    def __enter__(self) -> Self:
        if self._is_recording():
            raise RuntimeError("this tape is already recording")
        if (trace := context.trace) is not None:
            self._require_own_region()
        self._is_eager = trace is None
        context.switch(trace, (*context.tapes, self._tape))
        return self

    def __exit__(self, *exception: object) -> None:
        context.switch(context.trace, tuple([tape for tape in context.tapes if tape is not self._tape]))

    def _require_own_region(self) -> None:
        """To a tape from outside it, a run-time branch or loop is one op, which is recorded when it ends."""
        if (trace := context.trace) is not None and trace.region and trace.scope is not self._scope:
            raise TraceError(
                f"a tape from outside a run-time branch or loop is used inside it (at {user_location()}). "
                "Use the tape after that statement, or make a new one in it"
            )

    def _is_recording(self) -> bool:
        tapes = context.tapes
        return bool(tapes) and any(tape is self._tape for tape in tapes)

    def watch(self, tensors: Any) -> None:
        """Record what is computed from these float tensors or Variables from now on. They may be in a tree.

        Example:
            >>> x = ag.asarray(3.0)
            >>> with ag.GradientTape() as tape:
            ...     tape.watch(x)
            ...     y = x * x
            >>> tape.gradient(y, x)
            Tensor(6., dtype=float32)
        """
        self._require_own_region()
        for x in tree.leaves(tensors):
            _require_floats(x, "watch")
            loader.watch(self._tape, x)

    def _watch_as(self, value: Tensor, variable: Array, is_fallback: bool) -> None:
        """Make the reads of a Variable count in the gradient of `value`, a new tensor with its value.

        With `is_fallback` they count only if the target does not depend on that tensor.
        """
        loader.watch(self._tape, variable)
        if is_fallback:
            loader.watch(self._tape, value)
            self._fallbacks[value._id] = variable._id
        else:
            value._id = variable._id

    def watched_variables(self) -> tuple[Variable, ...]:
        """Return the Variables that the tape watches, in the order in which it began to watch them.

        Example:
            >>> w = ag.Variable(3.0, name="w")
            >>> with ag.GradientTape() as tape:
            ...     loss = w * w
            >>> [v.name for v in tape.watched_variables()]
            ['w']
        """
        return tuple(self._tape.variables.values())

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Pause the tape for a `with` block.

        Example:
            >>> w = ag.Variable(3.0)
            >>> with ag.GradientTape() as tape:
            ...     with tape.stop_recording():
            ...         constant = w * w
            ...     y = constant * w
            >>> tape.gradient(y, w)
            Tensor(9., dtype=float32)
        """
        self._require_own_region()
        if not self._is_recording():
            raise RuntimeError("this tape is not recording")
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def reset(self) -> None:
        """Forget all that the tape has recorded and watched.

        Example:
            >>> w = ag.Variable(3.0)
            >>> with ag.GradientTape() as tape:
            ...     y = w * w
            ...     tape.reset()
            >>> tape.watched_variables()
            ()
        """
        self._require_own_region()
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
        """Return the gradient of `target` with respect to each source, in a tree like `sources`.

        Args:
            target: A tensor or a tree of them. What is differentiated is the sum of all their elements.
            sources: A watched tensor or Variable, or a tree of them.
            output_gradients: A tree like `target`, with a weight for each element of that sum.
            unconnected_gradients: What a source gets that the target does not depend on: None for "none", and
                zeros for "zero".

        Raises:
            RuntimeError: If the tape is not persistent, and has already given gradients.
            ValueError: If a source was never watched.

        Example:
            >>> w, unused = ag.Variable([1.0, 2.0]), ag.Variable(0.0)
            >>> with ag.GradientTape() as tape:
            ...     y = w * w
            >>> tape.gradient(y, [w, unused])
            [Tensor([2., 4.], dtype=float32), None]
        """
        if context.device is not None:  # Each gradient goes on the device of its value.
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
        elif context.trace is not None:
            self._require_connected(target, leaves, gradients)
        return tree.unflatten(structure, iter(gradients))

    def _require_connected(self, target: Any, sources: list[Any], gradients: list[Tensor | None]) -> None:
        """A gradient cannot be None on only some paths through a run-time branch or loop."""
        if (converter := context.trace.converter) is not None and converter.aliases.were_taped:
            reached = {at: x for at, x in enumerate(sources) if gradients[at] is not None}
            first = self._first_op if context.trace.scope is self._scope else 0
            converter.check_connections(list(map(_as_target, tree.leaves(target))), reached, first)

    def jacobian(
        self, target: Any, sources: Any, unconnected_gradients: Literal["none", "zero"] = "none"
    ) -> Any:
        """Return the derivative of each element of `target` with respect to each element of a source.

        Its shape is `target.shape + source.shape`. For trees, the result is a tree like `target` of trees
        like `sources`. `unconnected_gradients` is as for `gradient`.

        Example:
            >>> w = ag.Variable([1.0, 2.0])
            >>> with ag.GradientTape() as tape:
            ...     y = w * w
            >>> tape.jacobian(y, w).tolist()
            [[2.0, 0.0], [0.0, 4.0]]
        """
        return self._jacobian(target, sources, unconnected_gradients, is_batched=False)

    def batch_jacobian(
        self, target: Any, source: Any, unconnected_gradients: Literal["none", "zero"] = "none"
    ) -> Any:
        """Return the Jacobian of each row of `target` with respect to the same row of `source`.

        Its shape is `target.shape + source.shape[1:]`. No row of the target may depend on another row of the
        source. `unconnected_gradients` is as for `gradient`.

        Example:
            >>> w = ag.Variable([[1.0], [2.0]])
            >>> with ag.GradientTape() as tape:
            ...     y = w * w
            >>> tape.batch_jacobian(y, w).tolist()
            [[[2.0]], [[4.0]]]
        """
        return self._jacobian(target, source, unconnected_gradients, is_batched=True)

    def _jacobian(
        self, target: Any, sources: Any, unconnected_gradients: str, is_batched: bool, is_trial: bool = False
    ) -> Any:
        """With `is_trial`, it takes a backward pass for each row, and the tape can be asked again."""
        leaves, structure = self._checked(sources, unconnected_gradients)
        target = tree.map(_as_target, target)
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
            by_rows = is_trial or goes_by_rows(self._tape, [y], math.prod(y.shape[is_batched:]))
            found = jacobians(vjp, y, leaves, y.shape[:is_batched], unconnected_gradients == "zero", by_rows)
            return tree.unflatten(structure, iter(found))

        if not is_trial:
            self._spend()
        with context.scope({"device": None}), one_step():
            result = tree.map(of, target)
        if not (self._persistent or is_trial):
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
        if (trace := context.trace) is not None and trace.converter is not None:
            trace.converter.check_tape(self._tape, leaves)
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
        """Run the backward pass from `seeds`, the cotangents by tensor id.

        It frees the tape's entries unless `keeps` is set.
        """
        ids = tuple([source._id for source in sources])
        wanted = (*ids, *self._fallbacks.values())
        found: dict[int, Any] = dict.fromkeys(wanted)
        loader.walk_backward(self._tape, keeps, seeds, wanted, found)
        found |= seeds
        for source_id, other_id in self._fallbacks.items():
            if found[source_id] is None:
                found[source_id] = found[other_id]
        gradients = [found[source_id] for source_id in ids]
        # A repeated source needs distinct objects, since `g[i] = v` changes one.
        if len(set(ids)) < len(ids):
            return [None if x is None else same_value(x) for x in gradients]
        return gradients

    def _check_unseen(self, source: Any) -> None:
        """Raise for a source that is not watched, unless it is a trainable Variable that nothing read."""
        _require_floats(source, "take a gradient with respect to")
        if not (isinstance(source, Variable) and source.trainable and self._tape._watches_accessed):
            raise ValueError(
                f"this {type(source).__name__} ({source._spec.type}) was never watched by the tape. Call "
                "tape.watch on it before the ops that use it"
            )


def _as_target(x: Any) -> Any:
    """The tensor behind a target. `np.sum(x)` of a watched tensor, for one, is a stand-in."""
    return x.tensor() if is_stand_in(x) else x


def _require_floats(x: Any, action: str) -> None:
    if isinstance(x, Padded):
        raise refusal(f"to {action} a tensor, a tape", "Use the whole tensor, and slice it or sum it inside")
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
    """The initial cotangent of each target, by its id.

    A target that no tape has seen has no id, and is left out.
    """
    if output_gradients is None and isinstance(target, Array) and target._spec.dtype.is_float:
        return {target._id: ones_like(target)} if target._id else {}
    if not tree.leaves(target):
        raise TypeError(f"the target, {target!r}, holds no tensor")
    seeds: dict[int, Tensor] = {}

    def seed(x: Any, given: Any = None) -> None:
        x = _as_target(x)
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
