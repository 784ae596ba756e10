"""`onward compare`."""

from typing import Annotated, Any

import typer

import onward
from onward.cli import options as o
from onward.cli.display import Display
from onward.cli.options import flag, option
from onward.cli.output import print_json, say

_OWN: o.Group = {
    "check": flag(str, "A command that must pass on NEW.", "CMD"),
    "build": flag(str, "Runs once for each side, and is not timed.", "CMD"),
    "benchmark": flag(list[str], "More files to be the same on both sides; !GLOB takes some out; repeats.", "GLOB"),
    "benchmark_from": flag(str, "Whose benchmark files both sides get: base or new. Default: base.", "SIDE"),
    "param": flag(list[str], "As in optimize. Each side takes its value from its onward-params.json; repeats.", "SPEC"),
    "min_gain": flag(str, "Smaller changes count as the same: in the metric's units, or as 2%.", "X"),
    "error_rate": flag(float, "The chance of a false verdict. Default: 0.05.", "P"),
    "pairs": flag(int, "The most pairs to measure. Default: 40.", "N"),
    "max_time": flag(str, "Stop measuring after this time, such as 600 or 20m.", "TIME"),
}


@o.takes(o.BENCHMARK, _OWN, o.only(o.EVALUATIONS, "self_check", "timeout"), o.SANDBOX)
def command(
    base: Annotated[str, typer.Argument(metavar="BASE", help="A branch, tag or commit.")],
    new: Annotated[str | None, typer.Argument(metavar="[NEW]", help="Another. By default the working tree.")] = None,
    strays: o.Strays = None,
    fail_if_worse: Annotated[bool, option("Exit with 1 if NEW is worse.", None, "--fail-if-worse")] = False,
    markdown: Annotated[bool, option("Print Markdown, for a pull request.", None, "--markdown")] = False,
    trust: o.Trust = False,
    as_json: o.Json = False,
    **settings: Any,
) -> None:
    """Say whether one git revision is better than another, with no model.

    Both are measured with the same benchmark files, in private copies. Your repository and files stay as they are.

    \b
    onward compare main --run 'python job.py'    # by its time
    onward compare main --run 'python bench.py' --metric seconds --minimize
    """
    o.refuse_strays(strays, "Quote commands, as in --run 'python bench.py'.")
    with Display() as display:
        result = onward.compare(base, new, trust=trust or display.agrees, progress=display, **settings)
    if as_json:
        print_json(result.as_json() | ({"markdown": result.markdown()} if markdown else {}))
    else:
        say(result.markdown() if markdown else result.text())
    if fail_if_worse and result.verdict == "worse":
        raise typer.Exit(1)
