"""`onward diff`."""

import sys

from onward.cli import options as o


def command(run: o.Run = None, experiment: o.Candidate = None, as_json: o.Json = False) -> None:
    """Print a run's patch.

    Its paths are relative to the project's folder, for `git apply` or `patch -p1` there.
    """
    from onward.cli.choice import report_of
    from onward.cli.output import print_diff, print_json

    report = report_of(run)
    patch = report.diff(experiment)
    if as_json:
        print_json({"run": report.run, "diff": patch.decode(errors="replace")})
    elif not patch:
        print(f"Run {report.run} has kept no change.", file=sys.stderr)
    elif sys.stdout.isatty():
        print_diff(patch.decode(errors="replace"))
    else:
        sys.stdout.buffer.write(patch)
