"""The rules for the order of passes, each with its reason.

The tests check the default pipeline against them, and the reference lists them. They do not bind
`agog.passes.run` or `agog opt`, where any pass may be run alone to see what it does.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from agog.passes.manager import BEFORE_TRANSFORMS, PIPELINE

# Not a pass: the point in a pipeline at which a graph may be differentiated or batched.
TRANSFORMS = "transforms"

DEFAULT_ORDER = (*BEFORE_TRANSFORMS, TRANSFORMS, *(name for names in PIPELINE.values() for name in names))


class OrderRule(NamedTuple):
    """A pipeline must run these passes in this order, or must not. Other passes may come between them."""

    passes: tuple[str, ...]
    reason: str
    is_forbidden: bool = False

    def __str__(self) -> str:
        return " never after ".join(self.passes[::-1]) if self.is_forbidden else ", then ".join(self.passes)

    def holds_in(self, pipeline: Sequence[str]) -> bool:
        remaining = iter(pipeline)
        return all(name in remaining for name in self.passes) != self.is_forbidden


def _always(*passes: str, because: str) -> OrderRule:
    return OrderRule(passes, because)


def _never(*passes: str, because: str) -> OrderRule:
    return OrderRule(passes, because, is_forbidden=True)


ORDER_RULES = (
    _never("simplify", TRANSFORMS, because="simplify removes stop_gradient and custom gradient rules"),
    _never(
        "split-complex",
        TRANSFORMS,
        because="the formulas for complex functions are not written to be differentiated",
    ),
    _never("lower-vjps", TRANSFORMS, because="the undo log is an effect, which has no derivative"),
    _never("drop-selects", TRANSFORMS, because="what it drops keeps NaN out of gradients"),
    _never("lower", TRANSFORMS, because="loop nests have no derivative or batching rules"),
    _never(
        "lower-control",
        "cse",
        because="cse would merge what an inlined checkpoint recomputes with the original",
    ),
    _always("expand", "split-complex", because="the body of an added op may compute on complex numbers"),
    _always(
        "expand",
        "simplify",
        "lower",
        because="only simplify removes custom gradient rules, which an added op's body may have",
    ),
    _always("expand", "narrow", because="a loop cannot take single elements through an added op"),
    _always("pair-loops", "narrow", because="a loop is paired only if it is the same as the one in its vjp"),
    _always("narrow", "expand-extents", because="narrow needs the ops that tell it the lengths"),
    _always("narrow", "hoist-invariants", because="narrow leaves what is invariant in the innermost loops"),
    _always("expand-extents", "split-complex", because="a window's formula may compute on complex numbers"),
    _always(
        "pair-loops", "simplify", because="a loop that is simplified no longer equals that in its ag.vjp"
    ),
    _always("simplify", "canonicalize-loops", because="it looks for constant bounds and steps"),
    _always(
        "canonicalize-loops", "hoist-invariants", because="a hoisted arange is only a tensor to the loop"
    ),
    _always("lower-vjps", "lower-control", because="a backward pass may hold scans and checkpoints"),
    _always("lower-vjps", "lower-convolutions", because="a contraction has no derivative"),
    _always("lower-convolutions", "lower", because="the padding of a convolution needs a nest"),
    _always("unfold-convolutions", "lower", because="the copy of the windows needs a nest"),
    _always(
        "lower-vjps",
        "lower-sorts",
        "lower",
        because="a backward pass may sort, and a scatter needs a nest",
    ),
    _always("epilogues", "fuse-siblings", because="a merged nest could not be a matmul's epilogue"),
    _always(
        "pack-weights", "dce", because="it leaves the weights as an operand that the loop no longer reads"
    ),
    _always("hoist-invariants", "dce", because="hoisting leaves operands that the loop no longer reads"),
    _always("split-complex", "lower", because="a nest cannot compute on complex numbers"),
    _always("lower-control", "lower", because="a scan's counter, slices and updates need nests too"),
    _always("lower-vjps", "lower-ffts", "lower", because="its steps have no derivative, and need nests"),
    _always("widen", "lower", because="targets have no arithmetic on float16 or bfloat16"),
    _always("hoist-slices", "lower", because="it moves slices past elementwise ops, and not past nests"),
    _always("sink-reshapes", "lower", because="it moves reshapes past elementwise ops, and not past nests"),
    _always("order-updates", "lower", because="the copies that it adds need nests too"),
    _always("lower", "dce", "fuse", because="lower leaves dead views, which fuse would count as users"),
    _always(
        "fuse",
        "epilogues",
        because="a matmul takes one nest as its epilogue, so that should be fused already",
    ),
)


def broken_rules(pipeline: Sequence[str]) -> list[str]:
    """A message for each rule that a whole pipeline breaks."""
    return [f"{rule}: {rule.reason}" for rule in ORDER_RULES if not rule.holds_in(pipeline)]
