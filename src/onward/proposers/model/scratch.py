"""The model's scratch copy, in which it edits files and runs commands before it submits an experiment.

Its editable files are a tree in the study's store, so they outlast a crash and can be submitted as they are. All else
that commands write is in a sandbox session, which ends with the experiment.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import PurePosixPath

from onward.errors import ToolError
from onward.formats.figures import duration
from onward.formats.file_kinds import CACHES, DEPENDENCIES
from onward.formats.folders import megabytes, remove, walk
from onward.formats.secrets import MASK, redact
from onward.formats.text import clip, decode, one_line, printable
from onward.journal.records import ToolCall
from onward.proposers.model.facts import ModelFacts, ScratchEdits
from onward.study.commands import only_for_the_holdout
from onward.study.evaluate import Evaluator
from onward.study.study import Study
from onward.study.workers.timing_lock import TimingLock
from onward.workspace.edits import Edit, EditRefused, apply_edits
from onward.workspace.git import GitError, fields, git
from onward.workspace.sandbox.layouts import is_plain_file
from onward.workspace.sandbox.outside import parents_of
from onward.workspace.sandbox.process import Caps, CommandResult
from onward.workspace.sandbox.sandbox import SCRIPTS, Sandbox, SandboxSession
from onward.workspace.snapshot import LARGEST_FILE
from onward.workspace.store import PLAIN, File

_LEAST_SECONDS, _MOST_SECONDS = 120, 600
_WORTH_WAITING_SECONDS = 30
_LONGEST_COMMAND = 100_000
_OUTPUT_CHARS, _MASKED_CHARS = 30_000, 200_000  # So much more that a secret which this cuts through is not shown.
_MOST_NEW_FILES, _MOST_NAMED = 50, 12
_KEPT_MB = 100
_RESUMED = "The run was resumed. The scratch copy has your edits, but none of the other files that you made there."


class Scratch:
    """Nothing is copied or built before the first command."""

    def __init__(self, study: Study, sandbox: Sandbox) -> None:
        self._study, self._project, self._sandbox = study, study.project, sandbox
        self._journal, plan = study.context.journal, study.plan
        self._lock = TimingLock(study.run, study.settings.workers)
        self._edits = ModelFacts.of(self._journal.find(study.run)).scratch
        self._interrupted = self._edits and self._edits.experiment
        self._held = ExitStack()
        self._session: SandboxSession | None = None
        self._laid, self._ignored = ScratchEdits(0, "", ""), list[str]()
        self._kept = self._journal.folder(study.run) / "keep"
        evaluation = plan.seconds + plan.other_seconds
        self._is_alone = study.settings.workers == 1 or evaluation <= _WORTH_WAITING_SECONDS
        """Whether a command waits for every evaluation under way, and not only for those that are timed."""
        self.seconds = min(max(_LEAST_SECONDS, 2 * evaluation), study.settings.timeout or _MOST_SECONDS)
        self.has_shell = sandbox.kind != "plain"

    @property
    def edits(self) -> ScratchEdits:
        number, base = self._study.state.proposed + 1, self._study.state.base
        return self._edits if self._edits and self._edits.experiment == number else ScratchEdits(number, base, base)

    def close(self) -> None:
        """Discard what commands have written. The edits stay until the experiment is submitted."""
        self._session = None
        self._held.close()

    def edit(self, call: ToolCall, edits: Sequence[Edit], builds_on: Sequence[int], reset: bool) -> str:
        before = self._before(call)
        tree, remarks = self._edited(before.base if reset else before.tree, edits, builds_on)
        if reset:
            self.close()
        self._record(call, before, tree)
        return "\n".join(["Done.", *remarks, self.status() or "The scratch copy has no edits."])

    def change(self, edits: Sequence[Edit], builds_on: Sequence[int]) -> tuple[str, str]:
        """The trees before and after the scratch copy's edits, with some last ones. Nothing is lost if they fail."""
        project, base = self._project, self.edits.base
        tree, _ = self._edited(self.edits.tree, edits, ())
        self._edited(tree, (), builds_on)  # The study adds them, but its refusal would end the scratch copy.
        if tree == base:
            raise ToolError("The scratch copy has no edits. Make them with edit, or give them here without scratch.")
        for path in project.store.changes(base, tree):
            old, new = (each.text if (each := project.decoded(at, path)) else "" for at in (base, tree))
            if new.count(MASK) > old.count(MASK):
                raise ToolError(f"{path} has a secret's placeholder in place of its value. Write that line with edit.")
        return base, tree

    def run(self, call: ToolCall, command: str) -> str:
        if "\0" in command or len(command.encode(errors="replace")) > _LONGEST_COMMAND:
            raise ToolError("That command is too long for a shell, or has a null character.")
        before, remarks = self._before(call), []
        if self._interrupted == before.experiment:
            self._interrupted, remarks = None, [_RESUMED]
        self._study.context.progress.doing(f"Running {one_line(redact(command), 60)}")
        with self._quiet():
            session, caps = self._opened(before), self._caps()
            outcome = session.run_next(f"exec 2>&1; {command}", caps, self._variables())
            tree, ignored = self._read_back(session, before.tree)
            self._laid = self._record(call, before, tree)
            output = session.placed(outcome.stdout + outcome.stderr)
            remarks += self._tidied(session, caps)
        if news := [path for path in ignored if path not in self._ignored]:
            remarks.append(f"Not editable, so no experiment will have your changes to: {_some(news)}.")
        self._ignored = ignored
        changed = self.status() if tree != before.tree else ""
        return "\n".join(filter(None, [_readable(output), _ending(outcome, caps), *remarks, changed]))

    def status(self) -> str:
        edits = self.edits
        if edits.tree == edits.base:
            return ""
        counts = fields(self._project.store.git("diff-tree", "-r", "-z", "--numstat", edits.base, edits.tree))
        files = [f"{path} +{added} -{removed}" for added, removed, path in (row.split("\t", 2) for row in counts)]
        return f"Edited in the scratch copy: {_some(files)}. run_experiment(scratch=true) measures that."

    def kept_files(self) -> str:
        """Each with its first line, which says what it is for."""

        def described(name: str) -> str:
            if is_plain_file(self._kept, name):
                with suppress(OSError), (self._kept / name).open(errors="replace") as stream:
                    if first := redact(stream.read(4000)).partition("\n")[0].strip():
                        return f"{name} ({one_line(first, 90)})"
            return name

        return _some(map(described, sorted(name for name, _ in walk(self._kept, within=lambda name: "/" not in name))))

    def _before(self, call: ToolCall) -> ScratchEdits:
        edits = self.edits
        return replace(edits, tree=edits.before_call) if edits.call == call.id else edits

    def _record(self, call: ToolCall, before: ScratchEdits, tree: str) -> ScratchEdits:
        self._edits = replace(before, tree=tree, call=call.id, before_call=before.tree)
        self._journal.record(self._study.run, ModelFacts(scratch=self._edits))
        return self._edits

    def _edited(self, tree: str, edits: Sequence[Edit], builds_on: Sequence[int]) -> tuple[str, Sequence[str]]:
        experiments = self._study.state.experiments
        for number in builds_on:
            if not (1 <= number <= len(experiments) and experiments[number - 1].tree):
                raise ToolError(f"There are no edits of an experiment {number}.")
            if (merged := self._study.drafts.with_edits_of(tree, experiments[number - 1])) is None:
                raise ToolError(f"Experiment {number} conflicts with the code as it is now. `history` has its diff.")
            tree = merged
        if not edits:
            return tree, ()
        try:
            edited = apply_edits(self._project, tree, edits)
        except EditRefused as error:
            raise ToolError(str(error)) from None
        return edited.tree, edited.remarks

    @contextmanager
    def _quiet(self) -> Iterator[None]:
        """No timing is under way within it. The sandbox ends all of a command's processes before it returns."""
        self._study.stop_measuring()
        if self._study.settings.workers == 1:  # The lock then does nothing, and a resumed run may be evaluating.
            self._study.wait_for_a_worker()
        with self._lock.hold(self._is_alone):
            yield

    @cached_property
    def _builder(self) -> Evaluator:
        """Builds each experiment's starting point from the original's build, as a worker would, but for itself."""
        settings = self._study.settings
        withheld = only_for_the_holdout(self._project, settings)
        builder = Evaluator(self._sandbox.sealed(self._kept, withheld, devices=self._is_alone), settings, self._lock)
        builder.baseline_profile = self._study.plan.baseline_profile()  # Or it would add to the run's caches.
        return builder

    def _opened(self, edits: ScratchEdits) -> SandboxSession:
        if self._session is None or self._laid.experiment != edits.experiment:
            self.close()
            self._session = self._held.enter_context(self._builder.session(edits.base))
            self._laid, self._ignored = replace(edits, tree=edits.base), []
        store, laid = self._project.store, self._laid.tree
        if laid != edits.tree:
            changed = dict(store.load(store.changes(laid, edits.tree)))
            self._session.put(dict.fromkeys(store.removed(laid, edits.tree)) | changed)
        return self._session

    def _caps(self) -> Caps:
        """As much memory and disk as the user's commands get, and no time that the final measurement needs."""
        study = self._study
        usual = study.plan.baseline_profile().caps.values()
        seconds = max(min(self.seconds, study.seconds_for_ideas()), 1)
        return Caps(seconds, max(each.memory_mb for each in usual), max(each.disk_mb for each in usual))

    def _variables(self) -> dict[str, str]:
        """Without bytecode, since a `sed` that keeps a file's size and second would leave it stale."""
        own = {"KEEP": str(self._kept), "TMPDIR": "/tmp", "PYTHONDONTWRITEBYTECODE": "1"}
        return own | {"ONWARD_SEED": "1", "ONWARD_SCRIPTS": str(SCRIPTS)}

    def _read_back(self, session: SandboxSession, tree: str) -> tuple[str, list[str]]:
        """The tree with what commands have done to the editable files, and the others that they have changed."""
        project, written = self._project, session.written()
        editable = set(project.editable_paths(tree))
        restored = written & (project.removed(tree) | project.changes(self.edits.base).keys())
        wanted = {*editable, *filter(self._study.drafts.files.is_editable, restored), *self._sources(written, editable)}
        others = {path for path in written - editable if project.entry(tree, path)}
        files: dict[str, File | None] = dict.fromkeys(session.lost(editable))
        ignored = []
        for path, data in session.read_all(wanted | others, LARGEST_FILE + 1).items():
            old = project.entry(tree, path)
            if (file := File(old.mode if old else PLAIN, data)).entry == old:
                continue
            if path in wanted and len(data) <= LARGEST_FILE and decode(data):
                files[path] = file
            elif old:
                ignored.append(path)
        return project.with_files(tree, files) if files else tree, sorted(ignored)

    def _sources(self, written: set[str], editable: set[str]) -> list[str]:
        """The new files that are code, and no output: of a kind that the model may edit, and not ignored by git."""
        project, kinds = self._project, {PurePosixPath(path).suffix for path in editable} - {""}
        taken = {*project.snapshot, *editable}
        taken |= parents_of(taken)
        new = [
            path
            for path in sorted(written - taken)
            if PurePosixPath(path).suffix in kinds and path.isprintable()
            if {".git", *CACHES, *DEPENDENCIES}.isdisjoint(path.lower().split("/"))
            if self._study.drafts.files.is_editable(path) and not os.path.lexists(project.root / path)
            if not any(str(each) in project.snapshot for each in PurePosixPath(path).parents)
        ]
        if new:
            with suppress(GitError):  # None is ignored, or there is no repository.
                ignored = git(project.root, "check-ignore", "-z", "--stdin", stdin="\0".join(new).encode())
                new = sorted(set(new) - set(fields(ignored)))
        return new[:_MOST_NEW_FILES]

    def _tidied(self, session: SandboxSession, caps: Caps) -> Iterator[str]:
        """Each command has its cap, but a series of them could fill the disk."""
        if megabytes(self._kept) > _KEPT_MB:
            remove(self._kept)
            self._kept.mkdir()
            yield f"$KEEP held more than {_KEPT_MB} MB, and has been emptied."
        if session.written_mb() > caps.disk_mb:
            self.close()
            yield f"The scratch copy held more than {caps.disk_mb:,.0f} MB. All but your edits has been removed."


def _readable(output: str) -> str:
    """Masked and bounded, and of a progress bar only its last state."""
    lines = redact(clip(output, _MASKED_CHARS)).split("\n")
    text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
    return clip(printable(text), _OUTPUT_CHARS).rstrip()


def _ending(outcome: CommandResult, caps: Caps) -> str:
    """The flags that the sandbox names are the user's, and mean nothing to the model."""
    if outcome.status is None and outcome.seconds > caps.seconds:
        return f"[Ended at the limit of {duration(caps.seconds)}.]"
    return f"[It {(outcome.failure or 'succeeded').partition(' (--')[0]}, in {duration(outcome.seconds)}.]"


def _some(names: Iterable[str]) -> str:
    names = [one_line(each, 120) for each in names]
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
