"""Finds the types that the results of a `cond` or a `switch` have, whichever branch runs."""

from __future__ import annotations

from collections.abc import Mapping

from agog.frontend.control import loop_numbers, padded_results
from agog.frontend.control.bodies import Body
from agog.frontend.control.matching import Mismatch, Pair, can_hold, is_number, type_of
from agog.frontend.ops.promotion import kind_order
from agog.ir import TensorType

_CURE = "The branches must agree in structure, shapes and dtypes. Use ag.astype or ag.broadcast_to"


def finish_branches(op: str, branches: Mapping[str, Body]) -> set[int]:
    """Give the branches outputs of the same types, or raise TypeError. The keys are their names in messages.

    A Python number takes the type of a tensor in another branch. In a loop's body, a result that is a number
    in every branch stays one: this returns the positions of those.
    """
    labels, bodies = list(branches), list(branches.values())
    results = [body.result for body in bodies]
    for body in bodies:
        body.result = padded_results.joined(body.trace, body.result, results)

    def mismatch(one: int, other: int) -> Mismatch:
        return Mismatch(op, "result", f"in {labels[one]}", f"in {labels[other]}", _CURE)

    matched = [list(mismatch(0, at).pairs(bodies[0].result, x.result)) for at, x in enumerate(bodies)]
    types, weak = [], set()
    for position, pairs in enumerate(zip(*matched, strict=True)):
        leaves = [pair.second for pair in pairs]
        numbers = [x for x in map(Body.number_for, bodies, leaves) if x is not None]
        if loop_numbers.current() and len(numbers) == len(bodies):
            types.append(TensorType(max(map(loop_numbers.exact_dtype, numbers), key=kind_order), ()))
            weak.add(position)
            continue
        sides = list(map(Body.weak, bodies, leaves))
        best = max(range(len(sides)), key=lambda at: _precedence(sides[at]))
        types.append(type_of(sides[best]))
        if misfits := [at for at, x in enumerate(sides) if not can_hold(types[-1], x)]:
            one, other = sorted([best, misfits[0]])
            sources = ((bodies[a].source_of(leaves[a]), leaves[b]) for a, b in ((one, other), (other, one)))
            wanted = [(source, type_of(leaf)) for source, leaf in sources if source is not None]
            raise mismatch(one, other).error(Pair(pairs[0].path, leaves[one], leaves[other]), wanted)
    for body, found in zip(bodies, matched, strict=True):
        body.finish([pair.second for pair in found], types)
    return weak


def _precedence(x: object) -> tuple[bool, int]:
    """Whose type a result takes: a tensor's, or else that of the widest kind of number."""
    return (False, kind_order(type_of(x).dtype)) if is_number(x) else (True, 0)
