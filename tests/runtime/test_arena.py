"""Native structs, filled by field name."""

import pytest

from agog.runtime.native import structs
from agog.runtime.native.arena import Arena, packer


def test_each_word_lands_in_the_field_that_names_it():
    arena = Arena()
    commit = structs.Commit.from_address(arena.add(packer(structs.Commit)(slot=3, moment=-2, input=7)))
    assert (commit.moment, commit.input, commit.slot) == (-2, 7, 3)


@pytest.mark.parametrize("names", ["moment input", "moment input slot donor", "moment input donor"])
def test_a_missing_or_unknown_field_is_refused(names):
    with pytest.raises(TypeError, match=r"slot|donor"):
        packer(structs.Commit)(**dict.fromkeys(names.split(), 0))


def test_a_struct_with_a_field_of_another_size_is_refused():
    with pytest.raises(AssertionError, match="not one word"):
        packer(structs.Stretch)
