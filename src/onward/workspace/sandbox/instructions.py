"""Counts the instructions of a command and its descendants: with a hardware counter, or else under valgrind."""

import os
import re
import shlex
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

from onward.errors import UsageError
from onward.workspace.sandbox.process import Caps, CommandResult, shell
from onward.workspace.sandbox.supervisor import open_counter

STEADY_HASHES = {"PYTHONHASHSEED": "0", "PERL_HASH_SEED": "0"}
_SLOWDOWN, _MEMORY_FACTOR = 200, 3
_RESETS = ("fork", "_Fork", "vfork", "posix_spawn*", "execve")
"""A child would inherit its parent's count, and a new program would lose it, so it is written out before these."""
_SUMMARY = re.compile(r"^onward-count summary: (\d+)$", re.MULTILINE)


@cache
def has_counter() -> bool:
    """Where there are several kinds of core, a counter would see only one of them."""
    if len(list(Path("/sys/bus/event_source/devices").glob("*/cpus"))) > 1 or (counter := open_counter()) is None:
        return False
    os.close(counter)
    return True


def under_valgrind(command: str, caps: Caps, path: str) -> tuple[str, Caps]:
    """The command that also prints the counts, and the caps that it needs."""
    if not (valgrind := shutil.which("valgrind", path=path)):
        raise UsageError(
            "Counting instructions needs a hardware counter or valgrind, and this machine has neither. "
            "Install valgrind, or measure cpu_seconds."
        )
    options = ["-q", "--tool=callgrind", "--trace-children=yes", "--vgdb=no", "--dump-line=no"]
    options += [f"--dump-before={name}" for name in _RESETS]
    tool, counted = shlex.join([valgrind, *options]), shlex.join([shell(), "-c", command])
    report = """find "$counts" -type f -exec sed -n 's/^summary:/onward-count &/p' {} +"""
    roomy = replace(caps, seconds=caps.seconds * _SLOWDOWN, memory_mb=caps.memory_mb * _MEMORY_FACTOR)
    return f'counts=$(mktemp -d) && {tool} --callgrind-out-file="$counts/%p" {counted} && echo && {report}', roomy


def with_valgrinds_count(outcome: CommandResult) -> CommandResult:
    return replace(outcome, instructions=sum(map(int, _SUMMARY.findall(outcome.stdout))) or None)
