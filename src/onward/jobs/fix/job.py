"""Fix as a job for the loop: its prompt, its tools and its stop rule."""

from functools import partial

from onward.agent.tools import Listed, function_tool
from onward.config.settings import FixSettings
from onward.errors import ToolError
from onward.formats.templates import fenced, render
from onward.formats.text import clip, one_line
from onward.jobs.editing import EditingContext
from onward.jobs.fix.draft import LOG_CHARS, WorkingCopy
from onward.jobs.fix.repair import FixFacts
from onward.journal.records import ToolCall
from onward.librarian.answer import Answer
from onward.librarian.pointers import Pointer
from onward.librarian.reading import Reader
from onward.models.tokens import fit, text_tokens
from onward.workspace.edits import FORMS, Edit, EditRefused

_LONGEST_COMMAND = 100_000
_FIRST_LOOK = 3500  # tokens


class FixJob:
    """What the loop needs to mend a project until its check passes."""

    def __init__(self, place: EditingContext, settings: FixSettings, draft: WorkingCopy) -> None:
        self._session, self._finder, self._project = place.session, place.finder, place.sandbox.project
        self._settings = settings
        self.draft, self._checker, self.baseline = draft, draft.checker, draft.checker.baseline()
        reader = Reader(self._project, lambda: self.draft.tree, self._finder)

        self.instructions = render(
            __package__, "instructions", network=settings.network, opens_tests=draft.protection.opens_tests
        )
        self.task = render(__package__, "task", settings=settings, fails=bool(self.baseline.failure))
        self.correction: str | None = "Go on with the tools, and call submit when the task is done."
        self.closing: str | None = None
        self.pause_seconds = self.baseline.seconds
        self.reading = reader.tools()
        self.tools = [
            *self.reading,
            function_tool(self.edit, repeatable=True, description=f"Apply edits in order, all or none. {FORMS}"),
            *(function_tool(each, repeatable=True) for each in (self.run, self.submit, self.give_up)),
        ]

    def edit(self, call: ToolCall, edits: Listed[Edit]) -> str:
        try:
            remarks = self.draft.edit(edits, call.id)
        except EditRefused as error:
            raise ToolError(str(error)) from None
        return "\n".join(["Done.", *remarks])

    def run(self, command: str) -> str:
        """Run a shell command in the project's folder, with your edits."""
        if "\0" in command or len(command.encode(errors="replace")) > _LONGEST_COMMAND:
            raise ToolError("That command is too long for a shell, or has a null character.")
        self._session.progress.doing(f"Running {one_line(command, 60)}")
        done = self._checker.run(command, self.draft.tree)
        lost = ", ".join(done.details.overwritten[:5])
        return "\n".join(
            filter(None, [f"It {done.failure or 'succeeded'}.", done.log, lost and f"Its changes to {lost} are gone."])
        )

    def submit(self, call: ToolCall, summary: str, edits: Listed[Edit] = ()) -> str:
        """Have the check run. If it passes, the work ends. summary: what you changed and why, as a commit message.
        edits: last ones to apply first, which are undone if it fails."""
        if self.draft.impossible:
            raise ToolError("You have given up.")
        experiment = self.draft.submit(summary, edits, call.id)
        return self.draft.in_words(experiment, " Those last edits are undone." if edits else "")

    def give_up(self, reason: str) -> str:
        """End with no patch, only if the task cannot be done as asked. reason: what stands in the way, for the user."""
        if not reason.strip():
            raise ToolError("Give the reason.")
        self.draft.give_up(reason)
        return "The work ends here."

    def wind_up(self) -> None:
        """Edits that were never submitted are checked all the same, so that the user can have them."""
        if self.draft.is_unchecked and not self.draft.impossible:
            self.draft.submit("The edits as they stood at the end", (), None)

    def topic(self) -> str:
        return "fix"

    def reference(self, tokens: int) -> str:
        """How the check fails, and the code that the librarian points to, as long as the model has not changed it."""
        tokens, changed = min(tokens, _FIRST_LOOK), self._project.touched(self.draft.tree)
        log = fit(clip(self.baseline.log, LOG_CHARS, head=0.15), tokens // 3)
        failure = f"On the original, the check {self.baseline.failure}:\n{fenced(log)}" if self.baseline.failure else ""
        leads = [each for each in self.leads() if each.path not in changed]
        code = Answer(leads).text(tokens - text_tokens(failure) - 30)
        return "\n\n".join(filter(None, [failure, f"The librarian points to:\n\n{code}" if leads else ""]))

    def card(self, tokens: int) -> str:
        diff = self._project.diff(self._project.original, self.draft.tree)
        return render(__package__, "card", diff=fit(diff, tokens * 2 // 3), latest=self.draft.latest())

    def stop_reason(self) -> str | None:
        return self.draft.stop_reason()

    def leads(self) -> list[Pointer]:
        """The librarian's answer to the task. It is asked once, and before anything is edited."""
        journal, run = self._session.journal, self._session.run.id
        if (leads := FixFacts.of(journal.find(run)).leads) is None:
            report = f"{self._settings.task}\n\n{clip(self.baseline.log, LOG_CHARS) if self.baseline.failure else ''}"
            found = self._finder.ask(self._project.original, report).pointers if self._finder else []
            leads = [(each.path, each.start, each.end, each.symbol) for each in found]
            journal.record(run, FixFacts(leads=leads))
        lines = partial(self._project.lines, self._project.original)
        return [Pointer(path, start, end, symbol, lines(path, start, end)) for path, start, end, symbol in leads]
