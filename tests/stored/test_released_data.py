"""Pickles and checkpoints that agog 0.1.0 wrote still open, and new pickles name only public modules.

The files in `samples/` hold what `public_names`, `values`, `graphs` and `checkpoint` gave in that release.
They are never written again. The sample of IR text is in `tests/ir/samples`.
"""

import inspect
import io
import operator
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, assert_same_bits, run_python

import agog as ag

SAMPLES = Path(__file__).with_name("samples")
PUBLIC_MODULES = {"agog", "agog.ir", "agog.passes"} | {f"agog.{x.stem}" for x in ROOT.glob("agog/[a-z]*.py")}
DTYPES = [name for name in ag.__all__ if isinstance(getattr(ag, name), ag.DType)]
MATRIX = [[2.0, 1.0], [1.0, 3.0]]
LAYERS = {  # The arguments of each, and the shape of its input.
    "BatchNorm": ((2,), (3, 2)),
    "Conv2d": ((1, 2, 2), (1, 1, 3, 3)),
    "Dropout": ((0.25,), (3, 2)),
    "Embedding": ((4, 2), (3,)),
    "LayerNorm": ((2,), (3, 2)),
    "Linear": ((2, 3), (3, 2)),
    "MultiHeadAttention": ((4, 2), (1, 3, 4)),
}
OPTIMIZERS = {"SGD": {"momentum": 0.9}, "Adam": {}, "AdamW": {"weight_decay": 0.1}}


def public_names(owner=ag, prefix=""):
    """Every public function, class, method and dtype, by its path from `ag`."""
    found = {}
    for name in owner.__all__:
        x = getattr(owner, name)
        if inspect.ismodule(x):
            found |= public_names(x, f"{prefix}{name}.")
        elif callable(x) or isinstance(x, ag.DType):
            found[prefix + name] = x
        if inspect.isclass(x):
            members = inspect.getmembers(x, inspect.isfunction)
            found |= {f"{prefix}{name}.{key}": method for key, method in members if not key.startswith("_")}
    return found


def results():
    x = ag.asarray(MATRIX)
    return {
        **{name: getattr(ag.linalg, name)(x) for name in ("svd", "qr", "eig", "eigh", "slogdet")},
        **{name: getattr(ag, name)(x) for name in ("unique_all", "unique_counts", "unique_inverse")},
        "lstsq": ag.linalg.lstsq(x, x),
        "top_k": ag.top_k(x, 1),
    }


def output(name, layer):
    shape = LAYERS[name][1]
    x = ag.reshape(ag.arange(int(np.prod(shape))), shape)
    return ag.tree.leaves(layer(x if name == "Embedding" else ag.astype(x, ag.float32) / 4))[0]


def train(model, optimizer):
    with ag.GradientTape() as tape:
        loss = ag.sum(model(ag.asarray(MATRIX)) ** 2)
    optimizer.step(tape.gradient(loss, model.parameters()))


def untrained(name):
    model = ag.nn.Sequential(ag.nn.Linear(2, 3), ag.nn.gelu, ag.nn.Linear(3, 1), ag.tanh)
    return model, getattr(ag.optim, name)(model.parameters(), 0.1, **OPTIMIZERS[name])


def trained(name):
    """A model and its optimiser after two steps, and the parameters that a third step gives."""
    model, optimizer = untrained(name)
    for _ in range(2):
        train(model, optimizer)
    twin = pickle.loads(pickle.dumps((model, optimizer)))
    train(*twin)
    return model, optimizer, [x.tolist() for x in twin[0].parameters()]


def values():
    ag.random.seed(0)
    x, spec = ag.asarray(MATRIX), ag.TensorSpec((None, 2), ag.float32)
    layers = {name: getattr(ag.nn, name)(*arguments) for name, (arguments, _) in LAYERS.items()}
    for layer in layers.values():
        layer.eval()
    with ag.profile() as profile:
        ag.exp(x)
        ag.function(operator.itemgetter(0))([x])
    assert profile.graphs
    return {
        "tensors": {name: ag.astype(ag.asarray([[0, 1, 2]]), getattr(ag, name)) for name in DTYPES},
        "variables": [ag.Variable(x), ag.Variable(x, trainable=False)],
        "device": x.device,
        "spec": spec,
        "staged": ag.function(ag.nn.relu, input_signature=[spec]),
        "from_ir": ag.from_ir(ag.function(ag.square).trace(x).graph),
        "graph": ag.function(operator.itemgetter(0)).trace([x]).graph,
        "methods": [x.sum, ag.Tensor.__add__, x.at[0]],
        "staged method": ag.function(ag.nn.Dropout.forward).__get__(layers["Dropout"]),
        "results": results(),
        "limits": [ag.finfo(ag.float16), ag.iinfo(ag.int8)],
        "info": ag.__array_namespace_info__(),
        "key": ag.random.key(7),
        "errors": {name: getattr(ag.errors, name)("it failed") for name in ag.errors.__all__},
        "layers": {name: (layer, output(name, layer).tolist()) for name, layer in layers.items()},
        "mismatches": ag.nn.Linear(1, 1).load_state_dict({}, strict=False),
        "training": {name: trained(name) for name in OPTIMIZERS},
        "profile": profile,
        "executor": ag.Executor(),
        "manager": ag.CancellationManager(),
    }


GRAPHS = {  # Each has only ops whose records the release could pickle.
    "call": lambda x, i, flag: ag.function(lambda x: x)(x),
    "cond": lambda x, i, flag: ag.cond(flag, lambda: x, lambda: x),
    "scatter": lambda x, i, flag: x.at[i].add(x),
}


def graph_arguments():
    return ag.asarray([1.0, 2.0]), ag.asarray([1, 1]), ag.asarray(True)


def graphs():
    staged = {name: ag.function(f) for name, f in GRAPHS.items()}
    with ag.profile() as profile:
        staged["scatter"](*graph_arguments())
    return {"profile": profile, **{name: f.trace(*graph_arguments()).graph for name, f in staged.items()}}


def checkpoint():
    model, optimizer, after = trained("Adam")
    parts = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "after": dict(enumerate(after)),
    }
    return {f"{part}/{name}": x for part, state in parts.items() for name, x in state.items()}


def modules_named_in(data):
    found = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(module)
            return super().find_class(module, name)

    Recorder(io.BytesIO(data)).load()
    return {name for name in found if name.partition(".")[0] == "agog"}


@pytest.fixture(params=["released", "pickled again"])
def stored(request):
    found = pickle.loads((SAMPLES / "values.pickle").read_bytes())
    return found if request.param == "released" else pickle.loads(pickle.dumps(found))


def assert_close(parameters, expected):
    for x, wanted in zip(parameters, expected, strict=True):
        np.testing.assert_allclose(np.asarray(x), np.asarray(wanted), rtol=1e-4, atol=1e-5)


def test_each_released_name_opens_as_itself_in_a_new_process():
    printed = run_python(f"""
        import operator, pathlib, pickle
        names = pickle.loads(pathlib.Path({str(SAMPLES / "names.pickle")!r}).read_bytes())
        import agog
        print(len(names), [name for name, x in names.items() if x is not operator.attrgetter(name)(agog)])
    """)
    assert printed == "516 []\n"


def test_tensors_and_variables_open(stored):
    assert len(stored["tensors"]) == 15
    for name, x in stored["tensors"].items():
        assert x.dtype is getattr(ag, name) and x.tolist() == [[0, 1, 1 if name == "bool" else 2]]
    assert [(x.tolist(), x.trainable) for x in stored["variables"]] == [(MATRIX, True), (MATRIX, False)]
    stored["variables"][0].assign_add(1.0)
    assert stored["variables"][0].tolist() == [[3, 2], [2, 4]]
    assert stored["device"] is ag.devices()[0]
    assert_same_bits(stored["key"], ag.random.key(7))


def test_functions_open(stored):
    x = ag.asarray([[-1.0, 2.0], [3.0, -4.0]])
    assert stored["staged"].input_signature == (stored["spec"],) == (ag.TensorSpec((None, 2), ag.float32),)
    assert stored["staged"](x).tolist() == [[0, 2], [3, 0]]
    assert stored["from_ir"](x).tolist() == [[1, 4], [9, 16]]
    assert ag.from_ir(stored["graph"])(x).tolist() == x.tolist()
    assert stored["staged method"](x).tolist() == x.tolist()
    total, add, row = stored["methods"]
    assert total().item() == 7 and add is ag.Tensor.__add__ and row.set(0.0).tolist() == [[0, 0], [1, 3]]


@pytest.mark.parametrize("is_released", [True, False])
def test_graphs_with_ops_open(is_released):
    """A released one has copies of the records, which passes do not know. So it runs only as text."""
    found = pickle.loads((SAMPLES / "graphs.pickle").read_bytes() if is_released else pickle.dumps(graphs()))
    for name, f in GRAPHS.items():
        compiled = ag.from_ir(str(found[name]) if is_released else found[name])
        assert_same_bits(compiled(*graph_arguments()), f(*graph_arguments()))
    assert "ag.scatter" in str(found["profile"].graphs[0])


def test_a_pickled_graph_names_its_ops():
    graph = ag.function(lambda x: ag.exp(x[1:]) + 1).trace(ag.ones(3)).graph
    data = pickle.dumps(graph, 2)
    assert modules_named_in(data) <= PUBLIC_MODULES
    assert [op.primitive for op in pickle.loads(data).ops] == [op.primitive for op in graph.ops]
    with pytest.raises(ag.errors.IRError, match=r"no op my\.exp"):
        pickle.loads(data.replace(b"ag.exp", b"my.exp"))


def test_named_results_open(stored):
    for name, expected in results().items():
        assert type(stored["results"][name]) is type(expected)
        unique = abs if name in ("svd", "eigh") else ag.asarray  # The signs of those vectors were NumPy's.
        assert_close(map(unique, stored["results"][name]), map(unique, expected))
    assert stored["limits"] == [ag.finfo(ag.float16), ag.iinfo(ag.int8)]
    assert stored["limits"][0].max == 65504 and stored["limits"][1].min == -128
    assert stored["mismatches"] == ag.nn.Linear(1, 1).load_state_dict({}, strict=False)
    assert stored["info"].default_device() is stored["device"]


def test_errors_and_the_objects_of_the_runtime_open(stored):
    assert len(stored["errors"]) == 6
    for name, error in stored["errors"].items():
        assert type(error) is getattr(ag.errors, name) and str(error) == "it failed"
    assert (
        "exp" in [event.name for event in stored["profile"].events] and "exp" in stored["profile"].summary()
    )
    with ag.executor_scope(stored["executor"]):
        assert (ag.ones(1) + 1).tolist() == [2]
    assert not stored["manager"].is_cancelled


def test_layers_open(stored):
    assert list(stored["layers"]) == list(LAYERS)
    for name, (layer, expected) in stored["layers"].items():
        assert type(layer) is getattr(ag.nn, name)
        assert_close([output(name, layer)], [expected])


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_training_goes_on_from_a_pickle(stored, name):
    model, optimizer, after = stored["training"][name]
    train(model, optimizer)
    assert_close(model.parameters(), after)


def test_training_goes_on_from_a_checkpoint():
    pytest.importorskip("safetensors", reason="it reads the checkpoint")
    parts = {}
    for key, x in ag.load(SAMPLES / "checkpoint.safetensors").items():
        part, name = key.split("/")
        parts.setdefault(part, {})[name] = x
    model, optimizer = untrained("Adam")
    model.load_state_dict(parts["model"])
    optimizer.load_state_dict(parts["optimizer"])
    train(model, optimizer)
    assert_close(model.parameters(), [x for _, x in sorted(parts["after"].items())])


@pytest.mark.parametrize("make", [public_names, values, graphs])
def test_new_pickles_name_only_public_modules(make):
    named = {name: modules_named_in(pickle.dumps(x)) for name, x in make().items()}
    assert {name: modules for name, modules in named.items() if modules - PUBLIC_MODULES} == {}


def test_a_released_name_opens_after_its_module_is_split():
    """One of these modules loads with agog, and the other on first use."""
    run_python("""
        import pickle, sys, agog as ag
        from agog.frontend.pickling import migration
        early, late = "agog.frontend.tensor", "agog.frontend.models.layers"
        assert early in sys.modules and late not in sys.modules
        for module in early, late:
            migration.RELEASED_NAMES[module]["agog.fft"] = "rfft"
        migration.install()
        for module in early, late:
            assert pickle.loads(f"c{module}\\nrfft\\n.".encode()) is ag.fft.rfft
            assert not hasattr(sys.modules[module], "irfft")
    """)


def test_a_name_that_was_never_released_stays_an_error():
    with pytest.raises(AttributeError, match="nothing"):
        pickle.loads(b"cagog.frontend.ops.functions\nnothing\n.")
    with pytest.raises(ModuleNotFoundError):
        pickle.loads(b"cagog.frontend.ops.nothing\nexp\n.")
