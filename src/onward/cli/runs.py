"""`onward runs`, `show`, `resume` and `tell`, which take a run of any job."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

import onward
from onward.cli import options as o
from onward.cli.output import print_json, print_table, require_replaceable, say
from onward.cli.results import print_experiment, print_experiments, print_result, run_and_print
from onward.config.registry import JOBS
from onward.errors import UsageError
from onward.formats.figures import dollars


def runs(as_json: o.Json = False) -> None:
    """List the runs, newest first."""
    from onward.journal.runs import Journal
    from onward.runs.results import RunSummary

    with Journal() as journal:
        found = journal.runs()
        if as_json:
            fields = ("job", "status", "reason", "path", "started_at")
            print_json([{"run": run.id, **{key: getattr(run, key) for key in fields}} for run in found])
            return
        rows = []
        for run in found:
            line, started = RunSummary.of(journal, run), time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started_at))
            rows.append([run.id, run.job, run.status, started, line.result, dollars(line.cost_usd), line.subject])
    if rows:
        print_table(["run", "job", "status", "started", "result", "cost", "subject"], rows)
    else:
        say("No runs yet. Start one with `onward optimize`.")


def show(
    run: o.Run = None,
    experiment: Annotated[int | None, o.option("Show one experiment, with its diff and log.", "N")] = None,
    html: Annotated[Path | None, o.option("Write the run as a report in one file.", "FILE")] = None,
    as_json: o.Json = False,
) -> None:
    """Show a run's result: its experiments, or its answer."""
    if html is not None:
        if as_json or experiment is not None:
            raise UsageError("--html writes the whole run. Leave out --json and --experiment.")
        _write_report(run, html)
        return
    from onward.cli.choice import opened
    from onward.journal.ledger import Ledger
    from onward.runs.results import result_of
    from onward.study.patch import Patched
    from onward.study.shown_patch import shown_patch

    with opened(run) as (journal, found):
        result = result_of(journal, found)
        if experiment is not None:
            if not isinstance(result, Patched):
                raise UsageError(f"Run {found.id} has no experiments. Leave out --experiment.")
            chosen, diff = result.experiment(experiment), shown_patch(journal, found, result.change(experiment))
            print_experiment(chosen, diff, Ledger(journal.database, found.id).log(chosen), as_json)
            return
    if isinstance(result, Patched) and not as_json:
        print_experiments(result)
    print_result(result, as_json)


def _write_report(run: str | None, file: Path) -> None:
    from onward.cli.choice import opened
    from onward.ui.runs import standalone

    require_replaceable(file, ".html", ".htm")
    with opened(run) as (journal, found):
        file.write_bytes(standalone(journal, found).encode())
    say(f"The report of run {found.id} is in {file}.")


_OF_ONE_JOB: o.Group = {
    "steps": o.flag(int, "Train up to so many steps.", "N"),
    "workers": o.flag(int, "Experiments, questions or rollouts at a time.", "N"),
    "director": o.flag(str, "Designs the flows.", "PROVIDER:NAME"),
    "scorer": o.flag(str, "In place of a scorer that came from Python.", "NAME"),
}


@o.takes(
    o.EVALUATIONS,
    o.only(o.STUDY, "allow_different_results", "allow_setup"),
    o.only(o.HARNESS, "yes"),
    _OF_ONE_JOB,
    o.LIMITS,
    o.AGENT,
    o.MODEL,
    o.LIBRARIAN,
    o.SUMMARIES,
    o.SANDBOX,
    o.WEB,
    without=("librarian",),
)
def resume(run: o.Run = None, trust: o.Trust = False, as_json: o.Json = False, **settings: Any) -> None:
    """Go on with a run from where it stopped.

    Limits count the whole run, so raise one to continue a run that has reached it.
    """
    from onward.cli.choice import opened

    with opened(run) as (_, found):
        run = found.id
    run_and_print(onward.resume, run, trust=trust, as_json=as_json, **settings)


_LONGEST_INSTRUCTION = 2000


def tell(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or its start.")],
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What the model should know or do.")],
    as_json: o.Json = False,
) -> None:
    """Steer a run.

    From its next step on, the text stands beside the task in every prompt.
    """
    from onward.cli.choice import opened

    if not 0 < len(text.strip()) <= _LONGEST_INSTRUCTION:
        raise UsageError(f"The text must have 1 to {_LONGEST_INSTRUCTION:,} characters, as it goes into every prompt.")
    with opened(run) as (journal, found):
        if (
            found.parent_id
            or found.job == "librarian"
            or (found.job in JOBS and not JOBS[found.job].takes_instructions)
        ):
            raise UsageError(f"Run {found.id} takes no instructions. Runs of optimize, fix, research and an Agent do.")
        journal.tell(found.id, text.strip())
    if as_json:
        print_json({"run": found.id, "status": found.status})
    elif found.status == "running":
        say(f"Run {found.id} will see it at its next step.")
    else:
        say(f"Run {found.id} is {found.status}. It will see it when you resume it.")
