"""The card: a digest of the run whose size does not depend on the run's length."""

import heapq
import re
from collections.abc import Sequence
from itertools import islice
from statistics import median

from onward.config.params import in_words
from onward.formats.figures import figure
from onward.formats.templates import render
from onward.formats.text import clip, one_line
from onward.journal.ledger import Ledger
from onward.journal.records import Experiment, Profile
from onward.study.outlook import SMALL_GAIN, outlook, share_gained
from onward.study.plan import Plan
from onward.study.profile.text import for_card, percent
from onward.study.state import StudyState

_LATEST, _KEPT, _DEAD_ENDS, _UNDER_WAY, _TRIALS = 5, 3, 10, 8, 5
_NOTES_CHARS, _PATCH_CHARS, _LOG_CHARS, _FAILURE_CHARS = 800, 700, 400, 1600
_POOLED = 6
_WIDTH = 100


def line(experiment: Experiment, width: int = _WIDTH) -> str:
    value = "" if experiment.value is None else f" at {figure(experiment.value)}"
    hypothesis, reason = one_line(experiment.hypothesis, width), one_line(experiment.reason, width)
    return f"{experiment.number}. {experiment.verdict}{value}: {hypothesis} ({reason})"


def result(ledger: Ledger, experiment: Experiment, scale: float = 1, *, hypothesis: bool = False) -> str:
    """The verdict with the useful part of the log: its end, and more of it after a failure."""
    failed = experiment.verdict == "failed"
    log = "" if experiment.verdict == "refused" else ledger.log(experiment)
    return render(
        __package__,
        "result",
        experiment=experiment,
        value=figure(experiment.value),
        reason=clip(experiment.reason, max(int(_FAILURE_CHARS * scale), 200)),
        hypothesis=experiment.hypothesis if hypothesis else "",
        patch=clip(experiment.patch, int(_PATCH_CHARS * scale)) if (failed or hypothesis) and scale >= 1 else "",
        log=clip(log, int((_FAILURE_CHARS if failed else _LOG_CHARS) * scale), head=0.15),
    )


def card(plan: Plan, state: StudyState, ledger: Ledger, scale: float = 1, profiles: Sequence[Profile] = ()) -> str:
    """A smaller `scale` shortens every part, and a larger one lengthens it."""
    settings, width = plan.settings, int(_WIDTH * max(scale, 1))
    latest = state.ideas[-max(round(_LATEST * scale), 1) :]
    earlier = islice(reversed(state.ideas), len(latest), None)
    dead_ends = list(
        islice((each for each in earlier if each.verdict in ("discarded", "failed")), int(_DEAD_ENDS * scale))
    )
    older = (each for each in reversed(state.kept) if each.targets and each.number < latest[0].number)
    kept = list(islice(older, _KEPT if scale > 0.5 else 0))[::-1]
    pooled = (each for each in state.pooled.values() if each.targets and each.number < latest[0].number)
    hopes = heapq.nlargest(int(_POOLED * scale), pooled, key=share_gained)
    is_profiled = plan.cost and plan.cost.resource != "size"  # Else the metric is not what a profile shows.
    under_way = [each for each in state.under_way if each.source != "sampler"][-max(int(_UNDER_WAY * scale), 1) :]
    return render(
        __package__,
        "card",
        metric=settings.metric,
        baseline=figure(median(plan.baseline.values)),
        best=figure(state.best),
        noise=f" (noise ± {figure(state.evidence.in_units(state.evidence.noise), 2)} in a pair)"
        if state.evidence.noise
        else "",
        number=state.proposed + 1,
        branch=state.branch,
        branch_value=figure(state.branch.value if state.branch else None),
        most=plan.most_experiments and plan.most_experiments + state.proposed - state.counted,
        tally=", ".join(f"{count} {verdict}" for verdict, count in sorted(state.verdicts.items())),
        profile=for_card(profiles, scale),
        outlook=outlook(profiles, state.ideas) if scale >= 1 and is_profiled and not state.branch else None,
        small=f"{SMALL_GAIN:.0%}",
        percent=percent,
        notes=clip(state.notes, max(int(_NOTES_CHARS * scale), 200), head=1),
        lists=[
            *(_tuning(state, scale) if settings.param else ()),
            ("Kept earlier", [_brief(each, width) for each in kept]),
            (
                "Earlier dead ends" + " (`history` has all)" * settings.has_model,
                [_brief(each, width) for each in reversed(dead_ends)],
            ),
            (
                "Earlier and inconclusive, to be measured further and tried together",
                [_hope(each, width) for each in hopes],
            ),
            ("Latest", [line(each, width) for each in latest]),
            ("Being evaluated", [one_line(each.hypothesis, 80) for each in under_way]),
        ],
        last=result(ledger, latest[-1], scale)
        if latest and _has_more_than_its_line(ledger, settings.metric, latest[-1], width)
        else "",
    )


def _brief(experiment: Experiment, width: int) -> str:
    """Its list says whether it was kept. One that failed may still be a good idea."""
    failed = "failed: " * (experiment.verdict == "failed")
    return f"{experiment.number}. {failed}{one_line(experiment.hypothesis, width - 20)}"


def _hope(experiment: Experiment, width: int) -> str:
    return f"{experiment.number}. {one_line(experiment.hypothesis, width - 20)}: {one_line(experiment.reason, width)}"


def _has_more_than_its_line(ledger: Ledger, metric: str, experiment: Experiment, width: int) -> bool:
    """Most logs hold only the line with the metric, and a checksum."""
    if len(experiment.reason) > width or experiment.verdict == "refused":
        return len(experiment.reason) > width
    if experiment.value is None or experiment.verdict == "failed":
        return True
    usual = rf"(METRIC )?{re.escape(metric)}[=:] *\S+( \S+)?(\nchecksum\W+\w+)?"
    return not re.fullmatch(usual, ledger.log(experiment).strip())


def _tuning(state: StudyState, scale: float) -> list[tuple[str, list[str]]]:
    trials = state.trials
    worked = (each for each in trials.all if each.score is not None and each.number)
    best = heapq.nlargest(int(_TRIALS * scale), worked, key=lambda each: each.score or 0)
    table = [
        f"{each.number}. {figure(state.experiments[each.number - 1].value)}: {', '.join(map(str, each.point.values()))}"
        for each in best
    ]
    return [
        ("Parameters now", [in_words(trials.point)]),
        ("Narrowed ranges", [in_words(trials.narrowed)] if trials.narrowed else []),
        (f"The best of {len(trials.all) - 1} trials, with their values in that order", table),
        ("Ruled out, as all failed", [str(each) for each in trials.regions[: max(int(_TRIALS * scale), 1)]]),
    ]
