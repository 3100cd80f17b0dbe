"""A profile's page in Chromium, and the pages in a real Jupyter notebook."""

import json
import os
import re
import secrets
import subprocess
import sys
from linecache import getline

import numpy as np
import pytest
from support import both_ways, eventually, profiled
from support.browser import TIMEOUT, click, expect, find, lit, rows, shown, tab, toggle
from support.viewer_programs import HOSTILE

import agog as ag
from agog import nn

pytestmark = pytest.mark.slow


@pytest.fixture
def view(show, tmp_path):
    return lambda record, *size: show(record.view(tmp_path / "profile.html").read_text(), *size)


def led_by(text):
    """A test of whether a profile's slowest line and its slowest kernel are on a line with this text."""
    return lambda record: all(text in getline(*record.costs(by)[0].location[:2]) for by in ("line", "kernel"))


def assert_opens_on(page, text):
    first = rows(page, "slowest").first
    expect(first).to_contain_text(text)
    expect(first).to_have_class(re.compile("current"))
    line = lit(page, "source", text)
    expect(line).to_be_in_viewport()
    for figure, unit in (".seconds", " [mµ]?s$"), (".bytes", "B$"):
        assert re.search(unit, shown := line.locator(figure).inner_text())
        assert first.locator(figure).inner_text() == shown


class Network(nn.Module):
    def __init__(self):
        self.stem, self.large, self.head = nn.Conv2d(1, 64, 1), nn.Conv2d(64, 64, 11), nn.Conv2d(64, 1, 1)

    def forward(self, x):
        x = self.stem(x)
        x = self.large(x)
        return self.head(x)


@both_ways
def test_the_large_convolution_comes_first(view, stage):
    model = Network()
    record = profiled(stage(lambda x: model(x)), ag.ones((8, 1, 42, 42)), until=led_by("self.large"))
    page = view(record, 1400, 800)
    assert shown(page) == ["slowest", "source", "kernels"]
    assert_opens_on(page, "x = self.large(x)")
    expect(lit(page, "kernels").first).to_have_attribute("data-at", "0")
    expect(rows(page, "kernels").first).to_contain_text(re.compile(r"s.*iB.*model\.large  conv2d"))
    tab(page, "slowest", "modules").click()
    expect(rows(page, "slowest").first).to_contain_text("model.large")
    click(page, "slowest", "model.head")
    expect(lit(page, "source")).to_contain_text(["self.head(x)"])
    expect(page.locator("#status")).to_contain_text("% of the profile")


def nest(a):
    out = np.zeros(len(a))
    for i in range(a.shape[0]):
        total = a[i, 0] * 2
        for j in range(a.shape[1]):
            total += np.sin(a[i, j])
        out[i] = total
    return out


def test_the_hot_line_of_a_loop_nest_comes_first(view):
    page = view(profiled(ag.function(nest), np.ones((200, 10_000)), until=led_by("np.sin")), 420, 500)
    assert_opens_on(page, "total += np.sin(a[i, j])")
    expect(page.locator("#status")).to_contain_text("2,000,000 runs")
    toggle(page, "optimized")
    expect(lit(page, "optimized").first).to_be_in_viewport()


def auction(prices, bids):
    for i in range(500):
        trial = prices.at[i].set(bids[i])
        if trial[i] > prices[i]:
            prices = trial
    return prices


def wasteful(x, note):
    for scale in [2.0] * 40:
        x = x * scale
    with ag.name_scope(note):
        ag.debug.callback(lambda _: None, x)
    return x


def test_each_cause_is_explained_and_leads_to_its_line_and_users_text_stays_text(view):
    wasteful.__name__ = HOSTILE
    staged, x = ag.function(wasteful), ag.ones(2)
    arguments = ag.full(100_000, 250.0), ag.arange(500.0)
    record = profiled(ag.function(auction), *arguments, until=led_by("trial"))
    with ag.profile() as others:
        staged(x, HOSTILE)
        staged(x, "<img src=x>")

    page = view(record, 1400, 800)
    expect(page.locator(".cause.lit")).to_contain_text(re.compile("copy in a loop.*390.6 KiB"))
    expect(rows(page, "slowest").first).to_contain_text("copy in a loop")

    page = view(others, 1400, 800)
    for kind, words, line in (
        ("unrolled loop", "about 40 steps", "for scale in"),
        ("python step", "stops to call Python", "ag.debug.callback"),
        ("retrace", "to '<img src=x>'", 'staged(x, "<img'),
    ):
        card = page.locator(".cause", has_text=kind)
        card.click()
        assert words in card.text_content() and HOSTILE in card.text_content()
        expect(lit(page, "source", line)).to_be_in_viewport()
        expect(lit(page, "source", line).locator(".note")).to_have_text(kind)
    find(page, "<img")
    for pane in "graph", "traced":
        toggle(page, pane)
    assert HOSTILE in page.locator("#pane-kernels").text_content() and page.locator(".cause mark").count()
    assert page.title() == "profile - agog" and page.locator("img").count() == 0


def test_a_profile_of_nothing_says_so(view):
    with ag.profile() as record:
        pass
    page = view(record, 700, 500)
    page.locator("#pane-slowest .scroller").press("ArrowDown")
    expect(page.locator("#status")).to_have_text("Nothing ran in this profile.")


CELLS = [
    """import agog as ag

@ag.function
def layer(x):
    y = ag.exp(x)  # </script><img src=x>
    return y + 1

layer.trace(ag.ones(4))""",
    """x = ag.ones(4)
with ag.profile() as record:
    y = layer(x)
    z = ag.sum(y)
record""",
]


@pytest.fixture
def jupyter(tmp_path):
    """The address of a notebook that has the `CELLS`, on a server of this test's own."""
    for package in "notebook", "ipykernel":
        pytest.importorskip(package, reason='needs Jupyter: pip install ".[browser]"')
    blank = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    cells = [{**blank, "id": str(at), "source": source} for at, source in enumerate(CELLS)]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = {"nbformat": 4, "nbformat_minor": 5, "metadata": kernel, "cells": cells}
    (tmp_path / "cells.ipynb").write_text(json.dumps(notebook))
    folders = "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"
    token, log = secrets.token_hex(), tmp_path / "server.log"
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
        "--ServerApp.jpserver_extensions=jupyter_lsp=False",  # It would look for language servers.
        "--LabApp.extension_manager=readonly",  # The default one asks PyPI.
    ]
    with log.open("w") as stream:
        server = subprocess.Popen(
            [sys.executable, "-m", "notebook", *options],
            cwd=tmp_path,
            env=os.environ | dict.fromkeys(folders, str(tmp_path / "jupyter")) | {"JUPYTER_TOKEN": token},
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
        )

    def address():
        assert server.poll() is None, log.read_text()
        return re.search(r"http://127\.0\.0\.1:[1-9]\d*/", log.read_text())

    try:
        eventually(address)
        yield f"{address()[0]}notebooks/cells.ipynb?token={token}"
    finally:
        server.terminate()  # It stops its kernel.
        server.wait(60)


RUN_ALL = """async () => {
    await jupyterapp.shell.currentWidget.sessionContext.ready;
    await jupyterapp.commands.execute("notebook:run-all-cells");
}"""


def test_a_function_and_a_profile_in_a_real_notebook(browser, jupyter):
    with browser.new_context(viewport={"width": 1200, "height": 1900}) as context:
        context.set_default_timeout(TIMEOUT)
        page, requests = context.new_page(), []
        page.on("request", lambda x: x.frame.parent_frame and requests.append(x.url))
        page.goto(jupyter)
        page.wait_for_function("window.jupyterapp?.shell.currentWidget?.context?.isReady")
        page.evaluate(RUN_ALL)
        function, profile = (page.frame_locator(f".jp-OutputArea iframe >> nth={at}") for at in range(2))

        click(function, "source", "</script><img src=x>")
        expect(lit(function, "fused", "ag.exp")).to_be_visible()
        for key in "ArrowDown", "a", "d", "d":  # Jupyter would take the last three as commands.
            page.keyboard.press(key)
        expect(lit(function, "source")).to_contain_text(["return y + 1"])
        assert page.locator(".jp-Cell").count() == len(CELLS)

        expect(profile.locator("#pane-slowest .current")).to_be_visible()
        for line in "y = ag.exp(x)", "z = ag.sum(y)":  # in a function of another cell, and in the cell itself
            click(profile, "slowest", line)
            expect(lit(profile, "source", line).locator(".seconds")).to_have_text(re.compile("s$"))
        expect(profile.locator("#status")).to_contain_text("In[2]:4")
        assert requests == [] and [x.evaluate("origin") for x in page.main_frame.child_frames] == ["null"] * 2
        assert function.locator("img").count() == profile.locator("img").count() == 0
