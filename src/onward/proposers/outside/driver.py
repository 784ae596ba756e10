"""Holds conversations with a coding agent: one turn at a time, within the run's budget, and through its failures."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from time import sleep
from typing import Any, Protocol, TypeVar

from onward.config.optimize import OptimizeSettings
from onward.config.settings import CodeSettings
from onward.errors import BudgetReached, Paused, UsageError
from onward.formats.figures import duration
from onward.formats.folders import remove
from onward.formats.secrets import redact
from onward.formats.templates import render
from onward.formats.text import one_line
from onward.journal.facts import Facts
from onward.journal.records import Message, Reply, Summary, Usage
from onward.models.prices import flat_price, listed_price
from onward.models.protocol import ModelInfo
from onward.proposers.outside.clients import find_client
from onward.proposers.outside.headless import Claude, Codex, HeadlessConversation, PlainFormat, SpeaksAcp
from onward.proposers.outside.launcher import ClientLauncher
from onward.proposers.outside.private_copy import PrivateCopy, Taken
from onward.proposers.outside.turn import AgentConversation, Turn, Watch
from onward.runs.context import RunContext
from onward.runs.lifecycle import JobRunner
from onward.study.commands import only_for_the_holdout
from onward.study.harness.stored import HOLDOUT, HarnessFacts
from onward.study.opening import sandbox_for
from onward.workspace.merge import transplant
from onward.workspace.sandbox.sandbox import Sandbox, redirected

S = TypeVar("S", bound=CodeSettings)
CONTEXT_TOKENS = 100_000
"""The size at which a conversation gives way to a fresh one, unless --context-tokens says otherwise."""
_CLIENTS_OWN_TOKENS = 15_000
_WAITS_AFTER_A_CRASH = (0, 2, 30)
_NAP, _FIRST_WAIT, _LONGEST_WAIT, _MOST_WAITING = 2, 30, 900, 12 * 3600
_HANGS = "--agent-timeout"
_PROVIDERS = {"claude": "anthropic", "gpt": "openai", "gemini": "google"}


@dataclass(frozen=True)
class TurnResult:
    """A turn that has been paid for."""

    step: int
    base: str
    """The tree that the agent started from."""
    taken: Taken
    text: str

    @property
    def key(self) -> str:
        return f"turn {self.step}"

    def field(self, name: str, *, lines: bool = False) -> str:
        """What follows the last `name:` in its text, through any Markdown. With `lines`, up to the next field."""
        label = r"^[ \t>#*_`-]*(?:{})[*_` ]*:(?:[*_]{{2}})?[ \t]*".format
        until = rf"(?s:(.*?))(?={label(_FIELDS)}|^```|\Z)" if lines else r"(.*)"
        found = re.findall(label(name) + until, self.text, re.IGNORECASE | re.MULTILINE)
        return str(found[-1]).strip() if found else ""


_FIELDS = "Hypothesis|Builds on|Params|Profile|Notes|Summary|Give up"


class AgentFacts(Facts):
    """What makes a turn survive a kill."""

    turn_base: str | None = None
    """Set while the copy may hold edits that have not been taken."""
    turn_draft: tuple[str, str] | None = None
    """The tree that an unfinished turn started from, and the tree that it had got to."""
    turn_usage: Usage | None = None
    turn_answer: TurnResult | None = None
    """The latest, until the job has dealt with it."""


class Assignment(Protocol):
    """What a job asks of the agent. A subclass needs only `prompt`."""

    def prompt(self, is_opening: bool) -> str:
        """The first of a conversation must say everything."""

    def reference(self) -> Mapping[str, str]:
        """Files for the agent to look things up in."""
        return {}

    def limit_reached(self) -> str | None:
        """A reason of the job's own to end the turn now."""
        return None

    def idle(self) -> None:
        """The agent has no process, and will have none until the next call of `prompt`."""
        return


class Driver:
    """The agent runs only inside `ask`. At all other times its processes are stopped or gone."""

    def __init__(self, context: RunContext, sandbox: Sandbox, settings: CodeSettings) -> None:
        self.context, self.sandbox, self._settings = context, sandbox, settings
        self.is_confined = settings.agent_sandbox and sandbox.kind != "plain"
        self.client = find_client(settings.agent or "", confined=self.is_confined, network=settings.network)
        self._folder = context.journal.folder(context.run.id) / "agent"
        mounted = self.is_confined and sandbox.isolation.mounts
        withheld = only_for_the_holdout(sandbox.project, settings) if isinstance(settings, OptimizeSettings) else []
        if mounted and HarnessFacts.of(context.run).harness_frozen:
            withheld += self.client.records(HOLDOUT, since=context.run.started_at)
        self.copy = PrivateCopy(sandbox, self._folder, withheld, mounted=mounted, confined=self.is_confined)
        self._conversation: AgentConversation | None = None
        self._size, self._last, self._is_probed = 0, Usage(), self.client.mode != "plain"
        self._recover()
        remove(self._folder / "session")
        view = self.copy.lay()
        self._launcher = ClientLauncher.of(
            self.client, sandbox, settings, view, self._folder / "session", context.run.id
        )

    @property
    def unanswered(self) -> TurnResult | None:
        return self._facts.turn_answer

    def dealt_with(self) -> None:
        self.context.record(AgentFacts(turn_answer=None))

    def ask(self, brief: Assignment, base: str, draft: str | None = None) -> TurnResult:
        """One turn, on the files of `draft`, or else of `base`. Raises `BudgetReached` if there is no room for it."""
        crashes, waits, waited = 0, 0, 0.0
        while True:
            self._admit(brief)
            turn, taken = self._attempt(brief, base, draft or base)
            if not turn.failure:
                if turn.cut_short and taken.tree == (draft or base):
                    raise BudgetReached(turn.cut_short)
                assert self.unanswered
                return self.unanswered
            self.start_afresh()
            said = one_line(redact(turn.failure), 500).rstrip(".")
            if turn.cause == "limit":
                seconds = turn.seconds_to_wait or min(_FIRST_WAIT * 2**waits, _LONGEST_WAIT)
                waits, seconds = waits + 1, max(seconds + 1, min(2**waits, _LONGEST_WAIT))
                self._wait_out(brief, seconds, waited := waited + seconds, said)
                continue
            if turn.cause == "crash" and self.client.fallback and not turn.traffic:
                self.context.progress.warn(f"{self.client.command} {said}. The headless mode is used instead.")
                self.client = self.client.fallback
                continue
            self._require_a_client(turn, said, crashes)
            self.context.progress.warn(f"{self._name} {said}. A new conversation takes over its edits.")
            sleep(min(_WAITS_AFTER_A_CRASH[crashes], max(self.context.budget.seconds_left / 10, 0)))
            crashes += 1

    def start_afresh(self) -> None:
        """The next turn opens a new conversation."""
        conversation, self._conversation, self._size = self._conversation, None, 0
        if conversation:
            conversation.close()

    def in_the_copy(self, command: str) -> str:
        return redirected(command, str(self.sandbox.project.root), str(self.copy.path))

    def close(self) -> None:
        """A turn that was interrupted keeps its edits and its cost, for a resumed run."""
        self.start_afresh()
        self._recover()
        remove(self._folder)

    @property
    def _name(self) -> str:
        return f"The agent ({self.client.name})" if self.client.is_known else "The agent"

    @property
    def _facts(self) -> AgentFacts:
        return AgentFacts.of(self.context.journal.find(self.context.run.id))

    def _recover(self) -> None:
        facts, context = self._facts, self.context
        if base := facts.turn_base:
            draft = (base, self.copy.take(base).tree) if self.copy.exists else facts.turn_draft
            with context.transcript.transaction():
                self._book(Turn(usage=facts.turn_usage or Usage(), failure="was interrupted"), time.time())
                context.record(AgentFacts(turn_base=None, turn_draft=draft, turn_usage=None))

    def _admit(self, brief: Assignment) -> None:
        """A turn is expected to cost what the last one did."""
        budget, last = self.context.budget, self._last
        if not budget.has_steps_after(self.context.transcript.steps_so_far()):
            raise BudgetReached("--max-steps is reached")
        if limit := budget.shortfall(0, last.total_tokens or 1, last.cost_usd or 1e-9) or brief.limit_reached():
            raise BudgetReached(limit)
        self.context.require_disk_space()

    def _attempt(self, brief: Assignment, base: str, draft: str) -> tuple[Turn, Taken]:
        context, transcript = self.context, self.context.transcript
        if self._size > (self._settings.context_tokens or CONTEXT_TOKENS):
            self.start_afresh()
        start, is_opening = self._unfinished(base) or draft, self._conversation is None
        values = {"told": transcript.instructions(), "is_taken_over": start != draft}
        values |= {"masks": is_opening and self.copy.with_secrets}
        prompt = redact(render(__package__, "turn", prompt=brief.prompt(is_opening), **values))
        self.copy.show(base, start, {name: redact(text) for name, text in brief.reference().items()})
        with transcript.transaction():
            if is_opening:
                transcript.open_conversation("agent", [Message("user", prompt)], 0, Summary())
            else:
                transcript.append(Message("user", prompt))
            context.record(AgentFacts(turn_base=base))

        started = time.time()
        turn = self._converse(prompt, partial(self._watch, brief, time.monotonic()))
        if turn.cut_short == _HANGS:
            turn.failure = f"did not finish its turn within {duration(self._settings.agent_timeout)} ({_HANGS})"
        self._size = turn.context_tokens or (self._size or _CLIENTS_OWN_TOKENS) + (len(prompt) + turn.traffic) // 4
        if turn.cut_short or self.client.mode == "plain":
            self.start_afresh()
        taken, step = self.copy.take(base), transcript.steps_so_far() + 1
        is_answered = not turn.failure and not (turn.cut_short and taken.tree == draft)
        with transcript.transaction():
            self._book(turn, started)
            answer = TurnResult(step, base, taken, turn.text.strip()) if is_answered else None
            unfinished = None if is_answered else (base, taken.tree)
            context.record(AgentFacts(turn_base=None, turn_draft=unfinished, turn_usage=None, turn_answer=answer))
            if is_answered:
                transcript.add_step(step, Message("assistant", turn.text.strip()))
                transcript.finish_step(step)
            context.save_time()
        return turn, taken

    def _unfinished(self, base: str) -> str | None:
        """The edits of a turn that failed, on top of `base`."""
        if not (draft := self._facts.turn_draft):
            return None
        return draft[1] if draft[0] == base else transplant(self.sandbox.project, base, *draft)

    def _converse(self, prompt: str, watch: Watch) -> Turn:
        self._conversation, turn = self._conversation or self._open(), Turn()
        self.context.progress.doing(f"{self._name} is working")
        try:
            self._conversation.ask(prompt, turn, watch)
        except SpeaksAcp:
            self.client, self._conversation = replace(self.client, mode="acp"), None
            return self._converse(prompt, watch)
        self._is_probed |= not turn.failure
        return turn

    def _open(self) -> AgentConversation:
        client, launcher = self.client, self._launcher
        if client.mode == "acp":
            from onward.proposers.outside.acp import AcpConversation, Permissions  # The SDK is slow to import.

            permissions = Permissions(self.copy.path, self.is_confined, self._settings.network)
            return AcpConversation(launcher, client.command, permissions)
        if client.mode == "plain":
            return HeadlessConversation(launcher, PlainFormat(client.command, probes=not self._is_probed))
        return HeadlessConversation(launcher, (Claude if client.mode == "claude" else Codex)(client.command))

    def _watch(self, brief: Assignment, started: float, turn: Turn) -> str | None:
        context, usage = self.context, self._priced(turn)
        if turn.actions:
            context.progress.doing(f"{self._name}: {one_line(turn.actions[-1], 80)}")
        if usage != (self._facts.turn_usage or Usage()):
            context.record(AgentFacts(turn_usage=usage))
            context.save_time()
        if time.monotonic() - started > self._settings.agent_timeout:
            return _HANGS
        return context.budget.shortfall(0, usage.total_tokens, usage.cost_usd or 0) or brief.limit_reached()

    def _priced(self, turn: Turn) -> Usage:
        """At the user's price, or else as the agent says, or else at the list price of the model that it names."""
        usage, provider = turn.usage, _PROVIDERS.get(turn.model.partition("-")[0])
        if self._settings.price and usage.total_tokens:
            return replace(usage, cost_usd=flat_price(*self._settings.price)(usage))
        price = listed_price(provider, turn.model) if provider and usage.cost_usd is None else None
        return replace(usage, cost_usd=price(usage)) if price else usage

    def _book(self, turn: Turn, started: float) -> None:
        """A turn is one call in the journal, whose reply lists what the agent did."""
        transcript, usage = self.context.transcript, self._priced(turn)
        conversation, ending = transcript.conversation(), turn.failure or turn.cut_short
        lines = [*(f"> {one_line(each, 200)}" for each in turn.actions), turn.text.strip(), ending and f"({ending})"]
        transcript.add_model_call(
            step=transcript.steps_so_far() + 1,
            role="agent",
            model=turn.model or self.client.name,
            shown=conversation.messages if conversation else (),
            as_text=False,
            schemas=None,
            reply=Reply(Message("assistant", redact("\n".join(filter(None, lines)))), usage, truncated=bool(ending)),
            started_at=started,
        )
        self.context.budget.charge(usage)
        self.context.budget.call_seconds = 0  # A turn that runs out of time is cut short, so none is set aside.
        self._last = self._last if ending else usage

    def _wait_out(self, brief: Assignment, seconds: float, in_all: float, said: str) -> None:
        context, until = self.context, time.strftime("%a %H:%M", time.localtime(time.time() + seconds))
        if seconds >= context.budget.seconds_left:
            raise BudgetReached("--max-time ends before the agent's rate limit is lifted")
        if in_all > _MOST_WAITING:
            raise Paused(f"{self._name} {said}. That limit is too long to wait out; try again after {until}.")
        context.progress.note(f"{self._name} {said}. Waiting {duration(seconds)}, until {until}.")
        context.progress.doing(f"Waiting for the agent's rate limit, until {until}")
        brief.idle()
        for _ in range(math.ceil(seconds / _NAP)):
            sleep(_NAP)
            context.save_time()
            if brief.limit_reached():
                return

    def _require_a_client(self, turn: Turn, said: str, crashes: int) -> None:
        """Raises if another try would not help."""
        reach = (
            " If it needs a variable or a folder that its sandbox lacks, add --agent-env NAME or --agent-writable PATH;"
            " for a login in a keychain, --no-agent-sandbox."
        ) * self.is_confined
        if turn.cause == "login":
            raise UsageError(f"{self._name} is not logged in: it {said}. {self.client.login}, then resume.{reach}")
        if re.match(r"exited with status 12[67]\b", said):
            raise UsageError(f"{self._name} cannot start: it {said}. Correct --agent.")
        has_worked = self.context.transcript.steps_so_far() > 0
        if crashes >= len(_WAITS_AFTER_A_CRASH) - (not has_worked):
            raise Paused(f"{self._name} failed {crashes + 1} times in a row. It {said}.{'' if has_worked else reach}")


def with_a_client(settings: S) -> S:
    """Raises if --agent names one that is not installed, so that no run is begun in vain."""
    if settings.agent:
        find_client(settings.agent, confined=True, network=False)
    return settings


def client_info(settings: CodeSettings) -> ModelInfo:
    """It may report dollars, so it counts as priced, and the default cap holds."""
    client = find_client(settings.agent or "", confined=True, network=False)
    return ModelInfo(client.name if client.is_known else "your command", price=flat_price(0, 0))


@contextmanager
def open_driver(runner: JobRunner[Any, Any], *, timed: bool, default_steps: int | None = None) -> Iterator[Driver]:
    """`JobRunner.running`, for a run whose edits come from `--agent`."""
    if "model" in runner.given:
        raise UsageError("`agent` and `model` conflict. Choose one.")
    info = client_info(runner.settings)
    sandbox = sandbox_for(runner.journal, runner.id, runner.settings, runner.progress, timed=timed)
    runner.settings = settings = runner.settings.model_copy(update={"sandbox": sandbox.settings.sandbox})
    with closing(sandbox), runner.running(settings.bounded(False, default_steps), [info]) as context:
        context.progress.doing("Making the agent's copy")
        with closing(Driver(context, sandbox, settings)) as driver:
            context.progress.note(f"Run {context.run.id}, {context.budget.describe()}. Only reported usage counts.")
            if not driver.is_confined:
                context.progress.warn("The agent has no sandbox: its commands can read and change all that you can.")
            yield driver
