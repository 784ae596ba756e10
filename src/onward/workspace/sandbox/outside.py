"""The part of the user's folder that is outside the snapshot: ignored files, data and dependencies."""

import os
import re
import stat
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

from onward.formats.folders import walk
from onward.workspace.git import GitError, git
from onward.workspace.listing import CACHES, is_credential, is_dependency
from onward.workspace.project import Project

OUTPUT_FOLDERS = "build target dist out obj output outputs results checkpoints runs logs wandb mlruns".split()
_OUTPUT = re.compile(
    rf"(^|/)({'|'.join(OUTPUT_FOLDERS)})/|(^|/)(out|result|model|checkpoint|ckpt|pred|submission)[^/]*$"
    r"|\.(pth?|ckpt|safetensors|onnx|keras|h5|pkl|joblib|log|out|prof|db|sqlite3?|[oa]|so|dylib|jar|wasm)$"
)
_MOST_SEARCHED = 2000  # Entries of an ignored folder, which may hold a whole data set.


@dataclass(frozen=True)
class Outside:
    entries: list[str]
    """The topmost files and folders that commands may use."""
    secret: set[str]
    """What no command sees."""
    held_out: set[str]
    """What only the holdout command sees, whether in the snapshot or not."""


def survey_outside(project: Project, granted: list[Path], private: Path) -> Outside:
    root = project.root
    folders = {str(parent) for path in project.snapshot for parent in PurePosixPath(path).parents}
    listed = [
        str(PurePosixPath(folder, name))
        for folder in folders
        if os.path.isdir(root / folder) and not os.path.islink(root / folder)
        for name in os.listdir(root / folder)
    ]
    entries = sorted(set(listed) - folders - project.snapshot.keys())
    folders = {name for name in entries if _is_ordinary_folder(root / name)}
    inner = [path for name in folders for path, _ in islice(walk(root / name, f"{name}/"), _MOST_SEARCHED)]
    secret = {name for name in (*entries, *inner) if is_credential(root / name) and root / name not in granted}
    if private.is_relative_to(root):
        secret.add(private.relative_to(root).as_posix())
    if _has_login(root / ".git/config"):
        secret.add(".git/config")
    return Outside([name for name in entries if name not in secret], secret, _held_out(project, entries))


def looks_like_output(path: str) -> bool:
    """Whether an ignored file is, by its name, something that commands write rather than data that they read."""
    return bool(_OUTPUT.search(path))


def history_outside(project: Project) -> list[Path]:
    """What must be covered of a repository that lies around the project, or that it is a worktree of."""
    try:
        found = git(project.root, "rev-parse", "--path-format=absolute", "--git-common-dir")
    except GitError:
        return []
    folder = Path(os.fsdecode(found.rstrip(b"\n")))
    if folder.is_relative_to(project.root):
        return []
    return [folder] if project.hidden else [folder / "config"] if _has_login(folder / "config") else []


def _is_ordinary_folder(path: Path) -> bool:
    special = path.name in (".git", *CACHES) or os.path.islink(path)
    return os.path.isdir(path) and not special and not is_dependency(path)


def _has_login(config: Path) -> bool:
    return os.path.isfile(config) and bool(re.search(rb"(?i)extraheader|https?://[^/\s]+@", config.read_bytes()))


def _held_out(project: Project, entries: list[str]) -> set[str]:
    if not project.hidden:
        return set()
    paths = [*project.snapshot, *entries]
    for name in entries:
        if _is_ordinary_folder(folder := project.root / name):
            paths += [path for path, status in walk(folder, f"{name}/") if not stat.S_ISDIR(status.st_mode)]
    hidden = {path for path in paths if path in project.hidden}
    # The history and the bytecode hold the same files.
    bytecode = {str(PurePosixPath(path).with_name("__pycache__")) for path in hidden if path.endswith(".py")}
    return hidden | bytecode | {".git"}
