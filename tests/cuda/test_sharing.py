"""Other libraries share a GPU's memory with agog, and each sees the other's queued work.

PyTorch, JAX and CuPy need a real GPU. The first tests make the calls that those make, from a `Peer`. The
simulator runs a stream only when something waits for it, so there a missing wait always shows.
"""

import weakref

import numpy as np
import pytest
from support import assert_same_bits

import agog as ag
from agog.runtime import dlpack

A = np.arange(12, dtype=np.float32).reshape(3, 4)
LARGE = 1 << 24  # elements, so that a kernel is still running when the other library is called


def queued():
    """A tensor of 2 A, whose kernel has been launched and has not been waited for."""
    return ag.asarray(A, device="cuda") * 2


CONSUMERS = {
    "PyTorch and CuPy": lambda x, stream: x.__dlpack__(stream=stream, max_version=(1, 0)),
    "CuPy, with a copy": lambda x, stream: x.__dlpack__(stream=stream, max_version=(1, 0), copy=True),
    "JAX": lambda x, stream: x.__dlpack__(stream=stream),
}


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_a_consumers_stream_waits_for_ours(peer, consumer):
    loan = dlpack.Loan(CONSUMERS[consumer](queued(), peer.stream))
    assert loan.memory.device == (dlpack.CUDA, 0)
    assert_same_bits(peer.read(loan.memory.address, A), 2 * A)


def test_a_consumer_that_asks_for_no_wait_gets_none(peer, standin):
    loan = dlpack.Loan((queued() * 7).__dlpack__(stream=-1))  # A reused buffer may hold 2 A already.
    assert not np.array_equal(peer.read(loan.memory.address, A), 14 * A)


def test_the_cuda_interface_describes_finished_work(peer):
    interface = (x := queued()).__cuda_array_interface__
    assert interface["stream"] is None and interface["data"] == (x._address, False)
    assert_same_bits(peer.read(x._address, A), 2 * A)


def test_our_stream_waits_for_a_producers(peer):
    for convert in ag.from_dlpack, ag.asarray:
        assert_same_bits(convert(peer.array(A, pitch=5)) + 1, A + 1)


def test_lent_memory_is_not_used_again_while_the_consumer_reads_it(peer):
    copy, loan = peer.allocate(A.nbytes), dlpack.Loan(queued().__dlpack__(stream=peer.stream))
    peer.call("cuMemcpyDtoDAsync_v2", copy, loan.memory.address, A.nbytes, peer.stream)
    del loan
    ag.stack([ag.asarray(-A, device="cuda") for _ in range(4)]).numpy()
    assert_same_bits(peer.read(copy, A), 2 * A)


def test_borrowed_memory_is_not_given_back_while_our_kernels_read_it(peer):
    def use_again(address):
        peer.write(address, -A)
        peer.call("cuStreamSynchronize", peer.stream)

    returned = weakref.finalize(theirs := peer.array(A), use_again, theirs.memory.address)
    ours = ag.from_dlpack(theirs)
    total = ours + 1
    del theirs, ours
    assert not returned.alive
    assert_same_bits(total, A + 1)


@pytest.fixture
def real_gpu(gpus):
    if gpus.standin is not None:
        pytest.skip("PyTorch, JAX and CuPy cannot use the simulated GPU")
    return gpus


@pytest.fixture
def torch(real_gpu):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use the GPU")
    return torch


@pytest.fixture
def cupy(real_gpu):
    return pytest.importorskip("cupy", reason="CuPy is not installed")


def counted_up(x, steps=40):
    for _ in range(steps):
        x = x + 1
    return x


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool"])
def test_torch_shares_a_view_each_way(torch, dtype):
    theirs = torch.tensor(A, device="cuda").to(getattr(torch, dtype)).T[1:]
    ours = ag.from_dlpack(theirs)
    assert (str(ours.device), ours._address) == ("cuda:0", theirs.data_ptr())
    assert ours.astype(ag.float32).tolist() == theirs.float().tolist()
    back = torch.from_dlpack(ours)
    assert back.data_ptr() == theirs.data_ptr() and torch.equal(back, theirs)


def test_a_stream_of_torch_keeps_its_order_with_ours(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):  # The first round compiles, and so waits.
            ours = counted_up(ag.from_dlpack(counted_up(torch.zeros(LARGE, device="cuda"))))
            for theirs in torch.from_dlpack(ours), torch.as_tensor(ours, device="cuda"):
                assert theirs.data_ptr() == ours._address and (theirs == 80).all().item()


def test_cupy_shares_each_way(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(3):
            ours = counted_up(ag.from_dlpack(counted_up(cupy.zeros(LARGE, "float32"))))
            for theirs in cupy.from_dlpack(ours), cupy.asarray(ours):
                assert theirs.data.ptr == ours._address and (theirs == 80).all().item()


def test_jax_shares_each_way(real_gpu):
    pytest.importorskip("jax", reason="JAX is not installed")
    program = f"""
        import agog as ag, jax, jax.numpy as jnp

        if jax.default_backend() == "gpu":
            ours = ag.from_dlpack(jnp.arange({LARGE}) + 1) * 2
            theirs = jnp.from_dlpack(ours)
            print(ours.device, theirs.unsafe_buffer_pointer() == ours._address, int(theirs[-1]))
    """
    if not (printed := real_gpu.run_python(program, JAX_PLATFORMS="", XLA_PYTHON_CLIENT_PREALLOCATE="false")):
        pytest.skip("this JAX cannot use the GPU")
    assert printed.split() == ["cuda:0", "True", str(2 * LARGE)]


def test_a_loan_outlives_its_lender(torch):
    ours = ag.from_dlpack(torch.tensor(A, device="cuda"))
    theirs = torch.from_dlpack(ag.asarray(A, device="cuda") * 2)
    for _ in range(4):  # These would take the memory, if it had been freed.
        torch.zeros(A.shape, device="cuda"), ag.zeros(A.shape, device="cuda") + 0
    assert_same_bits(ours, A)
    assert_same_bits(theirs.cpu(), 2 * A)
