"""The three convolution primitives: each lowering and kernel against the interpreter, and the transforms."""

import numpy as np
import pytest
from support.op_table import EXHAUSTIVE

import agog as ag
from agog.ir import kernel
from agog.ir.interpreter import interpret
from agog.passes.fusion.convolutions import lower_convolutions, unfold_convolutions

rng = np.random.default_rng(0)

# The shapes of the images and of the filters; the stride, padding, dilation and groups.
CASES = {
    "blocks of depth and of columns": ((3, 45, 5, 6), (70, 45, 3, 3), 1, 1, 1, 1),
    "blocks of rows, which span images": ((5, 2, 23, 21), (9, 2, 3, 3), 2, 1, 1, 1),
    "few columns": ((2, 50, 9, 27), (5, 50, 3, 3), 1, (0, 3), 1, 1),
    "depthwise": ((2, 3, 9, 19), (3, 1, 3, 3), 1, 1, 1, 3),
    "many groups, and blocks of lines": ((3, 16, 37, 7), (16, 1, 5, 3), 1, 1, 1, 16),
    "depthwise with a stride": ((2, 3, 6, 38), (3, 1, 3, 2), 2, (1, 0), 1, 3),
    "pointwise": ((2, 6, 12, 12), (4, 3, 1, 1), 1, 0, 1, 2),
    "a stride longer than the window": ((2, 3, 9, 11), (4, 3, 2, 1), 3, 2, 1, 1),
    "a stride and a dilation": ((1, 4, 11, 9), (6, 2, 3, 2), (2, 1), 1, 2, 2),
}


def whole_numbers(shape, dtype=np.float32):
    """Their products add up exactly, in any order."""
    return rng.integers(-3, 4, shape).astype(dtype)


def all_three(*options):
    def run(x, weight):
        y, pullback = ag.vjp(lambda x, weight: ag.nn.conv2d(x, weight, None, *options), x, weight)
        return y, *pullback(ag.clip(y, -2, 2))

    return ag.function(run)


def assert_as_interpreted(name, dtype=np.float32, device="cpu"):
    images, filters, *options = CASES[name]
    arrays, run = [whole_numbers(shape, dtype) for shape in (images, filters)], all_three(*options)
    graph = ag.passes.run(run.trace(*arrays).graph, "inline")
    expected = interpret(graph, arrays)
    for found in (
        run(*(ag.asarray(x, device=device) for x in arrays)),
        interpret(unfold_convolutions(graph), arrays),
    ):
        for ours, wanted in zip(found, expected, strict=True):
            np.testing.assert_array_equal(
                ours.numpy() if isinstance(ours, ag.Tensor) else ours, wanted, strict=True
            )
    return graph


@pytest.mark.parametrize("dtype", [np.float32, *[np.float64] * EXHAUSTIVE])
@pytest.mark.parametrize("name", CASES)
def test_each_lowering_gives_what_the_interpreter_does(name, dtype):
    assert_as_interpreted(name, dtype)


@pytest.mark.parametrize("name", list(CASES)[-1:] + list(CASES)[:-1] * EXHAUSTIVE)
def test_a_gpu_copies_the_windows(name, gpus):
    assert_as_interpreted(name, device="cuda")


def test_a_transposed_convolution_multiplies_by_no_inserted_zeros():
    x, weight = ag.ones((1, 3, 10, 10)), ag.ones((3, 5, 2, 2))
    traced = ag.function(lambda x, weight: ag.nn.conv_transpose2d(x, weight, stride=2)).trace(x, weight)
    lowered = lower_convolutions(ag.passes.run(traced.graph, "inline"))
    ((windows, filters),) = (op.operands for op in lowered.ops if op.primitive is kernel.contract)
    assert windows.type.size * filters.shape[1] == x.size * 5 * 2 * 2


def test_a_depthwise_filters_gradient_is_accurate_and_reads_only_its_windows():
    total = ag.function(ag.grad(lambda weight, x: ag.nn.conv2d(x, weight, groups=2).sum()))
    x = np.full((1, 2, 301, 303), 0.1, np.float32)
    x[:, :, -1, -1] = np.inf
    expected = np.full((2, 1, 3, 3), 299 * 301 * float(x.flat[0]))
    expected[:, :, -1, -1] = np.inf
    np.testing.assert_allclose(total(ag.ones((2, 1, 3, 3)), ag.asarray(x)), expected, 5e-7)


def test_second_derivatives_and_batches():
    x, weight, direction = (whole_numbers(shape) for shape in ((2, 2, 4, 9), (2, 6, 2, 3), (6, 2, 3)))

    def loss(x, weight):
        return ag.sum(ag.nn.conv1d(x, weight, None, 2, 1, 1, 2) ** 2)

    def derivatives(x, weight):
        """Each of the three primitives, and the derivatives of each."""
        return ag.jvp(lambda weight: ag.grad(loss, (0, 1))(x, weight), (weight,), (direction,))[1]

    for axes in (0, 0), (0, None), (None, 0):
        given = [each if axis == 0 else each[0] for each, axis in zip((x, weight), axes, strict=True)]
        found = ag.function(ag.vmap(derivatives, axes))(*given)
        one, other = (each[1] if axis == 0 else each for each, axis in zip(given, axes, strict=True))
        # The gradients are quadratic in the weight, so a central difference is exact.
        ends = [ag.grad(loss, (0, 1))(one, other + sign * direction) for sign in (1, -1)]
        for ours, above, below in zip(found, *ends, strict=True):
            np.testing.assert_array_equal(ours[1].numpy(), (above - below).numpy() / 2)


def test_sizes_that_change_share_a_trace():
    weight = whole_numbers((9, 2, 3, 3))
    staged = all_three(2, 1, 1, 1)
    for batch, side in (2, 9), (3, 11), (5, 13), (4, 20), (7, 18):
        x = whole_numbers((batch, 2, side, side + 2))
        graph = ag.passes.run(all_three(2, 1, 1, 1).trace(x, weight).graph, "inline")
        for ours, wanted in zip(staged(x, weight), interpret(graph, [x, weight]), strict=True):
            np.testing.assert_array_equal(ours.numpy(), wanted)
    assert staged.trace_count < 4
