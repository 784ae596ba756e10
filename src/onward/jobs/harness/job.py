"""The built-in model as the writer of a harness."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from onward.agent.job import Job
from onward.agent.tools import function_tool
from onward.errors import ToolError
from onward.formats.figures import duration
from onward.formats.secrets import redact
from onward.formats.templates import fenced
from onward.formats.text import clip, one_line, printable
from onward.jobs.harness.draft import LARGEST_FILE, HarnessDraft, is_its_own
from onward.progress import Progress
from onward.study.commands import only_for_the_holdout
from onward.study.harness.stored import FOLDER
from onward.workspace.sandbox.sandbox import Sandbox, SandboxSession
from onward.workspace.store import EXECUTABLE, PLAIN, File
from onward.workspace.testfiles import is_benchmark, is_test

_SHELL_SECONDS, _LONGEST_COMMAND, _OUTPUT_CHARS, _MASKED_CHARS = 180, 100_000, 20_000, 200_000
_MOST_LISTED, _EXCERPT_CHARS = 150, 5000
_TELLING = re.compile(r"(?i:readme)(\.\w+)?|Cargo\.toml|go\.mod|package\.json|pyproject\.toml|Makefile")
_ENTRY = re.compile(r"((src|lib)/)?([\w-]+/__init__\.py|index\.[mc]?[jt]s)")


class HarnessJob(Job):
    """Its shell has a copy of the project, in which only the harness's folder counts."""

    correction = "Go on with a tool call. Only test_harness or give_up ends this task."

    def __init__(
        self, draft: HarnessDraft, sandbox: Sandbox, built: Sequence[Path], held: ExitStack, progress: Progress
    ) -> None:
        """`built` are layers to start from. The shell's sandbox lasts as long as `held`."""
        self._draft, self._project, self._progress = draft, draft.project, progress
        self._sandbox, self._built, self._held = sandbox, built, held
        self._session: SandboxSession | None = None
        self.instructions, self.task = draft.instructions(), draft.task()
        looking = self.read_file if sandbox.kind == "plain" else self.shell
        tools = (looking, self.write_file, self.test_harness, self.give_up)
        self.tools = [function_tool(each, repeatable=True) for each in tools]

    def topic(self) -> str:
        """A new conversation opens with what the user has told the run meanwhile."""
        if self._draft.take_news():
            self.task = self._draft.task()
        return str(len(self.task))

    def stop_reason(self) -> str | None:
        return self._draft.stop_reason()

    def reference(self, tokens: int) -> str:
        """What most writers would look at first, to save them those steps."""
        project, paths = self._project, self._project.paths(self._project.original)
        shallow = sorted(sorted(paths, key=lambda path: (path.startswith("."), path.count("/")))[:_MOST_LISTED])
        benchmarks = [each.path for toolchain in self._draft.toolchains for each in toolchain.benchmarks]
        entries = [path for path in paths if _ENTRY.fullmatch(path) and not (is_test(path) or is_benchmark(path))]
        shown = [*filter(_TELLING.fullmatch, paths), *entries[:2], *benchmarks[:2]]
        texts = {path: text for path in shown if (text := project.text(project.original, path))}
        room = min(_EXCERPT_CHARS, 2 * tokens // (len(texts) + 1))
        excerpts = (f"{path}:\n{fenced(clip(text, room, head=0.95))}" for path, text in texts.items())
        return "\n\n".join([f"{len(shallow)} of the project's {len(paths)} files: {' '.join(shallow)}", *excerpts])

    def card(self, tokens: int) -> str:
        return "\n\n".join(self._so_far())

    def shell(self, command: str) -> str:
        """Run bash in a copy of the project, with ONWARD_SEED=1 and no network. Files last between calls."""
        if "\0" in command or len(command.encode(errors="replace")) > _LONGEST_COMMAND:
            raise ToolError("That command is too long for a shell, or has a null character.")
        self._progress.doing(f"Running {one_line(redact(command), 60)}")
        session, variables = self._opened(), {"ONWARD_SEED": "1", "TMPDIR": "/tmp", "PYTHONDONTWRITEBYTECODE": "1"}
        outcome = session.run_next(f"exec 2>&1; {command}", self._sandbox.widest_caps(_SHELL_SECONDS), variables)
        written = session.read_all(filter(is_its_own, session.written()), LARGEST_FILE + 1)
        lost = session.lost(filter(is_its_own, self._project.paths(self._draft.tree)))
        self._draft.change(dict.fromkeys(lost) | {path: _file(data) for path, data in written.items()})
        output = redact(clip(session.placed(outcome.stdout + outcome.stderr), _MASKED_CHARS))
        ending = f"[It {(outcome.failure or 'succeeded').partition(' (--')[0]}, in {duration(outcome.seconds)}.]"
        return f"{clip(printable(output), _OUTPUT_CHARS).rstrip()}\n{ending}".lstrip()

    def read_file(self, path: str) -> str:
        """Read a file of the project."""
        if (text := self._project.text(self._draft.tree, path.removeprefix("./"))) is None:
            raise ToolError(f"There is no text file {path}.")
        return text

    def write_file(self, path: str, text: str) -> str:
        """Write a whole file of the harness."""
        path, file = path.removeprefix("./"), _file(text.encode(errors="replace"))
        if not is_its_own(path) or len(file.data) > LARGEST_FILE or "\0" in text:
            raise ToolError(f"Write text of up to {LARGEST_FILE:,} bytes, in {FOLDER}/ and outside its build folder.")
        self._draft.change({path: file})
        if self._session:
            self._session.put({path: file})
        return "Written."

    def test_harness(self) -> str:
        """Have the harness tested on a fresh copy, after this reply's other calls. If it passes, you are done."""
        return "\n".join(map(str, self._draft.test().findings))

    def give_up(self, reason: str) -> str:
        """End without a harness. Tell the user why, and exactly what to install or do."""
        self._draft.given_up = f"the model gave up: {one_line(reason, 1000)}"
        return "Noted. If you are asked to go on, the user has resumed the run and may have done that. Try again."

    def _so_far(self) -> Iterator[str]:
        project, tree = self._project, self._draft.tree
        for path in filter(is_its_own, project.paths(tree)):
            yield f"{path}, as it stands:\n{fenced(clip(project.text(tree, path) or '', 2 * _EXCERPT_CHARS))}"
        if latest := self._draft.latest:
            yield "\n".join(["Its last test:", *map(str, latest.findings)])

    def _opened(self) -> SandboxSession:
        if self._session is None:
            withheld = only_for_the_holdout(self._project, self._draft.settings)
            sealed = self._sandbox.sealed(self._sandbox.scratch.with_name("keep"), withheld, devices=True)
            self._session = self._held.enter_context(sealed.session(self._built))
            project, tree = self._project, self._draft.tree
            self._session.put(dict.fromkeys(project.removed(tree)) | dict(project.store.load(project.changes(tree))))
        return self._session


def _file(data: bytes) -> File:
    return File(EXECUTABLE if data.startswith(b"#!") else PLAIN, data)
