"""The system's browsers, with all that they would fetch or report by themselves turned off."""

import os
import shutil

import pytest

_CHROMIUM_OFF = "gpu", "quic", "background-networking", "component-update", "sync"
CHROMIUM_FLAGS = ["--no-first-run", *(f"--disable-{name}" for name in _CHROMIUM_OFF)]
_FIREFOX_OFF = (
    "app.normandy.enabled",
    "browser.download.alwaysOpenPanel",
    "browser.region.update.enabled",
    "datareporting.policy.dataSubmissionEnabled",
    "dom.push.connection.enabled",
    "extensions.blocklist.enabled",
    "extensions.systemAddon.update.enabled",
    "network.captive-portal-service.enabled",
    "network.connectivity-service.enabled",
    "toolkit.telemetry.enabled",
)
_FIREFOX = dict.fromkeys(_FIREFOX_OFF, False) | {
    "browser.download.folderList": 2,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "security.fileuri.strict_origin_policy": True,  # As users have it.
}


def installed(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]}")


# Selenium is given both paths, since it would otherwise download what it lacks.


def chromium(downloads):
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = installed("chromium", "chromium-browser")
    # Its sandbox does not start for root, as which containers run.
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", *CHROMIUM_FLAGS):
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    allowed = {"profile.default_content_setting_values.automatic_downloads": 1}
    options.add_experimental_option(
        "prefs", {"download.default_directory": str(downloads), **allowed}
    )
    return webdriver.Chrome(options, webdriver.ChromeService(installed("chromedriver")))


def firefox(downloads):
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.FirefoxOptions()
    options.binary_location = installed("firefox-esr", "firefox")
    options.add_argument("--headless")
    for name, value in (_FIREFOX | {"browser.download.dir": str(downloads)}).items():
        options.set_preference(name, value)
    offline = os.environ | {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
    return webdriver.Firefox(
        options, webdriver.FirefoxService(installed("geckodriver"), env=offline)
    )
