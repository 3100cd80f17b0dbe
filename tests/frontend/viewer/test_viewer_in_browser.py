"""The viewer's page in Chromium. Any request, console message or uncaught error fails the test."""

import re

import pytest
from support import viewer_programs as programs
from support.browser import PANES, click, expect, lit, shown, toggle
from support.viewer_programs import HOSTILE, spec

import agog as ag
from agog.frontend.cli.main import main

pytestmark = pytest.mark.slow  # to start


@pytest.fixture(scope="module")
def attention():
    return programs.attention().to_html()


def test_a_line_of_source_lights_what_it_became_in_every_pane(show, attention):
    page = show(attention)
    assert shown(page) == PANES
    click(page, "source", "ag.exp(")
    for pane in "traced", "optimized", "fused", "buffers", "graph":
        expect(lit(page, pane, "ag.exp")).to_be_in_viewport()
        expect(lit(page, pane, "matmul")).to_have_count(0)
    expect(lit(page, "kernels")).to_contain_text(["max, subtract, exp, sum, divide"])
    expect(lit(page, "llvm", 'define void @"kernel1"')).to_be_in_viewport()
    expect(lit(page, "asm", "kernel1:")).to_be_in_viewport()
    expect(page.locator("#status")).to_contain_text("max, subtract, exp → group 2 → kernel1")


def test_machine_code_and_nodes_light_what_they_came_from(show, attention):
    page = show(attention)
    click(page, "asm", "kernel0:")
    expect(lit(page, "source")).to_contain_text(["q @ k.T", "@ v"])
    page.locator("#pane-graph .scroller").hover()
    page.mouse.wheel(0, 1000)
    page.locator("#pane-graph .node", has_text="ag.tanh").click()
    expect(lit(page, "source")).to_contain_text(["ag.tanh"])
    expect(lit(page, "asm", "kernel2:")).to_be_in_viewport()


def test_the_keyboard_does_it_all(show, attention):
    page = show(attention)
    page.locator("#pane-source .scroller").focus()
    for key in "Home", "ArrowDown", "ArrowDown":
        page.keyboard.press(key)
    expect(lit(page, "traced")).to_contain_text(["ag.reduce_max", "ag.exp"])
    page.keyboard.press("ArrowDown")
    for key in "Tab", "Enter":
        page.keyboard.press(key)
    expect(page.locator("#pane-traced .current")).to_contain_text("ag.reduce_sum")
    for key in "/", *"tanh", "Enter":
        page.keyboard.press(key)
    expect(lit(page, "source")).to_contain_text(["ag.tanh"])
    for key in "Escape", "Escape":
        page.keyboard.press(key)
    expect(page.locator(".lit, mark")).to_have_count(0)


def test_panes_come_and_go_and_keep_the_selection(show, attention):
    page = show(attention, 900, 560)
    assert shown(page) == ["source", "fused", "graph"]
    click(page, "source", "ag.exp(")
    toggle(page, "asm")
    expect(lit(page, "asm", "kernel1:")).to_be_in_viewport()
    toggle(page, "graph")
    toggle(page, "llvm", modifiers=["Shift"])
    assert shown(page) == ["llvm"]
    toggle(page, "llvm", modifiers=["Shift"])
    assert shown(page) == ["source", "fused", "asm"]
    assert page.evaluate("document.documentElement.scrollWidth") == 900


def test_a_divider_can_be_dragged(show, attention):
    page = show(attention, 900, 560)
    page.locator(".divider.upright").hover()
    page.mouse.down()
    page.mouse.move(300, 300)
    page.mouse.up()
    page.mouse.move(700, 300)
    assert page.locator("#pane-source").bounding_box()["width"] == pytest.approx(300, abs=5)


CUT = """() => [...document.querySelectorAll(".row")].filter((row) => {
    const range = document.createRange();
    range.selectNodeContents(row.querySelector(".text"));
    const end = range.getBoundingClientRect().right;
    return end > row.querySelector(".text").getBoundingClientRect().right + 0.5;
}).map((row) => row.textContent)"""


@pytest.mark.parametrize("width", [1280, 700, 320])
def test_no_text_is_cut_or_covered(show, width):
    def products(x):
        a, b = x @ x, x.mT @ x  # 幅の広い文字、幅の広い文字、幅の広い文字、幅の広い文字、幅の広い文字
        return (a @ b) @ (b @ a)

    page = show(ag.function(products).trace(spec(2, 3, 5, 1050, 1050)).to_html(), width, 720)
    toggle(page, "memory")
    expect(page.locator("#pane-memory .row", has_text="at 132300").first).to_be_visible()
    assert page.evaluate(CUT) == []
    tracks = [x.bounding_box() for x in page.locator(".track").all()]
    assert len({(round(x["x"]), round(x["width"])) for x in tracks}) == 1


def test_light_and_dark(show, attention):
    page = show(attention)
    pane = page.locator("#pane-source")
    expect(pane).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(pane).not_to_have_css("background-color", "rgb(255, 255, 255)")
    page.locator("#theme").click()
    expect(pane).to_have_css("background-color", "rgb(255, 255, 255)")


OVERLAPS = """() => {
    const shapes = document.querySelectorAll(".node:not(.control) > rect");
    const boxes = [...shapes].map(x => x.getBoundingClientRect());
    const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    return boxes.filter((a, at) => boxes.slice(at + 1).some(b => meet(a, b))).length;
}"""


def test_a_branch_stands_for_all_that_is_in_it(show):
    page = show(programs.scan_with_cond().to_html())
    click(page, "traced", "ag.cond")
    expect(lit(page, "source")).to_contain_text(["ag.cond(", "h * 0.5", "ag.exp(h)"])
    for stage in "traced", "fused":
        page.locator("#pane-graph").get_by_role("button", name=stage).click()
        expect(page.locator("#pane-graph .region")).to_have_count(3)
        assert page.evaluate(OVERLAPS) == 0


def test_hostile_names_stay_text(show):
    page = show(programs.hostile().to_html())
    click(page, "source", "ag.exp")
    page.locator("#pane-graph").get_by_role("button", name="fused").click()
    assert page.locator("#name").text_content() == HOSTILE
    for part in "#pane-source", "#pane-kernels", "#pane-graph", "#status":
        assert HOSTILE in page.locator(part).text_content()
    assert page.title().endswith("agog") and page.locator("img").count() == 0


def test_the_policy_stops_what_the_page_would_not_do(browser, attention):
    page = browser.new_page()
    page.set_content(attention)
    refusal = """() => new Promise((done) => {
        document.addEventListener("securitypolicyviolation", (event) => done(event.effectiveDirective));
        fetch("data:,").then(() => done("fetched"), () => {});
    })"""
    assert page.evaluate(refusal) == "connect-src"
    page.close()


def test_two_thousand_ops(show):
    concrete = programs.two_thousand_ops()
    assert len(concrete.graph.ops) > 2000
    page = show(concrete.to_html())
    click(page, "source", "ag.cos")
    for pane in "traced", "optimized", "fused", "buffers", "graph":
        expect(lit(page, pane, "ag.cos")).to_be_in_viewport()
    assert page.locator(".row, .node").count() < 1000  # Only those in view exist.
    assert page.evaluate(OVERLAPS) == 0
    assert page.evaluate("document.querySelector('svg').viewBox.baseVal.width") < 800

    click(page, "source", "ag.tanh")
    graph = page.locator("#pane-graph")
    graph.locator(".scroller").press("p")
    last = re.findall(r"%\d+ = ag.tanh", concrete.ir())[-1]
    expect(lit(page, "graph", last)).to_be_in_viewport()
    graph.locator(".far", has_text="%0").last.click()
    expect(graph.locator(".current:not(.far)")).to_be_in_viewport()
    before = graph.locator("svg").bounding_box()["width"]
    graph.locator(".scroller").press("-")
    assert graph.locator("svg").bounding_box()["width"] < before


def test_two_in_one_notebook_keep_apart(show):
    cells = programs.attention()._repr_html_() + programs.hostile()._repr_html_()
    page = show(f"<!doctype html><title>notebook</title>{cells}", 1000, 1200)
    first, second = (page.frame_locator(f"iframe >> nth={at}") for at in range(2))
    click(first, "source", "ag.exp(")
    expect(lit(first, "fused", "ag.exp")).to_be_visible()
    expect(second.locator("#pane-fused")).to_be_visible()
    expect(second.locator(".lit")).to_have_count(0)
    assert page.frames[1].evaluate("origin") == "null" and page.title() == "notebook"


def test_a_cell_that_is_hidden_at_first(show):
    page = show(f"<!doctype html><div hidden>{programs.attention()._repr_html_()}</div>", 1000, 700)
    page.evaluate("document.querySelector('div').hidden = false")
    expect(page.frame_locator("iframe").locator(".node").first).to_be_visible()


@pytest.mark.parametrize("function", [lambda x: x, lambda x: None], ids=["identity", "nothing"])
def test_a_function_with_no_ops(show, function):
    page = show(ag.function(function).trace(spec(3)).to_html())
    for pane in PANES:
        page.locator(f"#pane-{pane} .scroller").press("ArrowDown")
    expect(page.locator("#counts")).to_contain_text("0 ops")


def test_text_of_the_last_dialect(show, tmp_path):
    (tmp_path / "in.ir").write_text(programs.scan_with_cond().ir("buffers"))
    assert main(["view", str(tmp_path / "in.ir"), "-o", str(tmp_path / "out.html")]) == 0
    page = show((tmp_path / "out.html").read_text())
    click(page, "kernels", "exp")
    for pane in "source", "buffers":
        expect(lit(page, pane, "ag.exp")).to_be_in_viewport()
    expect(lit(page, "graph", "buffer.launch")).to_be_in_viewport()
