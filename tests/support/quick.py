"""The quick tier, `pytest --quick`: a few tests of each file, and none that is marked `slow`."""

import collections

import pytest

PER_FILE = 4


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("quick"):
        return
    files = collections.defaultdict(dict)
    for item in items:
        if not item.get_closest_marker("slow"):
            files[item.path].setdefault(item.originalname, item)
    chosen = {item for tests in files.values() for item in list(tests.values())[:PER_FILE]}
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]
