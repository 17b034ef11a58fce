import pytest

from deepxplore_py import build_report
from tests.gate.conftest import _original, run  # noqa: F401
from tests.reporting.browsers import CHROMIUM_FLAGS, installed


@pytest.fixture(scope="module")
def _tab():
    path, faults = installed("chromium", "chromium-browser"), []
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS).new_page()
        page.set_default_timeout(20_000)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on(
            "request",
            lambda r: (
                r.url.startswith("data:") or r.is_navigation_request() or faults.append(r.url)
            ),
        )
        yield page, faults


@pytest.fixture
def visit(_tab):
    """Opens a page, which must raise no error and ask for nothing but itself."""
    page, faults = _tab
    faults.clear()
    page.emulate_media(color_scheme="light")
    page.set_viewport_size({"width": 1280, "height": 720})

    def open_(path):
        page.goto("about:blank")
        page.goto(path.as_uri())
        return page

    yield open_
    assert not faults


@pytest.fixture
def show(visit):
    """Opens the report of a run or a folder, built afresh since tests edit the records."""
    return lambda made: visit(build_report(getattr(made, "path", made)))
