"""The agent's process, and how it is kept still while a candidate is timed."""

import os
import re
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

from onward.config.settings import RUN_VARIABLE
from onward.formats.text import without_colour
from onward.proposers.outside.launcher import ClientLauncher
from onward.workspace.sandbox.process import PYTHON, SUPERVISOR, shell

_ERROR_BYTES, _GRACE_SECONDS = 4000, 2


class AgentProcess:
    """It runs under the supervisor, which ends all its descendants when it ends, and when Onward does."""

    def __init__(self, launcher: ClientLauncher, command: str) -> None:
        launch, self._marker = launcher.launch, launcher.env[RUN_VARIABLE]
        (report, to_report), (its_input, to_input) = os.pipe(), os.pipe()
        self._report, self.stdin = open(report, "rb"), open(to_input, "wb")  # noqa: SIM115
        script = f"exec <&{its_input} {its_input}<&-\n{command}"  # The supervisor's own input is its lifeline.
        policy = [launch.landlock_policy] if launch.landlock_policy else []
        try:
            self._process = subprocess.Popen(
                [*launch.prefix, PYTHON, "-I", "-S", SUPERVISOR, str(to_report), shell(), script, *policy],
                cwd=launch.folder,
                env=launcher.env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[to_report, its_input],
                start_new_session=True,
            )
        finally:
            os.close(to_report)
            os.close(its_input)
        assert self._process.stdout
        self.stdout = self._process.stdout
        self.status: int | None = None
        self._wrappers, self._errors = launch.wrappers, b""
        self._frozen: list[psutil.Process] = []
        self._listener = threading.Thread(target=self._keep_errors, daemon=True)
        self._listener.start()

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    @property
    def errors(self) -> str:
        """The end of its stderr."""
        return without_colour(self._errors.decode(errors="replace")).strip()

    def freeze(self) -> None:
        """Stop it and all that it has started, until `thaw`. What it has left in the background is ended."""
        for each in (process for top in self._children()[1:] for process in _family(top)):
            with suppress(psutil.Error):
                each.kill()
        # One may start another while it is being stopped.
        while running := [each for top in self._children() for each in _family(top) if each not in self._frozen]:
            for each in running:
                with suppress(psutil.Error):
                    each.suspend()
            self._frozen += running

    def thaw(self) -> None:
        while self._frozen:
            with suppress(psutil.Error):
                self._frozen.pop().resume()

    def close(self) -> None:
        if self._report.closed:
            return
        assert self._process.stdin
        family = [each for top in self._children() for each in _family(top)]
        self._process.stdin.close()
        try:
            self._process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        for each in family:  # For systems without subreapers.
            with suppress(psutil.Error):
                each.kill()
        self._listener.join(_GRACE_SECONDS)
        with self._report:
            found = re.match(rb"status=(-?\d+)", self._report.read())
        self.status = int(found[1]) if found else None

    def ending(self) -> str:
        """Close it, and say how it ended."""
        self.close()
        if self.status is None:
            return "was killed"
        return f"was ended by signal {-self.status}" if self.status < 0 else f"exited with status {self.status}"

    def _children(self) -> list[psutil.Process]:
        """The supervisor's: first the client, and then the orphans that it has adopted."""
        found: list[psutil.Process] = []
        with suppress(psutil.Error):
            found = [] if self.has_ended else [psutil.Process(self._process.pid)]
            for _ in range(self._wrappers + 1):
                found = [child for each in found for child in each.children()]
            found.sort(key=lambda each: (each.create_time(), each.pid))
        if sys.platform != "linux":  # There orphans go to process 1, and only their variables give them away.
            everyone = psutil.process_iter(["ppid", "environ"])
            orphans = (each for each in everyone if each.info["ppid"] == 1)
            found += [each for each in orphans if (each.info["environ"] or {}).get(RUN_VARIABLE) == self._marker]
        return found

    def _keep_errors(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            while chunk := os.read(stream.fileno(), 1 << 16):
                self._errors = (self._errors + chunk)[-_ERROR_BYTES:]


def _family(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []
