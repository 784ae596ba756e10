"""What the agent is told of a call that was refused, or that it could have checked first."""

from collections.abc import Sequence

from onward.formats.secret_names import is_credential
from onward.formats.text import one_line
from onward.rules.evidence.errors import essence
from onward.rules.evidence.redaction import Redactor
from onward.rules.grammar.paths import steps as path_steps
from onward.rules.grammar.predicates import Compare, related, unmet_parts
from onward.rules.grammar.rules import Blocker
from onward.rules.grammar.terms import AllReplies, CallContext, Expression, Field, ReplyOf, Value, aligned
from onward.rules.grammar.values import quoted
from onward.rules.graph.graph import Invocation
from onward.rules.graph.planner import spelt


def refusal(broken: Sequence[Blocker], scene: CallContext, steps: Sequence[Invocation]) -> str:
    sentences = ["This call was not made."]
    for rule in broken:
        parts = (part for each in rule.predicates for part in unmet_parts(each, scene))
        found = next(filter(None, (_finding(part, own) for part, own in parts if isinstance(part, Compare))), "")
        sentences += [str(rule), f"Here {found}." if found else ""]
    sentences.append(f"First call {spelt(steps)}." if steps else "Change the call, or take another way.")
    return " ".join(filter(None, sentences))


def _finding(comparison: Compare, scene: CallContext) -> str:
    """The values that made it false. They may come from a look-up that the agent never saw, so none is a credential."""
    terms = (comparison.left, comparison.right)
    for pair in aligned(*(term.values(scene) for term in terms)):
        if related(pair[0], comparison.must_be, pair[1]) is False:
            return " and ".join(
                f"{term} is {quoted(value)}"
                for term, value in zip(terms, Redactor().arguments({"": list(pair)})[""], strict=True)
                if type(term) is not Value and not any(map(_reads_a_credential, term.nodes()))
            )
    return ""


def _reads_a_credential(node: Expression) -> bool:
    match node:
        case Field(field=path):
            return any(map(is_credential, path_steps(path)))
        case ReplyOf(result=tool) | AllReplies(replies_of=tool):
            return any(map(is_credential, (tool, *path_steps(node.at or ""))))
    return False


def repeat_refusal(reply: str) -> str:
    error = one_line(essence(reply), 400)
    return f"This call was not made: it repeats one that has just failed, with no change made since. That got: {error}"


def handed_back(steps: str, rulebook: str, method: str) -> str:
    return (
        f"Nothing has been done yet, since each step may need the user's approval. Call {steps}. "
        f"(The user can let this task run as one call with `onward rules approve {rulebook} {method}`.)"
    )


def advice(steps: Sequence[Invocation]) -> str:
    return f"To see beforehand whether such a call can succeed, call {spelt(steps)}." if steps else ""
