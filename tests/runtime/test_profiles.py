"""Profiles and run metadata: events, graphs, the summary table and the Chrome trace."""

import contextlib
import json
import threading
import time

import numpy as np
import pytest
from support import (
    PATIENCE,
    await_waiters,
    both_ways,
    counting,
    held_up,
    in_thread,
    needs_fast_path,
    run_python,
)

import agog as ag

modes = pytest.mark.parametrize("mode", [contextlib.nullcontext, ag.async_scope], ids=["sync", "async"])


@ag.function
def layer(x):
    with ag.name_scope("dense"):
        y = ag.tanh(x @ x)
    ag.exp(x)  # Nothing uses it.
    return y @ y


def calls(record):
    return [event for event in record.events if event.kind != "kernel"]


@pytest.fixture
def run_metadata():
    ag.enable_run_metadata()
    yield
    ag.disable_run_metadata()
    ag.export_run_metadata()


@modes
def test_each_eager_op_inside_is_an_event(mode):
    x = ag.ones((200, 200))
    x @ x
    with mode():
        began = time.monotonic()
        with ag.profile() as p, ag.name_scope("outer"):
            ag.nn.softmax(x @ x + 1)
        took, events = time.monotonic() - began, p.events
        x - 1
    assert p.events == events and p.graphs == []
    assert [(e.op_type, e.name, e.kind, e.device) for e in events] == [
        (name, f"outer/{name}", "op", "cpu:0") for name in ("matmul", "add", "softmax")
    ]
    ends = [0, *(time for e in events for time in (e.start, e.start + e.duration)), took]
    assert ends == sorted(set(ends))
    assert len({e.node_id for e in events}) == len({e.step_id for e in events}) == 3
    assert all("test_profiles.py:" in e.location for e in events)


@modes
def test_a_staged_call_has_its_kernels_inside_it_and_its_graphs(mode):
    x = ag.ones((100, 100))
    with ag.profile() as p, mode():
        layer(x), layer(x)
    assert [(e.kind, e.op_type, e.name) for e in p.events] == [
        ("function", "layer", "layer"),
        ("kernel", "matmul+tanh", "dense/matmul+dense/tanh"),
        ("kernel", "matmul", "matmul"),
    ] * 2
    for call, *kernels in p.events[:3], p.events[3:]:
        assert {(e.node_id, e.step_id) for e in kernels} == {(call.node_id, call.step_id)}
        assert call.start <= kernels[0].start and 0 < sum(e.duration for e in kernels) <= call.duration
    assert len({e.step_id for e in p.events}) == 2
    (graph,) = p.graphs
    assert graph.name == "layer" and "ag.exp" in str(graph.traced) and "ag.exp" not in str(graph.optimized)


@modes
@both_ways
def test_a_backward_pass_is_one_step(mode, stage):
    v = ag.Variable(ag.ones(3))
    with mode(), ag.GradientTape() as tape:
        loss = stage(lambda: ag.sum(ag.sin(v) * v))()
        with ag.profile() as p:
            tape.gradient(loss, v)
            v + 1
    *backward, last = calls(p)
    assert len({e.node_id for e in backward}) > 1 and any("backward" in e.op_type for e in backward)
    assert {e.step_id for e in backward} == {backward[0].step_id} != {last.step_id}


def eagerly(x):
    with ag.run_functions_eagerly():
        layer(x)


TOP_LEVEL = {
    "grad": ag.grad(lambda x: ag.sum(x * x)),
    "eager function": eagerly,
    "nested": ag.function(lambda x: ag.debug.callback(lambda x: x + 1, x * 2)),
}


@pytest.mark.parametrize("call", TOP_LEVEL.values(), ids=TOP_LEVEL)
def test_all_that_one_call_runs_shares_a_step_id(call):
    x = ag.ones((2, 2))
    with ag.profile() as p:
        call(x), call(x)
    steps = [e.step_id for e in calls(p)]
    half = len(steps) // 2
    assert half > 1 and steps == [steps[0]] * half + [steps[-1]] * half and steps[0] < steps[-1]


def test_profiles_nest_belong_to_a_thread_and_survive_an_exception():
    x = ag.ones(2)
    with pytest.raises(IndexError), ag.profile() as outer:
        x + 1
        with ag.profile() as inner:
            x * 2
            in_thread(ag.exp, x).result(PATIENCE)
        x[ag.asarray([5])]
    x - 1
    assert [[e.op_type for e in p.events] for p in (outer, inner)] == [["add", "multiply"], ["multiply"]]


def test_leaving_a_profile_waits_for_its_work_on_any_executor():
    executor, x = ag.Executor(), ag.ones(2)

    def record():
        with ag.profile() as p, ag.executor_scope(executor):
            x + 1
        return [e.op_type for e in p.events]

    with ag.executor_scope(executor), held_up():
        recorder = in_thread(record)
        await_waiters(1)
    assert recorder.result(PATIENCE) == ["add"]


def test_the_summary_adds_up_calls_and_puts_kernels_under_their_function():
    x = ag.ones((100, 100))
    with ag.profile() as p:
        for _ in range(3):
            layer(x + 1)
    header, *lines = p.summary().splitlines()
    assert header.split()[:3] == ["Op", "Device", "Calls"] and {len(line) for line in lines} == {len(header)}
    rows = {line.split()[0]: line.split()[1:] for line in lines}
    for name, (device, count, total, mean, *_) in rows.items():
        seconds = sum(e.duration for e in p.events if e.name == name)
        assert (device, count, total, mean) == (
            "cpu:0",
            "3",
            f"{seconds * 1e3:.3f}",
            f"{seconds / 3 * 1e6:.1f}",
        )
    at = list(rows).index("layer")
    assert len(rows) == 4 and all(line.startswith("  ") for line in lines[at + 1 : at + 3])
    assert sum(float(rows[name][4][:-1]) for name in ("add", "layer")) == pytest.approx(100, abs=0.11)


def test_an_empty_profile_has_a_summary_and_a_trace(tmp_path):
    with ag.profile() as p:
        pass
    p.save(tmp_path / "trace.json")
    assert p.events == [] and p.summary().startswith("Op")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"] == []


def test_the_trace_meets_the_trace_event_format(tmp_path, run_metadata):
    """Complete events must nest properly within a track, also when threads have the same name."""
    x, barrier = ag.ones((50, 50)), threading.Barrier(2)

    def work():
        with ag.async_scope(), ag.name_scope('quo"te\né'):
            ag.debug.callback(lambda: barrier.wait(PATIENCE))
            for _ in range(50):
                layer(x + 1)

    for future in [in_thread(work), in_thread(work)]:
        future.result(PATIENCE)
    record = ag.export_run_metadata()
    record.save(str(tmp_path / "trace.json"))
    records = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    slices = [each for each in records if each["ph"] == "X"]
    names = {(r["pid"], r["tid"]): r["args"]["name"] for r in records if r["name"] == "thread_name"}
    assert len(slices) + len(names) == len(records)
    assert [(r["name"], r["args"]["node_id"]) for r in slices] == [(e.name, e.node_id) for e in record.events]
    for key, field in ("ts", "start"), ("dur", "duration"):
        expected = [1e6 * getattr(e, field) for e in record.events]
        np.testing.assert_allclose([r[key] for r in slices], expected, atol=0.002)
    assert len({r["tid"] for r in slices if r["args"]["op_type"] == "callback"}) == 2
    open_ends = {track: [] for track in names}
    for r in slices:
        start, end = round(r["ts"] * 1e3), round(r["ts"] * 1e3) + round(r["dur"] * 1e3)
        ends = open_ends[r["pid"], r["tid"]]
        ends[:] = [each for each in ends if each > start]
        assert 0 <= start <= end <= min(ends, default=end)
        assert len(ends) == (r["cat"] == "kernel") or start == end
        ends.append(end)


def test_run_metadata_covers_all_threads_and_export_starts_a_new_record(run_metadata):
    x = ag.asarray(np.ones((8, 8), np.float32))
    for _ in range(2):
        x + 1
        in_thread(layer, x).result(PATIENCE)
        began = time.perf_counter()
        record = ag.export_run_metadata()
        assert [e.op_type for e in calls(record)] == ["add", "layer"]
        assert len({e.thread_id for e in record.events}) == 2 and [g.name for g in record.graphs] == ["layer"]
    x * 2
    took = time.perf_counter() - began
    ag.disable_run_metadata()
    x - 1
    last = ag.export_run_metadata()
    assert [e.op_type for e in last.events] == ["multiply"] and last.graphs == []
    assert 0 < last.events[0].start < took
    assert ag.export_run_metadata().events == [] and len(calls(record)) == 2


def test_exports_while_threads_run_lose_nothing_and_keep_calls_whole(run_metadata):
    x, records = ag.asarray(np.ones((8, 8), np.float32)), []
    futures = [in_thread(lambda: [layer(x) for _ in range(300)]) for _ in range(3)]
    while not all(future.done() for future in futures):
        records.append(ag.export_run_metadata())
        time.sleep(0.001)
    records.append(ag.export_run_metadata())
    assert len({e.node_id for record in records for e in calls(record)}) == 900
    assert {len(record.events) / len(calls(record)) for record in records if record.events} == {3}
    assert all(e.start >= 0 for record in records for e in record.events)


def test_events_name_their_device():
    program = """
        import agog as ag

        ag.configure(cpu_devices=2)
        x = ag.ones(2)
        with ag.profile() as p, ag.device("cpu:1"):
            x + 1
        print(p.events[-1].device, len(p.events), len({event.step_id for event in p.events}))
    """
    assert run_python(program).split() == ["cpu:1", "2", "1"]


@needs_fast_path
def test_the_fast_path_stays_on_in_other_threads_and_comes_back(run_metadata):
    x = ag.ones(2)

    def slow_calls():
        x + x
        with counting() as change:
            x + x
        return change["slow_path_calls"]

    ag.disable_run_metadata()
    for scope in ag.profile(), ag.async_scope(), ag.CancellationManager().scope():
        with scope:
            assert in_thread(slow_calls).result(PATIENCE) == 0
        assert slow_calls() == 0
