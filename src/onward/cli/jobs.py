"""`onward optimize`, `fix` and `research`, and `init`, which writes a file for their settings."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer

import onward
from onward.cli import options as o
from onward.cli.output import print_json, read_stdin, say
from onward.cli.results import run_and_print
from onward.errors import UsageError

_PROPOSING: o.Group = {
    "read": o.flag(list[str], "More files to show the model; repeats.", "GLOB"),
    "plateau": o.flag(int, "Branch after so many edits without a gain. Default: 10.", "N"),
}


@o.takes(
    *(o.BENCHMARK, o.STUDY, o.HARNESS, _PROPOSING, o.EVALUATIONS),
    *(o.LIMITS, o.AGENT, o.MODEL, o.LIBRARIAN, o.SUMMARIES, o.SANDBOX),
)
def optimize(
    path: o.Folder = ".", strays: o.Strays = None, trust: o.Trust = False, as_json: o.Json = False, **settings: Any
) -> None:
    """Improve a metric by experiments, and end with a patch.

    Your files stay as they are until `onward apply`. Each flag can also be set as ONWARD_NAME, or in onward.toml.

    \b
    onward optimize --goal 'make parsing faster'    # Onward writes and tests the benchmark
    onward optimize --run 'python job.py'    # less time, the same output
    onward optimize --run 'python bench.py' --metric seconds --minimize \\
                    --edit 'src/**/*.py' --check 'pytest -q'
    """
    o.refuse_strays(strays)
    run_and_print(onward.optimize, path, trust=trust, as_json=as_json, **settings)


_FIXING: o.Group = {
    "check": o.flag(str, "The command that must pass.", "CMD"),
    "edit": o.flag(
        list[str], "Files that the model may change, tests too; repeats. Default: all but the tests.", "GLOB"
    ),
    "protect": o.flag(list[str], "More files that the check relies on; repeats.", "GLOB"),
    "hide": o.flag(list[str], "Files that only the check sees; repeats.", "GLOB"),
    "timeout": o.flag(str, "For each command. Default: 10m.", "SECONDS"),
}
_LIMITS_OF_FIX: o.Group = {
    "max_steps": o.flag(int, "Stop after so many. Default: 100, if there is no other budget.", "N"),
    "max_memory": o.flag(str, "Memory for each command. Default: most of the machine's.", "SIZE"),
    "max_disk": o.flag(str, "Writes by each command. Default: most of what is free.", "SIZE"),
}


@o.takes(_FIXING, o.LIMITS, o.AGENT, o.MODEL, o.LIBRARIAN, o.SUMMARIES, o.SANDBOX, _LIMITS_OF_FIX)
def fix(
    task: Annotated[str, typer.Argument(metavar="TASK", help="What is wrong or wanted; or @FILE, or - for stdin.")],
    strays: o.Strays = None,
    repo: o.Repo = ".",
    trust: o.Trust = False,
    as_json: o.Json = False,
    **settings: Any,
) -> None:
    """Carry out a task in a repository, and end with a patch that passes your check.

    Existing tests can change only if --edit covers them. Your files stay as they are until `onward apply`.

    \b
    onward fix 'Dates before 1970 come out a day late' --check 'pytest -q'
    """
    o.refuse_strays(strays, "Put the task and the check in quotes.")
    from onward.study.opening import project_folder, text_or_file

    if task == "-":
        task = read_stdin()
    elif not any(map(str.isspace, task)):  # "@property is ignored" is a task.
        task = text_or_file(task, project_folder(repo))
    run_and_print(onward.fix, task, repo, trust=trust, as_json=as_json, **settings)


_RESEARCHING: o.Group = {
    "docs": o.flag(list[str], "A folder of Markdown, text, HTML, PDF or JSONL files.", "PATH"),
    "web": o.flag(bool, "Search the web, and read pages."),
}
_LIMITS_OF_RESEARCH: o.Group = {
    "max_steps": o.flag(int, "Answer by this step. Default: 60, if there is no other budget.", "N")
}


@o.takes(_RESEARCHING, o.WEB, o.LIMITS, o.MODEL, o.SUMMARIES, _LIMITS_OF_RESEARCH)
def research(
    question: Annotated[str, typer.Argument(metavar="QUESTION", help="What you want to know.")],
    strays: o.Strays = None,
    trust: o.Trust = False,
    as_json: o.Json = False,
    **settings: Any,
) -> None:
    """Answer a question, with quotations that code has confirmed.

    When the budget ends, you get the best answer so far and the open gaps.

    \b
    onward research 'Why did we drop the v2 cache?' --docs ~/notes
    """
    o.refuse_strays(strays, "Put the question in quotes.")
    docs, *more = settings.pop("docs", [None])
    if more:
        raise UsageError("--docs takes one folder. Name one that holds them all.")
    if settings.get("search") or settings.get("search_url"):
        settings.setdefault("web", True)
    run_and_print(onward.research, question, docs=docs, trust=trust, as_json=as_json, **settings)


def init(path: o.Folder = ".", as_json: o.Json = False) -> None:
    """Write a commented onward.toml, with the tests, build step, source and benchmarks that the project has."""
    from onward.cli.initial_file import initial_file
    from onward.study.opening import project_folder

    target, exists = Path(path, "onward.toml"), "{} already exists. Edit it, or delete it first."
    if not target.parent.is_dir():
        raise UsageError(f"{path} is not a folder. Check the path.")
    if os.path.lexists(target):
        raise UsageError(exists.format(target))
    text, found, remarks = initial_file(project_folder(path))
    try:
        with target.open("xb") as file:
            file.write(text.encode(errors="replace"))
    except FileExistsError:
        raise UsageError(exists.format(target)) from None
    if as_json:
        print_json({"path": str(target), "found": found, "remarks": remarks})
        return
    say(
        "\n".join([f"Wrote {target}.", *(f"  {name} = {json.dumps(value)}" for name, value in found.items()), *remarks])
    )
    say("Next, run `onward optimize --goal 'what should get better'`, or fill in `run` and leave out the goal.")
