"""Runs one command under the supervisor, and holds it to its caps."""

import os
import selectors
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, get_native_id

import psutil

from onward.formats.text import without_colour

MOST_OUTPUT = 64 << 20
SUPERVISOR = Path(__file__).with_name("supervisor.py")
PYTHON = Path(sys.executable).resolve()
_MB = 1 << 20
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 2
_CLAIMS = {"gpu": "a GPU", "cores": "cores of its own choice", "network": "a TCP port or connection"}


class Stopped(Exception):
    """Another thread is ending the run, so the command was cut short."""


@dataclass(frozen=True)
class SharedCore:
    """A core on which two commands start together, and which stays contended until both have ended."""

    number: int
    partner: socket.socket
    """Leads to the other command's supervisor. It serves one command."""

    @classmethod
    def for_two(cls) -> list["SharedCore"]:
        """The core on which this thread runs: the kernel has picked it from those that are allowed, as the idlest."""
        number = psutil.Process(get_native_id()).cpu_num()
        return [cls(number, end) for end in socket.socketpair()]


@dataclass(frozen=True)
class Caps:
    """The most that one command may take."""

    seconds: float
    memory_mb: float
    disk_mb: float
    core: SharedCore | None = None


@dataclass(frozen=True)
class Launch:
    """How to start the supervisor in one kind of sandbox."""

    folder: Path
    prefix: Sequence[str] = ()
    wrappers: int = 0
    """How many processes the prefix leaves above the supervisor."""
    landlock_policy: Path | None = None


@dataclass(frozen=True)
class CommandResult:
    """How a command ended, what it took, and what it printed."""

    status: int | None
    """`None` if the command did not end by itself."""
    failure: str | None
    seconds: float
    peak_mb: float
    stdout: str
    stderr: str
    cpu_seconds: float = 0
    """User and system time, of all its processes."""
    demand: float | None = None
    """With `ONWARD_OBSERVE`: how many of its threads were running or ready to, on average. Load does not change it."""
    claims: str = ""
    """With `ONWARD_OBSERVE`: what it has taken that two commands on one core cannot share."""
    instructions: int | None = None


def free_mb() -> float:
    return psutil.virtual_memory().available / _MB


def shell() -> str:
    return shutil.which("bash") or "/bin/sh"


def execute(
    command: str,
    launch: Launch,
    *,
    env: dict[str, str],
    caps: Caps,
    written_mb: Callable[[], float],
    stopping: Event | None = None,
) -> CommandResult:
    """Run `command` in a shell. No process of it is left on return."""
    policy = [launch.landlock_policy] if launch.landlock_policy else []
    shared = [caps.core.partner.fileno()] if caps.core else []
    if shared == [-1]:
        return CommandResult(None, "was made again, without the other half of its duet", 0, 0, "", "")
    if caps.core:
        env = env | {"ONWARD_DUET": f"{caps.core.number} {shared[0]}"}
    report, to_report = os.pipe()
    with open(report, "rb") as reported:
        try:
            process = subprocess.Popen(
                [*launch.prefix, PYTHON, "-I", "-S", SUPERVISOR, str(to_report), shell(), command, *policy],
                cwd=launch.folder,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[to_report, *shared],
                start_new_session=True,
            )
        finally:
            os.close(to_report)
            if caps.core:
                caps.core.partner.close()
        watch = _Watch(process.pid, launch.wrappers + 1, caps, launch.folder, written_mb)
        with process:
            try:
                stdout, stderr, breach = _collect(process, watch, stopping)
            finally:
                _stop(process, watch)
        figures = {name: float(value) for name, value in (each.split("=") for each in reported.read().decode().split())}

    printed, logged = (without_colour(each.decode(errors="replace")) for each in (stdout, stderr))
    if breach or not figures:
        return CommandResult(None, breach or "was killed", watch.elapsed(), watch.peak_mb, printed, logged)
    status, seconds = int(figures["status"]), figures["seconds"]
    peak_mb = max(figures["peak_bytes"] / _MB, watch.peak_mb)
    failure = watch.over_memory(peak_mb) or watch.over_disk()
    if status:
        failure = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
    cpu_seconds, instructions = figures["cpu_seconds"], int(figures.get("instructions", 0)) or None
    # Threads that came and went unseen are taken to have queued as long, for their work, as those that were seen.
    demand = cpu_seconds * (1 + figures["queued"]) / seconds if "queued" in figures else None
    claims = next((what for name, what in _CLAIMS.items() if figures.get(name)), "")
    return CommandResult(status, failure, seconds, peak_mb, printed, logged, cpu_seconds, demand, claims, instructions)


class _Watch:
    """Memory is polled, because RLIMIT_AS breaks Java, numpy and threads."""

    def __init__(self, pid: int, own: int, caps: Caps, folder: Path, written_mb: Callable[[], float]) -> None:
        self._root = psutil.Process(pid)
        self._own = own  # How many processes at the top are the sandbox's and not the command's.
        self._caps = caps
        self._folder = folder
        self._written_mb = written_mb
        self._free = shutil.disk_usage(folder).free
        self._started = time.monotonic()
        self._due = self._started + _POLL_SECONDS
        self.peak_mb = 0.0
        self.seen: set[psutil.Process] = set()

    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def breach(self) -> str | None:
        now = time.monotonic()
        if now < self._due:
            return None
        if self.elapsed() > self._caps.seconds:
            return f"timed out after {self._caps.seconds:.3g} s (--timeout)"
        memory = self._memory_mb()
        self.peak_mb = max(self.peak_mb, memory)
        # Looking must take only a sliver of the machine, or it would disturb the timings.
        self._due = now + max(_POLL_SECONDS, min(40 * (time.monotonic() - now), 1))
        return self.over_memory(memory) or self.over_disk()

    def over_memory(self, megabytes: float) -> str | None:
        if megabytes > self._caps.memory_mb:
            return f"used more than {self._caps.memory_mb:,.0f} MB of memory (--max-memory)"
        return None

    def over_disk(self) -> str | None:
        # Free space is cheap to read but others use it too, so it only decides when to count.
        lost_mb = (self._free - shutil.disk_usage(self._folder).free) / _MB
        if lost_mb > self._caps.disk_mb / 2 and self._written_mb() > self._caps.disk_mb:
            return f"wrote more than {self._caps.disk_mb:,.0f} MB to disk (--max-disk)"
        return None

    def _memory_mb(self) -> float:
        try:
            tree = [self._root, *self._root.children(recursive=True)][self._own :]
        except psutil.Error:
            return 0.0
        self.seen = {each for each in self.seen - set(tree) if each.is_running()} | set(tree)
        total = _sum_mb(tree, lambda each: each.memory_info().rss)
        if len(tree) > 1 and total > self._caps.memory_mb and sys.platform == "linux":
            return _sum_mb(tree, lambda each: each.memory_full_info().pss)  # Forked workers share pages.
        return total


def _sum_mb(processes: list[psutil.Process], size: Callable[[psutil.Process], int]) -> float:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += size(process)
    return total / _MB


def _collect(
    process: subprocess.Popen[bytes], watch: _Watch, stopping: Event | None
) -> tuple[bytearray, bytearray, str | None]:
    assert process.stdout
    assert process.stderr
    stdout, stderr, breach = bytearray(), bytearray(), None
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, stdout)
        selector.register(process.stderr, selectors.EVENT_READ, stderr)
        while selector.get_map() and not breach:
            if stopping and stopping.is_set():
                raise Stopped
            ready = selector.select(_POLL_SECONDS)
            if not ready and process.poll() is not None:
                break  # Something that escaped the supervisor holds the pipes open.
            for key, _ in ready:
                if chunk := os.read(key.fd, _MB):
                    key.data.extend(chunk)
                else:
                    selector.unregister(key.fileobj)
            too_much = len(stdout) + len(stderr) > MOST_OUTPUT
            breach = f"printed more than {MOST_OUTPUT >> 20} MiB" if too_much else watch.breach()
    return stdout, stderr, breach


def _stop(process: subprocess.Popen[bytes], watch: _Watch) -> None:
    assert process.stdin
    process.stdin.close()
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
    for stray in watch.seen:  # For systems without subreapers, and for a supervisor that was killed.
        with suppress(psutil.Error):
            stray.kill()
