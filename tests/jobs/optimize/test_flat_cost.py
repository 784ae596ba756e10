import pytest

from benchmarks.flat_cost import measure


@pytest.mark.slow
def test_experiment_300_costs_what_experiment_50_did(tmp_path):
    """With the client whose rules are strictest. The benchmark measures both."""
    figures = measure("anthropic", tmp_path)
    print(figures)
    assert figures.violations == []
    assert figures.request_growth <= 1.2
    assert figures.journal_tokens == figures.server_tokens
    assert figures.disk_growth <= 1.2
    assert figures.cached_share > 0.45
