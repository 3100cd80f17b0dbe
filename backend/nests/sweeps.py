"""Works out where in a kernel's loops each node of its body is computed.

A reduction needs a whole sweep of the inner loop before its result exists, so a body with reductions that
feed one another, as in softmax, takes several sweeps.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from agog.backend.nests.spec import INNER, OUTER, UNIFORM, LoopCode
from agog.ir import kernel


@dataclass(eq=False)
class Sweep:
    """One run of the inner loop. All numbers are of nodes, except those of results."""

    before: list[int] = field(default_factory=list)  # computed once, ahead of the loop
    reloads: dict[int, int] = field(default_factory=dict)  # node: the result whose memory holds it
    inside: list[int] = field(default_factory=list)
    parks: dict[int, int] = field(default_factory=dict)  # result: the node kept in its memory for later
    reductions: list[int] = field(default_factory=list)
    results: list[int] = field(default_factory=list)


class Sweeps:
    """The `uniform` nodes come first, then each of the `sweeps`; `outer_results` are written last of all.

    Unless it `may_reload`, each sweep computes afresh all that it needs.
    """

    def __init__(self, code: LoopCode, may_reload: bool = True) -> None:
        self._code, self._may_reload = code, may_reload and code.order != "map"
        self.levels: list[int] = []
        ready: list[int] = []  # the first sweep in which each node can be computed
        for node in code.nodes:
            level = max((self.levels[x] for x in node.operands), default=UNIFORM)
            if node.primitive in (None, kernel.index):
                level = code.accesses[node.at].level
            self.levels.append(OUTER if node.by else level)
            ready.append(max((ready[x] for x in node.operands), default=0) + bool(node.by))

        self.uniform = [number for number, level in enumerate(self.levels) if level == UNIFORM]
        self.sweeps = [Sweep() for _ in range(max(ready) + 1)]
        for number, node in enumerate(code.nodes):
            if node.by:
                self.sweeps[ready[number] - 1].reductions.append(number)
            elif self.levels[number] == OUTER:
                self.sweeps[ready[number]].before.append(number)
        self.outer_results: list[int] = []
        for result, number in enumerate(code.results):
            access = code.accesses[-1 if code.scatter else result - len(code.results)]
            if code.order == "map" or INNER in (access.level, self.levels[number]):
                self.sweeps[ready[number]].results.append(result)
            else:
                self.outer_results.append(result)
        self.phases = [sweep for sweep in self.sweeps if sweep.reductions or sweep.results]  # those that loop
        self._fill()

    def _fill(self) -> None:
        """Find what each sweep computes. It reads a costly node back from memory where it can."""
        code = self._code
        stored: dict[int, int] = {}
        for position, sweep in enumerate(self.sweeps):
            sweep.inside = self._needed(sweep, stored)
            for result in sweep.results:
                if not self._can_hold(result):
                    continue
                # This result's memory is free until now, so an earlier sweep can leave a node in it.
                for number in reversed(sweep.inside):
                    node = code.nodes[number]
                    maker = next((s for s in self.sweeps[:position] if number in s.inside), None)
                    if maker and node.is_costly and node.dtype is code.nodes[code.results[result]].dtype:
                        maker.parks[result] = number
                        sweep.inside = self._needed(sweep, {**stored, **sweep.reloads, number: result})
                        break
            stored.update(
                (code.results[result], result) for result in sweep.results if self._can_hold(result)
            )

    def _can_hold(self, result: int) -> bool:
        code = self._code
        return self._may_reload and code.accesses[result - len(code.results)][1:3] == (INNER, "unit")

    def _needed(self, sweep: Sweep, stored: dict[int, int]) -> list[int]:
        code = self._code
        wanted = {code.results[result] for result in sweep.results}
        wanted.update(code.nodes[number].operands[0] for number in sweep.reductions)
        sweep.reloads, needed = {}, []
        for number in reversed(range(len(code.nodes))):
            if number in wanted and self.levels[number] == INNER:
                if number in stored:
                    sweep.reloads[number] = stored[number]
                else:
                    needed.append(number)
                    wanted.update(code.nodes[number].operands)
        return needed[::-1]
