"""`Rulebook`: a named, versioned set of rules, with the calls that it has recorded."""

import os
import re
import secrets
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from onward.errors import UsageError
from onward.journal.rulebooks import Event, RecordedCall, RuleStore, StatusChange, rulebook_names
from onward.journal.runs import Journal
from onward.progress import Progress
from onward.rules import commit
from onward.rules.evidence.sandbox import CanarySandbox, ToolCopy
from onward.rules.evidence.traces import TraceFile, read_episodes, read_tools
from onward.rules.grammar.policy import Policy
from onward.rules.grammar.rules import Method
from onward.rules.graph.contents import IN_USE, Contents, RuleEntry
from onward.rules.graph.graph import Invocation
from onward.rules.graph.operators import ToolSpec
from onward.rules.live.episode import Episode
from onward.rules.live.recorder import LearningScheduler, Recorder
from onward.rules.live.trial import ReplayReport, trial

if TYPE_CHECKING:  # Z3 and the providers load only when they are needed.
    from onward.config.settings import ModelSettings
    from onward.models.providers import ModelLike
    from onward.rules.learn import Learned

PathLike: TypeAlias = str | os.PathLike[str]
Episodes: TypeAlias = PathLike | Iterable[Mapping[str, Any]]
_NAME = re.compile(r"\w[\w.-]{0,63}")


class Rulebook:
    """It lives in the journal under its name, and is made on first use. Threads and processes may share it.

    With `shadow`, it records, learns and judges, but every call goes as it is. `close` learns from the last calls.
    """

    def __init__(self, name: str, *, home: PathLike | None = None, shadow: bool = False) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise UsageError(f"{name!r} cannot name a rulebook. Use up to 64 letters, digits, dots, - and _.")
        self.name = name
        self._shadow = shadow
        self._open = ExitStack()
        journal = self._open.enter_context(Journal(Path(home) if home else None))
        self.home = journal.home
        self._store = RuleStore(journal.database, name)
        self._store.create()
        self._recorder = Recorder(name, journal.home)
        self._recorder.write(lambda: commit.doubt_untraced(self._recorder.store))
        self._is_behind = self._store.has_new_errors()  # The last process was killed before it could learn.
        self._learner = LearningScheduler(self._learn_from_calls)
        self._open.callback(self._recorder.close)
        self._open.callback(self._learner.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._open.close()

    def delete(self) -> None:
        """With its history and its recorded calls."""
        self._store.delete()

    @property
    def version(self) -> int:
        return self._store.version()

    @property
    def policy(self) -> Policy:
        return self._contents.policy

    def rules(self, *, everything: bool = False) -> list[RuleEntry]:
        """Those that are active, in shadow or pending. With `everything`, also those that were thrown out."""
        return [entry for entry in Contents.read(self._store).entries.values() if everything or entry.status in IN_USE]

    def rule(self, prefix: str) -> RuleEntry:
        """The rule whose id is `prefix`, or starts with it."""
        found = [entry for entry in self.rules(everything=True) if prefix and entry.id.startswith(prefix)]
        if len(found) != 1:
            problem = f"Several rules start with {prefix!r}" if found else f"There is no rule {prefix!r}"
            raise UsageError(f"{problem} in {self.name}. See `onward rules list {self.name} --all`.")
        return found[0]

    def history(self) -> list[Event]:
        return self._store.events()

    def calls(self, limit: int = 20, *, rule: str | None = None) -> list[RecordedCall]:
        """The latest, each with the path that it took and why. With `rule`, those on which it acted."""
        self._recorder.flush()
        return self._store.latest_calls(limit, self.rule(rule).id if rule else "")

    def describe(self, operators: Iterable[ToolSpec], *, complete: bool = False) -> None:
        """Say what the tools are now. `complete`: there are no others. Rules that no longer fit are taken out."""
        current, known = {operator.name: operator for operator in operators}, self._contents.operators
        if current != known and (complete or any(known.get(name) != each for name, each in current.items())):
            store = self._recorder.store
            self._recorder.write(lambda: commit.describe(store, current.values(), complete=complete))

    def tasks(self) -> list[ToolSpec]:
        """Each task that has methods, as one tool to offer to the agent."""
        methods = {rule.tool: rule for rule in self._contents.graph.rules if isinstance(rule, Method)}
        return [] if self._shadow else [_as_operator(method) for method in methods.values()]

    def may_repair(self, tool: str) -> bool:
        """Whether a reply of the tool may get a note although the call succeeds."""
        contents = self._contents
        is_prepared = bool(contents.policy.may_call) and tool in contents.prepared_tools
        return not self._shadow and (contents.graph.may_repair(tool) or is_prepared)

    def repaired(self, call: Invocation) -> Invocation:
        """As it would be sent."""
        return call if self._shadow else self._contents.graph.repair(call)[0]

    def episode(
        self,
        key: str | None = None,
        *,
        run_id: str | None = None,
        sees_all: bool = True,
        whole: bool = True,
        background: bool = True,
        anonymous: bool = False,
        past_approval: bool = False,
    ) -> Episode:
        """A conversation's calls. One with a `key` that has been used goes on where it was.

        `sees_all`: the agent has no tools beside these. `whole`: it has made no calls that were not recorded.
        `background`: a thread learns as errors come. Otherwise `catch_up` does.
        `anonymous`: only the form of each call is recorded, with no value and no reply.
        `past_approval`: a person may have been asked about each call before it comes here, and cannot be asked again.
        """
        on_failure = self._learner.wake if background else self._learner.mark
        if self._is_behind:
            self._is_behind = False
            on_failure()
        key = key or secrets.token_hex(8)
        return Episode(
            self._recorder,
            key,
            on_failure,
            run_id=run_id,
            shadow=self._shadow,
            sees_all=sees_all,
            whole=whole,
            anonymous=anonymous,
            past_approval=past_approval,
        )

    def catch_up(self, *, rested: bool = False) -> None:
        """Learn now, if there have been errors. It never raises. `rested`: not if it has just done so."""
        self._learner.catch_up(rested=rested)

    def learn(
        self,
        episodes: Episodes | None = None,
        *,
        tools: PathLike | None = None,
        model: "ModelLike | ModelSettings | None" = None,
        canary: CanarySandbox | None = None,
        progress: Progress | None = None,
    ) -> "Learned":
        """From `episodes`, a JSON Lines file or its records, or else from the calls that were recorded.

        `tools` is a JSON file with the tools' schemas.
        """
        from onward.rules.learn import Learning

        progress = progress or Progress()
        recording = self._read(episodes, tools, progress)
        operators = list(recording.operators.values())
        if model is None:
            return Learning(self._store, recording.traces, operators, None, canary).run()
        from onward.rules.generate.model import consulting

        with consulting(model, progress) as consultant:
            return Learning(self._store, recording.traces, operators, consultant, canary).run()

    def test(
        self,
        episodes: Episodes | None = None,
        *,
        tools: PathLike | None = None,
        error_pattern: str | None = None,
        canary: CanarySandbox | None = None,
        progress: Progress | None = None,
    ) -> ReplayReport:
        """What the active rules would have done to these episodes. Nothing is learned or recorded.

        With a `canary`, the look-ups that would verify a call are made there.
        """
        recording, contents = self._read(episodes, tools, progress or Progress()), self._contents
        operators = contents.operators | recording.operators
        policy = contents.policy.with_error_pattern(error_pattern) if error_pattern else contents.policy
        sandbox = ToolCopy(canary, policy) if canary else None
        return trial(recording.traces, replace(contents, operators=operators, policy=policy), sandbox)

    def approve(self, rule: str) -> RuleEntry:
        from onward.rules.review import approve

        approve(self._store, self.rule(rule))
        return self.rule(rule)

    def reject(self, rule: str) -> RuleEntry:
        """It will not be proposed again."""
        self._store.change([StatusChange(self.rule(rule).id, "rejected", "It was rejected.")], "user", again=True)
        return self.rule(rule)

    def rollback(self, rule: str | None = None, *, to: int | None = None) -> None:
        """Take out one rule, or go back to version `to`. With neither, undo the last change."""
        if rule is not None and to is not None:
            raise UsageError("Give a rule or a version to roll back to, not both.")
        if rule is not None:
            self._store.change(
                [StatusChange(self.rule(rule).id, "rolled back", "It was rolled back.")], "user", again=True
            )
        elif to is None and not self.version:
            raise UsageError(f"{self.name} has never had a rule, so there is nothing to roll back.")
        else:
            commit.roll_back_to(self._store, self.version - 1 if to is None else to)

    def set_policy(self, policy: Policy | PathLike) -> None:
        """From a YAML file, or a `Policy`. Rules that it forbids are rejected."""
        from onward.rules.files import read_policy
        from onward.rules.review import set_policy

        set_policy(self._store, policy if isinstance(policy, Policy) else read_policy(Path(policy)))

    def export(self) -> str:
        """The policy and the rules, as YAML."""
        from onward.rules.files import export

        return export(Contents.read(self._store))

    def import_file(self, path: PathLike) -> list[RuleEntry]:
        """Replace the rules with those of a YAML file, as one version. Each is returned with its new status."""
        from onward.rules.files import read_rulebook
        from onward.rules.review import import_rules

        return import_rules(self._store, read_rulebook(Path(path)), Path(path).name)

    @property
    def _contents(self) -> Contents:
        return self._recorder.contents()

    def _learn_from_calls(self) -> None:
        self._recorder.flush()
        last = self._store.last_call()
        self.learn()
        self._store.set_learned_through(last)

    def _read(self, episodes: Episodes | None, tools: PathLike | None, progress: Progress) -> TraceFile:
        described = {each.name: each for each in read_tools(Path(tools))} if tools else {}
        if episodes is None:
            self._recorder.flush()
            return TraceFile(self._store.episodes(), described)
        recording = read_episodes(Path(episodes) if isinstance(episodes, str | os.PathLike) else episodes)
        recording.operators |= described
        for clause in recording.skipped.clauses():
            progress.warn(f"Skipped: {clause}.")
        return recording


def existing(name: str, journal: Journal) -> Rulebook:
    """For one who only means to look or to govern, and so must not make a rulebook by a slip."""
    if name not in rulebook_names(journal.database):
        raise UsageError(f"There is no rulebook {name!r}. See `onward rules list`.")
    return Rulebook(name, home=journal.home)


def _as_operator(method: Method) -> ToolSpec:
    properties: dict[str, dict[str, Any]] = {
        name: {"type": kind} | ({"items": {}} if kind == "array" else {}) for name, kind in method.parameters.items()
    }
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return ToolSpec(method.tool, method.description, schema, read_only_hint=False)
