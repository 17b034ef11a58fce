"""The system's browsers, with all that they would fetch or report by themselves turned off."""

import os
import shutil

import pytest

from deepxplore_py import build_report
from tests.gate.conftest import _original, run  # noqa: F401

CHROMIUM_OFF = "gpu", "quic", "background-networking", "component-update", "sync"
FIREFOX_OFF = (
    "app.normandy.enabled",
    "browser.region.update.enabled",
    "datareporting.policy.dataSubmissionEnabled",
    "dom.push.connection.enabled",
    "extensions.blocklist.enabled",
    "extensions.systemAddon.update.enabled",
    "network.captive-portal-service.enabled",
    "network.connectivity-service.enabled",
    "toolkit.telemetry.enabled",
)
FIREFOX_PREFERENCES = dict.fromkeys(FIREFOX_OFF, False) | {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "security.fileuri.strict_origin_policy": True,  # As users have it.
}


@pytest.fixture(scope="module")
def driver():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright


def installed(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]}")


@pytest.fixture(scope="module")
def chromium(driver):
    return driver.chromium.launch(
        executable_path=installed("chromium", "chromium-browser"),
        args=["--no-first-run", *(f"--disable-{name}" for name in CHROMIUM_OFF)],
    )


@pytest.fixture(scope="module")
def firefox(driver):
    """This channel drives an ordinary Firefox, over WebDriver BiDi."""
    return driver.firefox.launch(
        channel="moz-firefox",
        executable_path=installed("firefox-esr"),
        firefox_user_prefs=FIREFOX_PREFERENCES,
        env=os.environ | {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"},
    )


@pytest.fixture(scope="module")
def _tab(chromium):
    page, faults = chromium.new_page(), []
    page.set_default_timeout(20_000)
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda message: faults.append(message.text))
    page.on(
        "request",
        lambda r: r.url.startswith("data:") or r.is_navigation_request() or faults.append(r.url),
    )
    return page, faults


@pytest.fixture
def show(_tab):
    """Opens a run's report, which must raise no error and ask for nothing but itself."""
    page, faults = _tab
    faults.clear()
    page.emulate_media(color_scheme="light")
    page.set_viewport_size({"width": 1280, "height": 720})

    def open_(folder):
        page.goto("about:blank")
        page.goto(build_report(getattr(folder, "path", folder)).as_uri())
        return page

    yield open_
    assert not faults
