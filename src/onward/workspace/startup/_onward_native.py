"""perf and valgrind, for `_onward_profiler.py`: which of them works here, how to start it, and what it has written."""

from __future__ import annotations

import mmap
import random
import re
import shutil
import struct
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

_SYSTEM = ("/usr/lib", "/lib", "[", "?")
_COMPILERS = "rustc rustdoc cargo-rustc cc c++ gcc* g++* *-gcc* *-g++* clang* as ld ld.* ar".split()
_TOOLCHAINS = ("cargo", "rustc", "rustup", "go", "compile", "link", "vet")
_MMAP, _COMM, _FORK, _MMAP2, _AT_EXEC = 1, 3, 7, 10, 1 << 13  # From linux/perf_event.h, as is the next.
_FIELDS_AFTER_TIME = 1 << 6 | 1 << 7 | 1 << 9 | 1 << 16
_DRAWS, _DEEPEST = 6000, 100
_PERF_SAMPLE = re.compile(r"(\S.*?) +(\d+) +(\d+) *")
_PERF_FRAME = re.compile(r"\s+([0-9a-f]+) (.*) \((/.*|\[.*\])\)")
_MASSIF_NODE = re.compile(r"( *)n\d+: (\d+) (?:0x\w+: (.*?)(?: \((?:in (/.*)|([^()]*):(\d+))\))?|.*)")


class Address(NamedTuple):
    binary: str
    address: int
    symbol: str


class NativeProfiler(NamedTuple):
    name: str = ""
    prefix: Sequence[str] = ()
    read: Callable[[Path], list[dict[str, Any]]] = lambda _: []
    problem: str = ""


def choose(mode: str, folder: Path, interval: float, has_go: bool) -> NativeProfiler:
    """perf sees time, and runs at full speed. valgrind needs no permission, and counts calls."""
    if mode == "build":
        return NativeProfiler()
    valgrind, refusal = shutil.which("valgrind"), "perf is not installed"
    if (mode == "time" or (mode == "instructions" and not valgrind)) and (perf := shutil.which("perf")):
        record = [perf, "record", "-q", "-N", "-B", "--no-bpf-event", "-e", "cpu-clock:u", "--user-callchains"]
        record += ["-c", f"{interval * 1e9:.0f}", "--call-graph", "fp" if has_go else "dwarf,16384", "--max-size=600M"]
        record += ["-o", str(folder / "perf.data"), "--"]
        if subprocess.run([*record, "true"], capture_output=True).returncode == 0:
            return NativeProfiler("perf", record, _read_perf)
        refusal = "perf may not sample here (it needs kernel.perf_event_paranoid at 2 or less, and no seccomp filter)"
    if sys.platform != "linux" and not valgrind:
        return NativeProfiler(problem="Native code is profiled with perf or valgrind, which need Linux")
    if not valgrind:
        lacking = "valgrind is not installed" if mode == "memory" else f"{refusal}, and valgrind is not installed"
        return NativeProfiler(
            problem=f"{lacking}. Install {'valgrind' if mode == 'memory' else 'linux-perf or valgrind'}"
        )
    common = [valgrind, "-q", "--vgdb=no", "--trace-children=yes"]
    common.append("--trace-children-skip=" + ",".join(f"*/{each}" for each in [*_COMPILERS, "pkg/tool/*"]))
    common = ["env", "GODEBUG=asyncpreemptoff=1", *common] if has_go else common  # Go's signals upset callgrind.
    if mode == "memory":
        options = ["--tool=massif", "--read-inline-info=yes", "--fullpath-after=", "--threshold=0.1"]
        options += ["--detailed-freq=1", "--max-snapshots=20", f"--massif-out-file={folder}/%p.massif"]
        return NativeProfiler("massif", [*common, *options], _read_massif)
    options = ["--tool=callgrind", "--dump-instr=yes", "--dump-line=no", "--compress-pos=no", "--compress-strings=no"]
    options += ["--separate-callers=2", "--separate-recs=1", f"--callgrind-out-file={folder}/%p.callgrind"]
    return NativeProfiler("callgrind", [*common, *options], _read_callgrind)


def _read_perf(folder: Path) -> list[dict[str, Any]]:
    with suppress(OSError, ValueError, struct.error), open(folder / "perf.data", "r+b") as file:
        _forget_mappings_before_exec(mmap.mmap(file.fileno(), 0))
    script = ["perf", "script", "-i", str(folder / "perf.data"), "--no-inline", "-F", "comm,pid,period,ip,sym,dso"]
    programs: dict[int, str] = {}
    stacks: dict[int, list[tuple[float, list[Address]]]] = defaultdict(list)
    segments: dict[str, list[tuple[int, int, int]]] = {}
    stack: list[Address] = []
    for line in subprocess.run(script, capture_output=True, text=True, errors="replace").stdout.split("\n"):
        if frame := _PERF_FRAME.fullmatch(line):
            offset, binary = int(frame[1], 16), frame[3]
            if binary not in segments:
                segments[binary] = [] if binary.startswith(_SYSTEM) else _segments(binary)
            shift = next((at - start for start, size, at in segments[binary] if 0 <= offset - start < size), 0)
            stack.append(Address(binary, offset + shift, frame[2]))
        elif sample := _PERF_SAMPLE.fullmatch(line):
            programs[int(sample[2])], stack = sample[1], []
            stacks[int(sample[2])].append((int(sample[3]) / 1e9, stack))
    return _symbolised([(programs[pid], found, []) for pid, found in stacks.items()])


def _forget_mappings_before_exec(data: mmap.mmap) -> None:
    """perf keeps the shell's copy of libc in a program that the shell has started, and then cannot unwind `malloc`."""
    attributes, _, at, size = struct.unpack_from("<4Q", data, 24)
    from_the_end = 8 + 8 * bin(struct.unpack_from("<Q", data, attributes + 24)[0] & _FIELDS_AFTER_TIME).count("1")
    records, latest, end = [], dict[int, int](), at + size
    while at < end and (header := struct.unpack_from("<IHH", data, at))[2]:
        kind, flags, length = header
        if kind in (_MMAP, _MMAP2, _FORK) or (kind == _COMM and flags & _AT_EXEC):
            (pid,), (moment,) = (
                struct.unpack_from("<I", data, at + 8),
                struct.unpack_from("<Q", data, at + length - from_the_end),
            )
            records.append((at, kind, flags, pid, moment))
            if kind == _COMM:
                latest[pid] = max(moment, latest.get(pid, 0))
        at += length
    for at, kind, flags, pid, moment in records:
        if kind == _FORK and moment < latest.get(pid, 0):
            struct.pack_into("<H", data, at + 4, flags | _AT_EXEC)  # It inherits no mappings then.
        elif kind != _COMM and moment < latest.get(pid, 0):
            struct.pack_into("<II", data, at + 8, 2**31 - 1, 2**31 - 1)  # No process has this id.


def _segments(binary: str) -> list[tuple[int, int, int]]:
    """The offset, size and address of each segment of code. perf gives offsets, and addr2line wants addresses."""
    with suppress(OSError, struct.error), open(binary, "rb") as file:
        head = file.read(4096)
        table, size, count = struct.unpack_from("<Q14xHH", head, 32)
        entries = (struct.unpack_from("<IIQQ8xQ", head, table + each * size) for each in range(count))
        return [(offset, length, at) for kind, flags, offset, at, length in entries if kind == 1 and flags & 1]
    return []


def _read_callgrind(folder: Path) -> list[dict[str, Any]]:
    return _symbolised([_call_graph(path) for path in sorted(folder.glob("*.callgrind"))])


def _call_graph(path: Path) -> tuple[str, list[tuple[float, list[Address]]], list[tuple[Address, Address, int]]]:
    """callgrind has a graph and no stacks, so stacks are drawn from it: an instruction, and then caller by caller."""
    costs: list[tuple[tuple[str, str], int, int]] = []
    callers: dict[tuple[str, str], list[tuple[tuple[str, str], int, int]]] = defaultdict(list)
    calls: Counter[tuple[Address, Address]] = Counter()
    fields, call = {"ob": "", "fn": ""}, None
    program = ""
    for line in path.read_text(errors="replace").split("\n"):
        if line.startswith("0x"):
            at, _, cost = line.partition(" ")
            function, address = (fields["ob"], fields["fn"]), int(at, 16)
            if call:
                callee = fields.pop("cob", fields["ob"]), fields["cfn"]
                callers[callee].append((function, address, int(cost or 0) + 1))
                calls[_address(callee, int(call[1], 16)), _address(function, address)] += int(call[0])
            else:
                costs.append((function, address, int(cost or 0)))
            call = None
        elif line.startswith("calls="):
            call = line[6:].split()
        elif line.startswith("cmd:"):
            program = Path(line[4:].split()[0]).name
        elif "=" in line[:4]:
            name, _, fields[name] = line.partition("=")
    running = list(accumulate(cost for _, _, cost in costs))
    if not running or not running[-1]:
        return program, [], []
    chance, draws = random.Random(0), min(_DRAWS, running[-1] // 5000 + 1)
    stacks: list[tuple[float, list[Address]]] = []
    for function, address, _ in chance.choices(costs, cum_weights=running, k=draws):
        stack, seen = [_address(function, address)], {function}
        while len(stack) < _DEEPEST and (edges := callers.get(function)):
            edges = [each for each in edges if each[0] not in seen] or edges  # The way out of a recursion.
            function, address, _ = chance.choices(edges, [each[2] for each in edges])[0] if edges[1:] else edges[0]
            stack.append(_address(function, address))
            seen.add(function)
        stacks.append((running[-1] / draws, stack))
    return program, stacks, [(*edge, count) for edge, count in calls.items()]


def _address(function: tuple[str, str], address: int) -> Address:
    """callgrind writes a function's callers after its name."""
    return Address(function[0], address, function[1].partition("'")[0])


def _symbolised(
    processes: list[tuple[str, list[tuple[float, list[Address]]], list[tuple[Address, Address, int]]]],
) -> list[dict[str, Any]]:
    """An address becomes several frames where functions were inlined."""
    processes = [
        (name, [(sum(weight for weight, _ in stacks), [])], []) if name in _TOOLCHAINS else (name, stacks, calls)
        for name, stacks, calls in processes
    ]
    addresses = {each for _, stacks, _ in processes for _, stack in stacks for each in stack}
    addresses |= {each for _, _, calls in processes for call in calls for each in call[:2]}
    sources: dict[tuple[str, int], list[tuple[str, str, int, int]]] = {}
    for binary in {each.binary for each in addresses if not each.binary.startswith(_SYSTEM)}:
        wanted = sorted({each.address for each in addresses if each.binary == binary})
        sources.update(((binary, at), frames) for at, frames in zip(wanted, _source_lines(binary, wanted)))

    def report(
        program: str, stacks: list[tuple[float, list[Address]]], calls: list[tuple[Address, Address, int]]
    ) -> dict[str, Any]:
        numbers: dict[tuple[str, str, int, int], int] = {}

        def frames(each: Address) -> list[int]:
            inlined = sources.get(each[:2]) or [(each.binary, "", 0, 0)]
            named = [*inlined[:-1], (inlined[-1][0], each.symbol, 0, inlined[-1][3])]
            return [numbers.setdefault(frame, len(numbers)) for frame in named]

        def in_the_project(each: Address) -> int:
            own = (at for at, frame in enumerate(sources.get(each[:2], ())) if frame[0].startswith(str(Path.cwd())))
            return frames(each)[next(own, -1)]

        samples = [(0, weight, [at for each in stack for at in frames(each)]) for weight, stack in stacks]
        counted = [(frames(callee)[-1], in_the_project(caller), count, 0) for callee, caller, count in calls]
        counted += [(callee, None, count, 0) for callee, _, count, _ in counted]  # type: ignore[misc]
        return {"program": program, "frames": list(numbers), "samples": samples, "calls": counted}

    return [report(*each) for each in processes]


def _source_lines(binary: str, addresses: Iterable[int]) -> Iterator[list[tuple[str, str, int, int]]]:
    """For each address its frames, innermost first. There are none without debug information, or without addr2line."""
    if not (program := shutil.which("llvm-addr2line") or shutil.which("addr2line")):
        return
    asked = "".join(f"{each:#x}\n" for each in addresses)
    answer = subprocess.run([program, "-aifCe", binary], input=asked, capture_output=True, text=True, errors="replace")
    for block in re.split(r"(?m)^0x[0-9a-f]+\n", answer.stdout)[1:]:
        places = re.findall(r"(?m)^(.*)\n(.*):(\d+|\?)(?: \(discriminator \d+\))?$", block)
        yield [(path, name, 0, int(line.strip("?") or 0)) for name, path, line in places if path.startswith("/")]


def _read_massif(folder: Path) -> list[dict[str, Any]]:
    reports = []
    for path in sorted(folder.glob("*.massif")):
        head, *snapshots = path.read_text(errors="replace").split("mem_heap_B=")
        highest = max(snapshots, key=lambda each: int(each.partition("\n")[0]), default="")
        frames: list[tuple[str, str, int, int]] = []
        held: list[list[Any]] = []
        ancestors: list[list[Any]] = []  # Each node's children are its callers.
        for node in filter(None, map(_MASSIF_NODE.fullmatch, highest.split("\n"))):
            del ancestors[len(node[1]) :]
            size, stack = int(node[2]), list(ancestors[-1][2]) if ancestors else []
            if node[3]:
                stack.append(len(frames))
                frames.append((node[5] or node[4] or "", node[3], 0, int(node[6] or 0)))
            if ancestors:
                ancestors[-1][1] -= size
            held.append([0, size, stack])
            ancestors.append(held[-1])
        program = Path(head.partition("cmd: ")[2].partition("\n")[0].partition(" ")[0]).name
        reports.append({"program": program, "frames": frames, "held": [each for each in held if each[1] > 0]})
    return reports
