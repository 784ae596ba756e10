"""Prints a run's result, whatever its job, and its experiments."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import typer

from onward.cli.display import Display
from onward.cli.output import print_diff, print_json, print_table, say
from onward.formats.figures import figure
from onward.formats.secrets import redact
from onward.formats.text import one_line, printable

if TYPE_CHECKING:
    from onward.journal.records import Experiment
    from onward.runs.results import Result
    from onward.study.patch import Patched


def run_and_print(job: Callable[..., "Result"], *arguments: Any, trust: bool, as_json: bool, **settings: Any) -> None:
    """Carry out a job with its progress on the terminal, where the user can also consent to a risky setting."""
    with Display() as display:
        result = job(*arguments, trust=trust or display.agrees, progress=display, **settings)
    print_result(result, as_json)
    if result.exit_status:
        raise typer.Exit(result.exit_status)


def print_result(result: "Result", as_json: bool) -> None:
    from onward.runs.results import Aside, Caution, ResultTable

    if as_json:
        print_json(result.as_json())
        return
    for line in result.lines():
        if isinstance(line, ResultTable):
            print_table(line.header, line.rows)
        elif isinstance(line, Aside):
            print(printable(redact(line)), file=sys.stderr)
        else:
            say(line, "yellow" if isinstance(line, Caution) else None)


def print_experiments(report: "Patched") -> None:
    from onward.study.report import Report

    if report.experiments:
        measured = ["metric", "gain"] if isinstance(report, Report) else []
        in_patch = {each.number for each in report.kept} if isinstance(report, Report) else set()

        def row(each: "Experiment") -> list[str]:
            figures = [figure(each.value), str(each.estimate or "-")] if measured else []
            joined = "; kept together with others" * (each.verdict != "kept" and each.number in in_patch)
            return [
                str(each.number),
                each.verdict,
                *figures,
                f"{one_line(each.hypothesis, 70)} ({each.reason}{joined})",
            ]

        print_table(["experiment", "verdict", *measured, "hypothesis"], list(map(row, report.experiments)))
        say()


def print_experiment(experiment: "Experiment", diff: str, log: str, as_json: bool) -> None:
    if as_json:
        print_json(experiment.as_json() | {"diff": diff, "log": log})
        return
    value = "" if experiment.value is None else f" at {figure(experiment.value)}"
    say(f"Experiment {experiment.number}: {experiment.hypothesis}")
    say(f"{experiment.verdict.capitalize()}{value}: {experiment.reason}")
    if diff:
        say()
        print_diff(diff)
    if log:
        say(f"\nLog:\n{log}")
