"""The pages of runs, experiments and prompts, and the report that stands alone."""

import json
from collections import Counter
from typing import Any

from onward.config.registry import JOBS
from onward.errors import UsageError
from onward.journal.calls import Calls
from onward.journal.ledger import Ledger
from onward.journal.records import Run
from onward.journal.runs import Journal
from onward.journal.transcript import Transcript
from onward.models.small import as_text
from onward.runs.results import Plain, RunSummary, result_of
from onward.study.patch import Patched
from onward.study.report import Report
from onward.study.shown_patch import shown_patch
from onward.ui import flows, plots
from onward.ui.pages import Page, PageRequest, Sheet, has_template

_MOST_PARTS, _MOST_IN_FULL = 50, 300


def all_runs(visit: PageRequest) -> Page:
    sheet = visit.sheet(visit.journal.runs(), 50)
    return Page("runs", sheet=sheet, lines=[RunSummary.of(visit.journal, each) for each in sheet.rows])


def one_run(visit: PageRequest, alone: bool = False) -> Page:
    """A job that has no template of its name shows what the terminal would."""
    journal = visit.journal
    run = journal.find(visit.given["run"])
    calls, transcript = Calls(journal.database, run.id), Transcript(journal.database, run.id)
    sizes, unit = calls.sizes(), "step" if calls.has_steps else "call"
    full, parts = plots.full_history(sizes) if calls.has_steps else [], journal.parts(run.id)
    result = result_of(journal, run)
    return Page(
        "jobs/default" if isinstance(result, Plain) or not has_template(f"jobs/{run.job}") else f"jobs/{run.job}",
        run=run,
        report=result,
        resumes=run.job in JOBS and not run.parent_id,
        sheet_of=lambda rows: Sheet(rows, 1, 1) if alone else visit.sheet(rows, 50),
        flow_of=flows.drawn_of,
        curves_of=plots.curves,
        line=RunSummary.of(journal, run, result),
        calls=calls,
        unit=unit,
        prompts=plots.prompts(sizes, full, unit),
        sent=result.usage.input_tokens,
        full=sum(full),
        roles=result.roles,
        told=transcript.instructions(),
        children=[RunSummary.of(journal, each) for each in parts[:_MOST_PARTS]],
        all_children=len(parts),
        **(_experiments(visit, run, result, alone) if isinstance(result, Patched) else {}),
    )


def standalone(journal: Journal, run: Run) -> str:
    """It has no prompts, which may hold any of the project's files."""
    return one_run(PageRequest(journal, {"run": run.id}), alone=True).html(None)


def experiment(visit: PageRequest) -> Page:
    journal = visit.journal
    run = journal.find(visit.given["run"])
    if not isinstance(report := result_of(journal, run), Patched):
        raise UsageError(f"Run {run.id} has no experiments.")
    ledger = Ledger(journal.database, run.id)
    chosen = report.experiment(visit.number("number"))
    return Page(
        "experiment",
        run=run,
        experiment=chosen,
        later=[each for each in report.experiments if chosen.number in each.combines],
        last=len(report.experiments),
        diff=shown_patch(journal, run, report.change(chosen.number)),
        log=ledger.log(chosen),
        evaluations=ledger.evaluations(chosen.number),
        step=Calls(journal.database, run.id).step_of(chosen.key),
    )


def prompt(visit: PageRequest) -> Page:
    run = visit.journal.find(visit.given["run"])
    calls = Calls(visit.journal.database, run.id)
    if not calls.count:
        raise UsageError(f"Run {run.id} has not called a model.")
    if not 1 <= (step := visit.number("step", calls.count)) <= calls.count:
        raise UsageError(f"Run {run.id} has no step {step}. Its last is {calls.count}.")
    made = [
        (each, list(map(as_text, each.shown)) if each.as_text else each.shown, json.loads(each.schemas or "null"))
        for each in calls.at(step)
    ]
    unit = "step" if calls.has_steps else "call"
    return Page("prompt", run=run, step=step, last=calls.count, unit=unit, made=made, results=calls.results(step))


def _experiments(visit: PageRequest, run: Run, report: Patched, alone: bool) -> dict[str, Any]:
    ledger = Ledger(visit.journal.database, run.id)
    verdict = visit.given.get("verdict", "")
    listed = [each for each in reversed(report.experiments) if verdict in ("", each.verdict)]
    in_full = sorted(listed, key=lambda each: each.verdict != "kept")[:_MOST_IN_FULL] if alone else []
    values = {
        "patch": shown_patch(visit.journal, run, report.diff()),
        "sheet": Sheet(listed, 1, 1) if alone else visit.sheet(listed, 50),
        "verdict": verdict,
        "verdicts": Counter(each.verdict for each in report.experiments),
        "in_patch": set[int](),
        "logs": {each.number: ledger.log(each) for each in in_full},
        "under_way": [each.draft for each in ledger.proposals()],
    }
    if isinstance(report, Report):
        values["chart"] = plots.metric(report)
        values["in_patch"] = {each.number for each in report.kept}
    return values
