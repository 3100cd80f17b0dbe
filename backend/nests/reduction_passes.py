"""Decides in which of a kernel's loops each node of its body is computed.

A reduction's result exists only after a whole *pass* of the inner loop, so reductions that feed one another
take several passes. Softmax takes three for each row:

    m = max(x)
    s = sum(exp(x - m))    # and leaves exp(x - m) in the result's memory
    y = exp(x - m) / s     # which reads that back

What does not change in the inner loop is hoisted out of it.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from agog.backend.nests.spec import INNER, OUTER, UNIFORM, LoopCode
from agog.ir import kernel


@dataclass(eq=False)
class ReductionPass:
    """One run of the inner loop. A node is an index into `LoopCode.nodes`, and a result into its `results`.

    To *park* a node is to store it in the memory of a result that is not written yet, so that a later pass
    can reload it rather than compute it again.
    """

    before: list[int] = field(default_factory=list)  # nodes computed once, ahead of the loop
    reloads: dict[int, int] = field(default_factory=dict)  # node: the result whose memory holds it
    inside: list[int] = field(default_factory=list)  # nodes computed in the loop
    parks: dict[int, int] = field(default_factory=dict)  # result: the node kept in its memory for later
    reductions: list[int] = field(default_factory=list)  # nodes that the loop accumulates
    results: list[int] = field(default_factory=list)  # results that the loop stores


class ReductionPasses:
    """A body's schedule: the `uniform` nodes first, then each of the `passes`, and last the `outer_results`.

    A uniform node changes in neither loop, and an outer result is stored outside the inner loop.
    `looping` has the passes that need the inner loop, since they reduce or write something in it. Without
    `may_reload`, each pass recomputes all that it needs.
    """

    def __init__(self, code: LoopCode, may_reload: bool = True) -> None:
        self._code, self._may_reload = code, may_reload and code.order != "map"
        self.levels: list[int] = []
        ready: list[int] = []  # the first pass in which each node can be computed
        for node in code.nodes:
            level = max((self.levels[x] for x in node.operands), default=UNIFORM)
            if node.primitive in (None, kernel.index):
                level = code.accesses[node.at].level
            self.levels.append(OUTER if node.by else level)
            ready.append(max((ready[x] for x in node.operands), default=0) + bool(node.by))

        self.uniform = [number for number, level in enumerate(self.levels) if level == UNIFORM]
        self.passes = [ReductionPass() for _ in range(max(ready) + 1)]
        for number, node in enumerate(code.nodes):
            if node.by:
                self.passes[ready[number] - 1].reductions.append(number)
            elif self.levels[number] == OUTER:
                self.passes[ready[number]].before.append(number)
        self.outer_results: list[int] = []
        for result, number in enumerate(code.results):
            access = code.accesses[-1 if code.scatter else result - len(code.results)]
            if code.order == "map" or INNER in (access.level, self.levels[number]):
                self.passes[ready[number]].results.append(result)
            else:
                self.outer_results.append(result)
        self.looping = [pass_ for pass_ in self.passes if pass_.reductions or pass_.results]
        self._fill()

    def _fill(self) -> None:
        """Find what each pass computes. It reads a costly node back from a result's memory where it can."""
        code = self._code
        stored: dict[int, int] = {}
        for position, pass_ in enumerate(self.passes):
            pass_.inside = self._needed(pass_, stored)
            for result in pass_.results:
                if not self._can_hold(result):
                    continue
                # This result's memory is free until now, so an earlier pass can leave a node in it.
                for number in reversed(pass_.inside):
                    node = code.nodes[number]
                    maker = next((s for s in self.passes[:position] if number in s.inside), None)
                    if maker and node.is_costly and node.dtype is code.nodes[code.results[result]].dtype:
                        maker.parks[result] = number
                        pass_.inside = self._needed(pass_, {**stored, **pass_.reloads, number: result})
                        break
            stored.update(
                (code.results[result], result) for result in pass_.results if self._can_hold(result)
            )

    def _can_hold(self, result: int) -> bool:
        """Whether a node may be reloaded from this result: it is contiguous and moves with the inner loop."""
        code = self._code
        return self._may_reload and code.accesses[result - len(code.results)][1:3] == (INNER, "unit")

    def _needed(self, pass_: ReductionPass, stored: dict[int, int]) -> list[int]:
        code = self._code
        wanted = {code.results[result] for result in pass_.results}
        wanted.update(code.nodes[number].operands[0] for number in pass_.reductions)
        pass_.reloads, needed = {}, []
        for number in reversed(range(len(code.nodes))):
            if number in wanted and self.levels[number] == INNER:
                if number in stored:
                    pass_.reloads[number] = stored[number]
                else:
                    needed.append(number)
                    wanted.update(code.nodes[number].operands)
        return needed[::-1]
