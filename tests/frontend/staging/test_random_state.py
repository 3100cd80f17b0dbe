"""The rule, as a property: for random stateful functions, staged calls do what plain ones do."""

import os

import pytest
from support.stateful_programs import Generator
from support.states import snapshot

import agog as ag

pytestmark = pytest.mark.filterwarnings("ignore:.*retraced")

CALLS = 10
SEEDS = range(*map(int, os.environ.get("AGOG_TEST_STATEFUL_SEEDS", "40").split(":")))


def history(source, disturbances, stage):
    """The result of each call and the state after it, up to the first exception."""
    space, seen = {"__name__": "program"}, []
    exec(source, space)
    f = stage(space["f"])
    if len(source) % 2:
        space["helper"] = stage(space["helper"])
    for call, disturbance in enumerate(disturbances):
        try:
            result = f(ag.asarray([1.0, call]), space["p"], space["q"], e=space["e"], rate=space["rate"])
        except (ArithmeticError, ValueError) as error:
            return [*seen, type(error)]
        state = {name: x for name, x in space.items() if name[0] != "_"}
        seen.append(snapshot(result, state, space["cells"](), space["Box"].rate))
        exec(disturbance, space)
    return seen


@pytest.mark.parametrize("seed", SEEDS)
def test_staged_calls_agree_with_plain_ones(seed):
    generator = Generator(seed)
    source, disturbances = generator.source(), [generator.disturbance() for _ in range(CALLS)]
    print(source[source.index("def make") :], *disturbances, sep="\n")
    plain, staged = (history(source, disturbances, stage) for stage in (lambda f: f, ag.function))
    for call, (got, expected) in enumerate(zip(staged, plain, strict=True)):
        assert got == expected, f"call {call}"
