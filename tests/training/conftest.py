import pytest


def pytest_ignore_collect(collection_path, config):
    """The quick tests run without the train extra."""
    return (config.getoption("markexpr") == "not slow" and collection_path.name.startswith("test_torch_")) or None


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    from tests.training.tiny import checkpoint

    return checkpoint(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def terse(tmp_path_factory):
    """One whose replies are short."""
    from tests.training.tiny import checkpoint

    return checkpoint(tmp_path_factory.mktemp("terse"), terse=True)
