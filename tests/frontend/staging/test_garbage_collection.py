"""What the garbage collector runs is no part of the body that it would have interrupted."""

import gc
import os
import threading
import time
import weakref

import pytest
from support import PATIENCE, needs_fork

import agog as ag
from agog.runtime.collector import held_off, without_collections

X = ag.asarray([1.0, 2.0])


def allocate():
    return len([[] for _ in range(20)])


@pytest.fixture
def frequent_collections():
    thresholds = gc.get_threshold()
    gc.set_threshold(5, 5, 1 << 30)
    yield
    gc.set_threshold(*thresholds)


@pytest.mark.parametrize("transform", [ag.function, ag.vmap])
def test_a_gc_callback_may_read_the_clock(transform, frequent_collections):
    times = []
    gc.callbacks.append(callback := lambda phase, info: times.append(time.time()))
    try:
        assert transform(lambda x: x + allocate())(X).tolist() == [21.0, 22.0]
    finally:
        gc.callbacks.remove(callback)
    assert times and gc.isenabled()


def test_finalisers_may_read_the_clock(frequent_collections):
    times = []

    class Cycle:
        def __init__(self):
            self.me = self
            weakref.finalize(self, lambda: times.append(time.time()))

        def __del__(self):
            times.append(time.time())

    @ag.function
    def f(x):
        with ag.init_scope():
            gc.set_threshold(50_000)
            gc.collect(0)
            Cycle()
        return x + len(list(map(set, [()] * 100_000)))  # One instruction passes the threshold.

    assert f(X).tolist() == [100_001.0, 100_002.0]
    gc.collect()
    assert len(times) == 2


@pytest.mark.parametrize("is_enabled", [False, True])
def test_a_trace_that_fails_leaves_the_collector_as_it_was(is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        with pytest.raises(ZeroDivisionError):
            ag.function(lambda x: 1 // 0)(X)
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_a_hold_outlasts_the_pause_of_another_thread_but_not_a_fork():
    inside, go_on = threading.Event(), threading.Event()

    def hold():
        with held_off():
            inside.set(), go_on.wait(PATIENCE)

    thread = threading.Thread(target=hold)
    try:
        without_collections(lambda: (thread.start(), inside.wait(PATIENCE)))
        assert not gc.isenabled()
        if not (child := os.fork()):
            os._exit(not gc.isenabled())
        assert os.waitpid(child, 0)[1] == 0
    finally:
        go_on.set(), thread.join()
    assert gc.isenabled()
