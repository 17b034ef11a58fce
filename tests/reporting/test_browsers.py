"""Links, history, downloads and the keyboard: in both browsers, from a file and over HTTP."""

import shutil
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from deepxplore_py import generate
from tests.gate.toys import LIGHT, above, greys, line
from tests.reporting import browsers
from tests.reporting.helpers import seeds_of

ENTER, ESCAPE, RIGHT = "\ue007", "\ue00c", "\ue014"
LEVELS = np.array([*range(82, 100), *range(112, 124), 105])
"""Seeds 0 to 17 have a finding that is brighter, and 18 to 29 one that is darker."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("pages")
    generate([above(100), above(110)], greys(*LEVELS), constraints=LIGHT, out=root / "light #1")
    rows, models = np.random.default_rng(0).random((2, 16)), [line([10], [0]), line([0], [5])]
    generate(models, rows, tolerance=1.5, check=False, certify="none", out=root / "table")
    shutil.copy(root / "light #1" / "report.html", root / "alone.html")
    return root


@pytest.fixture(scope="module", params=["file", "http"])
def site(request, folder):
    if request.param == "file":
        yield folder.as_uri()
        return
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class Reader:
    """Someone in front of a browser."""

    def __init__(self, browser, downloads):
        self.browser, self.downloads = browser, downloads

    def open(self, address):
        self.browser.get("about:blank")
        self.browser.get(address)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def named(self, text):
        return self.browser.find_elements("xpath", f"//*[self::a or self::button][.='{text}']")

    def choose(self, name, text):
        self.find(f"#findings [name={name}]").send_keys(text)

    def press(self, key):
        self.browser.switch_to.active_element.send_keys(key)

    def ask(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def sees(self, status):
        shown = "document.querySelector('#findings [role=status]')?.textContent"
        wait_until(lambda: self.ask(shown) == f"Showing {status}")

    @property
    def cards(self):
        return self.ask("[...document.querySelectorAll('#findings article')].map(e => e.innerText)")

    @property
    def focused(self):
        return self.ask("document.activeElement.innerText")

    @property
    def view(self):
        """The seeds of the cards, and what the filter says."""
        direction = self.find("#findings [name=direction]").get_property("value")
        return seeds_of(self.cards), direction


def wait_until(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module", params=[browsers.chromium, browsers.firefox])
def _reader(request, tmp_path_factory):
    downloads = tmp_path_factory.mktemp("downloads")
    with request.param(downloads) as browser:
        browser.set_window_size(1280, 900)
        yield Reader(browser, downloads)


@pytest.fixture
def reader(_reader, site):
    _reader.open(f"{site}/light%20%231/report.html")
    return _reader


def test_a_view_survives_back_forward_a_reload_and_a_visit_to_a_file(reader):
    darker, browser = ([*range(18, 24)], "darker"), reader.browser
    reader.find("#findings [name=all]").click()
    reader.choose("order", "seed")
    reader.choose("direction", "darker")
    browser.back()
    reader.sees("6 of 30")
    assert reader.view == ([*range(6)], "")
    for step in (browser.forward, browser.refresh):
        step()
        reader.sees("6 of 12")
        assert reader.view == darker

    reader.named("Open")[0].click()
    wait_until(lambda: browser.current_url.endswith("/inputs/000018-lighting.png"))
    wait_until(lambda: reader.ask("document.images[0]?.naturalWidth") == 4)
    browser.back()
    reader.sees("6 of 12")
    assert reader.view == darker


def test_links_lead_to_a_pattern_and_to_one_finding(reader):
    reader.named("darker")[0].click()
    reader.sees("6 of 12")
    reader.named("Terms")[0].click()
    assert (reader.focused, len(reader.cards)) == ("Terms", 6)

    card = reader.cards[3]
    reader.open(reader.named("Link")[3].get_property("href"))
    assert reader.cards == [card]
    assert 0 < reader.ask("document.querySelector('article').getBoundingClientRect().top") < 400


@pytest.mark.parametrize(
    ("report", "run"), [("alone.html", "light #1"), ("table/report.html", "table")]
)
def test_files_are_saved_as_they_are(_reader, site, folder, report, run):
    _reader.open(f"{site}/{report}")
    file = folder / run / _reader.find("article .fine code").text
    if run == "table" and site.startswith("file:"):  # The browser decides what opening it means.
        assert _reader.named("Open")[0].get_property("href") == file.as_uri()
        return
    saved = _reader.downloads / file.name
    _reader.named("Save")[0].click()
    wait_until(lambda: saved.exists() and saved.read_bytes() == file.read_bytes())
    saved.unlink()
    assert _reader.browser.current_url == f"{site}/{report}"


def test_the_keyboard_keeps_its_place_and_escape_closes_one_thing(reader):
    reader.named("11 more like it")[0].send_keys(ENTER)
    reader.sees("12 of 12")
    picture = reader.find(".enlarge")
    picture.send_keys(ENTER)
    assert reader.find("dialog img").size["width"] > 3 * picture.size["width"]
    assert reader.find("dialog img").get_attribute("alt").endswith(", unchanged")
    reader.press(RIGHT)
    assert "darker by" in reader.find("dialog img").get_attribute("alt")
    reader.press(ESCAPE)
    wait_until(lambda: not reader.find("dialog").is_displayed())
    assert len(reader.cards) == 12
    reader.press(ESCAPE)
    reader.sees("2 of 2 groups")
    assert reader.focused == "11 more like it"

    reader.find("#findings [name=all]").click()
    reader.named("Show more")[0].send_keys(ENTER)
    reader.sees("30 of 30")
    assert reader.focused == reader.cards[6]
