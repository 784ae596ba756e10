"""The onward.toml that `onward init` writes: the template, with what the project's files show."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from onward.config.optimize import OptimizeSettings
from onward.errors import UsageError
from onward.formats.text import one_line, printable
from onward.progress import Muted
from onward.study.harness.discovery import Toolchain, discover
from onward.study.harness.stored import toml_value
from onward.study.own_source import with_own_source
from onward.workspace import snapshot
from onward.workspace.globs import Globs
from onward.workspace.project import Project
from onward.workspace.store import Store


def initial_file(root: Path) -> tuple[str, dict[str, object], list[str]]:
    """Its text, the settings that are in force in it, and its remarks on the project."""
    text = Path(__file__).with_name("template.toml").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        (store := Store(Path(folder, "store.git"))).create()
        project = Project(root, store, snapshot.take(root, store), Globs([], root), Globs([], root))
        if not (toolchains := discover(project)):
            return text, {}, []
        main = toolchains[0]
        found = {"edit": _own_source(project), "check": main.check, "build": main.build}
    in_force: dict[str, object] = {name: value for name, value in found.items() if value}
    # Which benchmark counts is the user's choice, so the first is only suggested.
    recipe = next((each.settings for each in main.benchmarks if each.settings), {})
    for name, value in {**recipe, **in_force}.items():
        line = f"{'' if name in in_force else '# '}{name} = {toml_value(value)}"
        old = re.search(rf"^# {name} = .*$", text, re.MULTILINE) or re.search(r"^(?=# minimize = )", text, re.MULTILINE)
        assert old
        text = text[: old.start()] + line + "\n" * (not old[0]) + text[old.end() :]
    remarks = [printable(one_line(each, 400)) for each in _remarks(toolchains)]
    comments = "".join(f"# {each}\n" for each in remarks)
    return text.replace("[optimize]\n", f"[optimize]\n{comments}\n", 1), in_force, remarks


def _own_source(project: Project) -> list[str]:
    with suppress(UsageError):
        anything = {"run": "true", "build": "true", "metric": "wall_seconds", "direction": "minimize", "edit": ["**"]}
        return list(with_own_source(project, OptimizeSettings.model_validate(anything), Muted()).edit)
    return []


def _remarks(toolchains: list[Toolchain]) -> Iterator[str]:
    main, *others = toolchains
    yield f"Found: {main.name}, started with `{main.program}`. No command has been tried."
    yield from (f"Also found: {each.name}, tested by `{each.check}`." for each in others if each.check)
    for each in main.benchmarks:
        yield f"Found a benchmark: {each.path} ({each.tool})."
    if not main.benchmarks:
        yield "Missing: a benchmark. With a goal and no `run`, Onward writes one."
    if not main.check:
        yield "Missing: tests. With a goal and no `run`, Onward writes a check."
    if main.lacks:
        yield f"Missing: {main.lacks}"
