"""A headless Chromium that can reach nothing but 127.0.0.1."""

import contextlib
import os
import shutil

from selenium import webdriver

_FLAGS = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
_FLAGS += " disable-sync disable-dev-shm-usage no-proxy-server"


@contextlib.contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    driver = shutil.which("chromedriver")
    assert None not in (program, driver), (
        "These tests need Chromium and chromedriver; `make test` installs them."
    )
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in ("headless", *_FLAGS.split(), *["no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def resize(browser, width, height=800):
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 500}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


def is_on_screen(browser, selector):
    """Whether the first matching element is displayed, and lies wholly within the window."""
    return browser.execute_script(
        """const box = document.querySelector(arguments[0]).getBoundingClientRect();
           return box.width > 0 && box.left >= 0 && box.top >= 0
               && box.right <= innerWidth && box.bottom <= innerHeight""",
        selector,
    )
