"""The browser that the viewer's tests share."""

import pytest


@pytest.fixture(scope="module")  # No longer, since Playwright runs an event loop in this thread.
def browser():
    from support.browser import CHROMIUM, TIMEOUT, expect, playwright

    expect.set_options(timeout=TIMEOUT)
    with playwright.sync_playwright() as driver:
        launched = driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])
        yield launched
        launched.close()


@pytest.fixture(scope="module")
def tab_of_browser(browser):
    from support.browser import TIMEOUT

    page = browser.new_page()
    page.set_default_timeout(TIMEOUT)
    return page


@pytest.fixture
def show(tab_of_browser, tmp_path):
    """Opens a page. Any request, console message or uncaught error fails the test."""
    page, complaints, file = tab_of_browser, [], tmp_path / "page.html"
    listeners = {
        "console": lambda message: complaints.append(message.text),
        "pageerror": lambda error: complaints.append(error.stack),
        "request": lambda request: request.url == file.as_uri() or complaints.append(request.url),
    }

    def show(html, width=2200, height=1000):
        file.write_text(html)
        page.set_viewport_size({"width": width, "height": height})
        page.emulate_media(color_scheme="light")
        page.goto(file.as_uri())
        return page

    for event, listener in listeners.items():
        page.on(event, listener)
    yield show
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert complaints == []
