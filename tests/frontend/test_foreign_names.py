"""Other libraries' names and keywords give the usual errors, with agog's spelling."""

import dataclasses
import inspect
import re
import sys

import pytest
from support import both_ways

import agog as ag
from agog.frontend.spellings import hooks, table

pytestmark = pytest.mark.quick

MODULES = ag, ag.nn, ag.linalg, ag.fft, ag.random, ag.optim


def objects():
    layer = ag.nn.Linear(2, 2)
    x, v, optimizer = ag.ones((2, 2)), ag.Variable([1.0]), ag.optim.SGD(layer.parameters(), 0.1)
    return {"ag": ag, "nn": ag.nn, "x": x, "v": v, "layer": layer, "optimizer": optimizer}


@pytest.mark.parametrize(
    ("code", "advice"),
    {
        "ag.cat([x, x])": "ag.concat(",
        "ag.jit": "ag.function(",
        "getattr(ag, 'reduce_sum')": "ag.sum(",
        "ag.relu": "ag.nn.relu",
        "ag.no_grad()": "ag.stop_gradient",
        "nn.Parameter": "ag.Variable(",
        "nn.Softplus()": "ag.nn.softplus",
        "nn.tanh": "ag.tanh",
        "ag.random.PRNGKey(0)": "ag.random.key(",
        "ag.optim.lr_scheduler": "optimizer.lr",
        "x.backward()": "ag.GradientTape",
        "x.detach()": "ag.stop_gradient(x)",
        "x.exp()": "ag.exp(x",
        "x.softmax(0)": "ag.nn.softmax(x",
        "x.requires_grad = True": "tape.watch(x)",
        "x.assign(1)": "ag.Variable",
        "v.grad": "tape.gradient(",
        "v.add_(1)": "assign_add",
        "layer.cuda()": 'model.to("cuda")',
        "layer.register_buffer('a', x)": "trainable=False",
        "optimizer.zero_grad()": "optimizer.step(gradients)",
    }.items(),
)
def test_a_missing_attribute_names_agogs_spelling(code, advice):
    with pytest.raises(AttributeError, match=f"has no attribute .*{re.escape(advice)}"):
        exec(code, objects())


@both_ways
@pytest.mark.parametrize(
    ("code", "advice"),
    {
        "ag.sum(x, dim=0)": "axis=",
        "ag.concat([x, x], dim=0)": "axis=",
        "nn.softmax(x, dim=0)": "axis=",
        "ag.repeat(x, 2, dim=0)": "axis=",
        "ag.fft.fftn(x, dim=(0,))": "axes=",
        "ag.mean(x, 0, keepdim=True)": "keepdims=",
        "ag.std(x, unbiased=True)": "ddof=",
        "ag.zeros(2, requires_grad=True)": "ag.Variable",
        **{f"x.{name}(dim=0)": "axis=" for name in ("sum", "mean", "max", "min", "argmax", "argmin", "std")},
        "v.sum(0, keepdim=False)": "keepdims=",
        "ag.vmap(abs, in_dims=0)": "in_axes=",
        "ag.optim.Adam([v], learning_rate=0.1)": "lr=",
    }.items(),
)
def test_an_unknown_keyword_names_agogs(stage, code, advice):
    scope = objects()
    call = eval(f"lambda x: {code}", scope)
    with pytest.raises(TypeError, match=re.escape(advice)):
        stage(call)(scope["x"])


def test_missing_names_stay_missing():
    found = objects()
    for name, kind in {"x": "tensor", "v": "tensor", "layer": "module", "optimizer": "optimizer"}.items():
        x = found[name]
        present = {"assign", "assign_add", "assign_sub"} if name == "v" else set()
        names = set(hooks.MISSING[kind].split())
        assert {each for each in names if hasattr(x, each)} == present == names & {*dir(x)}
    assert "weight" in dir(found["layer"]) and "shape" in dir(found["x"])
    for names in table.NAMES:
        assert [name for name in names.split() for module in MODULES if hasattr(module, name)] == []
    with pytest.raises(AttributeError, match=r"^module 'agog' has no attribute 'nothing'$"):
        ag.nothing  # noqa: B018
    with pytest.raises(ImportError):
        from agog import cat  # noqa: F401


def test_a_users_own_attributes_of_those_names_work():
    class Mixin:
        def zero_grad(self):
            return self

    class Model(ag.nn.Module, Mixin):
        def __init__(self):
            self.apply = ag.nn.Linear(2, 2)

        def __getattr__(self, name):
            return {"half": 0.5}[name]

    @dataclasses.dataclass
    class Configured(ag.nn.Module):
        cuda: bool
        width: int

    assert Configured(True, 2).cuda is True
    model, v = Model(), ag.Variable(1.0)
    v.grad = 3
    assert model.zero_grad() is model and Model.zero_grad is Mixin.zero_grad
    assert (model.half, v.grad, len(model.parameters())) == (0.5, 3, 2)


def test_all_advice_names_what_exists():
    advice = [*table.NAMES.values(), *table.KEYWORDS.values()]
    for kind, names in hooks.MISSING.items():
        assert {*" ".join(table.ATTRIBUTES[kind]).split()} <= {*names.split()}
        advice += [table.for_attribute(kind, name) for name in names.split()]
    scope = objects()
    scope["model"] = scope["layer"]
    assert not [text for text in advice if "None(" in text]
    for dotted in {*re.findall(r"\b(?:ag|x|v|model|optimizer)(?:\.\w+)+", " ".join(advice))}:
        eval(dotted, scope)
    for names, text in table.KEYWORDS.items():
        for function in re.findall(r"(\w+)\.", names):
            found = next(
                getattr(x, function) for x in MODULES if function in x.__all__ and x is not ag.random
            )
            assert not text.endswith("=") or text[:-1] in inspect.signature(found).parameters


def test_lookups_stay_fast():
    """CPython would not cache the attributes of anything with these hooks."""
    for cls in ag.Tensor, ag.Variable, ag.nn.Linear, ag.optim.Adam:
        assert not hasattr(cls, "__getattr__") and cls.__getattribute__ is object.__getattribute__
    assert {type(module) for module in MODULES} == {type(sys)}


@pytest.mark.parametrize("is_debugged", [False, True])
def test_tracing_is_left_as_it_was(is_debugged):
    lines = []

    def debugger(frame, event, argument):
        if frame.f_code is probe.__code__:
            lines.append((event, frame.f_lineno - frame.f_code.co_firstlineno))
            return debugger

    def probe():
        hasattr(ag, "cat")
        try:
            ag.cat  # noqa: B018
        except AttributeError as error:
            return str(error), sys.gettrace()

    outer, wanted = sys.gettrace(), debugger if is_debugged else None
    sys.settrace(wanted)
    try:
        message, tracer = probe()
    finally:
        sys.settrace(outer)
    assert "ag.concat" in message and tracer is wanted
    assert not is_debugged or {("line", 2), ("exception", 3), ("line", 5), ("return", 5)} <= {*lines}
