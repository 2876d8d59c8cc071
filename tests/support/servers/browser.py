"""The system's Chromium, headless, able to reach only loopback and files.

tests/conftest.py makes `browser` and `page` available; mark the tests that use them `system`.
"""

import shutil
from contextlib import contextmanager

import pytest

_OFFLINE_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
)


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    assert executable, "These tests need chromium on the PATH."
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=_OFFLINE_FLAGS) as launched,
    ):
        yield launched


# While Playwright is open its event loop is running, which would break asyncio.run in other modules.
@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A tab with no cookies."""
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        yield context.new_page()
