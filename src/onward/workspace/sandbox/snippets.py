"""Runs a Python program that a model wrote, in a sandbox with no project."""

import secrets
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from onward.formats.folders import megabytes, remove
from onward.formats.text import clip, one_line
from onward.settings import SandboxSettings, home
from onward.workspace.sandbox.bubblewrap import Bubblewrap, bind
from onward.workspace.sandbox.environment import environment
from onward.workspace.sandbox.host import survey
from onward.workspace.sandbox.process import Caps, execute

_ROOT = Path("/tmp/snippet")
_COMMAND = f"{shlex.quote(sys.executable)} program.py"
_MEGABYTES = 2048


@dataclass(frozen=True)
class Ran:
    output: str
    error: str
    """Empty if the program reached its last line. One that exits early has not passed the tests after it."""


class Snippets:
    """Threads may share it. What is `private` stays out of a program's sight."""

    def __init__(self, settings: SandboxSettings, seconds: float, private: Iterable[Path] = ()) -> None:
        self._caps = Caps(seconds, settings.max_memory or _MEGABYTES, settings.max_disk or _MEGABYTES)
        self._env = environment(settings, _ROOT)
        settings = settings.model_copy(update={"readable": (*settings.readable, sys.prefix)})  # Wherever it lies.
        self._bubblewrap: Bubblewrap | None = None
        self.why_plain = "bubblewrap is not installed" if settings.sandbox else "--no-sandbox was given"
        if settings.sandbox and (program := shutil.which("bwrap")):
            self._bubblewrap = Bubblewrap(
                program, survey(_ROOT, settings, self._env, [_COMMAND], [home(), *private]), None
            )
            problem = self.run("").error
            self.why_plain = problem and f"bubblewrap does not work here: {one_line(problem, 160)}"
            self._bubblewrap = None if problem else self._bubblewrap

    def run(self, code: str) -> Ran:
        room, end = Path(tempfile.mkdtemp(prefix="onward-")), secrets.token_hex(8)
        try:
            for name in ("snippet", "tmp"):
                (room / name).mkdir()
            (room / "snippet/program.py").write_text(f"{code}\nprint('{end}')\n", "utf-8", "replace")
            mounts = [bind(room / "snippet", _ROOT)]
            prefix = (
                self._bubblewrap.arguments(_ROOT, mounts, room, False, self._caps.memory_mb) if self._bubblewrap else []
            )
            outcome = execute(
                _COMMAND,
                prefix=prefix,
                folder=room / "snippet",
                env=self._env,
                caps=self._caps,
                written_mb=partial(megabytes, room),
            )
        except PermissionError as error:
            return Ran("", str(error))
        finally:
            remove(room)
        output, reached, _ = outcome.stdout.rpartition(end)
        if reached and not outcome.failure:
            return Ran(output, "")
        said = outcome.stderr.replace(f"{room}/snippet/", "").replace(f"{_ROOT}/", "").replace(end, "").strip()
        said = said if outcome.status is not None else ""
        return Ran(outcome.stdout, clip(said, 1000, 0.2) or outcome.failure or "it exited before its last line")
