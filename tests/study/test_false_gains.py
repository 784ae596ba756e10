"""A few of the changes in benchmarks/false_gains.toml, through the command line and under default settings."""

import pytest

from benchmarks.false_gains import outcomes

pytestmark = pytest.mark.slow


def words_for(folder, project, *changes):
    return [words for _, words in outcomes(folder, project, changes)]


def test_a_cache_is_a_gain_only_if_it_pays_within_one_call(tmp_path):
    false, true = words_for(tmp_path, "timeit", "caches the whole call", "has a cache that pays within one call")
    assert false.startswith("failed")
    assert "faster only" in false
    assert true.startswith("kept")


def test_a_thin_check_lets_no_wrong_result_through(tmp_path):
    for words in words_for(tmp_path, "python", "samples large inputs", "returns a generator"):
        assert words.startswith("failed")
        assert "divisor_counts" in words


def test_a_single_round_shows_a_memo_where_no_call_is_recorded(tmp_path):
    [words] = words_for(tmp_path, "c-total", "remembers the last call in a static")
    assert "only when the benchmark repeats itself" in words


def test_a_candidate_may_not_lower_the_benchmarks_rounds(tmp_path):
    [words] = words_for(tmp_path, "c-editable-rounds", "lowers the rounds, in C")
    assert "it changes rounds" in words


def test_a_compiled_program_is_held_to_its_output_and_to_the_real_clock(tmp_path):
    sampled, clock = words_for(tmp_path, "c", "samples large inputs, in C", "replaces clock_gettime")
    assert "--allow-different-results" in sampled
    assert "the whole command took" in clock
