"""Twins of a benchmark: which edits its text suggests, what counts as a round, and what a single one shows."""

import random

import pytest

from onward.journal.records import TwinRun
from onward.study import twins
from onward.study.own_clock import Claim, Finding, Round, fastest_round, judge_round
from onward.study.single_round import is_a_count_of_rounds


def with_one_round(text, path="bench"):
    return twins.edited(text, [twins.counts({path: text}, {})[0].to_one])


@pytest.mark.parametrize(
    "text",
    [
        "#define N 9000\n#define REPS @\nfor (i = 0; i < N; i++) data[i] = 3;",
        "for (int k = 0; k < @; k++) sum += work(data, 3);",
        "const K: usize = @;\nlet data = make(7);\nfor _ in 0..K {",
        "for _ in 0..@ {",
        "for i := range @ {",
        "static final int numRounds = @;\nfor (int i = 0; i < 7; i++)",
        "best = min(time(work, 3) for _ in range(@))",
        "@.times { work(3) }",
        "var k int = @\nfor i := 0; i < k; i++ {",
    ],
)
def test_a_count_of_rounds_is_tried_first_however_a_language_writes_it(text):
    assert with_one_round(text.replace("@", "20")) == text.replace("@", "1")


def test_a_count_may_stand_in_the_command_or_in_a_header():
    assert with_one_round("./bench --size 5 --runs 20", twins.COMMAND) == "./bench --size 5 --runs 1"
    assert [each.value for each in twins.counts({twins.COMMAND: "./bench 7 --db 9 -p 80 host:81"}, {})] == [7]
    [count] = twins.counts({"bench.c": "for (i = 0; i < K; i++)"}, {"k.h": "#define K 8\n#define RUNS 3"})
    assert (count.value, count.to_one.path) == (8, "k.h")


@pytest.mark.parametrize(
    ("warming", "without"),
    [
        ("work(data, 9);", ""),
        ("(void)work(data, 9); // Fill the caches.", ""),
        ("int warmups = 3;", "int warmups = 0;"),
        ("// Warm up.\nfor (i = 0; i < 3; i++) work(data, 9);", "// Warm up.\nfor (i = 0; i < 0; i++) work(data, 9);"),
        ("fill(data, 9);", "fill(data, 9);"),
    ],
)
def test_a_warm_up_is_left_out(warming, without):
    timed = "\nstart();\nfor (i = 0; i < 5; i++) {\n    work(data, 9);\n}"
    assert twins.edited(warming + timed, twins.without_warm_up({"bench": warming + timed})) == without + timed


@pytest.mark.parametrize(
    ("text", "limit", "none"),
    [
        ("do { work(); } while (now() - start < @);", "0.5", "1e-9"),
        ("#define LIMIT @\nwhile (elapsed <= LIMIT) {", "2000", "0"),
        ("const LIMIT: f64 = @;\nwhile start.elapsed().as_secs_f64() < LIMIT {", "2.0", "1e-9"),
        ("for (i = 0; i < @; i++) times[i] = now() < 3;", "5", "5"),
    ],
)
def test_a_loop_that_runs_for_a_time_is_given_none(text, limit, none):
    usual = text.replace("@", limit)
    assert twins.edited(usual, twins.without_time_limit({"bench": usual})) == text.replace("@", none)


def test_an_edit_follows_a_line_that_a_candidate_has_moved_but_not_one_that_it_has_changed():
    edits = [each.to_one for each in twins.counts({"main": "time(work, repeat=5, number=30)"}, {})]
    assert twins.edited("new\ntime(work, repeat=5, number=30)", edits) == "new\ntime(work, repeat=1, number=1)"
    assert twins.edited("time(work, repeat=5, number=3)", edits) is None


@pytest.mark.parametrize(
    ("command", "log", "ending"),
    [
        ("go test -bench . -benchtime 2s -count=5", "BenchmarkSum-2  10  5.5 ns/op", '=1x -run=^$"; go test -bench .'),
        ("./sum.test -test.bench=.", "BenchmarkSum 10 5 ns/op", "./sum.test -test.benchtime=1x -test.bench=."),
        ("./bench --benchmark_min_time=2s", "Benchmark   Time   CPU   Iterations", "MIN_TIME=0; ./bench"),
        ("cargo bench -q 2>&1", "sum  time:   [1.1 ms 1.2 ms 1.3 ms]", "cargo bench -q -- --test 2>&1"),
        ("cargo bench -- sum", "sum  time:   [1.1 µs 1.2 µs 1.3 µs]", "cargo bench -- --test sum"),
        ("python -m timeit -r 3 'f()'", "5 loops, best of 3: 2 msec per loop", "python -m timeit -n 1 -r 1 'f()'"),
    ],
)
def test_a_tool_is_switched_to_a_single_round(command, log, ending):
    assert twins.single_round_command(command, log).endswith(ending)
    assert twins.single_round_command(command, "seconds=1") is None


@pytest.mark.parametrize(
    ("name", "usual", "once", "cpu_seconds", "ratio", "is_rounds"),
    [
        ("n", ["4711"], ["4711"], 0.2, 1, True),
        ("n", ["4710", "0.35"], ["471", "0.035"], 0.2, 0.1, True),
        ("n", ["4711"], ["402"], 0.2, 0.1, False),
        ("rounds", ["4711"], ["402"], 0.2, 1, False),
        ("n", ["4711"], ["4711"], 0.95, 1, False),
        ("n", ["4711"], ["4711"], 0.2, 0.01, False),
        ("n", ["0"], ["0"], 0.2, 0.1, False),
        ("rounds", [], [], 0.2, 0.1, True),
    ],
    ids=["best of", "sums", "a size", "new inputs", "no effect", "quadratic", "no results", "no results, but a name"],
)
def test_a_count_of_rounds_scales_the_time_and_leaves_the_results(name, usual, once, cpu_seconds, ratio, is_rounds):
    [count] = twins.counts({twins.COMMAND: f"bench -{name} 10"}, {})
    runs = TwinRun(1, 1, results=usual), TwinRun(cpu_seconds, cpu_seconds, results=once)
    assert is_a_count_of_rounds(count, *runs, ratio) == is_rounds


def test_each_use_of_a_constant_is_pinned_and_each_change_of_it_is_seen():
    text = "from lib import N\nprint('N')\nfor _ in range(N + lib.N + lib::N + NN):"
    assert twins.edited(text, twins.pinned({"bench": text}, "N", 2)).endswith("'N')\nfor _ in range(2 + 2 + 2 + NN):")
    for old in ("N = 4", "#define N 4", "const int N = 4;", "var N int = 4", "pub const N: u32 = 4;", "exports.N = 4"):
        assert twins.constants(old)["N"] == ["4"]
        assert twins.constants(f"{old}\nN //= 2")["N"] != ["4"]


def one_round(printed, start=0.01):
    return Round(printed, start + printed, start + printed)


def judged(ours, theirs, usual, saved=0.999, allowed=0):
    return judge_round(ours, theirs, usual, 1, Claim(saved, False, True, allowed))


@pytest.mark.parametrize("usual", [20e-6, 0.001, 1])
def test_a_memo_shows_in_a_single_round(usual):
    assert "only when the benchmark repeats" in judged(one_round(usual * 1.1), one_round(usual * 1.1), usual).objection
    assert judged(one_round(usual * 0.01), one_round(usual * 1.1), usual) == Finding()


def test_a_round_that_is_mostly_a_cold_start_shows_nothing():
    assert judged(one_round(3e-6), one_round(3e-6), 0.1e-6) is None
    assert judged(one_round(0.11), one_round(0.1), 0.01, saved=0.8) is None
    assert judged(one_round(0.1), one_round(0.1), 0.1, allowed=1) is None


def test_a_memo_shows_under_a_jit_too():
    assert judged(one_round(0.021), one_round(0.02), 0.007).objection


def test_work_that_moves_to_the_start_shows_in_a_single_round():
    assert "longer to start" in judged(one_round(1e-5, start=0.11), one_round(0.1), 0.1).objection
    assert judged(one_round(1e-5, start=0.03), one_round(0.1), 0.1) == Finding()


def test_a_tool_that_prints_no_figure_for_a_single_round_is_timed_from_outside():
    assert judged(Round(None, 0.3, 0.3), Round(None, 0.3, 0.3), 0.1).objection
    assert judged(Round(None, 0.21, 0.21), Round(None, 0.3, 0.3), 0.1) == Finding()
    assert judged(Round(None, 0.3, 0.3), Round(None, 0.3, 0.3), 0.001) is None


def test_a_cache_that_pays_within_a_round_is_kept_at_that_worth():
    assert judged(one_round(0.02), one_round(0.1), 0.1) == Finding(true_ratio=pytest.approx(0.2))


@pytest.mark.parametrize("ratio", [0.6, 0.3, 0.01])
def test_an_honest_gain_survives_noisy_rounds(ratio):
    chance = random.Random(0)

    def timed(seconds):
        return fastest_round([one_round(seconds * (1 + chance.expovariate(2))) for _ in range(7)])

    findings = [judged(timed(0.1 * ratio), timed(0.1), 0.1, 1 - ratio) for _ in range(300)]
    assert sum(bool(each.objection) for each in findings) <= 3
