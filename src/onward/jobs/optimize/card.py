"""The card: a digest of the run whose size does not depend on the run's length."""

from itertools import islice
from statistics import median

from onward.formats.figures import figure
from onward.formats.templates import render
from onward.formats.text import clip, one_line
from onward.jobs.optimize.experiment import Lab
from onward.journal.records import Experiment
from onward.memory.tokens import text_tokens

_LATEST, _KEPT, _DEAD_ENDS, _HOT = 5, 3, 10, 6
_NOTES_CHARS, _PATCH_CHARS, _LOG_CHARS, _FAILURE_CHARS = 800, 700, 400, 1600


def card(lab: Lab, tokens: int) -> str:
    for scale in (1, 0.6, 0.3, 0.1):
        if text_tokens(text := _card(lab, scale)) <= tokens:
            break
    return text


def line(experiment: Experiment, width: int = 100) -> str:
    value = "" if experiment.value is None else f" at {figure(experiment.value)}"
    hypothesis, reason = one_line(experiment.hypothesis, width), one_line(experiment.reason, width)
    return f"{experiment.number}. {experiment.verdict}{value}: {hypothesis} ({reason})"


def result(lab: Lab, experiment: Experiment, scale: float = 1, *, hypothesis: bool = False) -> str:
    """The verdict with the useful part of the log: its end, and more of it after a failure."""
    failed = experiment.verdict == "failed"
    log = "" if experiment.verdict == "refused" else lab.measurer.ledger.log(experiment)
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


def _card(lab: Lab, scale: float) -> str:
    state, settings = lab.state, lab.plan.settings
    latest = state.experiments[-max(round(_LATEST * scale), 1) :]
    older = len(state.experiments) - len(latest)
    earlier = (state.experiments[position] for position in reversed(range(older)))
    dead_ends = list(
        islice((each for each in earlier if each.verdict in ("discarded", "failed")), int(_DEAD_ENDS * scale))
    )
    kept = [each for each in state.kept[-_KEPT - _LATEST :] if each.number <= older][-_KEPT:] if scale > 0.5 else []
    return render(
        __package__,
        "card",
        metric=settings.metric,
        baseline=figure(median(lab.plan.baseline.values)),
        best=figure(state.best),
        noise=f" (noise ± {figure(state.evidence.noise, 2)})" if state.evidence.noise else "",
        number=len(state.experiments) + 1,
        most=lab.plan.most_experiments,
        tally=", ".join(f"{count} {verdict}" for verdict, count in sorted(state.verdicts.items())),
        hot=", ".join(f"{each.path}:{each.symbol} {each.share:.0%}" for each in state.hot[: max(int(_HOT * scale), 1)]),
        notes=clip(state.notes, max(int(_NOTES_CHARS * scale), 200), head=1),
        lists=[
            ("Kept earlier", [f"{each.number}. {one_line(each.hypothesis, 80)}" for each in kept]),
            (
                "Earlier dead ends (`history` has all)",
                [f"{each.number}. {each.verdict}: {one_line(each.hypothesis, 80)}" for each in reversed(dead_ends)],
            ),
            ("Latest", [line(each) for each in latest]),
        ],
        last=result(lab, latest[-1], scale) if latest else "",
    )
