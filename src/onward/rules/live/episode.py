"""One conversation's calls under a rulebook: `check` before each, and `record` after it. Neither ever raises."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from onward.errors import ToolError
from onward.formats.secrets import MASK, map_texts
from onward.journal.rulebooks import Outcome, RecordedCall
from onward.rules.evidence import errors
from onward.rules.evidence.cases import advance
from onward.rules.evidence.errors import denies_tool, essence, failure_opening, is_final, reads_as_error
from onward.rules.evidence.redaction import Anonymiser, Redactor, kind_of_error
from onward.rules.grammar.rules import Blocker, ErrorReply, Method, Precondition, RepairRule
from onward.rules.grammar.terms import CallContext
from onward.rules.grammar.values import canonical
from onward.rules.graph import planner
from onward.rules.graph.contents import Contents
from onward.rules.graph.graph import Invocation, holds
from onward.rules.graph.planner import Frame, next_step, outline
from onward.rules.graph.state import MOST_REPLY_CHARS, EpisodeState, StateSnapshot
from onward.rules.live import arbitration, trust
from onward.rules.live.arbitration import Decision, StepTaken
from onward.rules.live.recorder import Recorder
from onward.rules.live.repeats import Repeats
from onward.rules.live.tasks import TaskRun, drive
from onward.rules.live.wording import advice, handed_back, refusal, repeat_refusal

_log = logging.getLogger("onward")
_MOST_CALLS, _MOST_CHARS = 1000, 4 << 20
_MOST_STEPS = 100


class Episode:
    """What an agent's loop, the middleware and the guard put each tool call through."""

    def __init__(
        self,
        recorder: Recorder,
        key: str,
        on_failure: Callable[[], None],
        *,
        run_id: str | None = None,
        shadow: bool = False,
        sees_all: bool = True,
        whole: bool = True,
        anonymous: bool = False,
        past_approval: bool = False,
    ) -> None:
        """`on_failure` is called when there is something to learn. `whole` is false if it began without us."""
        self._recorder, self._key, self._on_failure = recorder, key, on_failure
        self._run_id, self._shadow, self._past_approval = run_id, shadow, past_approval
        self._lock = threading.RLock()
        self._repeats, self._redactor = Repeats(sees_all=sees_all), Redactor()
        self._anonymiser = Anonymiser() if anonymous else None
        self._tries: Counter[str] = Counter()
        self._unread: deque[RecordedCall] = deque()
        """Successes that the state has yet to take in. Most calls meet no rule that asks about it."""
        self._read: list[RecordedCall] = []
        self._chars = 0
        self._used: set[str] = set()
        earlier = recorder.store.calls(key, _MOST_CALLS)
        self._number = earlier[-1].number + 1 if earlier else int(not whole)
        is_masked = any(call.anonymous or MASK in call.reply or MASK in canonical(call.arguments) for call in earlier)
        self._state = EpisodeState(whole=not (earlier[0].number or is_masked) if earlier else whole)
        self._failing = self._is_asked = False
        for call in earlier:
            if call.outcome == "ok" and not call.anonymous:
                self._keep(call)

    def check(self, tool: str, arguments: dict[str, Any], after: Sequence[StepTaken] = ()) -> Decision:
        """It makes no call. `after`: the steps that `step_before` has asked for."""
        try:
            with self._lock:
                return self._decide(Invocation(tool, arguments), self._recorder.contents(), after)
        except Exception as error:
            _log.warning("The rulebook could not check a call of %s, so it goes as it is: %r", tool, error)
            return Decision(Invocation(tool, arguments), reason="the check failed")

    def step_before(self, asked: Invocation, tried: Sequence[Invocation] = ()) -> Invocation | None:
        """A call to make first: a look-up, or a step that the policy allows. To ask changes nothing."""
        with suppress(Exception), self._lock:  # `check` will meet it again, and say so.
            contents = self._recorder.contents()
            if self._shadow or contents.graph.real_name(asked.tool) not in contents.prepared_tools:
                return None
            (call, repairs), known = contents.graph.repair(asked), self._view()
            if not self._needs_approval(asked, call, repairs, contents):
                record = self._recorder.track_record(call)
                assessed = arbitration.assess(contents, call, known, record, repaired=bool(repairs))
                step = arbitration.step_before(contents, call, known, assessed, tried)
                return step if step and self._is_permitted(step.tool, contents) else None
        return None

    def _is_permitted(self, tool: str, contents: Contents) -> bool:
        """Past approval, a client's own permissions are out of sight. It may forbid a tool that it has never called."""
        is_named = contents.policy.marks_read_only(tool) or contents.policy.lets_planner_call(tool)
        return not self._past_approval or is_named or tool in self._used

    def check_after_steps(
        self, asked: Invocation, is_alone: Callable[[], bool] = lambda: True
    ) -> Generator[Invocation, tuple[str, bool | None], Decision]:
        """`check`, for a caller that can make further calls. It yields each, and is sent its reply and `failed`.

        `is_alone`: no other call is under way. One that is may be the very step, which must not be made twice.
        """
        taken: list[StepTaken] = []
        while step := self.step_before(asked, [each.call for each in taken]):
            if not (self._recorder.contents().may_look_up(step.tool) or is_alone()):
                break
            decision = replace(self.check(step.tool, step.arguments), reason=f"the rulebook made it for {asked.tool}")
            reply, failed = decision.refusal or "", True
            if not decision.refusal:
                try:
                    reply, said_failed = yield decision.call
                except ToolError as error:  # The step has no outcome to record.
                    reply = str(error)
                else:
                    failed = self.record(decision, reply, failed=said_failed)
            taken.append(StepTaken(step, reply, failed))
        return self.check(asked.tool, asked.arguments, taken)

    def record(self, decision: Decision, reply: str, *, failed: bool | None = None) -> bool:
        """Take in the reply to a call that was sent, and say whether it is an error.

        `failed` is the tool's own word. Without it, a reply that starts with "Error:" is one.
        """
        is_error = reads_as_error(reply) if failed is None else failed
        try:
            with self._lock:
                contents = self._recorder.contents()
                certain = bool(failed) or errors.is_error(reply, contents.policy)
                is_error = is_error or self.is_error(decision.call.tool, reply)
                self._take_in(decision, reply[:MOST_REPLY_CHARS], contents, failed=is_error, certain=certain)
        except Exception as error:
            _log.warning("The rulebook could not record a call of %s: %r", decision.call.tool, error)
        return is_error

    def attempt(self, asked: Invocation, send: Callable[[Invocation], tuple[str, bool | None]]) -> tuple[str, bool]:
        """The steps before, `check`, `send` and `record`. Returns what to tell the agent, and if it is an error."""
        decision = drive(self.check_after_steps(asked), send)
        if decision.refusal:
            return decision.refusal, True
        reply, failed = send(decision.call)
        failed = self.record(decision, reply, failed=failed)
        return decision.noted(reply, failed=failed), failed

    def is_error(self, tool: str, reply: str) -> bool:
        """Whether the policy or a rule calls it one, whatever its tool says."""
        contents = self._recorder.contents()
        return errors.is_error(reply, contents.policy, contents.graph.of(tool, ErrorReply))

    def prepare(self) -> None:
        """Do now, while nobody waits, what the next check would have to."""
        with suppress(Exception):  # That check will meet it again, and say so.
            if self._is_asked:
                self._view()

    def forget_failures(self) -> None:
        """Something may have changed that no call shows, as when a person has spoken."""
        with self._lock:
            self._repeats.clear()

    def is_task(self, tool: str) -> bool:
        try:
            return not self._shadow and bool(self._recorder.contents().graph.of(tool, Method))
        except Exception:  # `check` will say why.
            return False

    def perform(self, task: Invocation) -> Generator[Invocation, tuple[str, bool], tuple[str, bool]]:
        """Do a task by its methods. It yields each call, and is sent its reply and whether it failed.

        The caller puts each through `check` and `record`. It returns a report, and whether the task failed.
        """
        run, contents = TaskRun(Frame(task.tool, task.arguments)), self._recorder.contents()
        try:
            if self._past_approval and (method := contents.unapproved_method(task.tool)):
                steps = outline(contents.graph, task, self._view())
                return handed_back(steps, self._recorder.store.name, method.id), True
            while following := self.next_step(run):
                reply, failed = yield following[0]
                run.add(*following, reply, failed=failed)
        except ToolError as error:
            return run.report(error), True
        return run.report(), False

    def next_step(self, run: TaskRun) -> tuple[Invocation, list[Frame]] | None:
        """The next call, and the stack once it is made. Raises `ToolError` if the task cannot go on."""
        following = next_step(self._recorder.contents().graph, run.stack, self._view())
        if following and len(run.lines) == _MOST_STEPS:
            raise ToolError(f"The task has more than {_MOST_STEPS} steps.")
        return following

    def _decide(self, asked: Invocation, contents: Contents, after: Sequence[StepTaken]) -> Decision:
        graph, now = contents.graph, time.time()
        call, repairs = graph.repair(asked)
        trial = contents.shadow.blockers(call.tool)
        asks = any(isinstance(rule, Precondition) for rule in (*graph.blockers(call.tool), *trial))
        known = self._view() if asks else self._state.view(now)
        scene, record = CallContext(call.arguments, known), self._recorder.track_record(call)
        assessed = arbitration.assess(contents, call, known, record, repaired=bool(repairs))
        path, reason, broken = assessed.path, assessed.reason, assessed.broken
        watched: list[Blocker | RepairRule] = [rule for rule in trial if holds(rule, scene) is False]
        watched += contents.shadow.repair(call)[1]
        if self._shadow:
            reason += "; it went as it was, in shadow mode" if repairs or broken else ""
            return Decision(asked, path, reason, watched=(*watched, *repairs, *(() if repairs else broken)))
        told = tuple(each for each in after if contents.policy.lets_planner_call(each.call.tool))
        if after:
            path = "deliberate" if told else "verify"
            made = f"it came after {', '.join(each.call.tool for each in after)}"
            reason = f"{made}, and breaks a rule" if broken else made
        decision = Decision(call, path, reason, repairs=repairs, watched=tuple(watched), steps=told)
        if self._needs_approval(asked, call, repairs, contents):
            return self._refuse(decision, f"This call was not made. There is no tool {asked.tool}. Call {call.tool}.")
        if broken and not self._probes(call, broken, contents, now):
            tried = [each.call for each in after]
            steps = planner.plan(graph, call, known, lambda step, _: step not in tried)
            return self._refuse(replace(decision, broken=tuple(broken)), refusal(broken, scene, steps))
        if broken:
            return replace(decision, reason=f"{reason}, and goes through to test it", watched=(*watched, *broken))
        if contents.policy.block_repeats and (failure := self._repeats.refuse(call, now)):
            repeated = replace(decision, path="verify", reason="it repeats a call that has just failed")
            return self._refuse(repeated, repeat_refusal(failure.reply), failure.reply)
        if path != "fast" and assessed.unknown and not after:
            missing = islice(arbitration.missing_look_ups(contents, call, known, assessed), planner.MOST_STEPS)
            return replace(decision, advice=advice(list({each.key(): each for each in missing}.values())))
        return decision

    def _needs_approval(
        self, asked: Invocation, call: Invocation, repairs: Sequence[RepairRule], contents: Contents
    ) -> bool:
        is_redirected = call.tool != asked.tool and not contents.graph.operator(call.tool).read_only
        return self._past_approval and is_redirected and not contents.is_approved(repairs[0])

    def _probes(self, call: Invocation, broken: list[Blocker], contents: Contents, now: float) -> bool:
        if len(self._tries) > _MOST_CALLS:
            self._tries.clear()
        self._tries[call.key()] += 1
        if not all(contents.entries[rule.id].learned for rule in broken):
            return False
        stored = filter(None, (self._recorder.store.rule(rule.id) for rule in broken))
        return any(trust.wants_probe(each, contents.policy, self._tries[call.key()], now) for each in stored)

    def _refuse(self, decision: Decision, said: str, earlier_error: str | None = None) -> Decision:
        self._store(
            decision, earlier_error or said, "repeat" if earlier_error else "blocked", self._recorder.contents()
        )
        for rule in decision.broken:
            self._recorder.write(partial(self._recorder.store.add_block, rule.id))
        if earlier_error:
            self._on_failure()
        return replace(decision, refusal=" ".join([said, *map(str, decision.steps)]))

    def _take_in(self, decision: Decision, reply: str, contents: Contents, *, failed: bool, certain: bool) -> None:
        call, now = decision.call, time.time()
        self._store(decision, reply, "error" if failed else "ok", contents)
        error = essence(reply) if failed else None
        for rule_id, held in trust.outcomes(decision, error, contents).items():
            self._recorder.write(partial(trust.observe, self._recorder.store, rule_id, held=held))
        if error and call.tool in contents.operators and denies_tool(error, call.tool):
            self._recorder.write(partial(self._recorder.store.drop_operator, call.tool))
        if error is not None and (certain or is_final(error)):  # Otherwise it may be a report, and the next one news.
            self._repeats.failed(call, reply, now, contents.graph)
        elif not failed:
            self._repeats.succeeded(call, contents.graph)
            self._keep(RecordedCall(call.tool, call.arguments, reply, "ok", now))
        suspect = failed or failure_opening(reply) is not None
        if suspect or self._failing or self._recorder.has_failed(call):  # A success may be the retry that was missing.
            self._on_failure()
        self._failing = suspect

    def _store(self, decision: Decision, reply: str, outcome: Outcome, contents: Contents) -> None:
        call, operator = decision.call, contents.graph.operator(decision.call.tool)
        if self._anonymiser:
            arguments = self._anonymiser.arguments(call.arguments, operator)
            reply = "" if outcome == "ok" else kind_of_error(reply, call, operator)
        else:
            # A file's whole content teaches nothing.
            arguments = map_texts(self._redactor.arguments(call.arguments), lambda text, _: text[:MOST_REPLY_CHARS])
            reply = self._redactor.reply(call.tool, reply, failed=outcome != "ok")
        stored = RecordedCall(
            call.tool,
            arguments,
            reply,
            outcome,
            time.time(),
            operator.digest,
            decision.path,
            decision.reason,
            tuple(rule.id for rule in (*decision.repairs, *decision.broken, *decision.watched)),
            self._number,
            anonymous=self._anonymiser is not None,
        )
        self._number += 1
        self._recorder.add(self._key, self._run_id, stored)

    def _keep(self, call: RecordedCall) -> None:
        """A long episode forgets its older half. What is missing is then unknown, and blocks nothing."""
        self._unread.append(call)
        self._used.add(call.tool)
        self._chars += _size(call)
        if len(self._read) + len(self._unread) > _MOST_CALLS or self._chars > _MOST_CHARS:
            calls = [*self._read, *self._unread]
            self._read, self._unread = [], deque(calls[(len(calls) + 1) // 2 :])
            self._state, self._chars = EpisodeState(whole=False), sum(map(_size, self._unread))

    def _view(self) -> StateSnapshot:
        with self._lock:
            self._is_asked = True
            while self._unread:
                self._read.append(self._unread.popleft())
                advance(self._state, self._read[-1], self._recorder.contents().graph)
            return self._state.view(time.time())


def _size(call: RecordedCall) -> int:
    return len(call.reply) + len(canonical(call.arguments))
