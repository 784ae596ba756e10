import shutil
import threading

import pytest
from playwright.sync_api import sync_playwright

from onward.ui.server import opened
from tests.stored import HOMES, unpack


@pytest.fixture
def runs(tmp_path):
    """The id of a run of each job."""
    return unpack(HOMES[-1], tmp_path)["runs"]


@pytest.fixture
def url():
    with opened(0) as dashboard:
        serving = threading.Thread(target=dashboard.serve)
        serving.start()
        yield dashboard.url
        dashboard.server.should_exit = True
        serving.join()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[only_loopback])


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []
