"""Hands a stopped run back to its job."""

from typing import Any

from onward.errors import UsageError
from onward.jobs.optimize import run as optimize
from onward.jobs.optimize.report import Report
from onward.jobs.project_file import Consent, as_consent
from onward.jobs.research import run as research
from onward.jobs.research.findings import Findings
from onward.journal.runs import Journal
from onward.models.providers import ModelLike, separate
from onward.progress import Progress


def resume(
    run: str,
    *,
    model: "ModelLike | None" = None,
    trust: bool | Consent = False,
    progress: Progress | None = None,
    **settings: Any,
) -> Report | Findings:
    """Go on with a run from where it stopped. `settings` may change its limits, its models and its sandbox."""
    changes, given = separate(settings | {"model": model})
    with Journal() as journal:
        found = journal.find(run)
        if found.job == "librarian":
            raise UsageError(f"Run {found.id} was a librarian's, which cannot be resumed. Ask again.")
        if found.job not in ("optimize", "research"):
            raise UsageError(f"Run {found.id} belongs to an Agent. Continue it in Python, with `Agent.resume`.")
        go_on = optimize.resume if found.job == "optimize" else research.resume
        return go_on(journal, found, changes, given, as_consent(trust), progress or Progress())
