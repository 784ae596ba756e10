"""`onward show`."""

from pathlib import Path
from typing import Annotated

from onward.cli import options as o
from onward.errors import UsageError


def command(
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
    from onward.cli import reports
    from onward.cli.choice import WITH_PATCHES, opened
    from onward.cli.findings import print_findings
    from onward.cli.repairs import print_repair
    from onward.jobs.optimize.report import Report
    from onward.jobs.research.findings import Findings
    from onward.journal.ledger import Ledger
    from onward.journal.transcript import Transcript

    with opened(run) as (journal, found):
        if experiment is not None and found.job not in WITH_PATCHES:
            raise UsageError(f"Run {found.id} has no experiments. Leave out --experiment.")
        if found.job == "research":
            print_findings(Findings.of(journal, found), as_json)
            return
        if found.job == "flow":
            from onward.cli.flow_reports import print_report
            from onward.flows.report import FlowReport

            print_report(FlowReport.of(journal, found), as_json)
            return
        if found.job == "train":
            from onward.cli.trainings import print_training
            from onward.training.report import Training

            print_training(Training.of(journal, found), as_json)
            return
        if found.job not in WITH_PATCHES:
            reports.print_plain_run(found, Transcript(journal.database, found.id), as_json)
            return
        report = WITH_PATCHES[found.job].of(journal, found)
        if experiment is not None:
            chosen = report.experiment(experiment)
            reports.print_experiment(chosen, Ledger(journal.database, found.id).log(chosen), as_json)
            return
    if not as_json:
        reports.print_experiments(report)
    if isinstance(report, Report):
        reports.print_outcome(report, as_json)
    else:
        print_repair(report, as_json)


def _write_report(run: str | None, file: Path) -> None:
    from onward.cli.choice import opened
    from onward.cli.output import require_replaceable, say
    from onward.ui.runs import standalone

    require_replaceable(file, ".html", ".htm")
    with opened(run) as (journal, found):
        file.write_bytes(standalone(journal, found).encode())
    say(f"The report of run {found.id} is in {file}.")
