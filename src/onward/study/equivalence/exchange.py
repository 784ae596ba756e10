"""How Onward talks to the recorder and the replayer of a language, which run in the sandbox.

They exchange files in one folder, which lies directly in the project's root and is named by a variable. Each finds
`job.json` there, whose `editable` lists the editable files, relative to that root, and whose `inherited` names the
variables that every command gets. `is_benchmark` is false if the calls are the check's. The root may have another path
each time. Only the language's own programs read a recording or a plan.

**Recording.** The user's command runs with `ONWARD_RECORD` set to the folder. Each process that has called into
editable code writes `NAME.recording`, and then `NAME.json`, for any NAME of its own:

    {"language": "python", "program": the interpreter, "folder": where it ran, "calls": 12, "skipped": ["f: why"]}

The two paths are relative to the root if they are inside it. It may also have the interpreter's `options`, and as
`overhead` the seconds that recording has cost.

**Replaying.** `PROGRAM REPLAYER` runs in that folder, with `ONWARD_REPLAY` set. It reads the file `input`, and its job
also has `mode`, `seed` and `seconds`. The modes are:

- `prepare`, on trusted code. The input is a recording. It makes the recorded calls, tries neighbours, and writes the
  file `plan`: the cases, which are the calls that could be made again and the neighbours that the code accepted.
  Replaying the neighbours, and for a check all cases, should take about `seconds`.
- `replay`, on either side. The input is a plan. It makes every case, and ends itself if one hangs.
- `time`, likewise, but only with what the times need, and with no lines for cases.
- `shrink`, on trusted code. The input is a plan, and the job has a `case`. It writes a plan with that case, under the
  same number, and smaller ones. Their lines also have `input`, the arguments as a tree.

Each mode writes `results`, with one JSON object on a line, flushed at once. A tree is as `values.py` takes it.

    {"case": 3, "function": "lib.f", "is_neighbour": false, "result": tree, "changed": tree, "printed": "text"}
    {"case": 4, "function": "lib.f", "is_neighbour": false, "raised": ["KeyError", "LookupError", "Exception"]}
    {"skipped": "lib.g: why"}
    {"world": ["time.perf_counter"]}
    {"setup_seconds": 0.1, "library_seconds": 0.05, "times": [the fields of a `CallTimes`]}

`result` is left out if the call returns nothing, `changed` (the arguments afterwards) if it leaves them as they were,
`printed` if it prints nothing, and `written` (the contents of the temporary files among its arguments) if it
writes none. `raised` has the exception's class and then its bases. `world` names what has been
changed outside the editable code. A case may have a `size`, by which the smallest is found. The line with the times
comes last, and is there even if it has none. It has `held_mb` and `peak_mb`, as in a `Replay`, if the benchmark traces
memory and the job has no `is_about_speed`.
"""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import cloudpickle.cloudpickle
from pydantic import BaseModel, ConfigDict, ValidationError

from onward.formats.folders import remove
from onward.journal.records import CallTimes
from onward.study.equivalence.protocol import Launcher
from onward.workspace.sandbox.process import CommandResult
from onward.workspace.sandbox.sandbox import STARTUP, SandboxSession

CommandName = Literal["run", "check"]

_FOLDER = ".onward-calls"
_MOST_RESULT_BYTES = 64 << 20
_MOST_INPUT_BYTES = 512 << 20
_MOST_PROCESSES = 3
_SLOWDOWN = 5


@dataclass(frozen=True)
class ReplayLanguage:
    suffixes: tuple[str, ...]
    replayer: Path
    recorder: Mapping[str, str] = field(default_factory=dict)
    """What is added to variables so that each process loads the recorder. The sandbox sees to Python's."""


LANGUAGES = {
    "python": ReplayLanguage((".py",), STARTUP / "_onward_replay.py"),
    "node": ReplayLanguage(
        (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts"),
        STARTUP / "node" / "replay.cjs",
        {"NODE_OPTIONS": f'--require "{STARTUP / "node" / "record.cjs"}"'},
    ),
}


class _Untrusted(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class RecordingHeader(_Untrusted):
    """Says how to replay one process's recording."""

    language: Literal["python", "node"]
    program: str
    options: Sequence[str] = ()
    folder: str
    calls: int
    overhead: float = 0
    skipped: Sequence[str] = ()


class ReplayedCall(_Untrusted):
    case: int
    function: str
    is_neighbour: bool = False
    size: float = 0
    input: Any = None
    result: Any = None
    changed: Any = None
    printed: Any = ""
    written: Any = None
    raised: Sequence[str] = ()


class _Summary(_Untrusted):
    skipped: str | None = None
    world: Sequence[str] = ()
    setup_seconds: float | None = None
    library_seconds: float = 0
    held_mb: float = 0
    peak_mb: float = 0
    times: Sequence[CallTimes] = ()


@dataclass(frozen=True)
class ReplayResults:
    """What one process of a replayer has written."""

    cases: Mapping[int, ReplayedCall]
    skipped: Sequence[str]
    world: frozenset[str]
    setup_seconds: float | None
    """`None` if the process did not get to its end."""
    library_seconds: float
    held_mb: float
    peak_mb: float
    times: Sequence[CallTimes]


@dataclass(frozen=True)
class ReplayJob:
    header: RecordingHeader
    command: CommandName
    seed: int
    seconds: float


@dataclass(frozen=True)
class ReplayFiles:
    results: bytes
    plan: bytes
    failure: str | None


def parse(results: bytes, known: dict[bytes, ReplayedCall] | None = None) -> ReplayResults:
    """Two replays agree in most lines, and parsing is slow. Those in `known` are taken from there, and others added."""
    known = {} if known is None else known
    cases, summaries = {}, []
    for text in results.splitlines():
        if text not in known:
            with suppress(ValidationError, ValueError, RecursionError, TypeError):  # The last line may be cut short.
                line = json.loads(text)
                if "case" in line:
                    known[text] = ReplayedCall.model_validate(line)
                else:
                    summaries.append(_Summary.model_validate(line))
        if case := known.get(text):
            cases[case.case] = case
    last = summaries[-1] if summaries else _Summary()
    world = frozenset(name for each in summaries for name in each.world)
    return ReplayResults(
        cases,
        [each.skipped for each in summaries if each.skipped],
        world,
        last.setup_seconds,
        last.library_seconds,
        last.held_mb,
        last.peak_mb,
        last.times,
    )


class CallExchange:
    """Runs the recorders and the replayers."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._sandbox = launcher.sandbox
        self._folder = str(launcher.sandbox.project.root / _FOLDER)

    def languages(self, tree: str) -> list[ReplayLanguage]:
        paths = self._sandbox.project.editable_paths(tree)
        return [each for each in LANGUAGES.values() if any(path.endswith(each.suffixes) for path in paths)]

    def record(
        self, tree: str, command: CommandName, seed: int
    ) -> tuple[CommandResult, list[tuple[RecordingHeader, bytes]]]:
        """The recordings of the processes that made the most calls. A command that fails may still leave some."""
        variables = {"ONWARD_SEED": str(seed), "ONWARD_RECORD": self._folder}
        for name, value in (pair for each in self.languages(tree) for pair in each.recorder.items()):
            variables[name] = f"{value} {self._sandbox.env.get(name, '')}".strip()
        with self._session(tree, {"is_benchmark": command == "run"}, b"", for_check=command == "check") as session:
            outcome = self._launcher.launch(session, command, tree, variables, slowdown=_SLOWDOWN)
            written = sorted(path for path in session.written() if path.startswith(f"{_FOLDER}/"))
            headers = {}
            for name in [path.removesuffix(".json") for path in written if path.endswith(".json")][:100]:
                with suppress(ValidationError):
                    headers[name] = RecordingHeader.model_validate_json(session.read(f"{name}.json", 1 << 20) or b"")
            busiest = sorted(headers, key=lambda name: -headers[name].calls)[:_MOST_PROCESSES]
            recordings = {name: session.read(f"{name}.recording", _MOST_INPUT_BYTES) or b"" for name in busiest}
        return outcome, [(headers[name], data) for name, data in recordings.items()]

    def run(
        self, job: ReplayJob, mode: str, tree: str, data: bytes, attempt: int = 0, case: int | None = None
    ) -> ReplayFiles:
        """Each `attempt` hashes strings differently, which shows where the order of a set reaches a result."""
        header = job.header
        fields = {"mode": mode, "seed": job.seed, "is_benchmark": job.command == "run", "seconds": job.seconds}
        program = [*header.options, str(LANGUAGES[header.language].replayer)]
        start = "" if header.program.startswith("/") else '"$root"/'
        command = f"root=$PWD; cd {shlex.quote(header.folder)}; {start}{shlex.join([header.program, *program])}"
        variables = {"ONWARD_SEED": str(job.seed), "ONWARD_REPLAY": self._folder, "PYTHONHASHSEED": str(attempt + 1)}
        with self._session(tree, {**fields, "case": case}, data) as session:
            outcome = self._launcher.launch(session, job.command, tree, variables, instead=command, slowdown=_SLOWDOWN)
            results = session.read(f"{_FOLDER}/results", _MOST_RESULT_BYTES)
            plan = session.read(f"{_FOLDER}/plan", _MOST_INPUT_BYTES) if mode in ("prepare", "shrink") else None
        return ReplayFiles(results or b"", plan or b"", outcome.failure)

    def _editable(self, tree: str) -> list[str]:
        """With the JavaScript that a build makes, unless it is named after a source that is not editable."""
        project = self._sandbox.project
        editable = project.editable_paths(tree)
        suffixes = LANGUAGES["node"].suffixes
        sources = {path for path in project.paths(tree) if path.endswith(suffixes)}
        built = {path for path in self._launcher.built_files(tree) if path.endswith(suffixes)}
        fixed = {Path(path).stem for path in sources - built - {*editable}} - {Path(path).stem for path in editable}
        return [*editable, *(path for path in built if Path(path).stem not in fixed and "node_modules/" not in path)]

    @contextmanager
    def _session(
        self, tree: str, fields: Mapping[str, object], data: bytes, for_check: bool = False
    ) -> Iterator[SandboxSession]:
        layer = self._sandbox.new_layer()
        folder = layer / _FOLDER
        folder.mkdir(parents=True)
        try:
            known: dict[str, object] = {"editable": self._editable(tree), "inherited": list(self._sandbox.env)}
            known["is_about_speed"] = self._launcher.settings.is_about_speed
            (folder / "job.json").write_text(json.dumps({**known, **fields}))
            (folder / "input").write_bytes(data)
            # One file of plain Python, which runs on the project's interpreter too.
            (folder / "_onward_cloudpickle.py").write_bytes(Path(cloudpickle.cloudpickle.__file__).read_bytes())
            with self._launcher.session(tree, layer, for_check=for_check) as session:
                yield session
        finally:
            remove(layer)
