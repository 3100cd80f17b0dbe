"""PyTorch, JAX and CuPy share a real GPU's memory with agog, and each sees the other's queued work."""

import os

import numpy as np
import pytest
from support import assert_same_bits

import agog as ag

A = np.arange(12, dtype=np.float32).reshape(3, 4)
LARGE = 1 << 24  # elements, so that a kernel is still running when the other library is called


@pytest.fixture(autouse=True)
def _real_gpu(gpus):
    if gpus.standin is not None:
        pytest.skip("other libraries cannot use the simulated GPU")


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use the GPU")
    return torch


@pytest.fixture
def cupy():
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
            assert (torch.from_dlpack(ours) == 80).all().item()


def test_cupy_shares_each_way(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(3):
            ours = counted_up(ag.from_dlpack(counted_up(cupy.zeros(LARGE, "float32"))))
            for theirs in cupy.from_dlpack(ours), cupy.asarray(ours):
                assert theirs.data.ptr == ours._address and (theirs == 80).all().item()


def test_jax_shares_each_way(gpus, monkeypatch):
    pytest.importorskip("jax", reason="JAX is not installed")
    program = f"""
        import agog as ag, jax, jax.numpy as jnp

        if jax.default_backend() == "gpu":
            ours = ag.from_dlpack(jnp.arange({LARGE}) + 1) * 2
            theirs = jnp.from_dlpack(ours)
            print(ours.device, theirs.unsafe_buffer_pointer() == ours._address, int(theirs[-1]))
    """
    monkeypatch.setitem(os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not (printed := gpus.run_python(program, JAX_PLATFORMS="")):
        pytest.skip("this JAX cannot use the GPU")
    assert printed.split() == ["cuda:0", "True", str(2 * LARGE)]


def test_a_loan_outlives_its_lender(torch):
    ours = ag.from_dlpack(torch.tensor(A, device="cuda"))
    theirs = torch.from_dlpack(ag.asarray(A, device="cuda") * 2)
    for _ in range(4):  # These would take the memory, if it had been freed.
        torch.zeros(A.shape, device="cuda"), ag.zeros(A.shape, device="cuda") + 0
    assert_same_bits(ours, A)
    assert_same_bits(theirs.cpu(), 2 * A)
