"""The default pipeline meets the declared rules of order, and a user's pipeline need not."""

import pytest

import agog as ag
from agog.passes.manager import all_passes
from agog.passes.order import DEFAULT_ORDER, ORDER_RULES, TRANSFORMS, broken_rules


def test_the_default_pipeline_meets_every_rule():
    assert broken_rules(DEFAULT_ORDER) == []


@pytest.mark.parametrize("rule", ORDER_RULES, ids=str)
def test_a_rule_names_real_passes_and_can_be_broken(rule):
    assert set(rule.passes) <= {*all_passes(), TRANSFORMS}
    others = [name for name in DEFAULT_ORDER if name not in rule.passes]
    wrong, right = rule.passes[::-1], rule.passes
    if rule.is_forbidden:
        wrong, right = right, wrong
    message = f"{rule}: {rule.reason}"
    assert message in broken_rules([wrong[0], *others, *wrong[1:]])
    assert message not in broken_rules([right[0], *others, *right[1:]])


def test_a_pipeline_that_lacks_a_required_pass_is_refused():
    (message,) = broken_rules([name for name in DEFAULT_ORDER if name != "widen"])
    assert message.startswith("widen, then lower: ")


def test_users_may_run_passes_in_any_order():
    graph = ag.function(lambda x: ag.exp(x) + ag.exp(x)).trace(ag.ones(2)).graph
    assert [op.name for op in ag.passes.run(graph, "lower-control,cse").ops] == ["ag.exp", "ag.add"]
