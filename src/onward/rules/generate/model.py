"""Candidates from a model, in one conversation for each tool. What it writes must parse as rules."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from typing import Any

from pydantic import TypeAdapter, ValidationError

from onward.config.settings import Limits, ModelSettings
from onward.errors import BudgetReached
from onward.formats.json_in_prose import first_object
from onward.formats.templates import render
from onward.formats.text import one_line
from onward.journal.records import Message, Usage
from onward.models.protocol import Model, Refused, Request
from onward.models.providers import ModelLike, open_model
from onward.models.retries import retry
from onward.models.tokens import request_tokens
from onward.progress import Progress
from onward.rules.evidence.cases import Case
from onward.rules.evidence.localise import FailureCluster
from onward.rules.generate.briefing import Briefing, RuleFeedback
from onward.rules.grammar.rules import Learnable, Rule
from onward.rules.graph.graph import Graph
from onward.runs.budget import Budget

MOST_RULES = 5
MOST_TRIES = 3
_CONTEXT_TOKENS, _SMALL_REPLY_TOKENS = 32_000, 600
_LEARNABLE: TypeAdapter[Rule] = TypeAdapter(Learnable)


@contextmanager
def consulting(model: "ModelLike | ModelSettings", progress: Progress) -> Iterator["Consultant"]:
    """The model is started only if a cluster is left for it."""
    with ExitStack() as stack:

        @cache
        def opened() -> Model:
            if isinstance(model, str | ModelSettings):
                settings = ModelSettings(model=model) if isinstance(model, str) else model
                return stack.enter_context(open_model(settings, _CONTEXT_TOKENS, progress))
            return stack.enter_context(open_model(ModelSettings(), _CONTEXT_TOKENS, progress, model))

        yield Consultant(opened, model if isinstance(model, Limits) else Limits(), progress)


class Consultant:
    """A model, under one budget for all of its conversations."""

    def __init__(self, opened: Callable[[], Model], limits: Limits, progress: Progress) -> None:
        self._opened, self._limits, self._progress = opened, limits, progress

    def begin(self, fits: Sequence[FailureCluster], cases: Sequence[Case], graph: Graph) -> "RuleConversation":
        """`fits` are one tool's. `cases` are all that were recorded, from which other tools' replies are shown."""
        self._progress.doing(f"Asking the model about {fits[0].tool}")
        grammar = Message("system", render(__package__, "grammar", most=MOST_RULES))
        for detail in (3, 2, 1, 0):  # A third of the window is left for the tries.
            briefing = Briefing(graph, detail)
            messages = [grammar, Message("user", briefing.opening(fits, cases))]
            if request_tokens(Request(tuple(messages))) <= self._window * 2 // 3:
                break
        return RuleConversation(self, briefing, messages, fits[0].tool)

    def reply(self, messages: Sequence[Message]) -> Message | None:
        """`None` if it declines, or the window or the budget leaves no room."""
        model, budget = self._opened(), self._budget
        if len(messages) > 2 and request_tokens(Request(tuple(messages))) > self._window:
            return None
        request = Request(tuple(messages), stable=1)
        if model.info.name.startswith(("local:", "ollama:")):  # A large model needs no schema, which is long.
            request = Request(tuple(messages), reply_schema=reply_schema(), max_tokens=_SMALL_REPLY_TOKENS)
        try:
            reply = retry(model, request, self._progress, lambda each: budget.admit(request_tokens(each), model.info))
        except (Refused, BudgetReached) as error:
            self._progress.warn(f"The model is asked no further: {error}")
            return None
        budget.charge(reply.usage)
        return reply.message

    @cached_property
    def _budget(self) -> Budget:
        budget = Budget(self._limits, [self._opened().info], Usage(), 0)
        budget.warn_if_unpriced(self._progress)
        return budget

    @property
    def _window(self) -> int:
        return min(self._opened().info.window or _CONTEXT_TOKENS, _CONTEXT_TOKENS)


class RuleConversation:
    def __init__(self, consultant: Consultant, briefing: Briefing, messages: list[Message], tool: str) -> None:
        self._consultant, self._briefing, self._messages, self._tool = consultant, briefing, messages, tool
        self._tries, self._proposed = 0, set[str]()
        self._problems: list[str] = []

    def ask(self, feedback: Sequence[RuleFeedback]) -> list[Rule]:
        """Its next rules, once it has heard how the last ones fared. None if it has no new one, or no try left."""
        while self._tries < MOST_TRIES:
            if self._tries:
                said = self._briefing.replayed(feedback, self._problems, MOST_TRIES - self._tries)
                self._messages.append(Message("user", said))
            self._tries, feedback = self._tries + 1, ()
            if (reply := self._consultant.reply(self._messages)) is None:
                break
            self._messages.append(reply if reply.text.strip() else Message("assistant", "(Nothing.)"))
            rules, self._problems = proposals(reply.text, self._tool)
            new = {rule.id: rule for rule in rules if rule.id not in self._proposed}
            self._proposed |= new.keys()
            if new or not self._problems:
                return list(new.values())
        return []


def reply_schema() -> dict[str, Any]:
    rule = _LEARNABLE.json_schema()
    definitions = rule.pop("$defs")
    for each in definitions.values():
        if "kind" in each.get("properties", ()):
            each["required"] = ["kind", *each["required"]]
    rules = {"type": "array", "items": rule, "maxItems": MOST_RULES}
    return dict(
        _for_decoders({"type": "object", "properties": {"rules": rules}, "required": ["rules"], "$defs": definitions})
    )


def proposals(reply: str, tool: str) -> tuple[list[Rule], list[str]]:
    """Whatever in the reply is a rule for this tool, and what is wrong with the rest."""
    start = re.search(r'\{\s*"rules"', reply)
    if not isinstance(listed := first_object(reply[start.start() if start else 0 :]).get("rules"), list):
        return [], ['The reply has no valid JSON of the form {"rules": [...]}.']
    rules, problems = [], []
    for number, each in enumerate(listed[:MOST_RULES], 1):
        try:
            rules.append(_LEARNABLE.validate_python(each | {"tool": tool} if isinstance(each, dict) else each))
        except ValidationError as error:
            problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
            place = ".".join(map(str, problem["loc"]))
            problems.append(one_line(f"Rule {number} is not in the grammar, at {place}: {problem['msg']}.", 400))
        except RecursionError:
            problems.append(f"Rule {number} nests too deeply.")
    return rules, problems


def _for_decoders(schema: Any) -> Any:
    """Without what servers that hold a model to a schema cannot compile. Parsing checks all of it anyway."""
    if isinstance(schema, list):
        return [_for_decoders(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    dropped = ("pattern", "maxLength", "discriminator", "title", "description", "propertyNames", "default")
    kept = {key.replace("oneOf", "anyOf"): _for_decoders(value) for key, value in schema.items() if key not in dropped}
    if patterned := kept.pop("patternProperties", None):
        kept["additionalProperties"] = next(iter(patterned.values()))
    return kept
