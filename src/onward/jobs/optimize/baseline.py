"""Measures the untouched project, and explains what to correct if its commands do not work."""

import os
import re
from dataclasses import replace
from pathlib import Path

from onward.agent.session import Session
from onward.errors import BudgetReached, UsageError
from onward.formats.text import one_line
from onward.jobs.optimize.measure import Measurer
from onward.jobs.optimize.plan import BASELINE_REPEATS, COSTLY_BASELINE_REPEATS, Baseline, Plan, is_costly, is_warm_up
from onward.jobs.optimize.settings import OptimizeSettings
from onward.journal.records import Evaluation
from onward.workspace.sandbox.rooms import Sandbox

_LOG_LINES = 6
_NO_NETWORK = re.compile(
    r"network is unreachable|name resolution|name or service not known|could not resolve|connection refused"
    r"|ENOTFOUND|EAI_AGAIN|ECONNREFUSED|dns error|failed to connect|couldn't connect",
    re.I,
)
_NOT_THERE = re.compile(r"no such file|not found|cannot find|does not exist|ENOENT|permission denied", re.I)


def measure_baseline(sandbox: Sandbox, settings: OptimizeSettings, session: Session, measurer: Measurer) -> Plan:
    original = sandbox.project.original

    def required(label: str, evaluation: Evaluation) -> Evaluation:
        if evaluation.failure is None:
            return evaluation
        measurer.ledger.set_aside(label)  # So that `resume --network`, say, tries again.
        raise UsageError(_explain(evaluation, settings, sandbox))

    def run(repeat: int) -> Evaluation:
        if repeat and not measurer.ledger.evaluation(f"baseline/{repeat}"):
            if runs[-1].seconds > session.budget.seconds_left:
                raise BudgetReached("--max-time is too short even for the baseline")
            if runs[-1].cost_usd > max(session.budget.dollars_left, 0):
                raise BudgetReached("--max-cost is too small even for the baseline")
        session.progress.doing(f"Measuring the baseline ({repeat + 1})")
        return required(f"baseline/{repeat}", measurer.once(f"baseline/{repeat}", 0, original))

    runs: list[Evaluation] = []
    runs.append(run(0))
    measurer.worker.unit = runs[0].details["unit"]
    check = holdout = None
    if settings.check:
        session.progress.doing("Checking the baseline")
        check = required("baseline/check", measurer.check("baseline/check", 0, original))
    if settings.holdout:
        session.progress.doing("Running the holdout on the baseline")
        holdout = required(
            "baseline/holdout", holdout_result(measurer.once("baseline/holdout", 0, original, "holdout"))
        )

    runs.append(run(1))
    provisional = session.run.facts.get("provisional")
    if provisional is None:
        provisional = is_costly(settings, min(runs, key=lambda each: each.seconds), session.budget.max_cost)
        session.journal.add_facts(session.run.id, provisional=provisional)
    while len(runs) < (COSTLY_BASELINE_REPEATS if provisional else BASELINE_REPEATS):
        runs.append(run(len(runs)))
    warm_up = None
    if is_warm_up(runs, settings.sign):
        runs.append(run(len(runs)))
        warm_up = runs.pop(0)
    return Plan(
        settings, Baseline(runs, check, holdout, warm_up), provisional, session.models.main.info.price is not None
    )


def holdout_result(evaluation: Evaluation) -> Evaluation:
    """A holdout need not print the metric. It is then a test that passes or fails."""
    return replace(evaluation, failure=None) if evaluation.details.get("metric_missing") else evaluation


def _explain(evaluation: Evaluation, settings: OptimizeSettings, sandbox: Sandbox) -> str:
    problem = f"On the unchanged project, {evaluation.failure}."
    if evaluation.details.get("metric_missing"):
        named = settings.metric_file or settings.metric_regex or f"never printed {settings.metric}" not in problem
        remedy = (
            "Correct the one or the other."
            if named
            else f"Correct --metric, or print `METRIC {settings.metric}=VALUE`."
        )
        return f"{problem} {remedy}"
    if "outside its copy" in problem:
        return f"{problem} Unless that was you, your file was written to: move it away, or pass --writable for it."
    if "conflicting values" in problem:
        pattern = settings.metric_regex or rf"{re.escape(settings.metric)}\W+?([-\d][\d.e-]*)"
        last = rf"--metric-regex '(?s)\A.*{pattern}'"
        return f"{problem} Print the final one as `METRIC name=VALUE`, or take the last with {last}."
    if evaluation.details.get("status") == 0 and "(--max-" not in problem:
        return f"{problem} Correct what it prints."
    remedy = _sandbox_remedy(evaluation.log, settings, sandbox) or "Make it work in the project's folder first."
    tail = [f"  | {one_line(line, 200)}" for line in evaluation.log.split("\n")[-_LOG_LINES:] if line.strip()]
    return "\n".join([f"{problem} {remedy}", *tail])


def _sandbox_remedy(log: str, settings: OptimizeSettings, sandbox: Sandbox) -> str | None:
    """The flag that would let the command through, if its log points at the sandbox."""
    root = sandbox.project.root
    lines = log.split("\n")[::-1]
    if sandbox.bubblewrap:
        if not settings.network and _NO_NETWORK.search(log):
            return "The sandbox has no network; pass --network if the command needs it."
        if line := next((line for line in lines if "read-only file system" in line.lower()), None):
            folder = next(
                (p for path in _paths(line)[-1:] for p in (path, *path.parents) if os.path.isdir(p)), "FOLDER"
            )
            return f"The sandbox allows no lasting writes; pass --writable {folder} if the command needs them."
        for path in (path for line in lines if _NOT_THERE.search(line) for path in _paths(line)):
            if os.path.exists(path) and not sandbox.shows(path):
                return f"The sandbox hides {path}; pass --readable {path} if the command needs it."
    elif "not a git repository" in log:
        return "Without bubblewrap, commands run in a copy that has no .git; make this one do without it."
    words = re.findall(r"\b[A-Z][A-Z0-9_]{2,}\b", "\n".join(lines))
    if name := next((word for word in words if word in os.environ and word not in sandbox.env), None):
        return f"Commands do not get your variable {name}; pass --env {name} if this one needs it."
    if (root / ".env").is_file() and ".env" not in settings.readable:
        return "The sandbox hides .env; pass --readable .env if the command needs it."
    return None


def _paths(line: str) -> list[Path]:
    found = re.findall(r"""['"](/[^'"]+)['"]|(?<![\w.])(/[^\s:'"]+)""", line)
    return [Path(quoted or bare) for quoted, bare in found]
