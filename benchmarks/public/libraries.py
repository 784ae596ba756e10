"""A library from its registry as a project to optimise, with a benchmark and a check."""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

HERE = Path(__file__).parent
LIBRARIES = tomllib.loads((HERE / "libraries.toml").read_text())
PIECE = 20_000
"""A style sheet is cut into pieces of about so many characters."""


def prepare(name, folder):
    """Writes `folder/project`, which contenders get, and `folder/held-out.json`, which they do not."""
    library, project = LIBRARIES[name], folder / "project"
    if project.exists():
        return project
    with tempfile.TemporaryDirectory() as scratch:
        draft = unpack(library["registry"], library["package"], Path(scratch), source=True)
        shutil.copytree(HERE / "tasks" / name, draft, dirs_exist_ok=True)
        texts = list(corpus(library, Path(scratch)))
        folder.mkdir(parents=True, exist_ok=True)
        if texts:
            for half, path in enumerate([draft / "corpus.json", folder / "held-out.json"]):
                own = [text for text in texts if hashlib.sha256(text.encode()).digest()[0] % 2 == half]
                path.write_text(json.dumps(own))
        if library["registry"] == "npm":
            for shared in ("sample.cjs", "check.cjs"):
                shutil.copy(HERE / "tasks" / shared, draft)
            run(draft, "npm", "install", "--omit=dev", "--ignore-scripts", "--no-package-lock", "--no-audit")
            run(draft, "node", "check.cjs")
        with (draft / ".gitignore").open("a") as ignored:
            ignored.write("\n__pycache__/\n.pytest_cache/\nnode_modules/\nclaim.json\n")
        run(draft, "git", "init")
        run(draft, "git", "add", ".")
        run(draft, "git", "-c", "user.name=benchmark", "-c", "user.email=", "commit", "-m", library["package"])
        return Path(shutil.move(draft, project))


def corpus(library, scratch):
    for package, pattern in library.get("corpus", {}).items():
        for path in sorted(unpack(library["registry"], package, scratch).glob(pattern)):
            text = path.read_text()
            while "cut_after" in library and (at := text.find(library["cut_after"], PIECE)) > 0:
                at += len(library["cut_after"])
                yield text[:at]
                text = text[at:]
            yield text


def unpack(registry, package, scratch, source=False):
    folder = Path(tempfile.mkdtemp(dir=scratch))
    if registry == "npm":
        run(folder, "npm", "pack", package)
    else:
        form = "--no-binary" if source else "--only-binary"
        run(folder, sys.executable, "-m", "pip", "download", "--no-deps", form, package.split("=")[0], package)
    (archive,) = folder.iterdir()
    if archive.suffix == ".whl":
        shutil.unpack_archive(archive, folder, "zip")
        return folder
    shutil.unpack_archive(archive, folder, filter="data")
    return next(path for path in folder.iterdir() if path.is_dir())


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
