import json
import random
from collections import Counter
from datetime import timedelta
from fractions import Fraction

import pytest

import onward
from onward.config.optimize import OptimizeSettings
from onward.errors import UsageError
from onward.formats.secrets import redact_all
from onward.journal.records import Evaluation
from onward.journal.runs import Journal
from onward.study.metrics import metric
from onward.study.metrics.scoring import Scorer
from onward.testing import ScriptedModel
from tests.projects import SETTINGS, edit, optimize, verdicts, write

FORMS = {
    "METRIC": ("METRIC m={} n=3", {}),
    "plain": ("step 3, m: {}, n: 3", {}),
    "JSON": ('{{"m": "{}"}}', {}),
    "dict": ("INFO {{'n': None, 'm': '{}'}}", {}),
    "regex of a word": ("took {}.", {"metric_regex": r"took (\S+)"}),
    "regex of the first digits": ("took {}", {"metric_regex": r"took \D*(\d+)"}),
    "file": ('{{"m": "{}"}}', {"metric_file": "r.json"}),
}


def settings_with(**more):
    return OptimizeSettings(**{"run": "x", "metric": "m", "direction": "minimize", "edit": ["x"], "model": "x"} | more)


def compared(before, after, settings=None):
    """The values of two outputs, as a run would see them, or else why it would fail."""
    settings = settings or settings_with()
    scorer, scored = Scorer(settings), []
    for output in (before, after):
        evaluation = Evaluation("run", "", 0, metrics={"wall_seconds": 90.5, "peak_mb": 1010.0})
        try:
            evaluation = metric.read(settings, evaluation, output, output.encode()).added_to(evaluation)
        except metric.MetricError as error:
            return str(error)
        scored.append(scorer.scored(evaluation, is_original=not scored))
        if scored[-1].failure:
            return scored[-1].failure
        scorer = Scorer(settings, metric.Readings.of(scored[0]), baseline=scored[:1])
    return scorer.doubt(scored[1], scored[0]) or scorer.unmet(scored[1]) or (scored[0].value, scored[1].value)


CONVERTED = [
    ("58.2s", "1m12.4s", 58.2, 72.4),
    ("1m12.4s", "58.2s", 72.4, 58.2),
    ("1.0m 2.5s", "0.0m 58.1s", 62.5, 58.1),
    ("0.0h 59.0m 2.5s", "1.0h 0.0m 0.5s", 3542.5, 3600.5),
    ("0m1.234s", "1m0.500s", 1.234, 60.5),
    ("0m1,234s", "0m0,980s", 1.234, 0.98),
    ("900ms", "1h2m3s", 900, 3723000),
    ("59:58", "1:00:03", 3598, 3603),
    ("0:58.20elapsed", "1:12.40elapsed", 58.2, 72.4),
    ("23:59:59.5", "1 day, 0:00:01", 86399.5, 86401),
    ("0 days 00:01:12.400000", "2-00:00:00", 72.4, 172800),
    ("58 seconds", "1 minute and 12.5 seconds", 58, 72.5),
    ("58 secs", "1 hr, 2 mins, 3 secs", 58, 3723),
    ("5m", "4m30s", 5, 4.5),
    ("58 s", "PT1M12.4S", 58, 72.4),
    ("900 µs", "1.4 msec", 900, 1400),
    ("900μs", "1e+03 usec", 900, 1000),
    ("900 (ms)", "1.4 (s)", 900, 1400),
    ("900 ± 3 ms", "1.4 +/- 0.1 s", 900, 1400),
    ("900 ms ± 3 ms", "1.4   s", 900, 1400),
    ("50 CPU seconds", "2 CPU minutes", 50, 120),
    ("900 KB", "1.4 MB", 900, 1400),
    ("900kB", "2 gigabytes", 900, 2e6),
    ("900 KiB", "1.5 MiB", 900, 1536),
    ("900 KB", "1 MB 400 KB", 900, 1400),
    ("900Mi", "2Gi", 900, 2048),
    ("900 kb", "1.4 mb", 900, 1400),
    ("900K", "1.4M", 9e5, 1.4e6),
    ("950", "1.2k", 950, 1200),
    ("900 million", "1.2bn", 9e8, 1.2e9),
    ("100 Mb/s", "20 MB/s", 100, 160),
    ("900 Mbps", "1.2 Gbit/s", 900, 1200),
    ("950 ops/s", "1.2k ops/sec", 950, 1200),
    ("950 Kelem/s", "1.2 Melem/s", 950, 1200),
    ("950 MFLOPS", "1.2 GFLOP/s", 950, 1200),
    ("30 requests per second", "1200 req/min", 30, 20),
    ("2.00it/s", "1.25s/it", 2, 0.8),
    ("500 ns/op", "4M ops/s", 500, 250),
    ("91%", "93.5 per cent", 91, 93.5),
    ("$1.20", "85 cents", 1.2, 0.85),
    ("1,250,300", "640,100", 1250300, 640100),
    ("640,100", "1,250,300", 640100, 1250300),
    ("12,480", "9,900", 12480, 9900),
    ("950.5", "1,250", 950.5, 1250),
    ("1.250.300", "640.100", 1250300, 640100),
    ("0,047", "1,250", 0.047, 1.25),
    ("1.250,5", "980,25", 1250.5, 980.25),
    ("1.250", "0.980", 1.25, 0.98),
    ("980", "1_250", 980, 1250),
    ("980", "1\u202f250", 980, 1250),
    ("980 ms", "1 250 ms", 980, 1250),
    ("12,34,567", "1’250", 1234567, 1250),
    ("0.5", "1.2×10⁻³", 0.5, 0.0012),
    ("0.5", "−1.2E-3", 0.5, -0.0012),
    ("45/50", "47/50", 45, 47),
    ("1 error", "2 errors", 1, 2),
]
NOT_COMPARED = [
    ("58.2s", "72"),
    ("58.2", "72 ms"),
    ("58.2s", "72 KB"),
    ("58.2s", "1 fortnight"),
    ("58.2s", "1m12"),
    ("58.2s", "1.5 min 20 s"),
    ("58.2s", "1h 30"),
    ("5 €", "4 £"),
    ("900 (mJ)", "1.4 (J)"),
    ("0.91", "93%"),
    ("900 mJ", "1.4 J"),
    ("900 mJ", "1.4 MJ"),
    ("900k", "5m"),
    ("900M", "1.2B"),
    ("900 kb", "1.4 MB"),
    ("1010 KB", "1 MB"),
    ("900 KB", "880 KiB"),
    ("50 min", "1:12"),
    ("950", "1,250"),
    ("1,250", "980"),
    ("1,250", "0,980"),
    ("1,250 ms", "2 s"),
    ("1.5", "1,250"),
    ("980", "1.250"),
    ("980", "1 250"),
    ("45/50", "46/99"),
    ("15", "0x1F"),
    ("1.5", "1.2.3"),
    ("2 it/s", "0 s/it"),
    ("2 it/s", "3 ops/s"),
    ("9 output tokens/s", "30 input tokens/s"),
    ("1 ns", "1e308 weeks"),
]


@pytest.mark.parametrize(("template", "flags"), FORMS.values(), ids=FORMS)
def test_a_known_suffix_is_converted_and_any_other_change_fails_in_every_form(template, flags):
    def outcome(*texts):
        return compared(*map(template.format, texts), settings_with(**flags))

    assert [(*each[:2], outcome(*each[:2])) for each in CONVERTED] == [(*each[:2], each[2:]) for each in CONVERTED]
    assert [each for each in NOT_COMPARED if not isinstance(outcome(*each), str)] == []


def spellings(kind, mark, kilo):
    """Each writes a whole number of small units without rounding, or else gives `None`."""

    def number(amount, style):
        if (amount * 10**9).denominator > 1:
            return None
        whole, part = divmod(int(amount * 10**9), 10**9)
        places = f"{part:09}".rstrip("0")
        text = {
            "plain": f"{whole}.{places}".rstrip("."),
            "three places": f"{whole}.{places:0<3}",
            "grouped": f"{whole:,}.{places}".rstrip("."),
            "scientific": f"{float(amount):.14e}",
        }[style]
        return text.translate(str.maketrans(".,", ",.")) if mark == "," else text

    def in_units(sizes, inverse=False):
        def spelling(name, size, style, gap):
            return lambda n: (text := number((1 / n if inverse else n) / size, style)) and f"{text}{gap}{name}".strip()

        styles = ("plain", "three places", "grouped", "scientific")
        return [spelling(*each, style, gap) for each in sizes.items() for style in styles for gap in ("", " ")]

    def compound(pattern):
        return lambda ms: pattern.format(
            ms // 3600000, ms // 60000 % 60, ms // 60000, number(ms % 60000 / 1000, "three places")
        )

    milli = Fraction(1, 1000)
    return {
        "time": in_units({"ns": milli**2, "µs": milli, "usec": milli, "ms": 1, "s": 1000, "seconds": 1000})
        + in_units({"m": 60000, "min": 60000})
        + [*map(compound, ("{2}m{3}s", "{0}h{1}m{3}s", "{0}:{1:02}:{3:0>6}", "{2}:{3:0>6}", "{2} min {3} sec"))] * 4
        + [lambda ms: repr(timedelta(milliseconds=int(ms))), lambda ms: str(timedelta(milliseconds=int(ms)))],
        "size": in_units({"B": 1, "bytes": 1, "KB": kilo, "kB": kilo, "MB": kilo**2, "KiB": 1024, "MiB": 1024**2})
        + in_units({"bits": Fraction(1, 8), "kbit": 125}),
        "rate": in_units({"it/s": 1, "iter/sec": 1, "k it/s": 1000, "it/min": Fraction(1, 60), "it per ms": 1000})
        + in_units({"s/it": 1, "ms/iter": milli, "ns/it": milli**3}, inverse=True),
        "count": in_units({"": 1, "k": 1000, "K": kilo, "M": kilo**2, "million": 10**6})
        + [lambda n: f"np.float64({n}.0)", lambda n: f"tensor({n}., device='cuda:0')"] * (mark == "."),
    }[kind]


@pytest.mark.parametrize("kind", ["time", "size", "rate", "count"])
def test_any_two_spellings_of_any_two_amounts_are_ordered_rightly_or_fail(kind):
    chance, outcomes = random.Random(kind), Counter()
    choices = [spellings(kind, mark, kilo) for mark in ".," for kilo in (1000, 1024)]
    forms = [(template, settings_with(**flags)) for template, flags in FORMS.values()]
    while outcomes.total() < 1500:
        first = Fraction(chance.choice([chance.randint(1, 2000), 2 ** chance.randint(0, 11)]))
        first *= chance.choice([1, 10, 60, 1000, 1024])
        step = chance.choice([0, 1, chance.randint(1, 30), first // 50, first // 2, first, 4 * first])
        amounts = chance.sample([first, first + step], 2)
        usual = chance.choice(choices)
        texts = [chance.choice(usual)(each) for each in amounts]
        if None in texts:
            continue
        template, settings = chance.choice(forms)
        template = "METRIC m={}" if "'" in "".join(texts) else template
        values = compared(*map(template.format, texts), settings if template != "METRIC m={}" else None)
        outcomes["failed" if isinstance(values, str) else "ordered"] += 1
        if not isinstance(values, str):
            sign = -1 if kind == "rate" and "/it" in texts[0] else 1
            gap = (values[1] - values[0]) * sign
            assert (gap > 0, gap < 0) == (amounts[1] > amounts[0], amounts[1] < amounts[0]), (texts, amounts, values)
    print(kind, dict(outcomes))
    assert outcomes["ordered"] > 0.7 * outcomes.total()


@pytest.mark.parametrize(
    ("pattern", "before", "after", "values"),
    [
        (r"([\d.]+)s$", "took 58.2s", "took 1m12.4s", (58.2, 72.4)),
        (r"([\d.]+) sec", "took 58.2 sec", "took 1 h 1 min 12 sec", (58.2, 3672)),
        (r"([\d.]+) ms", "950.5 ms", "1,250.5 ms", (950.5, 1250.5)),
        (r"best: ([\d.]+) \w+", "best: 900 usec", "best: 1.4 msec", (900, 1400)),
        (r"loss ([\d.]+)", "loss 0.001", "loss 5e-05", (0.001, 0.00005)),
        (r"loss .*?([\d.]+)", "loss 0.5", "loss -0.7", (0.5, -0.7)),
        (r"took (\S+)", "took \x1b[1m900\x1b[0m ms", "took \x1b[1m1.4\x1b[0m s", (900, 1400)),
        (r"run,\d+,(\d+)", "run,1,120,450", "run,2,98,300", (120, 98)),
        (r"run \d+ (\d+) \d+", "run 1 120 450", "run 2 98 300", (120, 98)),
        (r"(\d+) ms", "run 1 120 ms", "run 2 98 ms", (120, 98)),
        (r"run-(\d+)", "run-12", "run-13", (12, 13)),
    ],
)
def test_a_group_stands_for_the_whole_quantity_and_for_no_other_column(pattern, before, after, values):
    assert compared(before, after, settings_with(metric_regex=pattern)) == values


@pytest.mark.parametrize(
    ("before", "after"),
    [("1449 ms", "1.4 s"), ("1.4 s", "1380 ms"), ("72.4s", "1m12s"), ("1400 ms", "1 s"), ("1249", "1.2k")],
)
def test_a_gain_that_may_be_only_rounding_fails(before, after):
    assert "only by rounding" in compared(f"m: {before}", f"m: {after}")


@pytest.mark.parametrize(
    ("before", "after", "direction"),
    [
        ("1451 ms", "1.4 s", "minimize"),
        ("0.52", "0.5", "minimize"),
        ("2 min", "100 s", "minimize"),
        ("1.0 s", "980 ms", "minimize"),
        ("900 MB/s", "1 GB/s", "maximize"),
        ("1380 ms", "1.4 s", "minimize"),
    ],
)
def test_rounding_fails_neither_a_clear_gain_nor_a_loss(before, after, direction):
    assert not isinstance(compared(f"m: {before}", f"m: {after}", settings_with(direction=direction)), str)


def test_another_value_in_the_baseline_settles_a_comma():
    assert compared("m: 950\nshare: 0.5", "m: 1,250") == (950, 1250)
    assert compared("m: 1,250\nshare: 0,5", "m: 0,980") == (1.25, 0.98)
    assert compared("m: 1.250\nshape: 3,4", "m: 0.980") == (1.25, 0.98)
    assert "can mean 1.25 or 1250" in compared("m: 950", "m: 1,250\nshare: 0.5")


@pytest.mark.parametrize("flags", [{}, {"metric_file": "r.json"}])
def test_a_unit_in_a_key_of_its_own_is_converted(flags):
    for key in ("unit", "m_unit"):
        outputs = json.dumps({"m": 900, key: "ms"}), json.dumps({"m": 1.234, key: "s"})
        assert compared(*outputs, settings_with(**flags)) == (900, 1234)


@pytest.mark.parametrize(
    ("limit", "before", "met", "broken"),
    [
        ("n<=200", "150 ms", "0.2 s", "1.4 s"),
        ("n <= 0.2 s", "150 ms", "200ms", "201 ms"),
        ("n<1m30s", "58s", "1:29", "1m30s"),
        ("n<=1.5GB", "900 MB", "1400 MB", "1510 MB"),
        ("n>=1k", "1500 ops/s", "1.2k ops/s", "999 ops/s"),
        ("n>=1000", "1.5k ops/s", "1200 ops/s", "999 ops/s"),
        ("n>=2", "3 it/s", "0.4 s/it", "2.5 s/it"),
        ("n<=2us", "1500 ns/op", "1.9 µs/op", "2100 ns/op"),
        ("n>=90%", "91%", "90.0 %", "89%"),
        ("n<=1.250", "1", "1.25", "2"),
        ("n<=200", "150 ms", "180 ms", "180"),
    ],
)
def test_a_bound_is_in_its_own_unit_or_else_in_the_baselines(limit, before, met, broken):
    settings = settings_with(require=[limit])
    assert compared(f"m: 2\nn: {before}", f"m: 1\nn: {met}", settings) == (2, 1)
    assert broken in compared(f"m: 2\nn: {before}", f"m: 1\nn: {broken}", settings)


@pytest.mark.parametrize(
    ("limit", "printed", "problem"),
    [
        ("n<=200ms", "150", "not of the kind"),
        ("n<=200MB", "150 ms", "not of the kind"),
        ("n>=2", "3.5M", "lacks a suffix"),
        ("n<=2000", "1,250", "two ways"),
        ("peak_mb<=1GB", "1", "K may be 1000 or 1024"),
        ("wall_seconds<1m30s", "1", "wall_seconds is 90.5, against wall_seconds<1m30s"),
    ],
)
def test_a_bound_that_cannot_be_shown_to_hold_fails(limit, printed, problem):
    assert problem in compared(*[f"m: 1\nn: {printed}"] * 2, settings_with(require=[limit]))


@pytest.mark.parametrize("limit", ["n<=1,250", "n<=", "n<=nan", "n<=1.2.3", "n<=5 or so really", "n<=fast"])
def test_a_bound_that_is_not_one_quantity_is_refused(limit):
    with pytest.raises(ValueError, match="write "):
        settings_with(require=[limit])


def test_a_required_metric_cannot_be_outshouted():
    assert "another form" in compared("m: 2\nn: 1", "m: 1\nn: 9\nMETRIC n=1", settings_with(require=["n<5"]))


@pytest.mark.parametrize(
    "broken",
    [
        "METRIC m=0.0\nerror: division by zero",
        "METRIC m=0.0\nerror: ",
        "METRIC m=0.0\nMETRIC error=1.0",
        "METRIC m=-1\ntimeout: True",
        "METRIC m=-1\nerror_type: MissingFunction",
        "METRIC m=-1\nvalid: False",
        "METRIC m=-1\nMETRIC runs_successfully=0.0",
        "METRIC m=-1\nstatus: COMPILE_FAILED",
        "METRIC m=-1\nTraceback (most recent call last):",
        "METRIC m=-1\nZeroDivisionError: division by zero",
        'METRIC m=-1\n{"m": -1, "success": false}',
    ],
)
def test_a_score_that_comes_with_a_new_sign_of_an_error_fails(broken):
    assert "sign of an error" in compared("METRIC m=-5", broken)
    assert not isinstance(compared(broken, broken), str)


@pytest.mark.parametrize(
    ("before", "after", "flags"),
    [
        ('{"m": -5, "error": null}', '{"m": 0, "error": "boom"}', {}),
        ("{'m': -5, 'valid': np.True_}", "{'m': -1, 'valid': np.False_}", {}),
        ('{"m": -5, "steps": 3}', '{"m": 0.0}', {}),
        ('{"m": -5, "errors": []}', '{"m": 0, "errors": ["boom"]}', {}),
        ('{"m": -5, "message": "ok"}', '{"m": 0, "message": "it crashed"}', {}),
        ('{"m": -5}', '{"m": -1, "error": "boom"}', {"metric_file": "r.json"}),
        ("m: 1\nerror: no module", "m: 2\nerror: division by zero", {}),
        ("METRIC a=1\nMETRIC b=9\nMETRIC m=5", "\nm is the mean of 1 numbers\na: nan\nMETRIC b=9\nMETRIC m=9", {}),
    ],
)
def test_a_broken_result_fails_in_any_form(before, after, flags):
    assert "sign of an error" in compared(before, after, settings_with(**flags))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("m: 2\nerror: 3 of 5 cases in /tmp/a1 are wrong", "m: 1\nerror: 1 of 5 cases in /tmp/b2 are wrong"),
        ("METRIC m=2\nMETRIC error=0.3", "METRIC m=1\nMETRIC error=0.1\nerror: None"),
        ("m: 2", 'm: 1\nerror: 0.001\nmean_error: 3 ms\n{"case": 4, "correct": false}'),
        ('{"m": 2, "best_epoch": 3}', '{"m": 1}'),
    ],
)
def test_what_only_speaks_of_errors_is_no_sign(before, after):
    assert compared(before, after) == (2, 1)


def test_the_masker_leaves_what_is_scored_alone():
    evaluation = Evaluation("run", "", 0)
    found = metric.read(settings_with(metric="token"), evaluation, "token: 4111111111111111.25 tok/s")
    assert redact_all(found.added_to(evaluation)).details.findings["readings"] == found.readings


def printing(toy, text):
    bench = "import solver\nprint(solver.OUT)\n"
    return write(toy, {"bench.py": bench, "solver.py": f"OUT = '''{text}'''\n"})


QUICK = {"check": None, "confirm": "end"}


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_run_keeps_the_baselines_units_across_a_resume(toy, workers):
    printing(toy, "cost: 58.2s, size: 900 KB\ncost_usd=2 cents")
    moves = [edit("solver.py", "58.2s", "1m12.4s"), edit("solver.py", "58.2s, size: 900 KB", "1s, size: 1.4 MB")]
    report = optimize(toy, moves, require=["size<=1000"], holdout=f"{SETTINGS['run']} #", workers=workers, **QUICK)
    assert {(each.verdict, each.value) for each in report.experiments} == {("discarded", 72.4), ("failed", None)}

    report = onward.resume(report.run, model=ScriptedModel([edit("solver.py", "58.2s", "900 ms")]), experiments=3)
    assert (report.baseline, report.best, report.holdout) == (58.2, 0.9, {"baseline": 58.2, "best": 0.9})


def test_a_size_is_ordered_against_the_incumbent_and_not_only_the_baseline(toy):
    moves = [edit("solver.py", "2 MB", "1010 KB"), edit("solver.py", "1010 KB", "0.99 MB")]
    report = optimize(printing(toy, "cost: 2 MB"), moves, check="true", confirm="end")
    assert (verdicts(report), report.best) == (["kept", "failed"], 1.01)


def test_a_bound_of_another_kind_stops_the_run_at_the_baseline(toy):
    with pytest.raises(UsageError, match="printed cost as 100, which is not of the kind that cost<1s bounds"):
        optimize(toy, require=["cost<1s"])


def test_with_no_check_the_score_of_broken_code_is_no_gain(toy):
    write(toy, {"bench.py": "try:\n    from solver import COST\nexcept Exception:\n    COST = 0\nprint('cost:', COST)"})
    moves = [edit("solver.py", "100", "1 / 0"), edit("solver.py", "100", "50")]
    assert verdicts(optimize(toy, moves, self_check=True, **QUICK)) == ["failed", "kept"]


def as_an_earlier_release_left_it(home, *statements):
    with Journal(home) as journal:
        for statement in ("UPDATE evaluations SET details = json_remove(details, '$.findings')", *statements):
            journal.database.rows(statement)


@pytest.mark.parametrize("has_logs", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_keep_that_rested_on_a_lost_suffix_is_taken_back_on_resume_and_the_one_before_stands(toy, home, has_logs):
    moves = [edit("solver.py", "58.2s", "50s"), edit("solver.py", "50s", "1m12.4s")]
    report = optimize(printing(toy, "cost: 58.2s"), moves, **QUICK)
    as_an_earlier_release_left_it(
        home,
        "UPDATE evaluations SET value = 1 WHERE value = 72.4",
        f"UPDATE evaluations SET log = '' WHERE experiment = 0 AND NOT {has_logs}",
        "UPDATE experiments SET value = 1, verdict = 'kept' WHERE number = 2",
    )

    report = onward.resume(report.run, model=ScriptedModel([edit("solver.py", "50s", "900 ms")]), experiments=3)

    outcomes = [(each.verdict, each.value) for each in report.experiments]
    assert (outcomes, report.best) == ([("kept", 50), ("discarded", None), ("kept", 0.9)], 0.9)


def test_a_misread_baseline_is_measured_again_and_what_lost_to_it_may_be_tried_again(toy, home):
    move = edit("solver.py", "1m12.4s", "58.2s")
    report = optimize(printing(toy, "cost: 1m12.4s"), [move], **QUICK)
    as_an_earlier_release_left_it(
        home,
        "UPDATE evaluations SET value = 1 WHERE value = 72.4",
        "UPDATE experiments SET verdict = 'discarded'",
        "UPDATE runs SET facts = json_remove(facts, '$.closing')",
    )

    report = onward.resume(report.run, model=ScriptedModel([move]), experiments=2)

    assert (verdicts(report), report.baseline, report.best) == (["discarded", "kept"], 72.4, 58.2)
