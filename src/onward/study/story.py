"""The sentences that stand behind a study's headline, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping, Sequence

from onward.formats.figures import count, figure
from onward.formats.text import one_line
from onward.study.facts import Checks, Gain, Holdout, Move


def improvement(baseline: float, best: float, direction: str) -> str:
    if baseline <= 0 or best < 0:
        return ""
    word = "better" if (best > baseline) == (direction == "maximize") else "worse"
    ratio = max(baseline, best) / min(baseline, best) if best else 0
    return f"{ratio:.1f}× {word}" if ratio >= 1.5 else f"{abs(best - baseline) / baseline:.1%} {word}"


def of_gain(gain: Gain, percent: Mapping[str, float] | None, checks: Checks | None) -> str:
    if gain["high"] < 0:
        return "Measured again on a fresh copy. It works, where the original gives 0 for an error."
    low, high = (_percent(percent[end]) if percent else figure(gain[end], 3) for end in ("low", "high"))
    size = f"a gain of {_percent(percent['percent'])}" if percent else "a gain"
    if checks and checks.printed_best is not None:
        return (
            f"That is {size} on a first call with a new input, by Onward's own clock. The benchmark prints "
            f"{figure(checks.printed_best)}, which overstates it, as a cache also answers its repeats."
        )
    if gain["confidence"] == 1:
        return f"Measured again on a fresh copy: {size}, with no noise."
    pairs = f", in {count(checks.pairs, 'pair')}" if checks else ""
    mean = " These are means, as some of its runs are far worse than the rest." if checks and checks.of_mean else ""
    interval = f"{100 * gain['confidence']:.4g}% interval: {low} to {high}"
    if checks and checks.decided_by:
        duets = f", in {count(checks.duets, 'duet')} (both halves on one core)"
        pairs = duets if checks.duets else f"{pairs} with the flaky cases damped"
    return f"Measured again on a fresh copy{pairs}: {size} ({interval}).{mean}"


def of_ordinary_pairs(checks: Checks, gain: Mapping[str, float]) -> str:
    """What they gave, beside the figure that has decided in their place."""
    how = "run in turn, as you would run them," if checks.duets else "taken as they are"
    found = f"a gain of {gain['percent']:.1f}% ({gain['low']:.1f}% to {gain['high']:.1f}%)"
    headline = "The original's value is theirs, and the new one follows from the gain above."
    return f"{count(checks.pairs, 'pair')} {how} were too noisy to decide: {found}. {headline}"


def of_checks(checks: Checks) -> Iterator[str]:
    tests = f" ({count(checks.tests_passed, 'test')} passed)" if checks.tests_passed else ""
    same = [
        checks.output_lines and f"{count(checks.output_lines, 'line')} of output",
        checks.output_files and count(checks.output_files, "written file"),
        checks.calls and f"{count(checks.calls, 'recorded call')} and {count(checks.neighbours, 'nearby input')}",
    ]
    passed = [
        checks.check and f"--check{tests}",
        any(same) and f"the original's results, in {', '.join(each for each in same if each)}",
        checks.own_clock and "Onward's own clock",
        checks.first_call == "single round" and "a single round of the benchmark, in a fresh process",
        checks.runs and f"{count(checks.runs, 'run')}, for rare bad ones",
    ]
    if any(passed):
        yield f"Checked by: {'; '.join(each for each in passed if each)}."
    if checks.first_call == "unchecked":
        yield "The gain was not checked on a first call, so it may include a cache of the benchmark's repeats."
    if checks.different_results_allowed:
        yield "Its results were not compared with the original's, as --allow-different-results was given."
    if checks.not_compared:
        yield f"Not compared: {one_line(of_skipped(checks.not_compared), 400)}."


def of_skipped(skipped: Sequence[str]) -> str:
    """Each is a reason, after a function's name if it is about one. Functions with one reason are told together."""
    names: dict[str, list[str]] = {}
    for each in skipped:
        name, colon, reason = each.partition(": ")
        is_named = colon and " " not in name
        names.setdefault(reason if is_named else each, []).extend([name] if is_named else [])

    def told(reason: str, some: Sequence[str]) -> str:
        more = f" and {len(some) - 2} more" * (len(some) > 2)
        return f"{', '.join(some[:2])}{more}: {reason}" if some else reason

    return "; ".join(told(*each) for each in names.items())


def of_holdout(holdout: Holdout, checks: Checks | None, direction: str) -> str:
    before, after = holdout["baseline"], holdout["best"]
    if before is None or after is None:
        return "The holdout passes."
    is_better = (
        checks.holdout == "better" if checks else after != before and (after > before) == (direction == "maximize")
    )
    values = f"Holdout: {figure(before)} → {figure(after)}"
    if is_better and checks and checks.printed_best is not None:
        return f"{values}, which the same cache may overstate."
    if is_better:
        ratio = improvement(before, after, direction)
        return f"{values}{ratio and f' ({ratio})'}."
    found = "No gain can be told from its noise" if checks and checks.holdout == "inconclusive" else "That is no gain"
    return f"{values}. {found}, so the patch may be fitted to the benchmark."


def of_worth(gain: float, level: float | None, direction: str) -> str:
    """`level` is the metric with the whole patch. The share is of the metric without the change."""
    without = None if level is None else level + (gain if direction == "minimize" else -gain)
    if level is None or not without or without * level < 0:
        return f"worth {figure(gain, 3)} in the metric's units"
    return f"worth {'-' * (gain < 0)}{_percent(100 * abs(gain / without))}"


def of_moves(moves: Sequence[Move]) -> str:
    told = (f"{each.what} {figure(each.baseline, 3)} → {figure(each.best, 3)} {each.unit}".rstrip() for each in moves)
    return f"Also moved: {'; '.join(told)}."


def _percent(value: float) -> str:
    """A gain that is small, or nearly all, keeps the digits that say so."""
    return f"{value:.1f}%" if 0.1 <= value < 99.9 or value >= 100 else f"{value:.{2 if value < 1 else 5}g}%"
