"""Memory that is shared with NumPy, PyTorch and JAX."""

import gc
import sys
import weakref

import numpy as np
import pytest
from support import assert_same_bits, counting, in_thread, run_python

import agog as ag
from agog.ir.dtypes import BY_NAME

A = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "spaced": lambda x: x[:, 1:, ::2],
    "unit axes": lambda x: x[:1, None, :, 2:3],
    "single": lambda x: x[1, 2, 3, ...],
}


def torch_():
    return pytest.importorskip("torch", reason="PyTorch is large, and is not in the test extra")


def jax_():
    return pytest.importorskip("jax", reason="JAX is large, and is not in the test extra")


# How each library takes an array, and the address of its first element.
PEERS = {
    "numpy": (np.from_dlpack, lambda x: x.ctypes.data),
    "torch": (lambda x: torch_().from_dlpack(x), lambda x: x.data_ptr()),
    "jax": (lambda x: jax_().numpy.from_dlpack(x), lambda x: x.unsafe_buffer_pointer()),
}


class Wrapped:
    """An array that speaks only DLPack. If it `is_old`, it knows nothing of versions."""

    def __init__(self, x, is_old=False, device=None):
        self.x, self.is_old, self.device = x, is_old, device

    def __dlpack__(self, **options):
        if self.is_old and "max_version" in options:
            raise TypeError("unexpected keyword")
        return self.x.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device or self.x.__dlpack_device__()


@pytest.mark.parametrize("peer", PEERS)
def test_a_round_trip_shares_outlives_the_owner_and_leaks_nothing(peer):
    take, address_of = PEERS[peer]
    take(ag.asarray(A))
    gc.collect()
    with counting() as change:
        x = ag.asarray(A) + 0
        address, theirs = x._address, take(x)
        back = ag.from_dlpack(theirs)
        assert address_of(theirs) == back._address == address
        del x, theirs
        ag.asarray(-A) + 0  # It would take the buffer, if that were free.
        assert_same_bits(back, A)
        del back
        take(np.zeros(1))  # JAX lets go of what it borrowed only when it is next called.
        gc.collect()
    assert change["live_bytes"] == 0


@pytest.mark.parametrize("peer", ["numpy", "torch"])
@pytest.mark.parametrize("view", VIEWS)
def test_views_are_shared(peer, view):
    (take, address_of), x = PEERS[peer], VIEWS[view](ag.asarray(A))
    theirs = take(x)
    back = ag.from_dlpack(theirs)
    assert address_of(theirs) == x._address == back._address
    assert theirs.tolist() == (back * 1).tolist() == VIEWS[view](A).tolist()


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize(
    "make", [lambda: ag.ones((2, 3)), lambda: ag.arange(4.0)[::-1], lambda: ag.ones((0, 3))]
)
def test_layouts_that_some_libraries_refuse(peer, make):
    theirs = PEERS[peer][0](make())
    assert_same_bits(np.asarray(theirs), make())
    assert_same_bits(ag.from_dlpack(theirs), make())


@pytest.mark.parametrize("name", BY_NAME)
def test_every_dtype_goes_to_pytorch_and_back(name):
    x = ag.asarray([1, 0, 1], name)
    theirs = torch_().from_dlpack(x)
    assert str(theirs.dtype) == f"torch.{name}" and theirs.tolist() == x.tolist()
    for back in ag.from_dlpack(theirs), ag.asarray(theirs):
        assert back.dtype is x.dtype and back.tolist() == x.tolist()


@pytest.mark.parametrize("is_old", [False, True])
def test_a_deleter_runs_once_when_the_last_view_dies(is_old):
    array = A.copy()
    before = sys.getrefcount(array)
    x = ag.from_dlpack(Wrapped(array, is_old))
    row = x[1]
    del x
    assert sys.getrefcount(array) == before + 1
    in_thread(lambda held: held.clear(), [row]).result()
    del row
    gc.collect()
    assert sys.getrefcount(array) == before


def test_a_capsule_that_nobody_takes_frees_its_tensor():
    with counting() as change:
        for version in None, (1, 0):
            ag.asarray(A).__dlpack__(max_version=version)
    assert change["live_bytes"] == 0


def test_shared_memory_is_never_written():
    array, v = A.copy(), ag.Variable(A)
    x, exported = ag.from_dlpack(array), np.from_dlpack(v)
    x[0] = -1
    v.assign_add(1)
    assert_same_bits(array, A)
    assert_same_bits(exported, A)
    assert not exported.flags.writeable and np.from_dlpack(v, copy=True).flags.writeable


def test_a_borrower_that_writes_cannot_change_other_numbers():
    torch_().from_dlpack(ag.asarray(1.25)).add_(1)
    assert ag.asarray(1.25).item() == 1.25


def test_copies_on_request_and_by_need():
    array = A.copy()
    watch, x = weakref.ref(array), ag.from_dlpack(array, copy=True)
    del array
    assert watch() is None and x.tolist() == A.tolist()
    crooked = np.frombuffer(bytearray(17), np.float64, 2, offset=1)
    assert ag.from_dlpack(crooked).tolist() == ag.asarray(Wrapped(crooked)).tolist() == [0, 0]
    with pytest.raises(BufferError, match="not aligned"):
        ag.from_dlpack(crooked, copy=False)
    backwards = x[::-1]
    assert np.from_dlpack(backwards, copy=False).ctypes.data == backwards._address


def test_what_cannot_be_exchanged():
    with pytest.raises(AttributeError, match="__dlpack__, not list"):
        ag.from_dlpack([1])
    with pytest.raises(BufferError, match=r"DLPack device \(8, 0\)"):
        ag.from_dlpack(Wrapped(A, device=(8, 0)))
    with pytest.raises(ValueError, match="not a stream of cpu:0"):
        ag.ones(2).__dlpack__(stream=1)
    with pytest.raises(ag.errors.TraceError):
        ag.function(np.from_dlpack)(ag.ones(2))
    assert not hasattr(ag.ones(2), "__cuda_array_interface__")


def test_a_pending_value_is_awaited():
    with ag.async_scope():
        assert np.from_dlpack(ag.ones((300, 300)) @ ag.ones((300, 300)))[0, 0] == 300


def test_exit_is_clean_with_memory_still_shared():
    program = """
        import numpy as np, agog as ag
        a, b = np.from_dlpack(ag.arange(3)), ag.from_dlpack(np.arange(3))
        cycle = [a, b, ag.arange(2).__dlpack__()]
        cycle.append(cycle)
        print(a + b)
    """
    assert run_python(program) == "Tensor([0, 2, 4], dtype=int64)\n"


def test_a_gpu_tensor_is_shared_and_the_borrower_waits(standin):
    x = ag.asarray(A, device="cuda").T * 2
    before = standin.calls["cuStreamWaitEvent"]
    back = ag.from_dlpack(Wrapped(x))
    assert x.__dlpack_device__() == (2, 0) and standin.calls["cuStreamWaitEvent"] == before + 1
    assert (str(back.device), back._address) == ("cuda:0", x._address)
    result = back + 1
    del x, back  # The sum is still queued.
    assert_same_bits(result, A.T * 2 + 1)
    result.__dlpack__()
    result.__dlpack__(stream=-1)
    assert standin.calls["cuStreamWaitEvent"] == before + 2


def test_the_owner_may_write_between_ops_in_the_default_stream(gpus):
    owned, gpu = ag.asarray(np.ones(3, np.int8), device="cuda"), gpus.devices[0].gpu
    x = ag.from_dlpack(Wrapped(owned))
    before = x + 1
    with gpu._current():
        gpu.driver.call("cuMemsetD8Async", owned._address, 5, 3, None)
    after = x + 1
    assert (before.tolist(), after.tolist()) == ([2] * 3, [6] * 3)


def test_between_the_host_and_a_gpu(gpus):
    x = ag.from_dlpack(A, device="cuda")
    assert str(x.device) == str(ag.asarray(Wrapped(x)).device) == "cuda:0"
    assert_same_bits(np.from_dlpack(x, device="cpu"), A)
    with pytest.raises(BufferError, match="needs a copy"):
        np.from_dlpack(x, device="cpu", copy=False)
    with pytest.raises(ValueError, match="needs a copy"):
        ag.from_dlpack(A, device="cuda", copy=False)


def test_the_cuda_interface_keeps_its_buffer(gpus):
    x = ag.asarray(A, device="cuda")[:, 1]
    interface = x.__cuda_array_interface__
    expected = {"shape": (2, 4), "strides": (48, 4), "typestr": "<f4", "version": 3, "stream": None}
    assert interface == expected | {"data": (x._address, False)}
    with counting() as change:
        x[0] = 1
    assert change["live_bytes"] == 32
    with counting() as change:
        del x
    assert change["live_bytes"] == -32 - A.nbytes
