"""A harness that was written for a run. Its files are part of the run's snapshot, and not of the user's folder."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onward.errors import UsageError
from onward.formats.figures import count
from onward.formats.text import one_line
from onward.journal.facts import Facts
from onward.journal.records import Run
from onward.journal.runs import Journal
from onward.workspace import transaction
from onward.workspace.merge import Write
from onward.workspace.store import PLAIN, File, Store, store_of

FOLDER = "onward_bench"
HOLDOUT = f"{FOLDER}/holdout"
SPEC = f"{FOLDER}/harness.toml"
"""Has the commands. Like the holdout, it is hidden from whoever proposes experiments."""
_SETTINGS = ("build", "run", "metric", "metric_regex", "metric_file", "direction", "check", "holdout")


@dataclass(frozen=True)
class AuditResult:
    """The result of one test of a harness."""

    test: str
    passed: bool | None
    """`None` if it could not be made."""
    text: str

    def __str__(self) -> str:
        mark = {True: "passed", False: "FAILED", None: "untested"}[self.passed]
        return f"{mark:<9}{self.test}: {self.text}".replace("\n", "\n" + " " * 9)


@dataclass(frozen=True)
class TestedHarness:
    """A harness, and what the tests have found."""

    tree: str
    """The project with its files."""
    findings: tuple[AuditResult, ...]
    about: str = ""
    commands: Mapping[str, str] | None = None
    told: int = 0
    """How many of the user's instructions its writer had seen."""

    @property
    def is_sound(self) -> bool:
        return all(each.passed is not False for each in self.findings)


class HarnessFacts(Facts):
    """Of a study that began with only a goal."""

    harness_writer: str = ""
    """The run, within this one, that holds the writer's conversation. No proposer can recall it."""
    harness_told: int = 0
    """How many of the user's instructions the writer has been given."""
    harness_draft: str = ""
    harness: TestedHarness | None = None
    """The latest that was tested."""
    harness_frozen: bool = False


def commands_of(settings: Mapping[str, Any]) -> dict[str, str]:
    return {name: settings[name] for name in _SETTINGS if settings.get(name)}


def files_in(store: Store, tree: str) -> dict[str, File]:
    entries = store.entries(tree)
    return dict(store.load({path: each for path, each in entries.items() if path.startswith(f"{FOLDER}/")}))


def frozen_files(store: Store, run: Run) -> dict[str, File]:
    """Empty for a run whose user gave the commands."""
    facts = HarnessFacts.of(run)
    return files_in(store, facts.harness.tree) if facts.harness and facts.harness_frozen else {}


def is_held_out(path: str) -> bool:
    return path == SPEC or f"{path}/".startswith(f"{HOLDOUT}/")


def hidden_among(paths: Iterable[str]) -> list[str]:
    """The values of --hide for a harness with these files. Each must match something."""
    return [SPEC, *[HOLDOUT] * any(path.startswith(f"{HOLDOUT}/") for path in paths)]


def harness_of(run: Run) -> TestedHarness:
    if (harness := HarnessFacts.of(run).harness) is None:
        raise UsageError(f"Run {run.id} has no harness of Onward's. `onward optimize --goal TEXT` writes one.")
    return harness


def described(harness: TestedHarness, files: Mapping[str, File], most_lines: int | None = None) -> Iterator[str]:
    """For the user, who is to agree to it: the files, then the commands and the tests."""
    for path, file in files.items():
        if path != SPEC:
            lines = file.data.decode(errors="replace").splitlines()
            yield f"--- {path}"
            yield from (line if most_lines is None else line[:200] for line in lines[:most_lines])
            if most_lines is not None and len(lines) > most_lines:
                yield f"[{count(len(lines) - most_lines, 'more line')}, which `onward harness` shows]"
            yield ""
    yield f"The harness: {one_line(harness.about, 600)}"
    yield from (f"  {name:<9} {value}" for name, value in (harness.commands or {}).items())
    yield "Its tests:"
    yield from (f"  {line}" for each in harness.findings for line in str(each).split("\n"))


def save(journal: Journal, run: Run) -> list[str]:
    """Write the files to the project, all or none. Returns those that are new.

    A sound harness brings an onward.toml if there is none. Later studies would use that with no further test.
    """
    harness, root = harness_of(run), Path(run.path or "")
    if not root.is_dir():
        raise UsageError(f"{root} no longer exists. Put it back, or read the harness with `onward harness {run.id}`.")
    files = files_in(store_of(journal, run.id), harness.tree)
    if harness.commands and harness.is_sound and not (root / "onward.toml").exists():
        hide = [*dict.fromkeys([*run.settings["hide"], *hidden_among(files)])]
        lines = (f"{name} = {toml_value(value)}\n" for name, value in {**harness.commands, "hide": hide}.items())
        files["onward.toml"] = File(PLAIN, "".join(["[optimize]\n", *lines]).encode(errors="replace"))
    now = transaction.read(root, list(files))
    writes = [Write(path, None, file) for path, file in files.items() if now[path] is None]
    others = [path for path, file in files.items() if (found := now[path]) and found.data != file.data]
    if blocked := others or transaction.obstructed(root, writes):
        raise UsageError(f"{root} has another {blocked[0]}, so nothing was saved. Move it away first.")
    if writes:
        transaction.commit(root, writes, journal.home)
    return [each.path for each in writes]


def toml_value(value: object) -> str:
    """JSON's texts and lists are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
