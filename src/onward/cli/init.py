"""`onward init`."""

from pathlib import Path
from typing import Annotated

import typer

from onward.cli import options as o
from onward.errors import UsageError


def command(
    path: Annotated[str, typer.Argument(metavar="[PATH]", help="The project's folder.")] = ".", as_json: o.Json = False
) -> None:
    """Write a commented onward.toml."""
    from onward.cli.output import print_json, say

    target = Path(path, "onward.toml")
    if not target.parent.is_dir():
        raise UsageError(f"{path} is not a folder. Check the path.")
    try:
        with target.open("xb") as file:
            file.write(Path(__file__).with_name("template.toml").read_bytes())
    except FileExistsError:
        raise UsageError(f"{target} already exists. Edit it, or delete it first.") from None
    if as_json:
        print_json({"path": str(target)})
    else:
        say(f"Wrote {target}. Fill in its [optimize] table, then run `onward optimize`.")
