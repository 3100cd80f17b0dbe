"""Reference counts and memory stay level, and buffers are reused exactly when nothing else holds them."""

import contextlib
import ctypes
import gc
import sys
import weakref

import numpy as np
import pytest
from support import DEFINE_PEAK_BYTES, counting, needs_fast_path, run_python

import agog as ag

RESIDENT = f"""
    {DEFINE_PEAK_BYTES}
    import gc, sys, warnings
    import numpy as np
    import agog as ag

    def megabytes():
        gc.collect()
        return peak_bytes() / 2**20
"""


class _Heap(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "abcdefghij"]


def malloc_bytes():
    """What the C heap has handed out, where glibc can say."""
    if not hasattr(ctypes.pythonapi, "mallinfo2"):
        return 0
    heap = ctypes.CFUNCTYPE(_Heap)(("mallinfo2", ctypes.pythonapi))()
    return heap.e + heap.h


@pytest.mark.slow
@needs_fast_path
def test_a_million_calls_leave_every_count_level():
    a, v, scale = ag.asarray([[1.0, 2.0], [3.0, 4.0]]), ag.Variable([1.0, 2.0]), 1234.5
    good, bad, array, axes = ag.asarray([1, 0]), ag.asarray([1, 7]), np.ones(2, np.float32), (0, 1)
    options = {"gain": scale}
    staged = ag.function(lambda xs, name="x": {"y": xs[0] * options["gain"] + v, name: None})
    huge = ag.broadcast_to(a[0, 0], (10**7, 10**7))
    item = ag.zeros(3)

    def calls():
        """At least 25 calls."""
        _ = a + a, a @ a, a * scale, a[0], a[1:2], a.T, a[good], a + array, ag.sum(a, axis=axes), a < v
        staged([a], name="z")
        v.assign_add(0.0)
        item[1] = scale
        for _ in range(2):
            with ag.GradientTape() as tape:
                loss = ag.sum(ag.tanh(a @ v) * v)
        tape.gradient(loss, [v])
        with contextlib.suppress(IndexError):
            a[bad]

    def failing_calls():
        for call in lambda: a + ag.zeros(3), lambda: a[5], lambda: huge + 1, lambda: staged(), lambda: a + "":
            with pytest.raises((ValueError, IndexError, MemoryError, TypeError)):
                call()

    def run(rounds):
        for number in range(rounds):
            calls()
            if number % 50 == 0:
                failing_calls()
        gc.collect()
        followed = a, v, scale, good, bad, array, axes, options, staged, item, a._spec, ag.add, ag.Variable
        counts = [sys.getrefcount(x) for x in followed]
        return (
            counts,
            ag.debug.stats()["live_bytes"],
            sys.getrefcount(None),
            sys.getallocatedblocks(),
            malloc_bytes(),
        )

    run(500)
    before, after = run(500), run(40_000)
    assert after[:2] == before[:2]
    assert abs(after[2] - before[2]) < 100 and after[3] - before[3] < 400 and after[4] - before[4] < 200_000


@pytest.mark.slow
def test_memory_levels_off_over_thousands_of_shapes():
    program = """
    def run(sizes):
        for size in sizes:
            x = ag.asarray(np.ones((size % 97 + 2, size // 97 + 2), np.float32))
            x * 2.0
        return megabytes()

    print(-run(range(2500)) + run(range(2500, 7500)))
    """
    assert float(run_python(RESIDENT + program)) < 8


@pytest.mark.slow
def test_memory_levels_off_over_thousands_of_throwaway_functions():
    program = """
    def run(numbers):
        for number in numbers:
            captured = ag.asarray(np.ones(10_000, np.float32))
            f = ag.function(lambda x: x * captured + number)
            f(captured), f(captured)
        gc.collect()
        return np.array([megabytes(), sys.getallocatedblocks()])

    print(*(-run(range(500)) + run(range(500, 2500))), ag.debug.stats()["live_bytes"])
    """
    growth, objects, live = map(float, run_python(RESIDENT + program).split())
    # Fragmentation moves the resident size by megabytes. Python 3.12 keeps two objects for each function.
    assert growth < 16 and objects < 3 * 2000 and live < 100_000


@pytest.mark.slow
def test_the_pool_of_freed_buffers_is_bounded():
    program = """
    ag.ones(10)
    start = megabytes()
    for power in range(24):  # Each is of another size class, and together they come to 1.2 GB.
        ag.ones(int(1e6 * 1.18**power))
    print(megabytes() - start)
    """
    assert float(run_python(RESIDENT + program)) < 256 + 200


def test_a_size_that_cannot_be_allocated_is_an_error_that_changes_nothing():
    v = ag.Variable(1.0)

    @ag.function
    def greedy():
        v.assign_add(1.0)
        return ag.ones((10**7, 10**7))

    for call in [greedy, lambda: ag.zeros((10**7, 10**7)), lambda: ag.zeros((10**10, 10**10))] * 2:
        with counting() as change, pytest.raises(MemoryError, match=r"bytes|too large"):
            call()
        assert change["live_bytes"] == 0
    assert (v + 1).item() == 2


HOLDERS = {
    "tensor": ag.identity,
    "view": lambda x: x[1:],
    "export": lambda x: x.numpy(),
}


def updates(kind):
    x = ag.zeros(1000) if kind == "tensor" else ag.Variable(ag.zeros(1000))
    if kind == "tensor":
        return x, lambda: x.__setitem__(3, x[3].item() + 1)
    return x, (lambda: x.assign_add(1.0)) if kind == "variable" else ag.function(
        lambda: [x.assign(x + 1)][:0]
    )


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("kind", ["tensor", "variable", "staged"])
def test_an_update_copies_only_if_the_buffer_is_held(kind, holder):
    x, update = updates(kind)
    for count in 0, 2:
        with counting() as change:
            update()
        assert change["allocated_bytes"] < 4000
        held = HOLDERS[holder](x)
        with counting() as change:
            update()
        assert change["allocated_bytes"] >= 4000
        assert np.asarray(held).max() == count + 1 and x[3].item() == count + 2
        del held


def test_borrowed_memory_lives_as_long_as_a_view_of_it():
    array = np.arange(6.0)
    reference, view = weakref.ref(array), ag.asarray(array, copy=False)[2:].numpy()
    del array
    assert reference() is not None and view.tolist() == [2, 3, 4, 5]
    del view
    assert reference() is None


def test_a_tape_in_a_cycle_through_a_custom_rule_is_collected():
    class Model:
        def forward(self, x):
            return ag.custom_gradient(lambda x: (x * 2, lambda g: g * len(vars(self))))(x)

    with counting() as change:
        model, x = Model(), ag.ones(1000)
        with ag.GradientTape() as model.tape:
            model.tape.watch(x)
            model.forward(ag.exp(x))
        reference = weakref.ref(model)
        del model, x
        gc.collect()
    assert reference() is None and change["live_bytes"] <= 0


def test_a_long_tape_knows_each_value_that_it_watches():
    x, others = ag.asarray(1.0, ag.float64), []
    with ag.GradientTape(persistent=True) as tape:
        tape.watch(y := x)
        for _ in range(20_000):
            y = y + x
            with tape.stop_recording(), ag.GradientTape() as other:
                other.watch(unseen := y * 1.0)
            others = [*others[-3:], unseen]
    assert [tape.gradient(y, x).item() for _ in range(2)] == [20_001] * 2
    with pytest.raises(ValueError, match="never watched"):
        tape.gradient(y, others)


def test_a_call_that_compiles_leaves_no_tensor_to_the_collector():
    program = """
        import gc
        import agog as ag

        def loop(x):
            return ag.scan(lambda carry, row: (carry + row, carry), x[0], x)[1].sum()

        gc.disable()
        for work in (
            lambda x: ag.concat([x * 2, ag.tanh(x)])[1:5],
            ag.function(lambda x: ag.nn.softmax(x @ x)),
            ag.grad(lambda x: ag.function(ag.sin)(x + 1).sum()),
            ag.vmap(ag.cos),
            ag.grad(loop),
        ):
            before = ag.debug.stats()["live_bytes"]
            work(ag.ones((300, 300)))
            print(ag.debug.stats()["live_bytes"] - before)
    """
    assert [int(held) < 1000 for held in run_python(program).split()] == [True] * 5
