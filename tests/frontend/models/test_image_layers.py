"""The layers for images, the normalisations and the activations: each beside PyTorch's of the same name."""

import pickle

import numpy as np
import pytest
from support.op_table import EXHAUSTIVE

import agog as ag
from agog import nn

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def case(name, shape, *args, call=(), **options):
    label = "-".join(map(str, [name, shape, *args, *options.items()])).replace(" ", "")
    return pytest.param(name, shape, args, options, call, id=label)


COMMON = [
    case("Conv1d", (2, 4, 19), 4, 6, 3, padding="same", dilation=2, groups=2),
    case("Conv3d", (2, 5, 4, 6), 2, 3, (2, 3, 3), stride=(1, 1, 2), padding=1),
    case("ConvTranspose1d", (2, 4, 5), 4, 6, 3, 2, 1, 2, groups=2, dilation=3),
    case("ConvTranspose2d", (2, 3, 4, 5), 3, 2, 3, stride=2, padding=1, call=[(8, 9)]),
    case("GroupNorm", (2, 6, 3, 5), 3, 6),
    case("RMSNorm", (3, 2, 5), (2, 5)),
    case("MaxPool1d", (2, 3, 10), 3, 2, 1, ceil_mode=True),
    case("AvgPool3d", (2, 4, 5, 6), 3, 2, 1, ceil_mode=True, count_include_pad=False),
    case("AdaptiveAvgPool2d", (2, 3, 7, 5), (3, None)),
    case("AdaptiveMaxPool1d", (3, 7), 4, return_indices=False),
    case("Upsample", (2, 3, 4, 5), scale_factor=2),
    case("Upsample", (1, 2, 10, 9), scale_factor=(1.05, 2.1)),
    case("Upsample", (2, 3, 4, 5), (8, 7), mode="bilinear"),
    case("Flatten", (2, 3, 4, 5), 1, 2),
    case("LeakyReLU", (20,), 0.2),
    case("ELU", (20,), 0.5),
]


def sweep():
    rng = np.random.default_rng(0)

    def ints(low, high):
        return tuple(rng.integers(low, high + 1, rank).tolist())

    for number in range(150):
        rank, groups = number % 3 + 1, int(rng.integers(1, 4))
        inputs, outputs = (groups * rng.choice([1, 2, 5, 9, 20], 2)).tolist()
        shape = (*[2, 1][: number % 4 > 0], inputs, *ints(7, 40 // rank))
        size, stride, dilation = ints(1, 4), ints(1, 3), ints(1, 1 + number % 2)
        options = {"groups": groups, "dilation": dilation, "bias": number % 5 > 0}
        extra = tuple(int(rng.integers(max(pair))) for pair in zip(stride, dilation, strict=True))
        yield case(f"Conv{rank}d", shape, inputs, outputs, size, stride, ints(0, 4), **options)
        yield case(
            f"ConvTranspose{rank}d", shape, inputs, outputs, size, stride, ints(0, 2), extra, **options
        )
        if number < 30:
            padding, ceil_mode = tuple(int(rng.integers(n // 2 + 1)) for n in size), number % 2 > 0
            yield case(f"MaxPool{rank}d", shape, size, stride, padding, ints(1, 2), ceil_mode=ceil_mode)
            yield case(f"AvgPool{rank}d", shape, size, stride, padding, ceil_mode, number % 4 > 1)
            yield case(f"AdaptiveAvgPool{rank}d", shape, ints(1, 15))
            yield case(f"AdaptiveMaxPool{rank}d", shape, ints(1, 15))
            linear = ("linear", "bilinear", "trilinear")[rank - 1]
            for mode in "nearest", "nearest-exact", "area", linear, *["bicubic"] * (rank == 2):
                aligns = {"align_corners": ceil_mode} if mode in (linear, "bicubic") else {}
                factors = tuple(rng.choice([0.5, 1, 1.3, 2, 2.6, 3], rank).tolist())
                how = {"size": ints(1, 30)} if number % 4 < 2 else {"scale_factor": factors}
                yield case("Upsample", (1, 2, *shape[-rank:]), mode=mode, **how, **aligns)
    for mode in "reflect", "replicate", "circular":
        yield case("Conv3d", (2, 2, 5, 4, 6), 2, 3, 3, padding=(1, 2, 0), padding_mode=mode)
    for name in "ReLU", "GELU", "SiLU", "Sigmoid", "Tanh", "Identity":
        yield case(name, (20,))
    yield from (case(name, (3, 4), 0) for name in ("Softmax", "LogSoftmax"))
    yield from (case(f"BatchNorm{rank}d", (3, 2, *[4] * rank), 2) for rank in (1, 2, 3))
    yield from (
        case("GroupNorm", shape, 2, 4, affine=False) for shape in ((3, 4), (0, 4, 2), (1, 4, 2, 2, 2))
    )
    yield case("RMSNorm", (5,), 5, 0.1, False)
    yield case("Upsample", (1, 2, 7, 5), None, 1.7, "bilinear", recompute_scale_factor=True)
    yield case("AdaptiveAvgPool3d", (2, 4, 6, 3), (2, 3, 1))


def with_gradients(layer, x, seed, *call):
    with ag.GradientTape() as tape:
        tape.watch(x)
        y = layer(x, *call)
        total = ag.sum(y * seed)
    return y, *tape.gradient(total, [x, *layer.parameters()])


@pytest.mark.parametrize(
    ("name", "shape", "args", "options", "call"), [*COMMON, *(sweep() if EXHAUSTIVE else ())]
)
def test_a_layer_loads_pytorchs_state_and_gives_its_results(name, shape, args, options, call):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    theirs, ours = (getattr(library, name)(*args, **options) for library in (torch.nn, nn))
    for parameter in theirs.parameters():
        parameter.data += torch.rand_like(parameter) / 10
    ours.load_state_dict({key: x.numpy().copy() for key, x in theirs.state_dict().items()})
    x = torch.randn(shape, requires_grad=True)
    y = theirs(x, *call)
    seed = torch.randn_like(y)
    expected = y, *torch.autograd.grad(y, [x, *theirs.parameters()], seed)
    for run in ag.function(with_gradients), *[with_gradients] * EXHAUSTIVE:
        found = run(ours, ag.asarray(x.detach().numpy()), ag.asarray(seed.numpy()), *call)
        for result, wanted in zip(found, (each.detach().numpy() for each in expected), strict=True):
            tolerance = 2e-5 * np.abs(wanted).max(initial=1)
            np.testing.assert_allclose(result.numpy(), wanted, 0, tolerance, strict=True)
    assert repr(pickle.loads(pickle.dumps(ours))) == repr(ours)


@pytest.mark.parametrize(("name", "shape", "args", "options", "call"), COMMON if EXHAUSTIVE else COMMON[3:4])
def test_a_layer_works_under_transforms_on_a_gpu(name, shape, args, options, call, gpus):
    xs = np.random.default_rng(0).standard_normal((2, *shape))
    layer = getattr(nn, name)(*args, **options).to(ag.float64)
    gradient = ag.grad(lambda x: ag.sum(ag.sin(layer(x, *call))))
    ends = [gradient(ag.asarray(xs[1] + step * np.cos(xs[1]))).numpy() for step in (1e-6, -1e-6)]
    layer.to(device="cuda")
    second = ag.function(ag.vmap(lambda x: ag.jvp(gradient, (x,), (ag.cos(x),))[1]))
    found = second(ag.asarray(xs, device="cuda")).numpy()[1]
    np.testing.assert_allclose(found, (ends[0] - ends[1]) / 2e-6, atol=1e-6)


def test_a_transposed_convolution_starts_within_the_bound_of_its_outputs():
    weight = nn.ConvTranspose1d(200, 4, 4).weight.numpy()
    assert weight.shape == (200, 4, 4) and 0.24 < np.abs(weight).max() <= 0.25


def test_group_norm_is_accurate_far_from_zero():
    x = (1e4 + np.random.default_rng(0).standard_normal((2, 6, 3, 5))).astype(np.float32)
    groups = x.astype(float).reshape(2, 3, -1)
    expected = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(groups.var(-1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(nn.group_norm(x, 3).numpy(), expected.reshape(x.shape), atol=1e-5)


@pytest.mark.parametrize(
    ("message", "run"),
    [
        ("channels, length", lambda x: nn.Conv1d(2, 2, 1)(x)),
        ("an int or three", lambda x: nn.Conv3d(2, 2, (1, 1))),
        ("below the stride", lambda x: nn.ConvTranspose2d(2, 2, 3, 2, 0, 2)(x)),
        (r"from \(9, 9\) to \(10, 10\)", lambda x: nn.ConvTranspose2d(2, 2, 3, 2)(x, (11, 9))),
        ("need a weight", lambda x: nn.ConvTranspose2d(3, 2, 3)(x)),
        ("leave no result", lambda x: nn.ConvTranspose2d(2, 2, 1, padding=2)(x)),
        ("must divide", lambda x: nn.group_norm(x, 3)),
        ("last axes", lambda x: nn.RMSNorm(3)(x)),
        ("needs 2 or 3 axes", lambda x: nn.BatchNorm1d(2)(x)),
        ("either size or scale_factor", lambda x: nn.interpolate(x, 3, 2)),
        ("images of 3 axes", lambda x: nn.interpolate(x, 3, mode="linear")),
        ("align_corners is only", lambda x: nn.interpolate(x, 3, align_corners=True)),
        ("cannot resize", lambda x: nn.interpolate(x, scale_factor=0.1)),
        ("output_size must be", lambda x: nn.AdaptiveAvgPool2d((1, 2, 3))(x)),
        ("comes after", lambda x: nn.Flatten(2, 1)(x)),
    ],
)
def test_bad_arguments_are_refused(message, run):
    with pytest.raises(ValueError, match=message):
        run(ag.ones((1, 2, 4, 4)))
