"""`onward diff` and `apply`: a run's patch, printed or written to the project."""

import json
import sys
from typing import Annotated

from onward.cli import options as o
from onward.cli.display import Display
from onward.cli.output import print_diff, print_json, say


def diff(run: o.Run = None, experiment: o.Candidate = None, as_json: o.Json = False) -> None:
    """Print a run's patch.

    Its paths are relative to the project's folder, for `git apply` or `patch -p1` there. So that it applies,
    secrets in it are not masked.
    """
    from onward.cli.choice import report_of

    report = report_of(run)
    patch = report.diff(experiment)
    if as_json:
        print(json.dumps({"run": report.run, "diff": patch.decode(errors="replace")}, indent=2))
    elif not patch:
        print(f"Run {report.run} has kept no change.", file=sys.stderr)
    elif sys.stdout.isatty():
        print_diff(patch.decode(errors="replace"))
    else:
        sys.stdout.buffer.write(patch)


def apply(
    run: o.Run = None,
    branch: Annotated[str | None, o.option("Commit to this new branch, and leave your files alone.", "NAME")] = None,
    split: Annotated[bool, o.option("With --branch, make a commit for each change.", None, "--split")] = False,
    experiment: o.Candidate = None,
    force: Annotated[bool, o.option("Take a patch that the run has not confirmed.", None, "--force")] = False,
    no_check: Annotated[bool, o.option("Do not check a result that the run did not see.", None, "--no-check")] = False,
    sandbox: Annotated[
        bool | None, o.option("Check it in the sandbox. Default: as the run did.", None, "--sandbox/--no-sandbox")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Write a run's patch to your files, or to a new branch.

    It merges with your own edits since the run began, and checks the result first. A conflict or a failure changes
    nothing. For a branch, it also writes the text of a pull request.
    """
    from onward.cli.choice import report_of

    report = report_of(run)
    with Display() as display:
        files = report.apply(
            branch, experiment, split=split, force=force, check=not no_check, sandbox=sandbox, progress=display
        )
    text = report.pull_request(branch) if branch and files else None
    if as_json:
        written = {"pull_request": str(text)} if text else {}
        print_json({"run": report.run, "files": files, "branch": branch if files else None} | written)
    elif not report.diff(experiment):
        undone = f" Its earlier patch is taken out of {', '.join(files)}." if files else ""
        say(f"Run {report.run} has kept no change.{undone}")
    elif files:
        say(f"{f'Committed to {branch}' if branch else f'Changed in {report.path}'}: {', '.join(files)}")
        if text:
            say(f"The text of a pull request is in {text}")
    else:
        say("The patch is already applied.")
