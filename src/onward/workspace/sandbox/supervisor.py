"""The parent of each command: `supervisor.py REPORT_FD SHELL COMMAND [LANDLOCK_POLICY]`.

It times the command, and ends every descendant when the command ends or when its own stdin closes, as it
does on a time-out and when Onward is killed. It starts before every evaluation, so it imports very little.
Being small also matters to `peak_mb`, since a child's peak memory starts at that of its parent.

Variables, which the command does not see, ask for more:

- `ONWARD_THROTTLE=N`: the command gets to run for only one Nth of the time.
- `ONWARD_OBSERVE=1`: report how it uses the processor.
- `ONWARD_COUNT=1`: count its instructions, with a hardware counter.
- `ONWARD_DUET="CORE FD"`: share that core with the supervisor at the other end of that socket.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import os
import resource
import sys
import time

_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36
_SLICE_SECONDS = 0.002
_GPUS = ("/dev/nvidia", "/dev/dri", "/dev/kfd", "/dev/dxg", "/dev/accel")
_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
_INSTRUCTIONS = (0, 1)  # PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS
_ADDR_NO_RANDOMIZE = 0x40000


def main(report: int, shell: str, command: str, policy: str | None = None) -> None:
    os.set_inheritable(report, False)
    if sys.platform == "linux":
        import ctypes

        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # A process that detaches itself becomes our child.
        prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)  # The command cannot reach the report through /proc.
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)  # As process 1, we then get no signal from inside.
    throttle = float(os.environ.pop("ONWARD_THROTTLE", 1))
    counter = _count_instructions() if os.environ.pop("ONWARD_COUNT", None) else None
    duet = _Duet(*map(int, os.environ.pop("ONWARD_DUET").split())) if "ONWARD_DUET" in os.environ else None
    observer = _Observer() if os.environ.pop("ONWARD_OBSERVE", None) and sys.platform == "linux" else None
    started, child = _spawn_under_landlock(shell, command, policy) if policy else _spawn(shell, command)
    _thread.start_new_thread(_end_with_stdin, (child,))
    if throttle > 1:
        _thread.start_new_thread(_hold_back, (child, throttle))
    if duet:
        _thread.start_new_thread(duet.listen, (child,))
    if observer:
        _thread.start_new_thread(observer.watch, (started,))
    ended = None
    while ended != child:
        if observer and (zombie := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)):
            observer.look_at(zombie.si_pid)
        ended, status, usage = os.wait4(-1, 0)
    seconds = time.perf_counter() - started
    _kill(-child)
    _end_orphans()
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    total = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = total.ru_utime + total.ru_stime
    figures = {"status": os.waitstatus_to_exitcode(status), "seconds": seconds, "peak_bytes": peak_bytes}
    figures |= {"cpu_seconds": cpu_seconds} | (observer.figures() if observer else {})
    if counter is not None:
        figures["instructions"] = int.from_bytes(os.read(counter, 8), sys.byteorder)
    os.write(report, " ".join(f"{name}={value}" for name, value in figures.items()).encode())
    if duet and not status:
        duet.fill_in()


class _Duet:
    """Each supervisor sends a byte when it is ready, and another when its command has succeeded."""

    def __init__(self, core: int, partner: int) -> None:
        os.set_inheritable(partner, False)
        os.sched_setaffinity(0, {core})
        self._partner, self._is_over = partner, False
        if not (self._send() and self._receive()):
            sys.exit("The other half of the duet did not start.")

    def listen(self, child: int) -> None:
        if not self._receive():  # The other half has failed, and this one is of no use alone.
            _kill(-child)
        self._is_over = True

    def fill_in(self) -> None:
        """Or the slower half would have its last rounds to itself, and win under a harness that takes the best."""
        self._send()
        while not self._is_over:
            pass

    def _send(self) -> int:
        try:
            return os.write(self._partner, b".")
        except OSError:
            return 0

    def _receive(self) -> bytes:
        try:
            return os.read(self._partner, 1)
        except OSError:
            return b""


class _Observer:
    """Reads how long each thread has run and has queued for a core. Neither outlasts the thread, so it looks often."""

    def __init__(self) -> None:
        self._cores = os.sched_getaffinity(0)
        self._nanoseconds: dict[str, list[int]] = {}
        self._claims = {"gpu": False, "cores": False, "network": False}

    def watch(self, started: float) -> None:
        while True:
            before = time.thread_time()
            self.look_at(os.getpid())
            # Looking must take only a sliver of the machine, and matters less the longer the command has run.
            time.sleep(max(50 * (time.thread_time() - before), (time.perf_counter() - started) / 20))

    def look_at(self, pid: int) -> None:
        """And at its descendants."""
        try:
            for thread in os.listdir(f"/proc/{pid}/task"):
                with open(f"/proc/{pid}/task/{thread}/children", "rb", 0) as children:
                    for child in children.read().split():
                        self.look_at(int(child))
                if pid != os.getpid():
                    self._claims["cores"] |= os.sched_getaffinity(int(thread)) != self._cores
                    with open(f"/proc/{pid}/task/{thread}/schedstat", "rb", 0) as times:
                        self._nanoseconds[thread] = [int(each) for each in times.read().split()[:2]]
            for name in os.listdir(f"/proc/{pid}/fd") if pid != os.getpid() else ():
                target = os.readlink(link := f"/proc/{pid}/fd/{name}")
                self._claims["gpu"] |= target.startswith(_GPUS)
                if target.startswith("socket:"):
                    self._claims["network"] |= os.getxattr(link, "system.sockprotoname").startswith(b"TCP")
        except OSError:
            pass  # It has just ended.

    def figures(self) -> dict[str, float]:
        """Threads count by the square of their work: a runtime's helpers queue long for little, and delay nothing."""
        seen = list(self._nanoseconds.values())
        ran, queued = (sum(each[0] * each[at] for each in seen) for at in (0, 1))
        return {"queued": queued / (ran or 1)} | {name: 1 for name, is_made in self._claims.items() if is_made}


def open_counter(kind: int = _INSTRUCTIONS[0], event: int = _INSTRUCTIONS[1]) -> int | None:
    """A descriptor that counts in user space, in each program that is started from now on. `None` if there is none."""
    import ctypes
    import struct

    if sys.platform != "linux" or (call := _PERF_EVENT_OPEN.get(os.uname().machine)) is None:
        return None
    disabled, inherit, pinned, exclude_kernel, exclude_hv, enable_on_exec = (1 << bit for bit in (0, 1, 2, 5, 6, 12))
    flags = disabled | inherit | pinned | exclude_kernel | exclude_hv | enable_on_exec
    attributes = struct.pack("IIQ24xQ16x", kind, 64, event, flags)
    this_process, any_core, no_group, close_on_exec = map(ctypes.c_long, (0, -1, -1, 8))
    descriptor = ctypes.CDLL(None).syscall(call, attributes, this_process, any_core, no_group, close_on_exec)
    return None if descriptor < 0 else int(descriptor)


def _count_instructions() -> int | None:
    import ctypes

    ctypes.CDLL(None).personality(_ADDR_NO_RANDOMIZE)  # Addresses feed hashes, and so change the count.
    return open_counter()


def _spawn(shell: str, command: str) -> tuple[float, int]:
    return time.perf_counter(), os.posix_spawn(
        shell,
        [shell, "-c", command],
        os.environ,
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
        setpgroup=0,
        setsigdef=(_signal.SIGPIPE, _signal.SIGXFSZ),
    )


def _spawn_under_landlock(shell: str, command: str, policy: str) -> tuple[float, int]:
    """Landlock and seccomp bind one thread, so a short-lived one starts the command and we stay outside."""
    import marshal

    package = sys.modules["onward"] = type(sys)("onward")  # Its real __init__ would slow every evaluation.
    package.__path__ = [os.path.normpath(f"{__file__}/../../..")]
    from onward.workspace.sandbox.landlock.broker import Broker
    from onward.workspace.sandbox.landlock.restrict import restrict

    with open(policy, "rb") as file:
        abi, folder, paths, writable, granted, network = marshal.load(file)
    spawned: list[tuple[int, float, int]] = []
    busy = _thread.allocate_lock()

    def confine() -> None:
        try:
            listener = restrict(abi, paths, network, "/dev/shm" not in writable)
            os.chdir(folder)  # Only now: an empty entry in LD_LIBRARY_PATH would load the candidate's libraries.
            spawned.append((listener, *_spawn(shell, command)))
        except OSError as error:
            print(error.strerror, file=sys.stderr)
        finally:
            busy.release()

    busy.acquire()
    _thread.start_new_thread(confine, ())
    busy.acquire()
    if not spawned:
        sys.exit(1)
    os.chdir("/")
    listener, started, child = spawned[0]
    _thread.start_new_thread(Broker(listener, writable, granted, network, _is_descendant).serve, ())
    return started, child


def _end_with_stdin(child: int) -> None:
    os.read(0, 1)
    _kill(-child)
    _kill(child)


def _hold_back(group: int, throttle: float) -> None:
    try:
        while True:
            resumed = time.perf_counter()
            time.sleep(_SLICE_SECONDS)
            os.killpg(group, _signal.SIGSTOP)
            time.sleep((time.perf_counter() - resumed) * (throttle - 1))
            os.killpg(group, _signal.SIGCONT)
    except OSError:
        pass


def _end_orphans() -> None:
    """Their CPU time counts only once they have been waited for."""
    if sys.platform != "linux":
        return  # Orphans are not ours there.
    try:
        while True:
            os.waitpid(-1, os.WNOHANG)
            for pid in filter(str.isdigit, os.listdir("/proc")):
                if _parent_of(int(pid)) == os.getpid():
                    _kill(int(pid))
                    os.waitpid(int(pid), 0)
    except ChildProcessError:
        pass


def _is_descendant(pid: int) -> bool:
    parent = _parent_of(pid)
    while parent and parent != os.getpid():
        parent = _parent_of(parent)
    return bool(parent)


def _parent_of(pid: int) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return int(stat.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return None


def _kill(pid: int) -> None:
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.kill(pid, _signal.SIGKILL)
    except OSError:
        pass


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])
