"""Memory that is shared with NumPy, PyTorch and JAX."""

import ctypes
import gc
import struct
import sys
import weakref

import numpy as np
import pytest
from support import assert_same_bits, counting, in_thread, run_python

import agog as ag
from agog.ir.dtypes import BY_NAME

A = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
VERSIONED, USED, READ_ONLY, COPIED = b"dltensor_versioned", b"used_dltensor_versioned", 1, 2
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


class Producer:
    """Six doubles in a versioned capsule that is laid out from DLPack's header, with no help from NumPy."""

    def __init__(self, major=1, code=2, offset=0, shape=(2, 3), strides=None, device=1, has_deleter=True):
        self.data, self.deletions, self.device = np.arange(6.0), 0, device
        self.shape, self.strides = np.array(shape, np.int64), np.array(strides or (), np.int64)
        self.deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.delete)
        head = major, 7, 0, ctypes.cast(self.deleter, ctypes.c_void_p).value * has_deleter, READ_ONLY
        layout = self.shape.ctypes.data * bool(shape), self.strides.ctypes.data * bool(strides), offset
        fields = *head, self.data.ctypes.data, 1, 0, len(shape), code, 64, 1, *layout
        self.managed = ctypes.create_string_buffer(struct.pack("IIPPQPiiiBBHPPQ", *fields))

    def delete(self, address):
        self.deletions += address == ctypes.addressof(self.managed)

    def __dlpack__(self, **options):
        new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
        self.options = options
        self.capsule = new(("PyCapsule_New", ctypes.pythonapi))(self.managed, VERSIONED, None)
        return self.capsule

    def __dlpack_device__(self):
        return self.device, 0


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [[0, 1, 2], [3, 4, 5]]),
        ({"offset": 40, "strides": (-1, -2)}, [[5, 3, 1], [4, 2, 0]]),
        ({"offset": 8, "strides": (0, 1)}, [[1, 2, 3]] * 2),
        ({"offset": 16, "shape": ()}, 2),
        ({"shape": (2, 0)}, [[], []]),
    ],
)
@pytest.mark.parametrize("copy", [None, False, True])
def test_a_foreign_deleter_runs_once_in_any_thread(fields, expected, copy):
    producer = Producer(**fields)
    held = [ag.from_dlpack(producer, copy=copy)]
    assert "used_dltensor_versioned" in repr(producer.capsule)
    assert producer.options.get("copy") is (False if copy is False else None)
    with ag.async_scope():
        assert (held[0] * 1).tolist() == expected
    assert producer.deletions == (copy is True or held[0].size == 0)
    in_thread(held.clear).result()
    assert producer.deletions == 1


@pytest.mark.parametrize("fields", [{"major": 2}, {"code": 3}, {"shape": (1,) * 99}, {"shape": (-2, -3)}])
def test_a_capsule_that_is_refused_stays_with_its_owner(fields):
    producer = Producer(**fields)
    with pytest.raises(BufferError):
        ag.from_dlpack(producer)
    gc.collect()
    assert producer.deletions == 0 and "used" not in repr(producer.capsule)


def test_a_capsule_may_have_no_deleter():
    assert ag.from_dlpack(Producer(has_deleter=False)).sum() == 15


def test_its_own_library_fetches_an_array_from_an_unknown_device():
    producer = Producer(device=8)
    assert ag.from_dlpack(producer, device="cpu").sum() == 15
    assert producer.options["dl_device"] == (1, 0) and producer.deletions == 1
    with pytest.raises(BufferError, match="DLPack device"):
        ag.from_dlpack(producer, device="cpu", copy=False)


@pytest.mark.parametrize(("copy", "flags"), [(None, READ_ONLY), (False, READ_ONLY), (True, COPIED)])
def test_a_capsule_has_true_flags_and_a_deleter_that_needs_no_gil(copy, flags):
    call = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    with counting() as change:
        capsule = ag.asarray(A).__dlpack__(max_version=(1, 3), copy=copy)
        address = call(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, VERSIONED)
        call(("PyCapsule_SetName", ctypes.pythonapi))(capsule, USED)
        major, _, _, deleter, actual = struct.unpack("IIPPQ", ctypes.string_at(address, 32))
        del capsule
        in_thread(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(deleter), address).result()
    assert (major, actual, change["live_bytes"]) == (1, flags, 0)


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize("make", [ag.zeros, lambda shape: ag.Variable(ag.ones(shape))])
def test_a_constant_tensor_is_shared_too(peer, make):
    (take, address_of), x = PEERS[peer], make((2, 3))
    assert address_of(take(x)) == address_of(take(x)) == x.numpy().ctypes.data


def test_lending_does_not_end_a_loan():
    array = np.arange(3.0)
    x = ag.from_dlpack(array[::-1])
    theirs = np.from_dlpack(x)
    array[0] = 7
    assert x.tolist() == [2, 1, 7] and theirs.tolist() == [2, 1, 0]


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize("name", ["bool", "uint8", "int32", "float16", "float32", "complex64"])
@pytest.mark.parametrize("data", [[[1, 0, 1]] * 2, 1])
def test_what_a_peer_owns_outlives_it(peer, name, data):
    (take, address_of), expected = PEERS[peer], np.array(data, name)
    theirs = take(expected.copy())
    theirs = theirs.clone() if peer == "torch" else theirs.copy()
    address, x = address_of(theirs), ag.from_dlpack(theirs, copy=False)
    del theirs
    gc.collect()
    again = take(x)
    assert x._address == address and (peer == "jax" or address_of(again) == address)
    del x
    assert_same_bits(again, expected)


@pytest.mark.parametrize("peer", PEERS)
def test_round_trips_give_the_first_owner_its_memory_back(peer):
    take, array = PEERS[peer][0], A.copy()
    watch, x = weakref.ref(array), array
    for _ in range(20):
        x = ag.from_dlpack(take(x))
    assert_same_bits(x, A)
    del array, x
    for _ in range(20):  # JAX lets go of one link at each call.
        take(np.zeros(1))
        gc.collect(0)
    assert watch() is None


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
    y = ag.asarray(A)
    lent = np.from_dlpack(y)
    y[0] = -1
    assert_same_bits(lent, A)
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
    with pytest.raises(TypeError, match="would lose its mask"):
        ag.from_dlpack(np.ma.masked_less(A, 3))
    with pytest.raises(BufferError, match=r"DLPack device \(8, 0\)"):
        ag.from_dlpack(Wrapped(A, device=(8, 0)))
    with pytest.raises(BufferError, match=r"cannot put memory on the DLPack device \(3, 0\)"):
        ag.ones(2).__dlpack__(dl_device=(3, 0))
    with pytest.raises(ValueError, match="not a stream of cpu:0"):
        ag.ones(2).__dlpack__(stream=1)
    with pytest.raises(ag.errors.TraceError):
        ag.function(np.from_dlpack)(ag.ones(2))
    assert not hasattr(ag.ones(2), "__cuda_array_interface__")


def test_numpy_and_jax_find_a_tensors_dtype():
    x = ag.asarray(A)
    assert np.result_type(x, np.int8) == np.float32
    with pytest.raises(TypeError, match="expected a dtype, not a Tensor"):
        ag.Variable(1.0, x)
    np.testing.assert_array_equal(jax_().numpy.asarray(x[..., ::2]), A[..., ::2], strict=True)


def test_pytorchs_lazy_negation_is_not_lost():
    negated = torch_().tensor([1 + 2j]).conj().imag
    with pytest.raises(BufferError, match="resolve_neg"):
        ag.from_dlpack(negated)
    assert ag.from_dlpack(negated.resolve_neg()).tolist() == [-2]


def test_a_pending_value_is_awaited():
    with ag.async_scope():
        assert np.from_dlpack(ag.ones((300, 300)) @ ag.ones((300, 300)))[0, 0] == 300


@pytest.mark.slow
@pytest.mark.parametrize("peer", ["numpy", "torch", "jax.numpy"])
def test_exit_is_clean_with_memory_still_shared(peer):
    pytest.importorskip(peer, reason="it is large, and is not in the test extra")
    program = f"""
        import {peer} as xp, agog as ag
        a, b = xp.from_dlpack(ag.arange(3)), ag.from_dlpack(xp.arange(3))
        cycle = [a, b, ag.arange(2).__dlpack__()]
        cycle.append(cycle)
        print((ag.from_dlpack(a) + b).tolist())
    """
    assert run_python(program) == "[0, 2, 4]\n"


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
    owned, gpu = ag.asarray(np.ones(3, np.int8), device="cuda"), gpus.devices[0].hardware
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
    gc.collect()  # so that no garbage of other tests is freed meanwhile
    with counting() as change:
        x[0] = 1
    assert change["live_bytes"] == 32
    with counting() as change:
        del x
    assert change["live_bytes"] == -32 - A.nbytes
