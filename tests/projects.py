"""Small projects to optimise, and ways to look at what happened to them."""

import io
import os
import shutil
import subprocess
import sys
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import psutil

import onward
from onward.cli import main
from onward.progress import Progress
from onward.testing import ScriptedModel, call

PYTHON = f"{Path(sys.executable).resolve()} -S"
TOY = {
    "solver.py": "COST = 100\n\n\ndef double(x):\n    return x + x\n",
    "bench.py": "import os\n\nimport solver\n\nos.environ['ONWARD_SEED']\nprint(f'METRIC cost={solver.COST}')\n",
    "check.py": "import solver\n\nassert [solver.double(x) for x in (1, 2, 3)] == [2, 4, 6], 'double is wrong'\n",
}
SETTINGS = {
    "run": f"{PYTHON} bench.py",
    "check": f"{PYTHON} check.py",
    "metric": "cost",
    "minimize": True,
    "edit": ["solver.py"],
}


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def bubblewrap_for(kind, folder):
    """A folder for PATH, whose bwrap leaves Onward with that kind of sandbox."""
    stand_ins = {
        "bind": f'case "$*" in *--overlay*|*--size*) exit 1;; esac; exec {shutil.which("bwrap")} "$@"',
        "landlock": "echo 'bwrap: No permissions to create a new namespace' >&2; exit 1",
    }
    if kind in stand_ins:
        (write(folder, {"bwrap": f"#!/bin/sh\n{stand_ins[kind]}\n"}) / "bwrap").chmod(0o755)
    return folder


def git(root, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "protocol.file.allow=always"]
    return subprocess.run(["git", *identity, *arguments], cwd=root, check=True, capture_output=True, text=True).stdout


def commit(root):
    git(root, "init", "-q")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "Start")
    return root


def fingerprint(root):
    """Every name, byte, mode and modification time under `root`, with .git."""
    return {
        path: (path.lstat().st_mode, path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in [root, *root.rglob("*")]
    }


def solver(cost, extra="", hypothesis=None, **more):
    """An experiment that rewrites the toy's solver."""
    content = TOY["solver.py"].replace("100", str(cost)) + extra
    edits = [{"path": "solver.py", "content": content}]
    return call("run_experiment", hypothesis=hypothesis or f"cost {cost}", edits=edits, **more)


def edit(path, old, new):
    return call("run_experiment", hypothesis=f"{old} to {new}", edits=[{"path": path, "old": old, "new": new}])


class Recorder(Progress):
    def __init__(self):
        self.notes, self.warnings = [], []

    def note(self, text):
        self.notes.append(text)

    def warn(self, text):
        self.warnings.append(text)


def optimize(root, script=(), **settings):
    """One experiment for each move, on the toy's settings unless others are given."""
    model = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
    count = {"experiments": len(script)} if isinstance(script, list | tuple) else {}
    return onward.optimize(root, model=model, **SETTINGS | {"self_check": False} | count | settings)


def verdicts(report):
    return [each.verdict for each in report.experiments]


def as_flags(settings):
    flags = []
    for key, value in settings.items():
        flag = "--" + key.replace("_", "-")
        for each in value if isinstance(value, list) else [value]:
            flags += [flag] if each is True else [f"--no-{flag[2:]}"] if each is False else [flag, str(each)]
    return flags


def start(*arguments, **options):
    command = [sys.executable, "-m", "onward", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def cli(*arguments, **options):
    with start(*arguments, stdin=subprocess.DEVNULL, **options) as process:
        stdout, stderr = process.communicate(timeout=300)
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def cli_in_process(*arguments, cwd="."):
    """Like `cli`, without the imports of a new process. It leaves this one's signals and garbage collector alone."""
    streams, status = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)], 0
    with (
        patch("sys.argv", ["onward", *map(str, arguments)]),
        patch("onward.cli.signal"),
        patch("onward.cli.gc"),
        chdir(cwd),
        redirect_stdout(streams[0]),
        redirect_stderr(streams[1]),
    ):
        try:
            main()
        except SystemExit as leaving:
            status = leaving.code or 0
    return subprocess.CompletedProcess(arguments, status, *(each.buffer.getvalue().decode() for each in streams))


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def survivors(marker):
    """Live processes with `marker` in their command line."""
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if marker in " ".join(each.info["cmdline"] or ()) and each.pid != os.getpid()]
