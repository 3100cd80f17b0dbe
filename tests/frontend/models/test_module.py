"""Modules: their names and state, and how they work with staging and gradients."""

import collections
import copy
import dataclasses
import functools
import gc
import pickle
import types
import weakref

import numpy as np
import pytest
from support import assert_same_bits, both_ways, counting, in_thread, needs_fast_path

import agog as ag
from agog import nn

pytestmark = pytest.mark.filterwarnings("error")

X = np.float32([[1, 2], [3, -4], [0, 1]])


@dataclasses.dataclass
class Pair:
    scale: ag.Variable
    label: str = ""


class Net(nn.Module):
    def __init__(self):
        self.first = nn.Linear(2, 2)
        self.blocks = [nn.Sequential(nn.relu, nn.Linear(2, 2, bias=False), nn.Dropout(0.5))]
        self.heads = {"tied": self.first, "norm": nn.BatchNorm(2, affine=False)}
        self.pair, self.gain, self.extra = Pair(ag.Variable(2.0)), 1.0, None
        self.table = ag.ones(2)

    def forward(self, x):
        x = self.first(x)
        for block in self.blocks:
            x = x + block(x)
        return x * self.pair.scale * self.gain * self.table


def values(module):
    return {name: x.tolist() for name, x in module.state_dict().items()}


def test_names_follow_attributes_and_containers():
    net = Net()
    net.blocks[0].owner = [net]
    names = ["first.weight", "first.bias", "blocks.0.1.weight", "pair.scale"]
    buffers = [f"heads.norm.{name}" for name in ("running_mean", "running_var", "num_batches_tracked")]
    assert [name for name, _ in net.named_parameters()] == names
    assert [name for name, _ in net.named_buffers()] == buffers
    assert set(net.state_dict()) == {*names, *buffers, "heads.tied.weight", "heads.tied.bias"}
    assert [name for name, _ in net.named_children()] == ["first", "blocks.0", "heads.norm"]
    assert len(net.modules()) == 6 and net.parameters()[0] is net.first.weight
    assert net.eval() is net and not any(x.training for x in net.modules())
    net.first.bias.trainable = False
    assert len(net.parameters()) == 3 and len(net.buffers()) == 4


def test_a_model_is_freed_without_the_collector():
    gc.disable()
    try:
        net = Net().eval()
        ag.optim.SGD(net.parameters()).step([ag.zeros_like(x) for x in net.parameters()])
        weight = weakref.ref(net.first.weight)
        del net
        assert weight() is None
    finally:
        gc.enable()


def test_repr_shows_the_structure():
    assert repr(Net()).splitlines() == [
        "Net(",
        "  (first): Linear(2, 2)",
        "  (blocks.0): Sequential(",
        "    (0): relu",
        "    (1): Linear(2, 2, bias=False)",
        "    (2): Dropout()",
        "  )",
        "  (heads.tied): Linear(2, 2)",
        "  (heads.norm): BatchNorm(2, affine=False, bias=False)",
        "  (pair.scale): float32[]",
        ")",
    ]


def test_a_sequential_is_a_sequence():
    layers = nn.Sequential(ag.negative, nn.relu).append(linear := nn.Linear(2, 1))
    assert (
        len(layers) == 3 and layers[-1] is linear and list(layers[1:].state_dict()) == ["2.weight", "2.bias"]
    )
    assert layers[:2](X).tolist() == [[0, 0], [0, 4], [0, 0]]
    assert list(layers[1:].append(ag.negative)) == [nn.relu, linear, ag.negative]
    assert list(nn.Sequential({"act": nn.relu, "out": linear}).state_dict()) == ["out.weight", "out.bias"]
    for wrong in [linear], nn.Dropout:
        with pytest.raises(TypeError, match="a module or a function"):
            nn.Sequential(wrong)


def test_a_state_dict_is_a_snapshot_and_loading_one_ties_nothing():
    net, other, foreign = Net(), Net(), np.zeros(2, np.float32)
    state, before = net.state_dict(), values(net)
    other.load_state_dict(state)
    other.load_state_dict({"first.bias": ag.asarray(foreign, copy=False)}, strict=False)
    foreign += 1
    for x in net.parameters():
        x += 1
    state["pair.scale"][...] = 0
    assert state["first.weight"].tolist() == other.first.weight.tolist() == before["first.weight"]
    assert other.first.bias.tolist() == [0, 0] and other.pair.scale == 2


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"pair.scale": None}, ValueError, "'pair.scale' is missing"),
        ({"typo": X}, ValueError, "'typo' is unexpected"),
        ({"blocks.0.1.weight": X}, ValueError, r"'blocks.0.1.weight' has the shape \(3, 2\), not \(2, 2\)"),
        ({"heads.norm.num_batches_tracked": 0.5}, ValueError, "num_batches_tracked' is float64"),
        ({"heads.tied.bias": X[0]}, ValueError, "'heads.tied.bias' and 'first.bias' are one Variable"),
        ({"pair.scale": "two"}, TypeError, "'pair.scale' is a str"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(changes, error, message):
    net = Net()
    before, state = (
        values(net),
        {name: x for name, x in (Net().state_dict() | changes).items() if x is not None},
    )
    with pytest.raises(error, match=message):
        net.load_state_dict(state)
    assert values(net) == before


def test_loading_converts_and_may_be_partial(device):
    net, half = Net(), ag.asarray(X[:2], ag.bfloat16, device="cpu")
    weight = net.first.weight
    found = net.load_state_dict({"heads.tied.weight": half.T, "typo": X}, strict=False)
    assert found.unexpected_keys == ["typo"] and "first.weight" not in found.missing_keys
    assert "first.bias" in found.missing_keys and net.first.weight is weight
    weight += 1
    assert_same_bits(weight, X[:2].T + 1)
    assert str(weight.device) == f"{device}:0"
    net.load_state_dict({name: x.numpy() for name, x in net.state_dict().items()})
    ag.function(net.load_state_dict)({name: x * 2 for name, x in net.state_dict().items()})
    assert_same_bits(weight, 2 * X[:2].T + 2)


def test_a_loaded_weight_is_not_copied_until_it_is_written(tmp_path):
    pytest.importorskip("safetensors")
    ag.save(path := tmp_path / "w", {"weight": np.ones((500, 500), np.float32)})
    with counting() as change:
        layer = nn.Linear(500, 500, bias=False, dtype=ag.float64).to(ag.float32)
        layer.load_state_dict(ag.load(path))
    assert change["allocated_bytes"] < 1000
    layer.weight += 1
    assert layer.weight.min() == 2 and ag.load(path)["weight"].max() == 1


def test_initial_values_do_not_depend_on_how_they_are_first_read():
    def in_async_mode(layer):
        with ag.async_scope():
            return layer.weight * 1

    def under_a_tape(layer):
        with ag.GradientTape() as tape, ag.profile():
            y = layer.weight * 1
        return tape.gradient(y, layer.weight) * y

    ways = [
        in_async_mode,
        under_a_tape,
        ag.function(lambda x: x.weight * 1),
        lambda x: x.weight.assign_add(0),
    ]
    ways += [lambda x: in_thread(x.weight.numpy).result(), lambda x: copy.deepcopy(x).weight]
    ag.random.seed(3)
    expected, state = nn.Linear(4, 3).weight.numpy(), ag.random.get_state()
    for read in ways:
        ag.random.seed(3)
        assert_same_bits(read(nn.Linear(4, 3)), expected)
        assert ag.random.get_state() == state


def test_a_layer_may_be_made_in_a_trace_if_it_is_kept():
    class Late(nn.Module):
        layer = None

        @ag.function
        def forward(self, x):
            self.layer = self.layer or nn.Linear(x.shape[-1], 3)
            return self.layer(x)

    late = Late()
    assert_same_bits(late(X), late.layer(X))
    with pytest.raises(ag.errors.TraceError, match="on each call"):
        ag.function(lambda x: nn.Linear(2, 2)(x))(X)


def test_a_module_moves_and_its_staged_calls_follow(gpus):
    net = Net().eval()
    staged, parameters = ag.function(net), net.parameters()
    expected = staged(X)
    assert net.to(ag.float64) is net and staged(X).dtype is ag.float64
    net.to("cuda", "float32")
    with ag.device_policy("explicit"):
        found = staged(X)
    assert str(found.device) == "cuda:0"
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert list(map(id, parameters)) == list(map(id, net.parameters()))
    assert {(str(x.dtype), str(x.device)) for x in net.buffers()} == {
        ("float32", "cuda:0"),
        ("int64", "cuda:0"),
    }


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_its_own_and_keeps_its_ties(clone):
    layers = nn.Sequential(linear := nn.Linear(2, 2), nn.relu, linear, nn.BatchNorm(2)).eval()
    twin = clone(layers)
    assert_same_bits(twin(X), layers(X))
    twin[0].bias += 1
    assert twin[0] is twin[2] and values(twin) != values(layers) and vars(twin).keys() == vars(layers).keys()


def logged(f):
    @functools.wraps(f, updated=())
    def call(x):
        return f(x)

    return call


def total(layer, x):
    return layer(x).sum()


TRANSFORMED = {
    "checkpoint": ag.checkpoint,
    "vmap": lambda layer: ag.vmap(layer, in_axes=0),
    "jacobian": ag.jacobian,
    "nested": lambda layer: ag.function(ag.checkpoint(ag.vmap(layer))),
    "method": lambda layer: ag.checkpoint(layer.forward),
    "grad of a partial": lambda layer: ag.grad(functools.partial(total, layer)),
}


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("name", TRANSFORMED)
def test_a_transformed_module_is_copied(name, clone):
    f = TRANSFORMED[name](layer := nn.Linear(2, 2))
    before, twin = f(X), clone(f)
    layer.weight += 1
    assert_same_bits(twin(X), before)
    assert not ag.all(f(X) == before)


HOLDERS = {
    "checkpoint": lambda net: ag.checkpoint(net.layer),
    "decorator": lambda net: logged(net.layer),
    "closure": lambda net: lambda x: net.layer(x),
    "a Variable in a closure": lambda net: (lambda weight: lambda x: x @ weight)(net.layer.weight),
    "default": lambda net: lambda x, layer=net.layer: layer(x),
    "keyword": lambda net: lambda x, *, layers=(net.layer,): layers[0](x),
    "transformed closure": lambda net: ag.function(ag.checkpoint(lambda x: net.layer(x))),
    "in containers": lambda net: functools.partial(
        lambda held, x: held[0]["f"][0](x), [{"f": (logged(net.layer),)}]
    ),
    "in a child": lambda net: nn.Sequential(lambda x: net.layer(x)),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_the_functions_of_a_deep_copy_use_its_own_layers(name):
    net = nn.Module()
    net.layer = nn.Linear(2, 2)
    net.apply = HOLDERS[name](net)
    before, twin = net.apply(X), copy.deepcopy(net)
    net.layer.weight += 1
    assert_same_bits(twin.apply(X), before)
    twin.layer.weight += 1
    assert_same_bits(twin.apply(X), net.apply(X))
    assert values(twin) == values(net) and len(twin.parameters()) == 2


def test_a_deep_copy_shares_what_its_functions_hold_of_others():
    net, teacher, calls = nn.Module(), nn.Linear(2, 2), []
    net.gain = ag.Variable(1.0)
    net.held, net.plain = lambda: (net.gain, teacher, calls), lambda: teacher
    twin = copy.deepcopy(net)
    assert list(map(id, twin.held())) == [id(twin.gain), id(teacher), id(calls)] and twin.plain is net.plain


class Stack(collections.abc.Sequence):
    def __init__(self, items):
        self.items = items

    def __getitem__(self, at):
        return self.items[at]

    def __len__(self):
        return len(self.items)


CONTAINERS = {
    "held.0": [collections.deque, collections.UserList, lambda x: np.array(x, object)],
    "held.a": [
        lambda x, make=make: make({"a": x[0]})
        for make in (collections.UserDict, collections.ChainMap, types.MappingProxyType)
    ],
    "held.b": [lambda x: types.SimpleNamespace(b=x[0])],
    "held.items.0": [Stack],
    "held": [lambda x: functools.partial(x[0]), lambda x: ag.checkpoint(x[0])],
}


@pytest.mark.parametrize(("path", "hold"), [(path, x) for path, each in CONTAINERS.items() for x in each])
def test_modules_are_found_in_any_container(path, hold):
    net = nn.Module()
    net.held = hold([layer := nn.Linear(2, 2, bias=False)])
    assert list(net.state_dict()) == [f"{path}.weight"] and net.parameters()[0] is layer.weight
    assert net.eval().children() == [layer] and not layer.training


def test_a_variable_may_not_be_only_in_a_set():
    net = nn.Module()
    net.layer = nn.Linear(2, 2)
    net.no_decay, net.others = {net.layer.bias}, {dropout := nn.Dropout()}
    assert list(net.eval().state_dict()) == ["layer.weight", "layer.bias"] and not dropout.training
    net.others.add(nn.Linear(2, 2))
    for listing in net.state_dict, net.parameters:
        with pytest.raises(TypeError, match=r"Module\.others.* is in a set.*a list or a dict"):
            listing()


@both_ways
@pytest.mark.parametrize(
    "new", [lambda w: w * 0.5, lambda w: np.zeros(w.shape), lambda w: 0.5, lambda w: [1.0]]
)
def test_a_variable_cannot_be_replaced_by_a_plain_value(stage, new):
    net = Net()
    net.scales = {"all": [ag.Variable(1.0)]}
    before = values(net)

    def halve():
        net.first.weight = new(net.first.weight)

    def halve_all():
        net.scales = ag.tree.map(new, net.scales)

    for f, path in (halve, "Linear.weight"), (halve_all, "Net.scales.all.0"):
        with pytest.raises(TypeError, match=rf"{path} is a Variable.*test_module\.py.*\.assign"):
            stage(f)()
    assert values(net) == before


def test_a_variable_may_be_updated_replaced_by_another_or_removed():
    layer = nn.Linear(2, 2)
    layer.weight, layer.bias = ag.Variable(ag.ones((2, 2))), None
    layer.weight *= 2
    assert values(layer) == {"weight": [[2, 2], [2, 2]]}
    del layer.weight
    layer.weight = ag.eye(2)
    assert values(layer) == {} and layer(X).tolist() == X.tolist()


def test_a_pickle_of_version_1_opens():
    stored = b"cagog.nn\nDropout\n)\x81(Vp\nF0.25\nVtraining\nI00\nV__version__\nI1\ndb."
    assert repr(layer := pickle.loads(stored)) == "Dropout(p=0.25)" and not layer.training
    assert layer.__getstate__() == {"p": 0.25, "training": False, "__version__": 1}
    with pytest.raises(ValueError, match="format 2, by a newer agog"):
        pickle.loads(stored.replace(b"I1\n", b"I2\n"))


def test_a_module_may_be_a_dataclass():
    @dataclasses.dataclass
    class Power(nn.Module):
        base: ag.Variable
        exponent: int

        def forward(self):
            return self.base**self.exponent

    power, slope = Power(ag.Variable(2.0), 3), ag.function(ag.grad(lambda model: model()))
    assert slope(power)[0] == 12
    power.exponent = 2
    assert slope(power)[0] == 4


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


CHANGES = {
    "a number": lambda net: setattr(net, "gain", 3.0),
    "a weight": lambda net: setattr(net.first, "weight", ag.Variable(X[:2])),
    "a bias to None": lambda net: setattr(net.first, "bias", None),
    "None to a bias": lambda net: setattr(net.blocks[0][1], "bias", ag.Variable(X[0])),
    "a setting": lambda net: setattr(net.blocks[0][2], "p", 0.0),
    "a layer": lambda net: setattr(net, "first", nn.Linear(2, 2)),
    "a method": lambda net: setattr(net.first, "forward", ag.negative),
    "an entry": lambda net: net.blocks[0].__setitem__(0, ag.negative),
    "a new entry": lambda net: net.blocks[0].append(ag.negative),
    "a new block": lambda net: net.blocks.append(ag.negative),
    "a new parameter": lambda net: setattr(net.first, "more", ag.Variable(1.0)),
    "None to a parameter": lambda net: setattr(net, "extra", ag.Variable(1.0)),
    "a frozen parameter": lambda net: setattr(net.first.bias, "trainable", False),
    "the mode": lambda net: net.eval(),
    "the state": lambda net: net.load_state_dict(Net().state_dict()),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_no_change_is_stale(change):
    ag.random.seed(0)
    net = Net()
    net.first = net.heads["tied"] = Doubled(2, 2)
    net.first.bias.assign(1.0)

    def run(model):
        ag.random.seed(0)
        return model(X) + sum(ag.sum(x) for x in model.parameters())

    passed, captured = ag.function(run), ag.function(lambda: run(net))
    *_, before = (each() for each in [captured, lambda: passed(net)] * 2)
    change(net)
    expected = run(net)
    assert not np.allclose(expected, before)
    for found in passed(net), captured():
        np.testing.assert_allclose(found, expected, atol=1e-5)


@needs_fast_path
def test_modes_and_bookkeeping_cost_no_more_traces():
    net = Net()
    net.epoch, net.history = 0, [0.0]
    staged = ag.function(lambda model, x: (model(x), model.parameters()))

    def epochs(count):
        for _ in range(count):
            net.epoch += 1
            net.history.append(1.0)
            staged(net.train(), X), staged(net.eval(), X)

    epochs(2)
    with counting() as change:
        epochs(10)
    assert staged.trace_count == 2 and change["slow_path_calls"] == 0


def test_a_deep_model_is_watched_to_its_end():
    net = nn.Sequential(*(nn.Sequential(nn.Conv2d(1, 1, 1), nn.BatchNorm(1), nn.relu) for _ in range(160)))
    count = ag.function(lambda: ag.asarray(len(net.parameters())))
    assert count() == 640
    net[-1][0].bias = None
    assert count() == 639


@both_ways
def test_the_gradient_of_a_module_is_that_of_its_parameters(stage):
    net, x = Net().eval(), ag.asarray(X)
    net.extra = ag.Variable(1.0)

    def loss(model, x):
        return ag.sum(ag.checkpoint(model)(x) ** 2)

    with ag.GradientTape() as tape:
        tape.watch(x)
        y = ag.sum(net(x) ** 2)
    expected = tape.gradient(y, (net.parameters(), x), unconnected_gradients="zero")
    found = stage(ag.grad(loss, (0, 1)))(net, x)
    each = stage(ag.vmap(lambda row: ag.grad(loss)(net, row)))(x)
    for pair in (found, expected), ([g.sum(0) for g in each], expected[0]):
        ag.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), *pair)


@pytest.mark.parametrize("wrap", [ag.function, ag.checkpoint, lambda f: ag.function(ag.vmap(f))])
def test_a_module_inside_a_transform_is_trained_saved_and_switched(wrap):
    inner = nn.Sequential(nn.Linear(2, 2), nn.Dropout(1.0))
    model = nn.Sequential(wrap(inner), ag.function(nn.relu))
    assert list(model.state_dict()) == ["0.0.weight", "0.0.bias"] and model.children() == [inner]
    model.load_state_dict({"0.0.weight": ag.eye(2), "0.0.bias": ag.zeros(2)})
    staged = ag.function(lambda x: model(x))
    assert not staged(X).numpy().any()
    model.eval()
    assert staged(X).tolist() == X.clip(0).tolist()
    assert ag.grad(lambda model: model(X).sum())(model)[1].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("holder", "key"),
    [(lambda v: [v], 0), (lambda v: {"a.b": v}, "a.b"), (lambda v: collections.deque([v]), 0)],
)
def test_a_tensor_in_the_place_of_a_variable_in_a_container_is_refused(holder, key):
    model = nn.Sequential(nn.Module())
    model[0].weights = weights = holder(ag.Variable([2.0]))
    weights[key] = weights[key] * 0.5
    for ask in model.state_dict, model.parameters:
        with pytest.raises(TypeError, match=rf"weights\.{key} is a Variable.*assign"):
            ask()
    weights[key] = ag.Variable(weights[key])
    assert model.state_dict()[f"0.weights.{key}"].tolist() == [1]


def test_a_list_of_variables_may_be_rearranged_or_made_constant():
    model = nn.Module()
    model.weights = weights = [ag.Variable(1.0), ag.Variable(2.0)]
    weights.insert(0, ag.asarray(0.0))
    weights.pop()
    assert list(model.state_dict()) == ["weights.1"]
    del model.weights
    model.weights = [x + 0 for x in weights]
    assert model.parameters() == []
