"""Records the calls that the benchmark and the check make into editable code, and replays them on a candidate."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from onward.formats.folders import private_folder, remove
from onward.formats.secrets import redact
from onward.formats.text import one_line
from onward.journal.records import CallTimes, Replay
from onward.study.equivalence import values
from onward.study.equivalence.exchange import CallExchange, CommandName, ReplayedCall, ReplayJob, ReplayResults, parse
from onward.study.equivalence.protocol import MANY_ANSWERS, Launcher

_LEAST_SECONDS = 0.15
_MOST_SKIPPED = 10
_CONFIRMATIONS = (2, 3)
"""The further attempts of trusted code, which must all agree before a candidate is refused."""
_RECORDINGS_KEPT = 4
_IN_USE_SECONDS = 3600
_SHRINKING_ROUNDS = 5
_SHRINKING_SECONDS = 5
_ASPECTS = {"result": "returns", "changed": "leaves in its arguments", "printed": "prints", "written": "writes"}
_UNSEEN = "the benchmark's calls into editable code, as none could be recorded"


@dataclass(frozen=True)
class _Index:
    """What was prepared of one command."""

    jobs: Sequence[ReplayJob]
    skipped: Sequence[str]
    seconds: float


@dataclass(frozen=True)
class _Reference:
    """The plan for one recorded process, and what trusted code made of it in two attempts."""

    job: ReplayJob
    path: Path

    def read(self, name: str) -> bytes:
        return self.path.with_suffix(f".{name}").read_bytes()


_INDEX = TypeAdapter(_Index)


class Replayer:
    def __init__(self, launcher: Launcher) -> None:
        self._exchange = CallExchange(launcher)
        self._folder = launcher.sandbox.references / "calls"
        self._commands: list[CommandName] = ["run", "check"] if launcher.settings.check else ["run"]

    def replay(self, tree: str, trusted: str, seed: int) -> Replay:
        """Compares `tree` with `trusted`, and times it. If they are the same, says what can be compared."""
        references, skipped = self._prepared(trusted, seed, self._commands)
        found = Replay(skipped=[_shown(each) for each in dict.fromkeys(skipped)][:_MOST_SKIPPED])
        for reference in references:
            known: dict[bytes, ReplayedCall] = {}
            theirs, again = parse(reference.read("results"), known), parse(reference.read("again"), known)
            cases = comparable(theirs, again)
            ours = theirs
            if tree != trusted:
                reply = self._exchange.run(reference.job, "replay", tree, reference.read("plan"))
                ours = parse(reply.results, known)
                if difference := self._difference(reference, tree, trusted, ours, theirs, again, reply.failure):
                    return replace(found, difference=difference)
            neighbours = sum(case.is_neighbour for case in cases)
            found = replace(
                found, calls=found.calls + len(cases) - neighbours, neighbours=found.neighbours + neighbours
            )
            if reference.job.command == "run":
                has_results = any(getattr(case, aspect) not in (None, "") for case in cases for aspect in _ASPECTS)
                found = _with_times(replace(found, has_results=found.has_results or has_results), ours)
        return found

    def time(self, tree: str, trusted: str, seed: int) -> Replay:
        """Only times the benchmark's calls on `tree`, afresh."""
        found = Replay()
        for reference in self._prepared(trusted, seed, ["run"])[0]:
            reply = self._exchange.run(reference.job, "time", tree, reference.read("plan"))
            found = _with_times(found, parse(reply.results))
        return found

    def _prepared(self, trusted: str, seed: int, commands: Sequence[CommandName]) -> tuple[list[_Reference], list[str]]:
        """With what cannot be compared. The check's calls serve all seeds, and get a share of the benchmark's time."""
        references, skipped, seconds = list[_Reference](), list[str](), 0.0
        for command in commands if self._exchange.languages(trusted) else ():
            folder = self._folder / f"{trusted}-{seed if command == 'run' else command}"
            if not folder.exists():
                private_folder(self._folder)
                self._prune()
                draft = Path(tempfile.mkdtemp(dir=self._folder))
                try:
                    self._prepare(draft, trusted, command, seed, seconds)
                    with suppress(OSError):  # Another worker was quicker.
                        draft.rename(folder)
                finally:
                    remove(draft)
            folder.touch()
            index = _INDEX.validate_json((folder / "index.json").read_bytes())
            references += [_Reference(job, folder / str(number)) for number, job in enumerate(index.jobs)]
            skipped, seconds = [*skipped, *index.skipped], index.seconds
        return references, skipped

    def _prune(self) -> None:
        """Each seed and tuned point adds a recording. One that was used lately may be in another worker's hands."""
        with suppress(OSError):
            used = sorted((each.stat().st_mtime, each) for each in self._folder.iterdir())
            for when, folder in used[:-_RECORDINGS_KEPT]:
                if when < time.time() - _IN_USE_SECONDS:
                    remove(folder)

    def _prepare(self, folder: Path, trusted: str, command: CommandName, seed: int, benchmark_seconds: float) -> None:
        outcome, recordings = self._exchange.record(trusted, command, seed)
        overhead = max((header.overhead for header, _ in recordings), default=0)
        seconds = max(outcome.seconds - overhead, outcome.seconds / 10) if command == "run" else benchmark_seconds / 2
        skipped = [f"some calls of --{command}, which {outcome.failure} while recorded"] if outcome.failure else []
        jobs: list[ReplayJob] = []
        for header, recording in recordings:
            skipped += header.skipped
            if not header.calls:
                continue
            job = ReplayJob(header, command, seed, max(seconds / len(recordings), _LEAST_SECONDS))
            prepared = self._exchange.run(job, "prepare", trusted, recording, attempt=1)
            replayed = self._exchange.run(job, "replay", trusted, prepared.plan)
            again, theirs = parse(prepared.results), parse(replayed.results)
            skipped += again.skipped
            if theirs.setup_seconds is None or not theirs.cases:
                skipped.append(f"the calls of --{command}, which cannot be made again outside it")
                continue
            for name, data in (("plan", prepared.plan), ("again", prepared.results), ("results", replayed.results)):
                (folder / f"{len(jobs)}.{name}").write_bytes(data)
            jobs.append(job)
        if command == "run" and not jobs and not skipped:
            skipped.append(_UNSEEN)
        (folder / "index.json").write_bytes(_INDEX.dump_json(_Index(jobs, list(map(_shown, skipped)), seconds)))

    def _difference(
        self,
        reference: _Reference,
        tree: str,
        trusted: str,
        ours: ReplayResults,
        theirs: ReplayResults,
        again: ReplayResults,
        failure: str | None,
    ) -> str | None:
        job, plan = reference.job, reference.read("plan")
        if changed := sorted(ours.world - theirs.world):
            return f"it changes {_shown(', '.join(changed))}, outside the editable code, and the original does not"
        found = dict(differences(ours, theirs, again))
        for attempt in _CONFIRMATIONS:
            if found:
                other = parse(self._exchange.run(job, "replay", trusted, plan, attempt).results)
                found = {number: text for number, text in differences(ours, theirs, other) if number in found}
        if found:
            case = min((theirs.cases[number] for number in found), key=lambda case: case.size)
            return self._shrunk(job, plan, tree, trusted, case, found[case.case])
        if ours.setup_seconds is not None:
            return None
        how = f"crashes or hangs: its process {failure or 'ended early'}"
        if last := next((case for case in theirs.cases.values() if case.case not in ours.cases), None):
            described = parse(self._exchange.run(job, "shrink", trusted, plan, case=last.case).results)
            return _sentence(described.cases.get(last.case, last), how)
        return f"the code {how}"

    def _shrunk(self, job: ReplayJob, plan: bytes, tree: str, trusted: str, case: ReplayedCall, text: str) -> str:
        """Names the smallest input that can be found to differ."""
        deadline = time.monotonic() + _SHRINKING_SECONDS + 5 * job.seconds
        for _ in range(_SHRINKING_ROUNDS):
            prepared = self._exchange.run(job, "shrink", trusted, plan, attempt=1, case=case.case)
            plan, again = prepared.plan, parse(prepared.results)
            case = again.cases.get(case.case, case)
            if again.cases.keys() <= {case.case} or time.monotonic() > deadline:
                break
            theirs, ours = (parse(self._exchange.run(job, "replay", each, plan).results) for each in (trusted, tree))
            found = dict(differences(ours, theirs, again))
            smaller = [again.cases[each] for each in found if each != case.case and again.cases[each].size <= case.size]
            if not smaller:
                break
            case = min(smaller, key=lambda case: case.size)
            text = found[case.case]
        return f"{_sentence(case, text)}. {MANY_ANSWERS}"


def comparable(theirs: ReplayResults, again: ReplayResults) -> list[ReplayedCall]:
    """The cases that end alike in two attempts of trusted code. A neighbour on which it raises is no fair input."""
    return [
        case
        for number, case in theirs.cases.items()
        if number in again.cases
        and again.cases[number].raised == case.raised
        and not (case.is_neighbour and case.raised)
    ]


def differences(ours: ReplayResults, theirs: ReplayResults, again: ReplayResults) -> Iterator[tuple[int, str]]:
    for case in comparable(theirs, again):
        own = ours.cases.get(case.case, case)
        if own is not case and (text := _contrast(own, case, again.cases[case.case])):
            yield case.case, text


def _contrast(ours: ReplayedCall, theirs: ReplayedCall, again: ReplayedCall) -> str | None:
    if ours.raised or theirs.raised:
        if theirs.raised and theirs.raised[0] in ours.raised:
            return None
        return f"{_ending(ours)}, where the original {_ending(theirs)}"
    if (ours.changed is None) != (theirs.changed is None) == (again.changed is None) and ours.changed is not None:
        return f"changes its arguments to {values.describe(ours.changed)}, and the original leaves them alone"
    if ours.changed is None and theirs.changed is not None and again.changed is not None:
        return f"leaves its arguments alone, and the original changes them to {values.describe(theirs.changed)}"
    for aspect, verb in _ASPECTS.items():
        trees = [getattr(each, aspect) for each in (ours, theirs, again)]
        if trees[0] != trees[1] and (text := values.difference(*trees)):
            return f"{verb} {text}"
    return None


def _ending(case: ReplayedCall) -> str:
    return f"raises {_shown(case.raised[0])}" if case.raised else f"returns {values.describe(case.result)}"


def _sentence(case: ReplayedCall, text: str) -> str:
    given = "" if case.input is None else values.describe(case.input)
    call = f"({given[1:].removesuffix(']')})" if given.startswith("[") else given and f", after the calls {given},"
    return f"{_shown(case.function)}{call} {text}"


def _shown(text: str) -> str:
    return one_line(redact(text), 200)


def _with_times(replay: Replay, results: ReplayResults) -> Replay:
    """If several processes call a function, the times are those of the busiest."""
    known = {each.function for each in replay.times}
    times: list[CallTimes] = [replace(each, function=_shown(each.function)) for each in results.times]
    slowest = sorted((each for each in times if each.function not in known), key=lambda each: -each.first)[:200]
    setup = max(replay.setup_seconds, results.setup_seconds or 0)
    libraries = max(replay.library_seconds, results.library_seconds)
    replay = replace(replay, held_mb=replay.held_mb + results.held_mb, peak_mb=max(replay.peak_mb, results.peak_mb))
    return replace(replay, setup_seconds=setup, library_seconds=libraries, times=[*replay.times, *slowest])
