"""Sizes that no other test reaches: offsets past 32 bits, and grids at the GPU's limits."""

import numpy as np
import pytest
from simulator import memory
from simulator.driver import MAX_GRID, MAX_THREADS

import agog as ag
from agog.backend.cuda.target import HOPPER
from agog.frontend.cli.compiling import boundary_of
from agog.passes.manager import stages
from agog.runtime.cuda.linker import GpuLinker
from agog.runtime.devices.hardware import HOST

SIDE = 18  # enough for the tiled matmuls
PITCH = (1 << 27) + 8  # The last two rows start past 2**31 elements.
ROOM = 16 * 10**9

FAR = {
    "map": lambda xp, x: x + x.T,
    "reductions": lambda xp, x: x.sum(0) + x.max(1),
    "gather": lambda xp, x: x[xp.argmax(x, axis=0)],
    "cumulative": lambda xp, x: xp.cumsum(x, axis=0),
    "sort": lambda xp, x: xp.sort(x.T),
    "fft": lambda xp, x: xp.fft.rfft(x, axis=0),
    "solve": lambda xp, x: xp.linalg.solve(x, x),
    "tiled matmul": lambda xp, x: x @ x,
    "thin matmul": lambda xp, x: x[:, 0] @ x,
}


@pytest.mark.parametrize(("dtype", "names"), [("float32", FAR), ("float16", ["tiled matmul"])])
def test_offsets_past_32_bits(gpus, peer, dtype, names):
    """The cases share one matrix, since processes that each took 9 GB would fill a GPU."""
    values = (np.random.default_rng(0).integers(-3, 4, (SIDE, SIDE)) + 20 * np.eye(SIDE)).astype(dtype)
    with pytest.MonkeyPatch.context() as patch:
        if gpus.standin is not None:  # Pages of zeros take no memory until they are touched.
            patch.setattr(gpus.standin.driver, "memory", 2 * ROOM)
            patch.setattr(memory, "junk", lambda size: np.zeros(size, np.uint8))
        if peer.free_bytes() < ROOM:
            pytest.skip("it needs 16 GB of the GPU's memory")
        x = ag.from_dlpack(peer.array(values, PITCH))
        for name in names:
            found = ag.function(FAR[name])(ag, x).numpy()
            np.testing.assert_allclose(found, FAR[name](np, values), 1e-5, 1e-5, err_msg=name)


HUGE = {
    "map": lambda x: x + 1,
    "transpose": lambda x: x.T.copy(),
    "reductions": lambda x: (x.sum(), x.sum(0), ag.nn.softmax(x)),
    "scatter": lambda x: x.at[ag.argmax(x, axis=1)].set(0),
    "cumulative": lambda x: (ag.cumsum(x, axis=0), ag.cumsum(x, axis=1)),
    "sort": ag.argsort,
    "fft": ag.fft.rfft,
    "matmuls": lambda x: (x.T[:256] @ x[:, :256], x[0] @ x.T, (half := x.astype(ag.float16))[:256] @ half.T),
    "batches": lambda x: (ag.linalg.cholesky(y := x.reshape(-1, 4, 4)), y @ y),
}


@pytest.mark.parametrize("name", HUGE)
def test_a_tensor_that_fills_a_gpu_needs_no_grid_beyond_the_limits(name):
    """Nothing is compiled or run."""
    launches = []

    class Listing(GpuLinker):
        def _launch(self, label, launch):
            launches.append(launch)

    for shape in (1 << 33, 2), (1 << 17, 1 << 17), (2, 1 << 33):
        graph = ag.function(HUGE[name]).trace(ag.TensorSpec(shape, ag.float32)).graph
        *_, (_, buffers) = stages(graph, boundary := boundary_of(graph), on_host=False)
        Listing(buffers, boundary, HOST.target, HOPPER).codes()
    assert launches
    for launch in launches:
        assert np.all(np.less_equal([*launch.grid, launch.threads], [*MAX_GRID[:2], MAX_THREADS])), launch
