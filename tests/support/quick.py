"""The quick tier, `pytest --quick`: a sample of every file, so that its time grows only with new files.

A file gives one case of each test, from the top, then a second of each, and so on up to `PER_FILE`. Tests
that are marked `slow` are never taken, and those marked `quick` always are.
"""

import collections
import zlib

import pytest

PER_FILE = 3


def sample(items):
    """A few of one file's tests. A hash orders a test's cases, since neighbours in a table are alike."""
    tests = collections.defaultdict(list)
    for item in items:
        tests[item.nodeid.partition("[")[0]].append(item)
    turns = {}
    for cases in tests.values():
        cases.sort(key=lambda item: zlib.crc32(item.name.encode()))
        turns.update((item, turn) for turn, item in enumerate(cases))
    return sorted(items, key=turns.get)[:PER_FILE]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("quick"):
        return
    chosen, files = set(), collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("slow"):
            continue
        if item.get_closest_marker("quick"):
            chosen.add(item)
        else:
            files[item.path].append(item)
    chosen.update(*map(sample, files.values()))
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]
