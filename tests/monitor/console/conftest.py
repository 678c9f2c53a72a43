"""Headless Chromium, which opens only files that the tests wrote and servers that they started."""

import os

import pytest
from selenium import webdriver

from tests.support.needs import program

FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


class Browser:
    def __init__(self, folder):
        options = webdriver.ChromeOptions()
        options.binary_location = program("chromium", "chromium-browser", "google-chrome")
        for flag in (*FLAGS, f"--user-data-dir={folder / 'profile'}", *["--no-sandbox"] * (os.getuid() == 0)):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))
        self.folder, self.opened = folder, 0

    def open(self, html, fragment=""):
        self.opened += 1
        path = self.folder / f"{self.opened}.html"
        path.write_text(html, encoding="utf-8")
        self.visit(path.as_uri() + fragment)

    def visit(self, address):
        self.emulate()
        self.driver.get(address)
        self.settle()

    def emulate(self, width=1280, scheme="light"):
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
        self.settle()

    def settle(self):
        """Waits for two frames, by when the page has answered any event."""
        self.driver.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")

    def value(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def each(self, selector, expression="node.textContent.trim()"):
        script = f"return [...document.querySelectorAll(arguments[0])].map((node) => {expression})"
        return self.driver.execute_script(script, selector)

    def overflow(self):
        return self.value("document.documentElement.scrollWidth - document.documentElement.clientWidth")

    def find(self, selector):
        return self.driver.find_element("css selector", selector)


@pytest.fixture(scope="session")
def _chromium(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.driver.quit()


@pytest.fixture
def browser(_chromium):
    """Fails a test whose page logs anything, as it would a script's error or a breach of its security policy."""
    yield _chromium
    logged = _chromium.driver.get_log("browser")
    _chromium.driver.get("about:blank")  # so that it stops asking for updates
    assert logged == []
