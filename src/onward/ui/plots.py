"""What the charts show: the metric, the size of prompts, and training."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby, pairwise

from onward.formats.figures import figure
from onward.formats.text import one_line
from onward.journal.calls import Size
from onward.journal.curves import Point
from onward.journal.records import Experiment
from onward.study.report import Report
from onward.training.report import Training, in_words
from onward.ui.charts import XY, Chart

_CHARS_A_TOKEN = 4
"""More than code and logs have, so the estimate of a full history errs low."""
_MOST_LABELS = 40
_KINDS = {"kept": "kept", "inconclusive": "inconclusive", "discarded": "discarded", "failed": "failed or refused"}


def metric(report: Report) -> Chart | None:
    """Estimates only. A raw reading shows the load of its moment, and is about twice as large in a duet."""
    if report.baseline is None or not report.experiments:
        return None
    kept = [each for each in report.experiments if each.verdict == "kept" and each.value is not None]
    levels = [
        (0, _first_level(report.experiments, report.baseline)),
        *((each.number, each.value or 0) for each in kept),
    ]
    steps = pairwise([*levels, (len(report.experiments), 0)])
    best = [(number, level) for (start, level), (end, _) in steps for number in (start, end)]
    intervals = {each.number: _interval(each, report.direction) for each in report.experiments}

    hopeful = (each for each in report.experiments if each.verdict in ("kept", "inconclusive"))
    heights = [value for _, value in levels] + _usual(report.experiments, levels)
    heights += [value for each in hopeful for value in intervals[each.number] or ()]
    chart = Chart.around(
        f"{report.metric} over the experiments", "experiment", (0, len(report.experiments)), heights, 340, True
    )
    kinds = {_kind(each) for each in report.experiments}
    chart.legend = {kind: text for kind, text in _KINDS.items() if kind in kinds} | {"best": "best so far"}
    if any(intervals.values()):
        chart.legend["interval"] = "95% interval"
    chart.line("best", best)
    for each in sorted(report.experiments, key=lambda each: each.verdict == "kept"):
        value = None if (kind := _kind(each)) == "failed" else each.value
        chart.dot(kind, each.number, value, partial(_tip, each), each.number, intervals[each.number])
    if any("beyond" in each.kind for each in chart.dots.values()):
        chart.legend["beyond"] = "off the scale"
    gains = [abs(chart.y(after) - chart.y(before)) for (_, before), (_, after) in pairwise(levels)]
    for _, each in sorted(zip(gains, kept, strict=True), key=lambda pair: -pair[0])[:_MOST_LABELS]:
        label = partial(chart.label, each.number, each.value or 0, upward=report.direction == "maximize")
        _ = label(f"{each.number}. {one_line(each.hypothesis, 36)}") or label(str(each.number))
    return chart


def full_history(sizes: Sequence[Size]) -> list[int]:
    """For each step, the first prompt with every earlier reply and result. It is never below the real prompt."""
    growth = (each.output_tokens + each.result_chars // _CHARS_A_TOKEN for each in sizes[:-1])
    estimates = accumulate(growth, initial=sizes[0].input_tokens) if sizes else ()
    return [max(estimate, each.input_tokens) for estimate, each in zip(estimates, sizes, strict=True)]


def prompts(sizes: Sequence[Size], full: Sequence[int], unit: str) -> Chart | None:
    if len(sizes) < 2:
        return None
    own = [each.input_tokens for each in sizes]
    heights = [*own, *full] if full and full[-1] > 20 * min(own) > 0 else [0, *own, *full]
    chart = Chart.around(f"Tokens in the prompt of each {unit}", unit, (1, sizes[-1].step), heights, 260, bool(full))
    chart.legend = {"best": "prompt"} | ({"rival": "with the full history, estimated"} if full else {})
    if full:
        chart.line("rival", zip((each.step for each in sizes), full, strict=True))
    chart.line("best", ((each.step, each.input_tokens) for each in sizes))
    for each in sizes[:: len(sizes) // 100 + 1]:
        tip = partial("{} {}: {:,} tokens".format, unit.capitalize(), each.step, each.input_tokens)
        chart.dot("quiet", each.step, each.input_tokens, tip, each.step)
    return chart


def curves(training: Training) -> Iterator[Chart]:
    """One for each phase, since a warm start has a loss where GRPO has a reward."""
    for phase, group in groupby((each for each in training.curve if each.figures), lambda each: each.phase):
        points = list(group)
        name, span = next(iter(points[0].means)), (points[0].step - 1, points[-1].step)
        held_out = [each for each in training.evaluations if span[0] <= each.step <= span[1] and name in each.means]
        steps = [(each.step, each.means[name]) for each in points]
        heights = [value for _, value in steps] + [each.means[name] for each in held_out]
        chart = Chart.around(f"{phase[0].upper()}{phase[1:]}: {name}", "step", span, heights, 240)
        chart.legend = {"best": "in training"} | ({"kept": "held out"} if held_out else {})
        chart.line("best", steps)
        for each in (*points, *held_out):
            chart.dot("kept" if each.held_out else "quiet", each.step, each.means[name], partial(_figures, each))
        yield chart


def _first_level(experiments: Sequence[Experiment], baseline: float) -> float:
    """The original's value on the experiments' scale. The report's `baseline` may be from the final measurement."""
    first = next((each for each in experiments if each.estimate or each.verdict == "kept"), None)
    return first.estimate.against if first and first.estimate else baseline


def _interval(each: Experiment, direction: str) -> XY | None:
    """Of its value."""
    estimate, sign = each.estimate, 1 if direction == "maximize" else -1
    if estimate is None or estimate.low == estimate.high or _kind(each) == "failed":
        return None
    return estimate.against + sign * estimate.low, estimate.against + sign * estimate.high


def _usual(experiments: Sequence[Experiment], levels: Sequence[XY]) -> list[float]:
    """The discarded values, without those so far out that they would flatten the rest."""
    values = sorted(each.value for each in experiments if each.value is not None and each.verdict == "discarded")
    middle = [value for _, value in levels] + values[len(values) // 4 : len(values) * 3 // 4]
    low, high = min(middle), max(middle)
    return [each for each in values if low == high or low - (high - low) <= each <= high + (high - low)]


def _kind(each: Experiment) -> str:
    return "failed" if each.verdict == "refused" else each.verdict


def _tip(each: Experiment) -> str:
    value = "" if each.value is None else f" at {figure(each.value)}"
    gain = f" (gain {each.estimate})" if each.estimate else ""
    return f"{each.number}. {each.verdict}{value}{gain}: {one_line(each.hypothesis, 100)}"


def _figures(point: Point) -> str:
    return f"Step {point.step}{', held out' * point.held_out}: {in_words(point.means)}"
