"""What each released format looks like on disk. A file here never changes: a new format adds one."""

import json
import tarfile
from pathlib import Path

from onward.journal.runs import Journal

FOLDER = Path(__file__).parent
HOMES = sorted(FOLDER.glob("journal-*.tar.xz"), key=lambda path: int(path.name.split(".")[0].split("-")[1]))
MARKUP = "<img src=x onerror=\"document.title='run'\"></pre></svg><b id=injected>{{ 7*7 }}</b> \x1b[2J\u202e"
"""The scripted models put it wherever they can."""


def unpack(archive, folder):
    """To `folder`/onward. Returns what the release that wrote it said of it."""
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    said = json.loads((folder / "said.json").read_text())
    with Journal(folder / "onward") as journal:
        for column in ("path", "settings", "facts"):
            journal.database.rows(f"UPDATE runs SET {column} = replace({column}, '/tmp/stored', ?)", str(folder))
    return said
