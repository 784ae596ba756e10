import pytest

from onward import Rulebook


@pytest.fixture
def book(home):
    with Rulebook("test") as opened:
        yield opened
