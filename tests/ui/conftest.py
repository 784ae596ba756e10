import pytest

from tests.stored import HOMES, unpack
from tests.ui.browsing import CHROMIUM, chromium, serving


@pytest.fixture
def runs(tmp_path):
    """The id of a run of each job."""
    return unpack(HOMES[-1], tmp_path)["runs"]


@pytest.fixture
def url():
    with serving() as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []
