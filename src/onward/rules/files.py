"""The rulebook as a YAML file that a team can review."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import TypeAdapter, ValidationError

from onward.errors import UsageError
from onward.formats.text import one_line
from onward.formats.yaml import YamlDocument, read_yaml, to_yaml
from onward.rules.grammar.policy import Policy
from onward.rules.grammar.rules import RULE, Rule
from onward.rules.grammar.terms import Expression
from onward.rules.graph.contents import IN_USE, Contents

T = TypeVar("T")
FORMAT = 2
MOST_RULES = 2000


class RuleMetadata(Expression):
    """The keys of a rule in a file that are not part of what it says."""

    status: Literal["active", "shadow", "pending"] = "active"
    learned_from: str | None = None
    """The error. A rule without it is the team's own: it is never probed, so it blocks every call that breaks it."""


class _Outline(Expression):
    format: int = FORMAT
    policy: Policy | None = None
    rules: list[dict[str, Any]] | None


@dataclass(frozen=True)
class RulebookFile:
    policy: Policy | None
    rules: list[tuple[Rule, RuleMetadata]]


def export(contents: Contents) -> str:
    policy = contents.policy.model_dump(mode="json", exclude_defaults=True)
    entries = sorted(contents.having(*IN_USE), key=lambda entry: (entry.rule.tool, entry.rule.kind, entry.id))
    written = (node for each in (contents.policy, *(entry.rule for entry in entries)) for node in each.nodes())
    oldest = max(node.least_format() for node in written)  # So that an older Onward reads what it can.
    parts = [to_yaml({"format": oldest, "policy": policy}) + ("rules:" if entries else "rules: []")]
    for entry in entries:
        error = (entry.stored.provenance.get("error") or "its calls") if entry.learned else None
        standing = RuleMetadata.model_validate({"status": entry.status, "learned_from": error})
        body = entry.rule.body() | standing.model_dump(exclude_defaults=True)
        parts.append(f"# {one_line(str(entry), 1000)}\n{to_yaml([body])}")
    return "\n".join(parts).rstrip() + "\n"


def read_rulebook(path: Path) -> RulebookFile:
    document = read_yaml(path)
    if not isinstance(document.value, dict):
        raise UsageError(f"{path} is no rulebook. It needs the key `rules`; `onward rules export` writes an example.")
    if isinstance(found := document.value.get("format"), int) and found > FORMAT:
        raise UsageError(f"{path} has format {found}, and this Onward reads up to {FORMAT}. Upgrade Onward.")
    outline = _valid(TypeAdapter(_Outline), document.value, path, document)
    if len(outline.rules or ()) > MOST_RULES:
        raise UsageError(f"{path} has more than {MOST_RULES:,} rules. Split it by server.")
    rules, standing = [], TypeAdapter(RuleMetadata)
    for number, written in enumerate(outline.rules or ()):
        own = {key: written.pop(key) for key in RuleMetadata.model_fields if key in written}
        place = ("rules", number)
        rules.append((_valid(RULE, written, path, document, place), _valid(standing, own, path, document, place)))
    return RulebookFile(outline.policy, rules)


def read_policy(path: Path) -> Policy:
    """From a file of its own, or from a rulebook's."""
    document = read_yaml(path)
    if isinstance(document.value, dict) and "policy" in document.value:
        return _valid(TypeAdapter(Policy), document.value["policy"], path, document, ("policy",))
    if document.value is None:
        raise UsageError(f"{path} is empty. To clear the policy, write {{}} in it.")
    return _valid(TypeAdapter(Policy), document.value, path, document)


def _valid(form: TypeAdapter[T], value: Any, path: Path, document: YamlDocument, place: Sequence[str | int] = ()) -> T:
    try:
        return form.validate_python(value)
    except ValidationError as error:
        # A misspelt key is also a missing one, and is the more useful to hear of.
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        key = next((f"{step}: " for step in reversed(problem["loc"]) if isinstance(step, str) and step != "term"), "")
        said = {"extra_forbidden": "there is no such key", "union_tag_not_found": "the rule has no kind"}
        message = said.get(problem["type"], problem["msg"].removeprefix("Value error, "))
        line = document.line([*place, *problem["loc"]])
        raise UsageError(f"{path}, line {line}: {key}{one_line(message, 300)}. Nothing was changed.") from None
