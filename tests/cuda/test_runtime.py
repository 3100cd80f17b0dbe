"""Plans on a GPU: placement, memory, waits, errors, threads and profiles."""

import copy
import gc
import pickle
import warnings

import numpy as np
import pytest
from support import PATIENCE, assert_same_bits, both_ways, counting, in_thread, needs_fast_path, needs_fork

import agog as ag
from agog.runtime.compile.kernels import Kernel

pytestmark = pytest.mark.usefixtures("gpus")

A = np.arange(12, dtype=np.float32).reshape(3, 4)


def on_gpu(data=A, device="cuda"):
    return ag.asarray(data, device=device)


def where(*tensors):
    return [str(x.device) for x in tensors]


def waits_in(standin, function):
    """How often a call waits for the GPU, once it is compiled."""
    function()
    before = standin.calls["cuStreamSynchronize"]
    function()
    return standin.calls["cuStreamSynchronize"] - before


# Placement


@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x.T, lambda x: x[::-1, 1::2], lambda x: x[:0], lambda x: x[1, 2]]
)
@pytest.mark.parametrize("path", [("cuda:0", "cpu:0"), ("cuda:0", "cuda:1", "cpu:0")], ids="-".join)
def test_values_arrive(view, path):
    for at, device in enumerate(path):
        moved = view(on_gpu(A, (("cpu:0", *path))[at])).to_device(device)
        assert where(moved) == [device]
        assert_same_bits(moved, view(A))


def test_an_op_runs_on_the_gpu_if_its_inputs_are_split():
    host = ag.asarray(A)
    assert where(host + on_gpu(), on_gpu() + host, A + on_gpu(), on_gpu() * np.float32(2)) == ["cuda:0"] * 4
    assert where(host + host) == ["cpu:0"]
    with ag.device("cpu"):
        assert where(on_gpu() + 1) == ["cpu:0"]


def test_policies():
    host, index, x = ag.asarray(A), ag.asarray([1], ag.int32), on_gpu()
    with ag.device_policy("explicit"):
        with pytest.raises(ag.errors.PlacementError, match=r"runs on cuda:0.*is on cpu:0"):
            x + host
        assert where(host.to_device("cuda"), x + A, x[[0, 1]] * 2.0) == ["cuda:0"] * 3
    with ag.device_policy("silent_for_int32"):
        assert x[index].tolist() == A[[1]].tolist()
        with pytest.raises(ag.errors.PlacementError):
            x + host
    with ag.device_policy("warn"), pytest.warns(UserWarning, match="so it is copied"):
        x + host


def test_a_variable_stays_on_its_device():
    here, there = ag.Variable(A), ag.Variable(on_gpu())
    here.assign_add(on_gpu())
    there.assign_add(ag.asarray(A))
    assert where(here, there) == ["cpu:0", "cuda:0"]
    assert here.tolist() == there.tolist() == (2 * A).tolist()


@both_ways
def test_gradients_go_back_the_way_that_values_came(stage):
    w, x = ag.Variable(A), on_gpu()
    with ag.GradientTape() as tape:
        tape.watch(x)
        loss = stage(lambda w, x: (w.to_device("cuda") * x * x).sum())(w, x).to_device("cpu")
    of_w, of_x = tape.gradient(loss, [w, x])
    assert where(loss, of_w, of_x) == ["cpu:0", "cpu:0", "cuda:0"]
    assert_same_bits(of_w, A * A)
    assert_same_bits(of_x, 2 * A * A)


def test_reading_and_copying():
    x = on_gpu()
    assert "device=cuda:0" in repr(x) and x[1, 2].item() == 6
    for twin in copy.deepcopy(x), pickle.loads(pickle.dumps(x)), pickle.loads(pickle.dumps(ag.Variable(x))):
        assert where(twin) == ["cuda:0"] and twin.tolist() == A.tolist()
    with pytest.raises(ValueError, match="needs a copy"):
        np.asarray(x, copy=False)
    with pytest.raises(ValueError, match="without a copy"):
        ag.asarray(A, device="cuda", copy=False)


def test_the_random_stream_goes_on_from_device_to_device():
    ag.random.seed(3)
    expected = [ag.random.uniform((4,)).tolist() for _ in range(4)]
    ag.random.seed(3)
    with warnings.catch_warnings(action="error"), ag.device_policy("explicit"):
        for device, numbers in zip(["cuda:0", "cpu", "cuda:1", "cuda:0"], expected, strict=True):
            with ag.device(device):
                assert ag.random.uniform((4,)).tolist() == numbers
        assert where(ag.random.get_state()) == ["cpu:0"]


# What the host does by itself


@needs_fast_path
def test_ops_with_scalars_take_the_fast_path_and_never_wait(standin):
    x, v = on_gpu(), ag.Variable(on_gpu())

    def work(i=1):
        with ag.device("cuda"):
            v.assign_sub(0.5 * x[i] + np.float32(i) * ag.random.uniform((4,)) + ag.asarray(x)[i:][0])

    assert waits_in(standin, work) == 0
    with counting() as change:
        work()
    assert change["slow_path_calls"] == 0


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_never_waits(standin, reverse):
    scan, x = (
        ag.function(lambda x: ag.scan(lambda c, row: (c + row, c * row), x[0], x, reverse=reverse)),
        on_gpu(),
    )
    assert waits_in(standin, lambda: scan(x)) == 0
    for actual, expected in zip(scan(x), scan(ag.asarray(A)), strict=True):
        assert_same_bits(actual, expected)


def test_an_offset_on_the_gpu_is_read_once(standin):
    rows = ag.function(lambda x, y, at: ag.dynamic_slice(x, at, 1) + ag.dynamic_slice(y, at, 1))
    x, y, at = on_gpu(), on_gpu(2 * A), on_gpu(2)
    assert waits_in(standin, lambda: rows(x, y, at)) <= 2  # and once for the check, if it has one
    assert rows(x, y, at).tolist() == (3 * A[2:]).tolist()


def test_scalars_that_a_kernel_needs_in_memory():
    with ag.device("cuda"):
        assert ag.cumulative_sum(2.5).tolist() == [2.5]
        assert ag.identity(np.float32(3)).item() == 3
        seen = []
        ag.function(lambda x: ag.debug.callback(lambda x: seen.append(x.tolist()), x))(np.float32(4))
        assert seen == [4]


# Errors


@both_ways
def test_an_index_out_of_bounds(stage):
    x = on_gpu()
    with pytest.raises(IndexError, match=r"index 7 .*test_runtime"):
        stage(lambda x, i: x[i])(x, on_gpu([0, 7, 1]))
    assert x[on_gpu([-1])].tolist() == A[[-1]].tolist()


@pytest.mark.parametrize("in_loop", [False, True])
def test_writes_before_a_failed_check_stand_and_later_ones_do_not_happen(in_loop):
    before, after, seen = ag.Variable(on_gpu()), ag.Variable(on_gpu()), []

    def step(_, index):
        before.assign_add(1)
        after.assign_add(before[index])
        ag.debug.callback(lambda: seen.append(1))
        return None, None

    indices = on_gpu([[0, 1, 2], [0, 1, 3], [0, 1, 2]])
    with pytest.raises(IndexError, match="index 3"):
        ag.function(lambda: ag.scan(step, None, indices) if in_loop else [step(None, i) for i in indices])()
    assert (before.tolist(), after.tolist(), seen) == ((A + 2).tolist(), (2 * A + 1).tolist(), [1])


def test_a_failed_check_ends_a_loop_that_would_not_end():
    table = on_gpu([1, 2, 9])
    with pytest.raises(IndexError, match="index 9"):
        ag.while_loop(lambda i: i[0] >= 0, lambda i: table[i], on_gpu([0]))


def test_an_async_error_comes_at_the_next_wait():
    x = on_gpu()
    with pytest.raises(IndexError, match="index 5"), ag.async_scope():
        good = (x * 2).to_device("cpu") + 1
        x[on_gpu([5])]
    assert good.tolist() == (2 * A + 1).tolist()


def test_a_wait_covers_the_gpu(standin):
    x = on_gpu()
    assert waits_in(standin, lambda: (x + x, ag.async_wait())) >= 1


def test_a_loop_can_be_cancelled():
    manager, x = ag.CancellationManager(), on_gpu(0)

    def body(i):
        ag.cond(i == 3, lambda: ag.debug.callback(manager.cancel), lambda: None)
        return i + 1

    with pytest.raises(ag.errors.CancelledError), manager.scope():
        ag.while_loop(lambda i: i >= 0, body, x)


def test_an_error_from_loading_holds_the_log(gpus, standin):
    gpu = gpus.devices[0].hardware
    with pytest.raises(ag.errors.DeviceError, match=r"(?s)cuda:0 failed.*\n.*nonsense"):
        gpu.bind(
            "gpu_launch", [0], Kernel("bad", b".version 6.3\n.target sm_75\n.address_size 64\n.nonsense\n")
        )
    standin.problems.clear()


def test_a_fault_on_the_gpu_is_a_device_error(gpus, standin):
    from agog.runtime.native import loader

    x = on_gpu()
    stray = loader.borrow(x._spec, None, x._address + (1 << 30))
    with pytest.raises(ag.errors.DeviceError, match="cuda:0 failed"):
        (stray + x).numpy()
    standin.problems.clear()
    standin.recover()


# Memory


def test_running_out_of_memory_changes_nothing():
    with ag.device("cuda"):
        with pytest.raises(MemoryError, match=r"on cuda:0, where [\d,]+ of"):
            ag.full((1 << 40,), 1.0)
        assert ag.full((2,), 1.0).tolist() == [1, 1]


def test_memory_is_used_again_and_can_be_given_back(standin):
    x = on_gpu(np.ones(3000))
    gc.collect()
    ag.release_memory()
    held, calls = standin.allocated, standin.calls["cuMemAlloc_v2"]
    for _ in range(5):
        (x + x) + x
    assert standin.calls["cuMemAlloc_v2"] - calls <= 4 and standin.allocated > held
    ag.release_memory()
    assert standin.allocated == held


def test_a_full_pool_makes_room(gpus, standin):
    program = """
        import agog as ag

        standin = simulator.install(memory=3 << 20)
        for kilobytes in 900, 1100, 1700, 2500:
            print(ag.full(kilobytes << 10, 1, ag.int8, device="cuda")[-1].item(), end="")
    """
    assert gpus.run_python(program) == "1111"


@pytest.mark.parametrize(
    ("memory", "sizes"),
    [(79 << 10, [65 << 10]), (80 << 20, [65 << 20]), (80 << 20, [41 << 20, 33 << 20, 3 << 20])],
)
def test_tensors_fit_wherever_their_own_sizes_do(gpus, standin, memory, sizes):
    program = f"""
        import agog as ag, numpy as np

        standin = simulator.install(memory={memory})
        for _ in range(2):
            kept = [ag.asarray(np.ones(size, np.int8), device="cuda") for size in {sizes}]
            print([x[-1].item() for x in kept])
            del kept
    """
    assert gpus.run_python(program) == f"{[1] * len(sizes)}\n" * 2


def test_trimmed_buffers_are_used_again_and_do_not_pile_up(standin):
    def allocations(*megabytes):
        before = standin.calls["cuMemAlloc_v2"]
        for size in megabytes:
            on_gpu(np.zeros(size << 20, np.int8))
        return standin.calls["cuMemAlloc_v2"] - before

    allocations(1)
    gc.collect()
    ag.release_memory()
    held = standin.allocated
    assert allocations(33, 35, 37) == 3 and 37 << 20 <= standin.allocated - held <= 38 << 20
    assert allocations(37, 33, 35, 37) == 0
    ag.release_memory()
    assert standin.allocated == held


def test_an_update_is_in_place_unless_the_old_value_is_held():
    v = ag.Variable(on_gpu())
    address = v._address
    v.assign_add(1)
    old = v.value()
    assert v._address == address
    v.assign_add(1)
    assert v._address != address and (old.tolist(), v.tolist()) == ((A + 1).tolist(), (A + 2).tolist())


def test_a_kernel_is_unloaded_with_its_last_user(gpus, standin):
    ptx = ag.function(lambda x: x + 1).trace(A).ir("ptx").replace("kernel0", "kernel")
    gpus.devices[0].hardware.bind("gpu_launch", [0], kernel := Kernel("brief", ptx.encode()))
    before = standin.calls["cuModuleUnload"]
    del kernel
    assert standin.calls["cuModuleUnload"] == before + 1


# Threads, processes and profiles


def test_every_thread_has_the_context():
    x = on_gpu()
    futures = [
        in_thread(lambda n: [(x[on_gpu([n % 3])] * n).tolist() for _ in range(5)], n) for n in range(4)
    ]
    assert [each.result(PATIENCE) for each in futures] == [[(A[[n % 3]] * n).tolist()] * 5 for n in range(4)]


def test_the_profile_has_the_times_of_the_gpu(standin):
    f, x = ag.function(lambda x: ag.exp(x).sum(0) + x.T[:, 0]), on_gpu()
    before = dict(standin.calls)
    with ag.profile() as record:
        f(x).to_device("cpu")
    events = [event for event in record.events if event.device == "cuda:0"]
    assert {event.kind for event in events} == {"function", "kernel"}
    assert all(event.duration >= 0 for event in events) and events[0].duration > 0
    made, destroyed = (standin.calls[x] - before.get(x, 0) for x in ("cuEventCreate", "cuEventDestroy_v2"))
    assert made == destroyed > 0


def test_the_time_of_a_loop_on_the_gpu_is_divided_among_its_lines():
    def decay(x):
        for _ in range(40):
            x = ag.exp(-x)
        return x

    x, first = on_gpu(), decay.__code__.co_firstlineno
    with ag.profile() as record:
        ag.function(decay)(x)
    (function,) = record.functions
    lines = {cost.location.line - first: cost.seconds for cost in function.lines}
    assert max(lines, key=lines.get) == 2 and sum(lines.values()) <= function.seconds * 1.001


@needs_fork
def test_the_cpu_alone_starts_no_gpu_and_a_fork_keeps_the_cpu(gpus):
    program = """
        import os, sys
        import agog as ag

        assert (ag.ones(2) + 1).tolist() == [2, 2] and "agog.runtime.cuda.gpu" not in sys.modules
        with ag.device("cuda"):
            x = ag.random.uniform((2,))
        if not os.fork():
            try:
                x + 1
            except ag.errors.DeviceError as error:
                ag.async_wait()
                print(ag.random.uniform((2,)).shape, error, flush=True)
            os._exit(0)
        os.wait()
        print(ag.devices()[:2], (x + 1).device)
    """
    child, parent = gpus.run_python(program).splitlines()
    assert child.startswith("(2,) cuda:0 cannot be used in a forked process")
    assert parent == "[cpu:0, cuda:0] cuda:0"


def test_a_plan_comes_back_from_the_disk_cache(gpus, tmp_path):
    program = """
        import agog as ag

        f = ag.function(lambda x, i: ag.scan(lambda c, row: (c + row[i], None), x[0, :1], x)[0])
        print(f(*(ag.asarray(x, device="cuda") for x in ([[1, 2], [3, 4]], [1]))).tolist())
        print(ag.debug.stats()["kernels_compiled"] > 0)
    """
    runs = [gpus.run_python(program, AGOG_CACHE_DIR=str(tmp_path)).split() for _ in range(2)]
    assert runs == [["[7]", "True"], ["[7]", "False"]]
