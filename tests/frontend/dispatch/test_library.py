"""What ties tensors to the ops that are built on them."""

from agog.frontend.dispatch.library import Library, library


def test_the_library_has_every_function_that_it_declares():
    assert vars(library).keys() == Library.__annotations__.keys()
    assert all(map(callable, vars(library).values()))
