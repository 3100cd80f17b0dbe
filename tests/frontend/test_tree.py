"""Trees."""

import collections
import dataclasses

import pytest

import agog as ag

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    a: int
    b: object = None

    def __post_init__(self):
        assert self.a > 0


TREES = [
    1,
    (1, [2, None], {"b": 3, "a": ()}),
    Pair(1, Pair(2, 3)),
    Frozen(1, [2]),
    collections.OrderedDict(b=1, a=2),
    collections.defaultdict(list, b=1, a=2),
]


@pytest.mark.parametrize("tree", TREES, ids=repr)
def test_map_keeps_the_structure_and_the_order(tree):
    leaves = ag.tree.leaves(tree)
    negated = ag.tree.map(lambda x: -x, tree)
    assert leaves == list(range(1, len(leaves) + 1)) and ag.tree.leaves(negated) == [-x for x in leaves]
    assert repr(ag.tree.map(lambda x, y: 2 * x + y, tree, negated)) == repr(tree)


def test_dicts_are_matched_by_key():
    assert ag.tree.map(max, {"a": 1, "b": 4}, {"b": 3, "a": 2}) == {"a": 2, "b": 4}


@pytest.mark.parametrize(("a", "b"), [([1], [1, 2]), ([1], (1,)), ({"a": 1}, {"b": 1}), ([1], 1), (None, 1)])
def test_trees_that_differ_are_an_error(a, b):
    with pytest.raises(ValueError, match="the trees differ"):
        ag.tree.map(max, a, b)


def test_a_registered_class_works_in_functions_and_gradients():
    class Settings:
        k = 2.0

    class Scaled:
        def __init__(self, x, settings):
            self.x, self.settings = x, settings

    ag.tree.register(Scaled, lambda s: ([s.x], s.settings), lambda data, items: Scaled(*items, data))
    f, settings = ag.function(ag.grad(lambda s: s.x * s.settings.k)), Settings()
    for settings.k in 2.0, 2.0, 3.0, 3.0:
        assert f(Scaled(ag.asarray(1.0), settings)).x.item() == settings.k
    with pytest.raises(ValueError, match="already"):
        ag.tree.register(Scaled, print, print)
