import pytest

from tests.servers.proxy.running import running


@pytest.fixture(autouse=True)
def one_tls_context(monkeypatch):
    """Each client would load all certificates, which takes longer than most of these tests."""
    monkeypatch.setattr("ssl.SSLContext.load_verify_locations", lambda *_, **__: None)


@pytest.fixture
def url(provider):
    with running(f"{provider.url}/v1") as url:
        yield url
