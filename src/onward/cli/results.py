"""Prints a run's result, whatever its job."""

from typing import Any

from onward.cli import reports
from onward.cli.output import print_json
from onward.journal.results import Plain, Result


def print_result(result: Result, as_json: bool) -> None:
    if as_json:
        print_json(result.as_json())
    elif isinstance(result, Plain):
        reports.print_plain(result)
    else:
        _in_words(result)


def _in_words(result: Any) -> None:
    """Only the job's own modules are imported, since some take a second."""
    match result.job:
        case "optimize":
            reports.print_outcome(result)
        case "fix":
            from onward.cli.repairs import print_repair

            print_repair(result)
        case "research":
            from onward.cli.findings import print_findings

            print_findings(result)
        case "flow":
            from onward.cli.flow_reports import print_report

            print_report(result)
        case "train":
            from onward.cli.trainings import print_training

            print_training(result)
