"""One conversation of a coding client: checks each call before it runs, and records it afterwards."""

from dataclasses import replace

from onward.rules.grammar.rules import RepairRule
from onward.rules.graph.contents import APPROVED
from onward.rules.graph.graph import Invocation
from onward.rules.live.arbitration import Decision
from onward.rules.rulebook import Rulebook
from onward.servers.hooks.calls import seen
from onward.servers.hooks.protocols import HookAnswer, HookEvent

_MOST_AWAITED = 100


class HookSession:
    def __init__(self, rulebook: Rulebook, key: str) -> None:
        self.rulebook = rulebook
        self._episode = rulebook.episode(key, sees_all=False)
        self._turn = ""
        self._awaited: list[Decision] = []
        """For calls that have not ended. Not every client gives a call an id, so they are found by their content."""

    def handle(self, event: HookEvent, *, can_repair: bool) -> HookAnswer:
        if event.turn and event.turn != self._turn:
            self._turn = event.turn
            self._episode.forget_failures()
        if event.stage == "prompt":
            return HookAnswer()
        return self._before(event, can_repair) if event.stage == "before" else self._after(event)

    def _before(self, event: HookEvent, can_repair: bool) -> HookAnswer:
        call, decisions, arguments = seen(event), [], None
        for asked, waits in zip(call.invocations, call.waits, strict=True):
            if waits:
                self._episode.forget_failures()
            decisions.append(decision := self._episode.check(asked.tool, asked.arguments))
            if decision.refusal:
                return HookAnswer(refusal=f"[Rulebook {self.rulebook.name}: {decision.refusal}]")
        repairs = [rule for each in decisions for rule in each.repairs]
        if repairs and can_repair and all(call.is_safe(rule) or self._is_the_users(rule) for rule in repairs):
            arguments = call.rewritten([each.call for each in decisions])
        if arguments is None:
            decisions = [_unrepaired(*pair) for pair in zip(decisions, call.invocations, strict=True)]
        self._awaited = [*self._awaited[-_MOST_AWAITED:], *decisions]
        return HookAnswer(arguments=arguments)

    def _after(self, event: HookEvent) -> HookAnswer:
        call, notes = seen(event), []
        decisions = [self._decision_on(each) for each in call.invocations]
        for decision, (reply, failed) in zip(decisions, call.outcomes(event.output, event.failed), strict=False):
            notes.append(decision.note(failed=self._episode.record(decision, reply, failed=failed)))
        return HookAnswer(note=" ".join(dict.fromkeys(filter(None, notes))))

    def _decision_on(self, call: Invocation) -> Decision:
        """There is none if the user or another hook has changed the call, or the daemon has started since."""
        for place in reversed(range(len(self._awaited))):
            if self._awaited[place].call == call:
                return self._awaited.pop(place)
        return Decision(call, reason="it was not checked")

    def _is_the_users(self, rule: RepairRule) -> bool:
        """Whether they wrote it or approved it. To import a learned rule, or to roll back to it, is neither."""
        entry = self.rulebook.rule(rule.id)
        return not entry.learned or entry.reason == APPROVED


def _unrepaired(decision: Decision, asked: Invocation) -> Decision:
    """The call goes as it is, which tests the repairs. If it fails, the agent is told of them."""
    if not decision.repairs:
        return decision
    advice = f"This has failed here before, and this worked: {' '.join(map(str, decision.repairs))}"
    watched = (*decision.watched, *decision.repairs)
    return replace(decision, call=asked, reason="a repair was only advised", repairs=(), watched=watched, advice=advice)
