"""The pages of two real training steps in Chromium: their layout, search, source and memory."""

import re

import numpy as np
import pytest
from support import viewer_programs as programs
from support.browser import PANES, click, expect, find, lit, rows, shown, tab, toggle
from support.viewer_programs import spec

import agog as ag

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["cnn_step", "transformer_step"])
def step(request):
    function, arguments = getattr(programs, request.param)()
    return function.trace(*arguments).to_html()


def by_network(page, cnn, transformer):
    return cnn if page.title().startswith("train_step") else transformer


def drag(page, selector, right, down):
    box = page.locator(selector).first.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + right, y + down)
    page.mouse.up()


def scroll(page, pane, left, top):
    page.locator(f"#pane-{pane} .scroller").evaluate("(x, to) => x.scrollTo(...to)", [left, top])


PLACES = """() => Object.fromEntries([...document.querySelectorAll(".scroller")].map((x) => {
    const { left, top, width, height } = x.getBoundingClientRect();
    return [x.ariaLabel, [left, top, width, height, x.scrollLeft, x.scrollTop].map(Math.round)];
}))"""


def test_hiding_and_showing_panes_keeps_sizes_and_scroll_positions(show, step):
    page = show(step, 1400, 900)
    untouched = page.evaluate(PLACES)
    drag(page, ".divider.upright", -120, 0)
    drag(page, ".column .divider", 0, 60)
    scroll(page, "traced", 40, 700)
    scroll(page, "graph", 30, 500)
    before = page.evaluate(PLACES)
    assert before["source"][2:4] == pytest.approx(np.add(untouched["source"][2:4], [-120, 60]), abs=2)

    toggle(page, "asm")
    assert page.evaluate(PLACES)["source"] == before["source"]
    for pane in "asm", "traced", "traced", "graph", "llvm", "graph", "llvm":
        toggle(page, pane)
    assert page.evaluate(PLACES) == before

    for pane in "kernels", "buffers":
        toggle(page, pane, modifiers=["Shift"])
        assert shown(page) == [pane]
    toggle(page, "buffers", modifiers=["Shift"])
    assert page.evaluate(PLACES) == before


# The parts that would not be under the pointer, even once their column is scrolled to them.
UNREACHABLE = """() => [...document.querySelectorAll(".pane")].flatMap((pane) => {
    pane.scrollIntoView({ block: "nearest" });
    const parts = [...pane.querySelectorAll(".title > button, .tabs button")];
    if (pane.id !== "pane-graph") parts.push(...[0, 2].map((at) => pane.querySelectorAll(".margin")[at]));
    return parts.filter((part) => {
        const { left, right, top, bottom } = part.getBoundingClientRect();
        const corners = [[left + 2, top + 5], [right - 2, bottom - 2]];
        return !corners.every((corner) => part.contains(document.elementFromPoint(...corner)));
    }).map((part) => `${pane.id} ${part.textContent}`);
})"""


@pytest.mark.parametrize("width", [420, 700])
def test_in_a_small_window_every_pane_has_rows_and_every_tab_is_in_view(show, step, width):
    page = show(step, width, 600)
    for pane in sorted({*PANES} - {*shown(page)}):
        toggle(page, pane)
        expect(page.locator(f"#pane-{pane}")).to_be_in_viewport(ratio=0.95)
    if width > 420:
        drag(page, ".divider.upright", 170, 0)
        assert page.locator("#pane-graph").bounding_box()["width"] < 150
    assert page.evaluate(UNREACHABLE) == []
    assert page.evaluate("[document.documentElement.scrollWidth, document.body.scrollHeight]") == [width, 600]


IS_ON_TOP = """(part) => {
    const { left, right, top } = part.getBoundingClientRect();
    return [left + 3, right - 3].every((x) => part.contains(document.elementFromPoint(x, top + 7)));
}"""


def test_a_search_goes_through_every_pane_and_shows_each_match(show, step):
    page = show(step, 700, 900)
    find(page, "MatMul")
    marks = page.locator("#pane-fused .current mark")
    assert "".join(marks.all_inner_texts()) == "matmul" and "Not found" not in page.inner_text("#status")
    expect(page.locator("#pane-fused .count")).to_have_text(re.compile(r"1 of \d+ found"))
    page.locator("#find").press("Shift+Enter")
    expect(page.locator("#pane-graph .current.found")).to_be_in_viewport()

    find(page, "nest = {")  # It is far to the right.
    assert page.locator("#pane-fused .scroller").evaluate("x => x.scrollLeft") > 0
    assert marks.count() and all(mark.evaluate(IS_ON_TOP) for mark in marks.all())

    assert "llvm" not in shown(page)
    find(page, "getelementptr")
    assert page.locator("#pane-llvm .current mark").evaluate(IS_ON_TOP)
    find(page, "nowhere (at all")
    expect(page.locator("#status")).to_have_text("Not found: nowhere (at all")
    assert page.locator("mark, .found").count() == 0

    name = by_network(page, "conv2d", "layer_norm")
    toggle(page, "traced")
    click(page, "traced", "func @")
    find(page, name)
    assert page.locator("#pane-traced .current mark").inner_text() == name
    assert name not in page.inner_text("#pane-traced .current .text") and name in page.inner_text("#status")


def test_source_that_is_scrolled_sideways_goes_under_its_line_numbers(show, step):
    page = show(step, 420, 900)
    scroll(page, "source", 60, 0)
    plain = page.locator("#pane-source .row:not(.linked):not(.heading)", has_text=re.compile(r"\S{6}"))
    for row in plain.first, page.locator("#pane-source .linked").first:
        row.evaluate("x => { x.closest('.scroller').scrollTop = x.offsetTop }")
        assert row.locator(".text").bounding_box()["x"] < 0 and row.locator(".margin").evaluate(IS_ON_TOP)


def test_a_line_that_calls_a_module_lights_all_that_it_runs(show, step):
    page = show(step)
    line, inside, outside = by_network(
        page,
        ("loss = ag.mean", ["self.features", "self.head", "loss = ag.mean"], "optimizer.step"),
        ("for block in", ["self.attention", "self.mlp", "x = block(x)"], "self.head"),
    )
    click(page, "source", line)
    expect(lit(page, "source")).to_contain_text(inside)
    assert lit(page, "source", outside).count() == 0
    expect(lit(page, "kernels").first).to_be_in_viewport()


def test_buffers_sort_by_size_and_inputs_have_names(show, step):
    page = show(step, 700, 6000)
    toggle(page, "memory", modifiers=["Shift"])
    inputs = rows(page, "memory", "(input)").locator(".text").all_inner_texts()
    names = {" ".join(text.split()[2:-1]) for text in inputs}
    assert "" not in names and names >= by_network(
        page,
        {"x", "model.features.0.weight", "optimizer's 0.exp_avg", "random"},
        {"tokens", "model.blocks[1].mlp.0.bias", "optimizer's lr"},
    )

    def sizes():
        texts = page.locator("#pane-memory .row:not(.heading) .bytes").all_inner_texts()
        return [float(x.split()[0]) * {"B": 1, "KiB": 1024}[x.split()[1]] for x in texts]

    by_place = sizes()
    tab(page, "memory", "by size").click()
    assert sizes() == sorted(by_place, reverse=True) != by_place
    rows(page, "memory").first.click()
    expect(page.locator("#status")).to_contain_text(".py:")


def test_a_loop_or_a_branch_lights_all_that_is_in_it(show):
    def cell(h, x):
        return ag.erf(h + x), None

    def control(x, xs):
        for _ in range(2):
            x = ag.sin(x)
        if x.ndim == 2:  # noqa: SIM108
            x = ag.sqrt(x)
        else:
            x = ag.cos(x)
        if ag.sum(x) > 0:
            x = ag.exp(x)
        x, _ = ag.scan(cell, x, xs)
        return ag.tanh(x)

    page = show(ag.function(control).trace(spec(8), spec(5, 8)).to_html())
    for line, names in {
        "for _": ["sin", "sin"],
        "if x.ndim": ["cos"],
        "else:": ["cos"],
        "if ag.sum": ["cond", "exp"],
        "ag.scan": ["scan", "erf"],
    }.items():
        click(page, "source", line)
        text = " ".join(lit(page, "traced").all_inner_texts())
        assert re.findall(r"ag\.(sin|cos|cond|exp|scan|erf|tanh)\b", text) == names
        assert lit(page, "kernels", names[-1]).count()


WIDE = "幅の広い文字⟹⟹⟹⟹"
FAMILY = "\U0001f469\u200d\U0001f469\u200d\U0001f467"
STICKING_OUT = """() => [...document.querySelectorAll(".row .text, .node > text")].filter((text) => {
    const range = document.createRange();
    range.selectNodeContents(text);
    const frame = text.closest(".sheet") ?? text.parentNode.querySelector("rect");
    return range.getBoundingClientRect().right > frame.getBoundingClientRect().right + 1;
}).map((text) => text.textContent)"""


def test_wide_characters_fit_and_a_shortened_label_keeps_its_emoji_whole(show):
    def wide(x):
        with ag.name_scope(WIDE * 2):  # 幅の広い文字⟹⟹⟹⟹幅の広い文字⟹⟹⟹⟹幅の広い文字⟹⟹⟹⟹幅の広い文字⟹⟹⟹⟹
            x = ag.exp(x)
        with ag.name_scope(FAMILY * 40):
            return ag.sin(x)

    page = show(ag.function(wide).trace(spec(4)).to_html(), 700, 1000)
    tab(page, "graph", "fused").click()
    assert page.evaluate(STICKING_OUT) == []
    label = page.locator(".node > text", has_text="/sin").text_content()
    assert re.fullmatch(f"({FAMILY})+…({FAMILY})+/sin", label)


def test_the_gradients_kernels_in_a_loop_say_that_they_are_backward(show):
    page = show(programs.gradient_of_a_loop().to_html())
    click(page, "source", "ag.sin")
    expect(lit(page, "kernels", re.compile(r"    .*sin_backward"))).to_be_visible()
