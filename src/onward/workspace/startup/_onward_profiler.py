"""Runs a command under a profiler, inside the sandbox: `_onward_profiler.py REQUEST LANGUAGE MODE SECONDS`.

LANGUAGE is python, node or native. MODE is time, instructions, calls or memory, or else build, which only makes the
compilers add debug information. The command is ended after SECONDS. What all of its processes have reported is printed
as one JSON value, which `study/profile/samples.py` describes. This file runs on Onward's own interpreter.
"""

from __future__ import annotations

import json
import marshal
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent
_NODE_HOOK = _HERE / "node" / "profile.cjs"
_OURS = {str(_NODE_HOOK), str(_HERE / "_onward_profile.py"), str(_HERE / "sitecustomize.py")}
_WANTED_SAMPLES = 5000
_SECONDS_TO_WRITE = 3
_LOG_BYTES = 4000
_OFF_THE_PATH = """p=":$PATH:"; p="${p%%":${0%/*}:"*}:${p#*":${0%/*}:"}"; p=${p#:}; PATH=${p%:}"""


def main(request_file: str, language: str, mode: str, seconds: str) -> None:
    request, limit = json.loads(Path(request_file).read_text()), float(seconds)
    interval = max(min(request["seconds"], limit) / _WANTED_SAMPLES, 0.0002)
    with tempfile.TemporaryDirectory(prefix="onward-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        (folder / "bin").mkdir()
        env = {**os.environ, "PATH": f"{folder}/bin:{os.environ['PATH']}"}
        command = [request["shell"], "-c", request["build" if mode == "build" else "run"]]
        if language == "native":
            import _onward_native as native

            env |= _with_debug_information(folder)
            tool = native.choose(mode, folder, interval, has_go=request["has_go"])
            ending = {} if tool.problem else _run([*tool.prefix, *command], env, folder, limit, 0)
            found = {"tool": tool.name, "problem": tool.problem, **_merged([] if tool.problem else tool.read(folder))}
        else:
            harness = (os.path.abspath(path) for path in request["harness"])
            (folder / "harness").write_text("\0".join(harness), errors="surrogateescape")
            env |= _with_hook(language, folder) | {"ONWARD_PROFILER": str(folder), "ONWARD_PROFILER_MODE": mode}
            env |= {
                "ONWARD_PROFILER_UNTIL": str(time.time() + limit),
                "ONWARD_PROFILER_INTERVAL": f"{interval * 1e6:.0f}",
            }
            ending = _run(command, env, folder, limit, _SECONDS_TO_WRITE * (language == "node"))
            found = {"tool": language, **_merged(list(_reports(folder)))}
    json.dump(found | ending, sys.stdout, separators=(",", ":"))


def _with_hook(language: str, folder: Path) -> dict[str, str]:
    """A script that sets the variable anew would lose the hook, so stand-ins for the interpreter put it back."""
    if language == "python":
        name, hook, separator, programs = "PYTHONPATH", str(_HERE), os.pathsep, ["python", "python3", "pytest"]
    else:
        name, hook, separator, programs = "NODE_OPTIONS", f'--require "{_NODE_HOOK}"', " ", ["node"]
    for program in filter(shutil.which, programs):
        setting = f'export {name}={shlex.quote(hook)}"${{{name}:+{separator}${name}}}"'
        _script(folder / "bin" / program, f'{_OFF_THE_PATH}\n{setting}\nexec {program} "$@"')
    return {name: separator.join(filter(None, [hook, os.environ.get(name)]))}


def _with_debug_information(folder: Path) -> dict[str, str]:
    """Whatever the build system, and with no change to the machine code. gcc finds its passes by COMPILER_PATH."""
    rust, real = "-C debuginfo=1 -C strip=none", '"$(COMPILER_PATH= "$COLLECT_GCC" -print-prog-name="${0##*/}")"'
    keep_symbols = 'for each; do shift; case $each in -s|--strip-*) ;; *) set -- "$@" "$each";; esac; done'
    for name in ("cc1", "cc1plus", "lto1"):
        _script(folder / "gcc" / name, f'exec {real} "$@" -g -gdwarf-4')
    _script(folder / "gcc" / "collect2", f'{keep_symbols}\nexec {real} "$@"')
    _script(folder / "bin" / "strip", "")
    _script(folder / "bin" / "cargo-rustc", f'{_OFF_THE_PATH}\nexec "$@" {rust}')
    if shutil.which("rustc"):
        _script(folder / "bin" / "rustc", f'{_OFF_THE_PATH}\nexec rustc "$@" {rust}')
    return {
        "COMPILER_PATH": str(folder / "gcc"),
        "CCC_OVERRIDE_OPTIONS": "# x-s x-g0 +-gdwarf-4",  # For clang.
        "CCACHE_DISABLE": "1",
        "RUSTC_WRAPPER": str(folder / "bin" / "cargo-rustc"),
        "GOFLAGS": f"{os.environ.get('GOFLAGS', '')} -work '-ldflags=-s=0 -w=0'",  # `go test` deletes its program.
    }


def _script(path: Path, body: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def _run(command: list[str], env: dict[str, str], folder: Path, limit: float, grace: float) -> dict[str, Any]:
    """perf and valgrind write their results when they get SIGTERM. Node needs `grace` seconds before that."""
    began = time.monotonic()
    with open(folder / "log", "w+b") as log:
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
        with suppress(subprocess.TimeoutExpired):
            process.wait(limit + grace)
        seconds = time.monotonic() - began
        for ending in (signal.SIGTERM, signal.SIGKILL):
            deadline = time.monotonic() + _SECONDS_TO_WRITE
            with suppress(OSError):  # Once the group is empty.
                os.killpg(process.pid, ending)
                while ending == signal.SIGTERM and time.monotonic() < deadline and seconds >= limit:
                    time.sleep(0.02)
                    process.poll()
                    os.killpg(process.pid, 0)
        log.seek(max(log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
        text = log.read().decode(errors="replace")
    whole_lines = text.partition("\n")[2] if len(text) > _LOG_BYTES * 0.9 else text  # Half a secret is not masked.
    return {"status": process.wait(), "is_cut": seconds >= limit, "seconds": seconds, "log": whole_lines}


def _reports(folder: Path) -> Iterator[dict[str, Any]]:
    """One for each process. Python's come in pieces, of which the last may be torn."""
    for path in sorted(folder.glob("*.json")):
        yield json.loads(path.read_bytes())
    for path in sorted(folder.glob("*.marshal")):
        report: dict[str, Any] = {"frames": [], "samples": []}
        with path.open("rb") as file, suppress(EOFError, ValueError, TypeError):
            while piece := marshal.load(file):
                for growing in ("frames", "samples"):
                    report[growing] += piece.pop(growing, [])
                report |= piece
        yield report


def _merged(reports: list[dict[str, Any]]) -> dict[str, Any]:
    """Equal stacks are added up. The benchmark's clock is the machine's, so its window holds for every process."""
    readings = [moment for each in reports for moment in each.get("window", ())]
    opened, closed = min(readings, default=0), max(readings, default=0)
    roots = [os.getcwd(), *filter(None, [os.environ.get("ONWARD_ORIGINAL")])]
    numbers: dict[tuple[str, str, int, int], int] = {}
    weights: dict[tuple[int, tuple[int, ...], str], float] = {}
    samples, calls = Counter[object](), list[list[Any]]()
    for process, report in enumerate(reports):
        frames = [(_within(roots, path), name, first, line) for path, name, first, line in report["frames"]]
        new = [numbers.setdefault(each, len(numbers)) for each in frames]
        ours = {at for at, each in enumerate(report["frames"]) if each[0] in _OURS}
        for moment, weight, stack in (*report.get("samples", ()), *report.get("held", ())):
            if ours.isdisjoint(stack):
                when = "" if not readings else "before" if moment < opened else "after" if moment > closed else "timed"
                key = process, tuple(new[at] for at in stack), when
                weights[key] = weights.get(key, 0) + weight
                samples[key] += 1
        for callee, caller, count, seconds in report.get("calls", ()):
            calls.append([new[callee], None if caller is None else new[caller], count, seconds])
    return {
        "programs": [each.get("program", "") for each in reports],
        "frames": list(numbers),
        "stacks": [[*key, weight, samples[key]] for key, weight in weights.items()],
        "calls": calls,
        **{key: sum(each.get(key, 0) for each in reports) for key in ("peak", "foreground", "background")},
    }


def _within(roots: list[str], path: str) -> str:
    """Relative, if it is in the project."""
    if path.startswith("/"):
        path = os.path.normpath(path)
    return next((path[len(root) + 1 :] for root in roots if path.startswith(f"{root}/")), path)


if __name__ == "__main__":
    main(*sys.argv[1:])
