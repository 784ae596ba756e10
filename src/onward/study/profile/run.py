"""Profiles a tree on a worker: which profilers to start, how often and for how long, and what to say of the result."""

import json
import re
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from onward.formats.figures import compact, count, duration, figure
from onward.formats.folders import remove
from onward.formats.secrets import redact
from onward.formats.shell import substitute
from onward.formats.text import one_line, printable, without_colour
from onward.journal.records import Profile, ProfiledFunction
from onward.study.commands import log_of, quoted_tail, run_watched
from onward.study.cost import Cost
from onward.study.imports import CODE
from onward.study.metrics import metric
from onward.study.profile.attribution import Attribution, SampleTally
from onward.study.profile.places import Places
from onward.study.profile.samples import PhaseSplit, Recording, Stack, split, stacks_of, total
from onward.study.profile.text import percent
from onward.workspace.sandbox.process import PYTHON, Caps, CommandResult, shell
from onward.workspace.sandbox.sandbox import SCRIPTS, STARTUP, Sandbox, redirected
from onward.workspace.store import write_file

Language = Literal["python", "node", "native"]
LANGUAGES: dict[Language, tuple[str, ...]] = {
    "python": (".py",),
    "node": (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx"),
    "native": (".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".rs", ".go"),
}
_NAMES = {"python": "Python", "node": "JavaScript", "native": "native code"}
_COMPILER = re.compile(r"\b(g?cc|[gc]\+\+|clang|c?make|ninja|cargo|rustc|go)(?!\w)")
_REQUEST = ".onward-profile.json"
_ENOUGH_SAMPLES, _FEW_SAMPLES, _MOST_RUNS = 1000, 200, 20
_MUCH_BACKGROUND = 0.3
_BACKGROUND = (
    "Not in these shares: V8's optimising compiler and its collector took {} of the CPU time, on other threads. Until "
    "a function is compiled it runs slowly, so see `node --trace-opt --trace-deopt --trace-gc`."
)
_REPEATING_SECONDS, _SAMPLING_SECONDS, _COUNTING_SECONDS = 2, 30, 10
_VALGRIND_SLOWDOWN = 30
_READING_SECONDS, _ROOM_MB = 120, 2048
_OUTPUT_CHARS = 20_000
_OWN_COMMAND = "--profile CMD takes any other profiler's output."


@dataclass(frozen=True)
class Subject:
    """A built tree, and the user's commands for it."""

    tree: str
    layers: Sequence[Path]
    seed: int
    run: str
    build: str | None
    """What compiles it: --build, or else a --run that writes files."""
    own_profiler: str | None
    caps: Caps
    seconds: float
    """Of a usual run."""
    cost: Cost | None


class Profiler:
    def __init__(self, sandbox: Sandbox, subject: Subject) -> None:
        self._sandbox, self._subject, self._project = sandbox, subject, sandbox.project
        self._places = Places(sandbox.project, subject.tree)
        self._editable = sandbox.project.editable_paths(subject.tree)
        resource = subject.cost.resource if subject.cost else "time"
        self._mode = resource if resource in ("memory", "instructions") else "time"
        self.cost_usd = 0.0

    def profiles(self) -> list[Profile]:
        """One for each language in which editable code has run, or else one that says why there is none."""
        if self._subject.own_profiler:
            return [self._of_own_command(self._subject.own_profiler)]
        languages = [name for name, suffixes in LANGUAGES.items() if any(p.endswith(suffixes) for p in self._editable)]
        made, is_compiled = list[Profile](), self._subject.build or _COMPILER.search(self._subject.run)
        for language in languages:
            if language == "native" and not is_compiled and any(each.functions for each in made):
                break
            with ExitStack() as held:
                made.append(self._of_language(language, held))
        nothing = Profile(problem=f"No editable file is Python, JavaScript, C, C++, Rust or Go. {_OWN_COMMAND}")
        # A profiler that is missing matters even if another has worked, as for the C extension of a Python package.
        return [each for each in made if each.functions or "not installed" in each.problem] or made[:1] or [nothing]

    def _of_own_command(self, command: str) -> Profile:
        seconds = max(_READING_SECONDS, 3 * self._subject.caps.seconds)
        outcome = self._launch(command, self._subject.layers, seconds)
        output = _beginning(outcome.stdout) + "\n" + _beginning(outcome.stderr)
        if outcome.failure or not (output := output.strip("\n")):
            problem = f"--profile {outcome.failure or 'printed nothing'}."
            return Profile(problem="\n".join([problem, *quoted_tail(log_of(outcome))]))
        return Profile("What --profile printed", output=output, functions=list(self._mentioned(output)))

    def _mentioned(self, output: str) -> Iterator[ProfiledFunction]:
        """The editable functions on the lines that have figures, in their order, since profilers sort by cost."""
        words = (word for line in output.split("\n") if re.search(r"\d", line) for word in re.findall(r"\w+", line))
        found = [named[0] for word in dict.fromkeys(words) if len(named := self._places.by_name.get(word, [])) == 1]
        for rank, each in enumerate(found[:12], 2):
            end = each.symbol.end if each.symbol else each.line
            yield ProfiledFunction(each.path, each.name, each.name, each.line, end, own=1 / rank, total=1 / rank)

    def _of_language(self, language: Language, held: ExitStack) -> Profile:
        layers = self._prepared(language, held)
        runs, began = [self._record(language, self._mode, layers, _SAMPLING_SECONDS)], time.monotonic()
        first = runs[0]
        if first.has_failed:
            return Profile(problem=_failure(first))
        found = self._split(stacks_of(runs))
        each_run = Attribution(self._places, found.measured).samples
        if first.tool in ("python", "node", "perf") and self._mode != "memory" and not first.is_cut:
            # A metric that the benchmark only computes, as in a simulation, is not worth the time.
            wanted = (
                min(_ENOUGH_SAMPLES / max(each_run, 1), _MOST_RUNS if each_run else 3 * bool(first.programs))
                if self._subject.cost
                else 1
            )
            while len(runs) < wanted:
                seconds = _REPEATING_SECONDS * (5 if 0 < each_run * len(runs) < _FEW_SAMPLES < each_run * wanted else 1)
                if time.monotonic() + first.seconds > began + seconds:
                    break
                if (again := self._record(language, self._mode, layers, _SAMPLING_SECONDS)).has_failed:
                    break
                runs.append(again)
        stacks = stacks_of(runs)
        counted = first if first.tool == "callgrind" else self._counted(language, layers, first, each_run)
        calls = counted.counted() if counted else []
        found = self._split(stacks)
        attribution = Attribution(self._places, found.measured, calls)
        if not attribution.editable_share:
            return Profile(problem=_nothing_editable(language, first, Attribution(self._places, stacks).elsewhere))
        functions = attribution.functions()
        notes = [*self._notes(first, counted, found, attribution), *_without_lines(language, first, functions)]
        return Profile(self._heading(runs, found, attribution), notes, functions)

    def _prepared(self, language: Language, held: ExitStack) -> list[Path]:
        """Native code is compiled again, with debug information. The build that is timed stays as it is."""
        sandbox, subject, layer = self._sandbox, self._subject, self._sandbox.new_layer()
        layer.mkdir()
        held.callback(remove, layer)
        (layer / _REQUEST).write_text(json.dumps(self._request(language)))
        layers = [*subject.layers, layer]
        if language != "native":
            return layers
        sources = (path for path in self._editable if path.endswith(LANGUAGES["native"]))
        entries = {path: entry for path in sources if (entry := self._project.entry(subject.tree, path))}
        for path, file in self._project.store.load(entries):
            write_file(layer / path, file)  # With a new time, so that a build takes it for changed.
        if subject.build:
            with sandbox.session(layers) as session:
                command = _under_profiler("native", "build", 2 * _READING_SECONDS)
                outcome, _ = run_watched(sandbox, session, command, self._caps(3 * _READING_SECONDS), self._variables())
                if _recording(outcome).has_failed:  # The names in the usual build are better than nothing.
                    for path in entries:
                        (layer / path).unlink()
                else:
                    layers.append(session.keep())
                    held.callback(remove, layers[-1])
        return layers

    def _request(self, language: Language) -> dict[str, object]:
        sandbox, subject, editable = self._sandbox, self._subject, set(self._editable)

        def placed(command: str) -> str:
            """A command that sets the hook's variable would leave the hook out."""
            if language == "python":
                command = substitute(command, r"(?<=\bPYTHONPATH=)", lambda _: f"{STARTUP}:")
            root, copy = str(self._project.root), str(sandbox.layout.folder)
            return command if sandbox.isolation.mounts else redirected(command, root, copy)

        return {
            "shell": shell(),
            "run": placed(subject.run),
            "build": placed(subject.build or ""),
            "seconds": subject.seconds,
            "harness": [
                path for path in self._project.paths(subject.tree) if CODE.search(path) and path not in editable
            ],
            "has_go": any(path.endswith(".go") for path in editable),
        }

    def _counted(self, language: Language, layers: list[Path], sampled: Recording, samples: int) -> Recording | None:
        """In a run of its own, since counting slows the calls down and would distort their shares."""
        is_too_long = sampled.seconds * _VALGRIND_SLOWDOWN > _COUNTING_SECONDS if language == "native" else False
        if self._mode == "memory" or is_too_long or not samples:
            return None
        counted = self._record(language, "calls", layers, _COUNTING_SECONDS)
        return None if counted.has_failed or not counted.calls else counted

    def _record(self, language: Language, mode: str, layers: Sequence[Path], seconds: float) -> Recording:
        return _recording(self._launch(_under_profiler(language, mode, seconds), layers, seconds + _READING_SECONDS))

    def _launch(self, command: str, layers: Sequence[Path], seconds: float) -> CommandResult:
        with self._sandbox.session(layers) as session:
            outcome, escaped = run_watched(self._sandbox, session, command, self._caps(seconds), self._variables())
        if self._subject.own_profiler:
            self.cost_usd += metric.cost(f"{outcome.stdout}\n{outcome.stderr}")[0]
        return replace(outcome, failure=escaped or outcome.failure)

    def _variables(self) -> dict[str, str]:
        return {"ONWARD_SEED": str(self._subject.seed), "ONWARD_SCRIPTS": str(SCRIPTS)}

    def _caps(self, seconds: float) -> Caps:
        """A profiler needs room of its own, but the user's limits hold."""
        usual, widest = self._subject.caps, self._sandbox.widest_caps(seconds)
        memory, disk = 3 * usual.memory_mb + _ROOM_MB, usual.disk_mb + 2 * _ROOM_MB
        return Caps(seconds, min(memory, widest.memory_mb), min(disk, widest.disk_mb))

    def _split(self, stacks: list[Stack]) -> PhaseSplit:
        """Waiting counts for a wall time, unless it is one process that waits for the others' work."""

        def is_editable(stack: Stack) -> bool:
            return any(map(self._places.editable, stack.frames))

        cost, first_run = self._subject.cost, [each for each in stacks if each.process < 1 << 20]
        working = {each.process for each in first_run if is_editable(each) and not each.is_loading}
        waits = len(working) == 1 and (cost is None or cost.resource == "time")
        kept = [
            each for each in stacks if not each.is_waiting or (waits and (is_editable(each) or not each.frames[1:]))
        ]
        return split(kept, is_editable, is_whole=bool(cost and cost.is_measured))

    def _heading(self, runs: Sequence[Recording], found: PhaseSplit, attribution: Attribution) -> str:
        tool, cost = runs[0].tool, self._subject.cost
        amount = _amount(tool, self._mode, total(found.measured))
        if self._mode == "memory":
            where = {"python": "Python's allocator", "node": "V8's heap", "massif": "the heap"}.get(tool, "")
            return f"Memory held at the peak of {where}, by where it was allocated ({amount})"
        what = {"clock": "the timed work", "imports": "the run after its imports"}.get(found.by, "the benchmark")
        what = "the whole command" if cost and cost.is_measured else what
        if tool == "callgrind":
            return f"Instructions of {what} ({amount}, by callgrind)"
        samples = f"{count(sum(each.samples for each in found.measured), 'sample')} in {count(len(runs), 'run')}"
        return f"Time of {what} ({samples}{' under perf' * (tool == 'perf')})"

    def _notes(
        self, run: Recording, counted: Recording | None, found: PhaseSplit, charged: Attribution
    ) -> Iterator[str]:
        """The first is on the card too."""
        is_memory, cost = self._mode == "memory", self._subject.cost
        loading = total(each for each in found.measured if each.is_loading) / total(found.measured)
        background = run.background / (run.foreground + run.background or 1)
        yield " ".join(
            [
                f"Editable code and what it calls: {percent(charged.editable_share)}.",
                *([f"Elsewhere: {other}."] if (other := _shares(charged.elsewhere, 3)) else []),
                *([_BACKGROUND.format(percent(background))] if background > _MUCH_BACKGROUND else []),
                *([f"Imports are {percent(loading)} of it all."] if loading > 0.05 else []),
                *(["The runtime and other allocators, such as mmap, are not in it."] if is_memory else []),
                *([f"Only the first {duration(run.seconds)} were profiled."] if run.is_cut else []),
                *(["So few samples give rough shares."] if charged.samples < _FEW_SAMPLES and not is_memory else []),
            ]
        )
        if libraries := _shares(charged.libraries, 8):
            yield f"Innermost in libraries and builtins: {libraries}."
        if (rest := total(found.left_out)) > total(found.measured) / 20:
            why = "before the benchmark first read its clock or after it last did" if found.by == "clock" else ""
            inside = Attribution(self._places, found.left_out).functions()[:3]
            named = (each for each in inside if each.own > 0.1 and each.symbol)
            parts = ", ".join(f"{percent(each.own)} in {each.name}" for each in named)
            share, what = percent(rest / (rest + total(found.measured))), why or "in imports and launchers"
            yield f"Left out as start-up: {share} of the command, {what}{f' ({parts})' * bool(parts)}."
        if is_memory:
            if run.peak > (total(found.measured) + rest) * 1.3:
                yield f"The very peak, {_amount('', 'memory', run.peak)}, was too brief to see."
        elif counted is None:
            yield "Calls were not counted" + (": that takes valgrind and a short run." if run.tool == "perf" else ".")
        elif counted.is_cut:
            yield f"Calls were counted only for the first {duration(counted.seconds)} of a slowed run."
        if run.tool == "callgrind" and self._mode == "time":
            yield "Instructions leave out cache misses and waiting. Where perf may sample, Onward profiles time."
        if run.tool == "python" and not is_memory:
            yield "Sampling slows plain Python and not C. The shares are corrected for that, roughly."
        if cost is None or cost.resource == "size":
            yield "The metric may not depend on this time."


def _beginning(stream: str) -> str:
    """Masked before it is cut, so that no half of a secret is left."""
    return printable(redact(stream[: 4 * _OUTPUT_CHARS]))[:_OUTPUT_CHARS].rstrip()


def _under_profiler(language: Language, mode: str, seconds: float) -> str:
    driver = STARTUP / "_onward_profiler.py"
    return shlex.join(map(str, [PYTHON, "-E", "-S", "-B", driver, _REQUEST, language, mode, seconds]))


def _recording(outcome: CommandResult) -> Recording:
    if outcome.failure:
        last = one_line(log_of(outcome).rpartition("\n")[2], 200) if outcome.status else ""
        return Recording(problem=f"The profiled run {outcome.failure}{f': {last}' * bool(last)}")
    try:
        return Recording.model_validate_json(outcome.stdout)
    except ValidationError:
        return Recording(problem="The profiled run has damaged its own report")


def _failure(run: Recording) -> str:
    if run.problem:
        return f"{one_line(run.problem, 400)}. {_OWN_COMMAND}"
    log = redact(without_colour(run.log))
    return "\n".join([f"--run exited with status {run.status} under the profiler.", *quoted_tail(log)])


def _nothing_editable(language: Language, run: Recording, elsewhere: SampleTally) -> str:
    unseen = {
        "python": "no Python that it starts loads sitecustomize (-I, -S and -E prevent that)",
        "node": "no Node that it starts reads NODE_OPTIONS (Bun and Deno are not profiled)",
        "native": "it ended before a sample was taken",
    }
    if not elsewhere:
        return f"--run gave no sample of {_NAMES[language]}: it is too brief, or {unseen[language]}. {_OWN_COMMAND}"
    cut = f" in the first {duration(run.seconds)}" * run.is_cut
    hint = " The program may be stripped, or be built by neither --build nor --run." * (language == "native")
    return f"No sample{cut} fell in editable {_NAMES[language]}. They were in {_shares(elsewhere, 3)}.{hint}"


def _without_lines(language: Language, run: Recording, functions: Sequence[ProfiledFunction]) -> Iterator[str]:
    if sum(each.own for each in functions if each.lines) > sum(each.own for each in functions) / 2:
        return
    if language == "native":
        yield "Functions were matched by name. Hot lines take debug information (-g), and addr2line from binutils."
    elif language == "node" and not any(each.lines for each in functions) and not run.peak:
        yield "V8 gives no hot lines for memory, or for code that is compiled to one line or lacks a source map."


def _shares(tally: SampleTally, most: int) -> str:
    return ", ".join(f"{name} {percent(share)}" for name, share in tally.largest(most) if share >= 0.01)


def _amount(tool: str, mode: str, weight: float) -> str:
    if mode == "memory":
        return f"{figure(weight / 2**20, 3)} MB"
    return f"{compact(weight)} instructions" if tool == "callgrind" else duration(weight)
