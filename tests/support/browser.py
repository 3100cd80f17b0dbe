"""Drives the viewer in Chromium. A test file that imports this is skipped if there is no browser."""

import shutil

import pytest

playwright = pytest.importorskip("playwright.sync_api", reason='needs Playwright: pip install ".[browser]"')
expect = playwright.expect

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
if CHROMIUM is None:
    pytest.skip("needs chromium or google-chrome on the PATH", allow_module_level=True)

TIMEOUT = 180_000  # milliseconds, which even a loaded machine does not need
PANES = ["source", "traced", "optimized", "fused", "buffers", "kernels", "memory", "llvm", "asm", "graph"]


def rows(page, pane, text=None):
    return page.locator(f"#pane-{pane} .row", has_text=text)


def click(page, pane, text):
    rows(page, pane, text).first.click(position={"x": 60, "y": 9})


def lit(page, pane, text=None):
    return page.locator(f"#pane-{pane} .lit", has_text=text)


def toggle(page, pane, **options):
    page.locator("#toggles").get_by_role("button", name=pane).click(**options)


def tab(page, pane, name):
    return page.locator(f"#pane-{pane} .tabs").get_by_role("button", name=name)


def shown(page):
    return page.locator(".pane h2").all_inner_texts()


def find(page, text):
    page.locator("#find").fill(text)
    page.locator("#find").press("Enter")
