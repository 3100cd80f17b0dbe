"""The optimisers against PyTorch's, their state, and training that stops and resumes."""

import copy
import pickle
import re

import numpy as np
import pytest
from support import ROOT, assert_same_bits, both_ways, counting, needs_fast_path, run_python

import agog as ag
from agog import nn, optim

pytestmark = pytest.mark.filterwarnings("error")

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.5, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.6), "eps": 0.01, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {"lr": 0.1, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.5, "eps": 0.01, "weight_decay": 0.1, "momentum": 0.5, "centered": True}),
]


def values(optimizer):
    return {name: x.tolist() for name, x in optimizer.state_dict().items()}


def compare(stage, name, settings):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)

    def arrays():
        return [np.float32(rng.normal(size=(3, 4))), np.array(rng.normal()), rng.normal(size=4).view(complex)]

    start = arrays()
    ours, theirs = list(map(ag.Variable, start)), [torch.tensor(a, requires_grad=True) for a in start]
    optimizer, peer = getattr(optim, name)(ours, **settings), getattr(torch.optim, name)(theirs, **settings)
    step = stage(optimizer.step)
    for number in range(6):
        gradients = [None if (at, number % 3) == (1, 0) else g for at, g in enumerate(arrays())]
        for x, g in zip(theirs, gradients, strict=True):
            x.grad = None if g is None else torch.tensor(g)
        step(gradients), peer.step()
        optimizer.lr *= 0.8
        peer.param_groups[0]["lr"] *= 0.8
        for x, y, tolerance in zip(ours, theirs, (1e-6, 1e-14, 1e-14), strict=True):
            np.testing.assert_allclose(x.numpy(), y.detach().numpy(), tolerance, tolerance, strict=True)


@both_ways
@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_steps_match_pytorch(stage, name, settings):
    compare(stage, name, settings)


@pytest.mark.parametrize(("name", "settings"), SETTINGS[5::2])
def test_steps_match_pytorch_on_a_gpu(on_gpu, name, settings):
    compare(ag.function, name, settings)


@both_ways
def test_gradients_mirror_the_tree_of_parameters(stage):
    tree = {"a": [ag.Variable(1.0), ag.Variable(2.0)], "b": (ag.Variable(3.0),), "c": None}
    optimizer = optim.SGD(tree, lr=0.5, momentum=0.5)
    for _ in range(2):
        stage(optimizer.step)({"c": None, "b": None, "a": (None, ag.asarray(4.0))})
    assert [x.item() for x in ag.tree.leaves(tree)] == [1, 2 - 2 - 3, 3]


@both_ways
def test_a_step_with_no_gradient_at_all_is_an_error(stage):
    parameters = [ag.Variable(1.0), ag.Variable(2.0)]
    optimizer = optim.Adam(parameters)

    def step():
        loss = parameters[0] * parameters[1]
        with ag.GradientTape() as tape:
            pass
        optimizer.step(tape.gradient(loss, parameters))

    with pytest.raises(ValueError, match=r"every gradient is None.*inside the tape.*test_optimizers\.py"):
        stage(step)()
    assert optimizer.state_dict()["steps"].tolist() == [0, 0, 0]


@needs_fast_path
def test_an_eager_step_is_one_call_and_in_place(device):
    parameters = [ag.Variable(ag.ones(1000)) for _ in range(3)]
    optimizer, gradients, calls = optim.AdamW(iter(parameters)), [x * 2 for x in parameters], []
    with ag.op_callback(lambda op_type, *_, **__: calls.append(op_type)):
        optimizer.step(gradients)
    with ag.device_policy("explicit"):
        optimizer.step(gradients)
        with counting() as change:
            optimizer.step(gradients)
    assert calls == ["optimizer_step"] and change["slow_path_calls"] == 0 and change["allocated_bytes"] < 4000


@both_ways
def test_callbacks_see_and_replace_what_a_step_writes(stage):
    norm, seen = nn.BatchNorm(1), {}
    optimizer = optim.SGD(norm.parameters(), lr=1, momentum=0.5)

    @stage
    def step(x):
        norm(x)
        optimizer.step([None, x[0]])

    def double(op_type, inputs, attrs, outputs, **_):
        seen[op_type] = len(outputs)
        return [x * 2 for x in outputs] if op_type in ("optimizer_step", "track_statistics") else None

    with ag.op_callback(double):
        step(ag.asarray([[3.0], [7.0]]))
    assert seen["optimizer_step"] == 5 and norm.bias == -6 and norm.running_mean == 1
    with ag.debug.check_numerics(), pytest.raises(ag.errors.NumericsError, match="optimizer_step"):
        stage(optimizer.step)([np.float32([np.nan]), None])


@pytest.mark.parametrize("way", ["number", "tensor", "in the trace", "function"])
def test_a_schedule_does_not_retrace(way):
    x, count = ag.Variable(0.0), ag.Variable(0)
    optimizer = optim.SGD([x], lr=(lambda step: 2.0**step) if way == "function" else 100)

    @ag.function
    def step():
        if way == "in the trace":
            optimizer.lr = 2.0**count
        count.assign_add(1)
        rate = optimizer.lr
        optimizer.step([ag.asarray(-1.0)])
        return rate

    for number in range(8):
        if way in ("number", "tensor"):
            optimizer.lr = 2.0**number if way == "number" else 2.0**count
        assert step() == 2**number
    assert x == 255 and step.trace_count == 1 and optimizer.lr == (256 if way == "function" else 128)


def test_a_rate_may_be_written_on_a_gpu(on_gpu):
    test_a_schedule_does_not_retrace("in the trace")


def test_no_setting_is_stale():
    x = ag.Variable(0.0)
    optimizer = optim.SGD([x], lr=1)
    step = ag.function(lambda: optimizer.step([ag.asarray(1.0)]))
    for name, value, expected in [
        ("lr", lambda step: 4, -4),
        ("lr", 1, -5),
        ("momentum", 0.5, -6),
        ("momentum", 0.0, -7),
        ("momentum", 0.5, -8.5),
        ("maximize", True, -8.25),
    ]:
        setattr(optimizer, name, value)
        step()
        assert x == expected
    assert values(optimizer)["0.momentum_buffer"] == -0.25


@both_ways
@pytest.mark.parametrize("dtype", [ag.float16, ag.bfloat16])
def test_small_updates_of_a_half_add_up(stage, dtype):
    x = ag.Variable([1.0, 1.0], dtype)
    optimizer, gradient = optim.Adam([x], lr=2**-13), ag.asarray([1e-4, 0], dtype)
    step = stage(optimizer.step)
    for _ in range(64):
        step([gradient])
    assert x.dtype is dtype and x.tolist() == [1 - 2**-7, 1]
    x.assign(3.0)
    step([gradient])
    assert x.tolist() == [3, 3]


def test_the_state_follows_a_module_that_moves(gpus):
    layer = nn.Linear(2, 2)
    twin = copy.deepcopy(layer)
    optimizers = optim.Adam(layer.parameters()), optim.Adam(twin.parameters())
    for number in range(3):
        for each, optimizer in zip((layer, twin), optimizers, strict=True):
            optimizer.step([x * 3 - number for x in each.parameters()])
        layer.to("cuda", ag.float64)
    np.testing.assert_allclose(layer.weight, twin.weight, atol=1e-6)
    layer, optimizer = pickle.loads(pickle.dumps((layer, optimizers[0])))
    optimizer.load_state_dict(optimizers[1].state_dict())
    with ag.device_policy("explicit"):
        optimizer.step(layer.parameters())
    assert values(optimizer)["steps"] == [4, 4, 4] and str(layer.weight.device) == "cuda:0"


@both_ways
@pytest.mark.parametrize(
    ("gradients", "error", "message"),
    [
        (
            {"w": [ag.ones(2)]},
            ValueError,
            "at 'w' have a list of length 2, but their gradients a list of length 1",
        ),
        ({"v": []}, ValueError, r"the keys \['w'\].*the keys \['v'\]"),
        ({"w": ag.ones((2, 2))}, ValueError, "a Tensor"),
        ({"w": [ag.ones(2), ag.ones(1)]}, ValueError, r"'w.1' has the shape \(1,\), not \(2,\).*test_optim"),
        ({"w": [ag.ones(2), np.ones(2, complex)]}, TypeError, "'w.1' is complex128"),
    ],
)
def test_bad_gradients_change_nothing(stage, gradients, error, message):
    parameters = [ag.Variable([1.0, 2.0]) for _ in range(2)]
    optimizer = optim.Adam({"w": parameters})
    before = values(optimizer)
    with pytest.raises(error, match=message):
        stage(optimizer.step)(gradients)
    assert values(optimizer) == before and parameters[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda x: optim.SGD([]), ValueError, "no parameters"),
        (lambda x: optim.SGD([x, x]), ValueError, "twice"),
        (lambda x: optim.SGD([x + 1]), TypeError, "'0' is a Tensor"),
        (lambda x: optim.SGD([ag.Variable(1)]), TypeError, "int64"),
        (lambda x: optim.SGD(nn.Linear(1, 1)), TypeError, r"model.parameters\(\)"),
        (lambda x: optim.SGD([x], lr=-1), ValueError, "lr must be at least 0"),
        (lambda x: optim.SGD([x], lr=ag.ones(2)), ValueError, "lr must be a scalar"),
        (lambda x: optim.SGD([x], nesterov=True), ValueError, "needs a momentum"),
        (lambda x: optim.Adam([x], betas=(0.9, 1)), ValueError, "below 1"),
        (lambda x: optim.RMSprop([x], alpha=2), ValueError, "alpha must be at most 1"),
        (lambda x: optim.SGD([{"params": [x]}, {"params": x}]), ValueError, "in group 0 already"),
        (lambda x: optim.SGD([{"params": []}, x]), TypeError, "a dict with the key 'params'"),
        (lambda x: optim.SGD([{"params": []}]), ValueError, "no parameters"),
        (lambda x: optim.SGD([{"params": [x], "momentum": -1}]), ValueError, "momentum must be at least 0"),
        (lambda x: optim.Adam([x], eps=float("nan")), ValueError, "eps"),
        (ag.function(lambda x: optim.Adam([x]).step([x])), ag.errors.TraceError, "on each call"),
    ],
)
def test_bad_settings_are_explained(make, error, message):
    with pytest.raises(error, match=message):
        make(ag.Variable(1.0))


def test_version_1_of_the_state_is_what_is_given_and_taken():
    stored = {"version": 1, "lr": 0.25, "steps": [1, 1, 0]}
    stored |= {"w.exp_avg": 1.0, "w.exp_avg_sq": 2.0, "w.master": 0.75}
    stored |= {"b.exp_avg": 0.0, "b.exp_avg_sq": 0.0}

    def make(lr):
        return optim.Adam({"w": ag.Variable(1, ag.float16), "b": ag.Variable(1.0)}, lr, (0.5, 0.5), eps=0)

    stepped, loaded = make(0.25), make(7)
    stepped.step({"w": 2.0, "b": None})
    for wrong, message in ({"version": 2}, "newer agog"), ({"steps": [1]}, "'steps'"), ({"x": 1}, "'x'"):
        with pytest.raises(ValueError, match=message):
            loaded.load_state_dict(stored | wrong)
        assert loaded.lr == 7
    loaded.load_state_dict(stored)
    assert values(stepped) == values(loaded) == stored


TRAINING = """
    import agog as ag
    from agog import nn

    ag.random.seed({seed})
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm(8), nn.relu, nn.Dropout(0.3), nn.Linear(8, 1))
    optimizer = ag.optim.AdamW(model.parameters(), lr=0.1)

    @ag.function
    def step():
        x = ag.random.normal((16, 4))
        optimizer.step(ag.grad(lambda model: ag.mean((model(x) - x[:, :1]) ** 2))(model))

    def train(count, name):
        for _ in range(count):
            step()
            optimizer.lr *= 0.9
        ag.save(name + ".model", model.state_dict())
        ag.save(name + ".rest", optimizer.state_dict() | dict(random=ag.random.get_state()))
"""


@pytest.mark.slow
def test_training_resumed_in_a_new_process_gives_the_same_bits(tmp_path):
    pytest.importorskip("safetensors")
    half, straight, resumed = (str(tmp_path / name) for name in ("half", "straight", "resumed"))
    run_python(f"{TRAINING.format(seed=0)}\n    train(4, {half!r}); train(4, {straight!r})")
    run_python(f"""{TRAINING.format(seed=1)}
    model.load_state_dict(ag.load({half!r} + ".model"))
    rest = ag.load({half!r} + ".rest")
    ag.random.set_state(rest.pop("random"))
    optimizer.load_state_dict(rest)
    train(4, {resumed!r})
    """)
    for part in ".model", ".rest":
        ag.tree.map(assert_same_bits, ag.load(resumed + part), ag.load(straight + part))
    assert ag.load(resumed + ".model")["1.num_batches_tracked"] == 8


@pytest.mark.slow
def test_the_cnn_example_learns_and_resumes(tmp_path):
    pytest.importorskip("sklearn", reason="the example's data comes with scikit-learn")
    pytest.importorskip("safetensors")
    straight, resumed = str(tmp_path / "straight"), str(tmp_path / "resumed")
    printed = run_python(f"""
        import runpy
        main = runpy.run_path({str(ROOT / "examples/cnn.py")!r})["main"]
        main(["--epochs", "2", "--checkpoint", {straight!r}])
        main(["--epochs", "1", "--checkpoint", {resumed!r}])
        main(["--epochs", "2", "--checkpoint", {resumed!r}, "--resume"])
    """)
    assert re.findall(r"epoch +(\d)", printed) == list("1212")
    assert float(re.findall(r"accuracy ([\d.]+)%", printed)[-1]) > 93
    ag.tree.map(assert_same_bits, ag.load(resumed), ag.load(straight))


@both_ways
def test_a_rate_that_is_a_variable_is_followed_saved_and_restored(stage):
    x, rate = ag.Variable(0.0), ag.Variable(1.0, trainable=False)
    optimizer = optim.SGD([x], lr=rate)
    step = stage(lambda: optimizer.step([-1.0]))
    step()
    rate.assign(2)
    step()
    saved = optimizer.state_dict()
    rate.assign(4)
    assert x == 3 and optimizer.lr == 4 and "lr=4.0" in repr(optimizer)
    optimizer.load_state_dict(saved)
    assert rate == 2
    optimizer.lr = 8
    step()
    assert x == 11 and rate == 2


def test_the_state_has_the_rate_that_a_schedule_has_reached():
    x = ag.Variable(0.0)
    scheduled, plain = optim.SGD([x], lr=lambda step: 0.5**step), optim.SGD([x])
    scheduled.step([1.0])
    plain.load_state_dict(scheduled.state_dict())
    assert plain.lr == 0.5
    with pytest.raises(TypeError, match="needs a dict of tensors by name, not a str"):
        plain.load_state_dict("state.safetensors")


@both_ways
def test_a_frozen_parameter_does_not_take_the_gradient_of_a_thawed_one(stage):
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    model[0].weight.trainable = False
    optimizer = optim.SGD(model.parameters())
    step = stage(lambda: optimizer.step(ag.grad(lambda model: model(ag.ones(1)).sum())(model)))
    step()
    model[1].weight.trainable = False
    with pytest.raises(ValueError, match=r"length 0\. A frozen parameter keeps its place"):
        step()
    model[0].weight.trainable = True
    with pytest.raises(ValueError, match="'0' has been frozen, but is given a gradient"):
        step()
    optimizer.step([None])
    optim.SGD([plain := ag.Variable(1.0, trainable=False)], lr=1).step([1.0])
    assert plain == 0
