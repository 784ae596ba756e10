"""`onward apply`."""

import sys
from typing import Annotated

from onward.cli import options as o


def command(
    run: o.Run = None,
    branch: Annotated[str | None, o.option("Commit to this new branch, and leave your files alone.", "NAME")] = None,
    experiment: o.Candidate = None,
    as_json: o.Json = False,
) -> None:
    """Write a run's patch to your files, or to a new branch.

    It merges with your own edits since the run began. A conflict changes nothing.
    """
    from onward.cli.choice import report_of
    from onward.cli.output import print_json, say
    from onward.formats.text import one_line
    from onward.jobs.optimize.report import Report

    report = report_of(run)
    files = report.apply(branch, experiment)
    if files and experiment is None and isinstance(report, Report) and not report.closing:
        print("Warning: the run has not finished, so this patch has had no final measurement.", file=sys.stderr)
    if files and experiment is not None and (taken := report.experiment(experiment)).verdict != "kept":
        print(
            f"Warning: this experiment was not kept ({taken.verdict}: {one_line(taken.reason, 200)}).", file=sys.stderr
        )
    if as_json:
        print_json({"run": report.run, "files": files, "branch": branch if files else None})
    elif files:
        say(f"{f'Committed to {branch}' if branch else f'Changed in {report.path}'}: {', '.join(files)}")
    else:
        say("The patch is already applied." if report.diff(experiment) else f"Run {report.run} has kept no change.")
