"""Notices that something other than Onward has changed what a result rests on.

It is a tripwire for an agent that runs as the user and takes a short cut. One that writes through Onward's own code
leaves no trace.
"""

import os
import stat
from collections import Counter
from pathlib import Path
from unicodedata import normalize

from onward.errors import OnwardError
from onward.formats.folders import walk
from onward.journal.records import Run
from onward.journal.runs import Journal
from onward.study.facts import ProjectFacts
from onward.workspace.git import GitError
from onward.workspace.project import Project
from onward.workspace.store import SYMLINK, Store

_HARMLESS = (".DS_Store",)


def warning(run_id: str, finding: str) -> str:
    return (
        f"Run {run_id} cannot be trusted, as {finding}. Its figures are void. To measure its patch anew, "
        f"take it from `onward diff {run_id}` into a new run, or use `onward compare`."
    )


def in_journal(journal: Journal, run: Run) -> str | None:
    """What is wrong with the run's rows, or was found wrong with its files before."""
    if not journal.database.is_intact(run.id):
        return "its rows in the journal were changed outside Onward"
    return ProjectFacts.of(run).tampering


def in_store(store: Store) -> str | None:
    """Git reads most objects without checking them against their names."""
    try:
        store.git("fsck", "--no-dangling", "--no-progress", "--full")
    except GitError as error:
        if any(word in error.said for word in ("mismatch", "corrupt", "missing", "checksum")):
            return "the code in its store was changed outside Onward"
    return "its store was told to replace some code" if store.git("replace", "--list") else None


def in_snapshot(project: Project, folder: Path) -> str | None:
    """`folder` has the snapshot's files, as commands meet them."""
    spellings = Counter(map(_folded, project.snapshot))  # Some file systems take two spellings for one name.
    found = (path for path, status in walk(folder) if not stat.S_ISDIR(status.st_mode))
    changed = [path for path in found if _folded(path) not in spellings and not path.endswith(_HARMLESS)]
    for path, file in project.store.load(project.snapshot):
        try:
            data = os.fsencode(os.readlink(folder / path)) if file.mode == SYMLINK else (folder / path).read_bytes()
        except OSError:
            data = None
        if data != file.data and spellings[_folded(path)] == 1:
            changed.append(path)
    return f"{changed[0]} in its snapshot was changed outside Onward" if changed else None


def require_untouched(journal: Journal, run_id: str, files: tuple[Project, Path] | None = None) -> None:
    """A finding in the `files` is recorded, since putting them back would not undo what was measured on them."""
    finding = in_journal(journal, journal.find(run_id))
    if files and not finding and (finding := in_store(files[0].store) or in_snapshot(*files)):
        journal.record(run_id, ProjectFacts(tampering=finding))
    if finding:
        raise OnwardError(warning(run_id, finding))


def _folded(path: str) -> str:
    return normalize("NFC", path).casefold()
