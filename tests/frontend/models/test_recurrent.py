"""The recurrent layers and cells against PyTorch's, under the transforms, and with lengths that change."""

import copy
import pickle

import numpy as np
import pytest
from support import both_ways, counting, interpreted, needs_fast_path
from support.op_table import EXHAUSTIVE

import agog as ag
from agog import nn

pytestmark = pytest.mark.filterwarnings("error")


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def assert_close(ours, theirs, tolerance=1e-11):
    for x, y in zip(ag.tree.leaves(ours), ag.tree.leaves(theirs), strict=True):
        expected = np.asarray(y.detach() if hasattr(y, "detach") else y)
        np.testing.assert_allclose(np.asarray(x), expected, tolerance, tolerance, strict=True)


def twins(name, hidden_size=17, **settings):
    torch = pytest.importorskip("torch")
    ours = getattr(nn, name)(3, hidden_size, **settings, dtype=ag.float64)
    theirs = getattr(torch.nn, name)(3, hidden_size, **settings, dtype=torch.float64)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({name: x.numpy() for name, x in theirs.state_dict().items()})
    return ours, theirs


def compare(stage, name, settings, shape, lengths=None, has_state=True):
    """The results, and the gradients of the parameters, the input and the first state."""
    torch, (ours, theirs) = pytest.importorskip("torch"), twins(name, **settings)
    x, options = normal(*shape), {} if lengths is None else {"lengths": lengths}
    last = theirs(torch.tensor(x))
    state = (
        ag.tree.map(lambda s: normal(*s.shape), last if "Cell" in name else last[1]) if has_state else None
    )

    def total(results):
        return sum((each * each * (at + 1)).sum() for at, each in enumerate(ag.tree.leaves(results)))

    def loss(model, x, state):
        return total(results := model(x, state, **options)), results

    given = ag.tree.map(lambda a: torch.tensor(a, requires_grad=True), (x, state))
    if lengths is None:
        expected = theirs(*given)
    else:
        packing, is_first = torch.nn.utils.rnn, theirs.batch_first
        packed, last = theirs(packing.pack_padded_sequence(given[0], lengths, is_first, False), given[1])
        expected = packing.pad_packed_sequence(packed, is_first, total_length=shape[is_first])[0], last
        (x if is_first else x.swapaxes(0, 1))[np.arange(shape[is_first]) >= np.c_[lengths]] = np.nan
    gradients, results = stage(ag.grad(loss, (0, 1, 2), has_aux=True))(
        ours, *ag.tree.map(ag.asarray, (x, state))
    )
    assert_close(results, expected)
    assert_close(
        gradients, torch.autograd.grad(total(expected), [*theirs.parameters(), *ag.tree.leaves(given)])
    )


CASES = [
    ("LSTM", {"bidirectional": True, "proj_size": 16, "batch_first": True}, (3, 5, 3), [2, 4, 1]),
    ("GRU", {}, (5, 3), None),
    ("RNN", {"num_layers": 2, "nonlinearity": "relu", "bias": False}, (5, 3, 3), None),
    ("LSTMCell", {"bias": False}, (2, 3), None),
    ("GRUCell", {}, (3,), None),
    ("RNNCell", {}, (2, 3), None),
]


@pytest.mark.parametrize(("name", "settings", "shape", "lengths"), CASES, ids=[case[0] for case in CASES])
def test_results_and_gradients_match_pytorch(name, settings, shape, lengths):
    compare(ag.function, name, settings, shape, lengths)


def test_eager_gradients_match_pytorch():
    compare(lambda f: f, "LSTM", {}, (4, 2, 3), has_state=False)


def test_an_lstm_whose_weights_are_packed_matches_pytorch():
    compare(ag.function, "LSTM", {"hidden_size": 128}, (3, 13, 3), has_state=False)


def test_a_gpu_matches_pytorch(on_gpu):
    compare(ag.function, "LSTM" if EXHAUSTIVE else "RNN", {}, (3, 2, 3), [3, 1], has_state=False)


@pytest.mark.skipif(not EXHAUSTIVE, reason="it compiles many loops")
@both_ways
@pytest.mark.parametrize("name", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize(("shape", "lengths"), [((5, 3, 3), [3, 1, 2]), ((1, 1, 3), None), ((4, 3), None)])
@pytest.mark.parametrize("is_plain", [False, True])
def test_deep_bidirectional_stacks_match_pytorch(stage, name, shape, lengths, is_plain):
    settings = {"num_layers": 2, "bidirectional": True, "bias": is_plain, "batch_first": not is_plain}
    settings |= {"proj_size": 5} if name == "LSTM" and not is_plain else {}
    if lengths and not is_plain:
        shape = shape[1], shape[0], shape[2]
    compare(stage, name, settings, shape, lengths, has_state=not is_plain)


def test_the_transforms_match_those_of_a_loop_over_the_cell():
    layer, cell = nn.RNN(2, 16, dtype=ag.float64), nn.RNNCell(2, 16, dtype=ag.float64)
    xs, weight = normal(2, 2, 2), ag.asarray(normal(16, 16) / 4)
    cell.load_state_dict({name.removesuffix("_l0"): x for name, x in layer.state_dict().items()})

    def by_layer(weight, x):
        model = copy.copy(layer)
        vars(model)["weight_hh_l0"] = weight
        return (model(x, ag.ones((1, 16)))[1] ** 2).sum()

    def by_formula(weight, x):
        h = ag.ones(16, ag.float64)
        for row in x:
            h = ag.tanh(cell.weight_ih @ row + cell.bias_ih + weight @ h + cell.bias_hh)
        return (h**2).sum()

    def derivatives(f):
        def of_one(x):
            gradient = ag.grad(lambda w: f(w, x))
            return ag.jvp(gradient, (weight,), (weight,)), ag.grad(lambda w: (gradient(w) ** 2).sum())(weight)

        return ag.function(ag.vmap(of_one))

    assert_close(
        interpreted(derivatives(by_layer), ag.asarray(xs)),
        interpreted(derivatives(by_formula), ag.asarray(xs)),
    )


def test_a_training_step_has_three_traces_at_most_for_any_length():
    layer, x = nn.LSTM(3, 8), normal(200, 2, 3, dtype=np.float32)
    gradient = ag.grad(lambda layer, x, lengths: layer(x, lengths=lengths)[0].sum())
    step, first = ag.function(gradient), None
    for steps in [9, *range(1, 201)]:
        found = step(layer, ag.asarray(x[:steps]), [min(steps, 9), 1])
        first = first or found
    assert step.trace_count <= 3
    assert_close(found, first, 1e-5)


@needs_fast_path
def test_eager_calls_need_no_trace_for_a_new_length():
    layer, inputs = nn.RNN(3, 8), [ag.ones((steps, 2, 3)) for steps in range(2, 60)]
    for x in inputs[:10]:
        layer(x)
    with counting() as change:
        outputs = [layer(x)[0] for x in inputs[10:]]
    assert change["slow_path_calls"] == 0 and outputs[-1].shape == (59, 2, 8)


def test_dropout_acts_between_layers_and_only_in_training():
    layer, x = nn.RNN(3, 8, num_layers=2, dropout=1.0), ag.ones((2, 2, 3))
    (output, last), (other, _), (plain, plain_last) = layer(x), layer(-x), layer.eval()(x)
    assert output.tolist() == other.tolist() != plain.tolist() and output.any()
    assert last[0].tolist() == plain_last[0].tolist()


def test_a_sequence_with_no_steps_keeps_its_state():
    layer, state = nn.RNN(3, 8), ag.ones((1, 2, 8))
    output, last = layer(ag.ones((2, 2, 3)), state, lengths=[0, 0])
    assert not output.any() and last.tolist() == state.tolist()
    output, last = layer(ag.ones((0, 2, 3)), state)
    assert output.shape == (0, 2, 8) and last.tolist() == state.tolist()
    assert layer(ag.ones((2, 0, 3)), lengths=[])[0].shape == (2, 0, 8)
    for lengths in [3, 1], [1, -1]:
        with pytest.raises(ValueError, match=r"a length is from 0 to the .*, not (3|-1)"):
            layer(ag.ones((2, 2, 3)), state, lengths=lengths)


def test_halves_are_rounded_once_and_integers_become_floats():
    cell = nn.GRUCell(3, 8, dtype=ag.bfloat16)
    wide = copy.deepcopy(cell).to(ag.float32)
    found = cell(np.arange(3))
    assert found.dtype is ag.bfloat16 and found.tolist() == wide([0.0, 1, 2]).astype(ag.bfloat16).tolist()


def test_a_layer_starts_as_pytorchs_and_is_pickled_and_shown():
    layer = pickle.loads(pickle.dumps(nn.LSTM(30, 25, 2, bias=False, proj_size=20)))
    assert repr(layer) == "LSTM(30, 25, num_layers=2, bias=False, proj_size=20)"
    assert all(0.19 < np.abs(x.numpy()).max() <= 0.2 for x in layer.parameters())
    assert repr(nn.RNNCell(1, 2, nonlinearity="relu")) == "RNNCell(1, 2, nonlinearity='relu')"


X = np.ones((4, 2, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.LSTM(3, 4, proj_size=4), ValueError, "proj_size must be below"),
        (lambda: nn.GRU(3, 0), ValueError, "hidden_size must be at least 1"),
        (lambda: nn.GRU(3, 4, dropout=2), ValueError, "dropout must be from 0 to 1"),
        (lambda: nn.RNN(3, 4, nonlinearity="gelu"), ValueError, "'tanh' or 'relu'"),
        (lambda: nn.GRU(2, 4)(X), ValueError, r"\(steps, batch, 2\).*not \(4, 2, 3\).*test_recurrent"),
        (lambda: nn.GRUCell(3, 4)(X), ValueError, r"\(batch, 3\)"),
        (lambda: nn.GRU(3, 4)(X, X), ValueError, r"hidden state needs the shape \(1, 2, 4\)"),
        (lambda: nn.GRU(3, 4)(X, (X, X)), TypeError, "the state is one tensor"),
        (lambda: nn.LSTM(3, 4)(X, X[:2]), TypeError, "a pair of tensors"),
        (lambda: nn.LSTM(3, 4)(X, lengths=[1]), ValueError, r"lengths needs the shape \(2,\)"),
        (lambda: nn.LSTM(3, 4)(X, lengths=[1.0, 2.0]), TypeError, "lengths must be integers"),
    ],
)
def test_bad_input_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()
