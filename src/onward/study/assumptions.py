"""What Onward takes for granted when the user leaves out the metric, its direction or the files to edit."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onward.config import project_file
from onward.config.layers import Layer
from onward.config.optimize import MEASURED, UNCHOSEN_METRIC, UNWRITTEN, OptimizeSettings
from onward.config.project_file import Consent
from onward.config.settings import NO_MODEL, USER
from onward.progress import Muted, Progress
from onward.study.foreign import recognise

OWN_SOURCE = ("(the project's own source)",)
"""Stands for --edit until there is a snapshot to find that source in."""


def load_settings(
    root: Path, given: Mapping[str, Any], consent: Consent, progress: Progress, *, compares_output: bool
) -> OptimizeSettings:
    """Tells the user what it has assumed about the metric."""
    assumed: dict[str, Any] = {}

    def implied(stated: Mapping[str, Any]) -> Layer | None:
        if "run" not in stated and (layer := recognise.implied(root, progress)):
            return layer
        if compares_output and _has_only_a_goal(stated):
            return Layer(_before_the_harness(stated), "Onward's defaults")
        # Another tool's project has a score and a fixed evaluator, so it is no plain job, whatever the command.
        if (values := assumed_for(stated)) and not recognise.implied(root, Muted()):
            assumed.update(values)
        return Layer(assumed, "Onward's defaults")

    chosen = project_file.load(OptimizeSettings, "optimize", root, given, consent, implied)
    if "metric" in assumed:
        same = ", and its output must stay the same" * (compares_output and not chosen.allow_different_results)
        progress.note(f"With no --metric, the command's time (wall_seconds) is to be low{same}.")
    elif "direction" in assumed:
        progress.note(f"With no --minimize or --maximize, {chosen.metric} is to be low.")
    return chosen


def _has_only_a_goal(stated: Mapping[str, Any]) -> bool:
    """And someone who can write the rest."""
    means_a_command = any(map(stated.get, ("run", "metric_regex", "metric_file", "param")))
    return (
        bool(str(stated.get("goal", "")).strip())
        and not means_a_command
        and stated.get("model") not in (NO_MODEL, USER)
    )


def _before_the_harness(stated: Mapping[str, Any]) -> dict[str, Any]:
    values = assumed_for(stated) | {"run": UNWRITTEN}
    return values | {"metric": UNCHOSEN_METRIC} if "metric" in values else values


def assumed_for(stated: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that follow from the `stated` ones beyond doubt."""
    # Parameters may change the output, so the least time would go to whichever values do the least.
    means_another = any(map(stated.get, ("metric_regex", "metric_file", "param")))
    assumed: dict[str, Any] = {}
    if not means_another and stated.get("direction") != "maximize":
        assumed["metric"] = "wall_seconds"
    if stated.get("metric", assumed.get("metric")) in MEASURED:
        assumed["direction"] = "minimize"
    if not stated.get("param"):
        assumed["edit"] = OWN_SOURCE
    return {key: value for key, value in assumed.items() if key not in stated}
