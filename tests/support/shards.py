"""`pytest --shard I/N` runs every Nth test, so that N processes can share a run without pytest-xdist."""

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    yield  # What other options leave out must not count.
    number, count = map(int, config.getoption("shard").split("/"))
    config.hook.pytest_deselected(items=[item for at, item in enumerate(items) if at % count != number])
    items[:] = items[number::count]
