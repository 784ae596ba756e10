"""`onward delete`."""

from typing import Annotated

import typer

from onward.cli import options as o


def command(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Their ids, or the starts of them.")],
    as_json: o.Json = False,
) -> None:
    """Delete runs, with their records and their patches."""
    from onward.cli.output import print_json, say
    from onward.journal.runs import Journal

    with Journal() as journal:
        ids = list(dict.fromkeys(journal.find(run).id for run in runs))
        for run_id in ids:
            journal.delete(run_id)
    if as_json:
        print_json({"deleted": ids})
    else:
        say(f"Deleted {', '.join(ids)}.")
