"""Parameter groups, and clipping by the global norm."""

import copy
import pickle

import numpy as np
import pytest
from support import assert_same_bits, both_ways

import agog as ag
from agog import optim

pytestmark = pytest.mark.filterwarnings("error")


def two_groups(**settings):
    x, y, z = (ag.Variable(0.0) for _ in range(3))
    groups = [{"params": iter([x, y])}, {"params": z, "lr": 4.0, "name": "head"}]
    return optim.SGD(groups, lr=1, **settings), lambda: [x.item(), y.item(), z.item()]


def test_groups_match_pytorch():
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    start = rng.normal(size=(3, 4))
    ours, theirs = list(map(ag.Variable, start)), [torch.tensor(a, requires_grad=True) for a in start]

    def groups(xs):
        return [{"params": xs[:1], "weight_decay": 0}, {"params": []}, {"params": xs[1:], "lr": 0.5}]

    optimizer, peer = optim.AdamW(groups(ours), 0.1), torch.optim.AdamW(groups(theirs), 0.1)
    step = ag.function(optimizer.step)
    for _ in range(4):
        for x, g in zip(theirs, gradients := rng.normal(size=(3, 4)), strict=True):
            x.grad = torch.tensor(g)
        step(list(gradients)), peer.step()
        for group in *optimizer.param_groups, *peer.param_groups:
            group["lr"] *= 0.8
    np.testing.assert_allclose([x.numpy() for x in ours], [x.detach().numpy() for x in theirs], 1e-13)
    assert step.trace_count == 1


def test_gradients_come_flat_or_by_group():
    optimizer, values = two_groups()
    for gradients in [1.0, 2.0, 3.0], [[1.0, 2.0], 3.0], [{"params": [1.0, 2.0]}, {"params": 3.0}]:
        optimizer.step(gradients)
    optimizer.step([None, 1.0])
    assert values() == [-3, -6, -40]
    for wrong, message in ([1.0] * 4, r"\[2, 1\] parameters"), ([[1.0, 1.0], np.ones(2)], "has the shape"):
        with pytest.raises(ValueError, match=message):
            optimizer.step(wrong)
    assert values() == [-3, -6, -40]
    x = ag.Variable(0.0)
    lone = optim.SGD([{"params": [x]}], lr=1)
    lone.step([1.0]), lone.step([[1.0]])
    assert x == -2


@pytest.mark.parametrize("way", ["outside", "inside", "held", "update"])
def test_a_new_rate_does_not_retrace(way):
    optimizer, values = two_groups()
    head = optimizer.param_groups[1]

    def change(rate):
        if way == "held":
            optimizer.lr, head["lr"] = rate, head["lr"] * 2
        elif way == "update":
            optimizer.param_groups[0].update(lr=rate), head.update({"lr": head.get("lr") * 2})
        else:
            for group in optimizer.param_groups:
                group["lr"] *= 2

    @ag.function
    def step(rate):
        if way != "outside":
            change(rate)
        optimizer.step([1.0, None, 1.0])

    for number in range(1, 6):
        if way == "outside":
            change(None)
        step(ag.asarray(2.0**number))
    assert values() == [-62, 0, -248] and step.trace_count == 1
    assert [group["lr"] for group in optimizer.param_groups] == [32, 128]


@both_ways
def test_no_setting_of_a_group_is_stale(stage):
    optimizer, values = two_groups()
    step = stage(lambda: (optimizer.lr, optimizer.step([1.0, None, 1.0])))
    flip = stage(lambda: optimizer.param_groups[1].__setitem__("maximize", not optimizer.maximize))
    schedule = stage(lambda: setattr(optimizer, "lr", ag.ones_like))
    step()
    flip(), step()
    assert values() == [-2, 0, 0]
    optimizer.maximize = True
    flip(), step()
    assert values() == [-1, 0, -4]
    optimizer.lr = 8
    schedule(), step()
    assert values() == [0, 0, -8]


def test_an_attribute_stands_for_the_groups_with_no_setting_of_their_own():
    optimizer, _ = two_groups(momentum=0.5)
    optimizer.lr, optimizer.momentum = 2, 0.25
    assert [(group["lr"], group["momentum"]) for group in optimizer.param_groups] == [(2, 0.25), (4, 0.25)]
    assert dict(optimizer.param_groups[1])["name"] == "head" and "'lr': 4.0" in repr(optimizer)
    with pytest.raises(TypeError, match="add_param_group"):
        optimizer.param_groups[0]["params"] = []
    own = optim.SGD([{"params": ag.Variable(0.0), "lr": lr} for lr in (1, 2)])
    with pytest.raises(AttributeError, match=r"each group has its own lr: use optimizer.param_groups"):
        own.lr = 3


def test_an_added_group_joins_a_staged_step_and_its_schedule():
    x, y = ag.Variable(0.0), ag.Variable(0.0)
    optimizer = optim.SGD([x], lr=lambda step: 2.0**step)
    step = ag.function(
        lambda: optimizer.step([[1.0] for _ in optimizer.param_groups] if y.trainable else [1.0])
    )
    y.trainable = False
    step(), step()
    y.trainable = True
    optimizer.add_param_group({"params": [y]})
    step()
    assert (x.item(), y.item()) == (-7, -4)


def test_groups_are_saved_copied_and_pickled():
    (optimizer, _), (loaded, _) = two_groups(momentum=0.5), two_groups(momentum=0.5)
    optimizer.step([1.0, 2.0, 3.0])
    optimizer.param_groups[1]["lr"] = 8
    loaded.load_state_dict(saved := optimizer.state_dict())
    assert saved["group1.lr"] == 8 and saved["group1.0.momentum_buffer"] == 3 and saved["lr"] == 1
    for twin in loaded, copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer)):
        ag.tree.map(assert_same_bits, twin.state_dict(), saved)
    with pytest.raises(ValueError, match=r"'group1\.lr' is unexpected"):
        optim.SGD(optimizer.param_groups[0]["params"], momentum=0.5).load_state_dict(saved)


def test_centered_rmsprop_survives_a_steady_gradient():
    x = ag.Variable(ag.zeros(64))
    optimizer, gradient = optim.RMSprop([x], alpha=0.3, centered=True), ag.linspace(0.1, 9, 64)
    for _ in range(30):
        optimizer.step([gradient])
    assert np.isfinite(x.numpy()).all()


@pytest.mark.parametrize(
    ("dtype", "scales"),
    [(ag.float16, [1, 1e4]), (ag.float32, [1, 1e-30, 1e30]), (ag.float64, [1, 1e-300, 1e300])],
)
def test_clipping_neither_overflows_nor_underflows(dtype, scales):
    clip = ag.function(optim.clip_by_global_norm)
    for scale in scales:
        given = {"a": [ag.asarray([3 * scale, 0], dtype), None], "b": ag.asarray([0, -4 * scale], dtype)}
        clipped, norm = clip(given, ag.asarray(scale * 2.5, ag.float64))
        assert norm.dtype is dtype.wide and norm.item() == pytest.approx(5 * scale, rel=1e-6, abs=0)
        assert clipped["a"][1] is None and clipped["b"].dtype is dtype
        np.testing.assert_allclose([clipped["a"][0], clipped["b"]], np.diag([1.5, -2]) * scale, 1e-6)
        for limit in 6 * scale, np.inf:
            ag.tree.map(assert_same_bits, clip(given, ag.asarray(limit, ag.float64))[0], given)


def test_clipping_at_the_edges():
    def clip(*values, limit=1.0):
        (clipped,), norm = optim.clip_by_global_norm([ag.asarray(values)], limit)
        return [*clipped.tolist(), norm.item()]

    assert clip(0.0, 0.0, limit=0.0) == [0, 0, 0] and clip(3.0, 4.0, limit=0.0) == [0, 0, 5]
    np.testing.assert_allclose(clip(3e38, 3e38), [0.5**0.5, 0.5**0.5, np.inf], 1e-6)
    np.testing.assert_equal(clip(np.nan, 1.0), [np.nan] * 3)
    np.testing.assert_equal(clip(np.inf, 1.0), [np.nan, 0, np.inf])
    assert clip(3 + 4j, limit=2.5) == [1.5 + 2j, 5] and clip() == [0]
    assert optim.clip_by_global_norm([None], 1) == ([None], 0)
    with pytest.raises(ValueError, match="max_norm must be at least 0"):
        clip(1.0, 1.0, limit=-1.0)


def test_clipping_is_differentiated_and_batched(device):
    def f(x):
        (clipped,), norm = optim.clip_by_global_norm([x], 1.0)
        return clipped[0] + norm

    found = ag.function(ag.vmap(ag.grad(f)))(ag.asarray([[0, 0], [0.3, 0.4], [3, 4]], ag.float64))
    np.testing.assert_allclose(found, [[1, 0], [1.6, 0.8], [0.6 + 16 / 125, 0.8 - 12 / 125]], 1e-14)
