"""Candidates that are not worth an evaluation."""

import re

from onward.config.optimize import OptimizeSettings
from onward.formats.figures import figure
from onward.formats.text import one_line
from onward.journal.records import Experiment
from onward.study.foreign import blocks
from onward.study.protection import Protection
from onward.study.state import StudyState
from onward.workspace.project import Project

_SEED_VALUE = re.compile(
    r"""((?:seed|random_state|RandomState|default_rng|PRNGKey|(?-i:\bRandom)|srand)["']?"""
    r"""(?:\s*:\s*int)?(?:, (?:type=int, )?default)?\s*[(=:]\s*)(?:0x[\da-f]+|\d[\d_]*)""",
    re.I,
)
_SEED_STATEMENT = re.compile(r"[\w.:]*(seed|srand)\(N\);?|import random", re.I)


def refusal(
    project: Project,
    state: StudyState,
    settings: OptimizeSettings,
    draft: Experiment,
    diff: str,
    tuned: bool,
    wants_more: bool,
) -> str | None:
    """`diff` has its edits, and `tuned` says whether it changes a parameter too.

    A proposer that `wants_more` pairs gets them for a discarded change too.
    """
    tree = draft.tree or ""
    before = state.tree_of(draft.parent)
    if tree == before:
        return (
            "The edits change nothing." if draft.targets or not draft.params else "These are the best values already."
        )
    if tree == project.original:
        return "This is the original code again."
    if any(each.tree == tree for each in state.under_way):
        return "The same is being evaluated already."
    if (earlier := state.by_tree.get(tree)) and state.is_settled(earlier, wants_more):
        result = f"{earlier.verdict} at {figure(earlier.value)}" if earlier.value is not None else earlier.verdict
        return f"The same code as experiment {earlier.number}, which was {result}: {one_line(earlier.reason, 120)}"
    for path in sorted(project.touched(tree) | project.touched(before)) if diff else ():
        changed = project.entry(tree, path) != project.entry(before, path)
        if changed and not blocks.stays_within(project.text(before, path) or "", project.text(tree, path) or ""):
            return f"In {path}, only the lines between {blocks.START} and {blocks.END} may change."
    if objection := Protection(project, settings).objection(tree, before, diff):
        return objection
    if only_changes_a_seed(diff) and not tuned:
        return "It only changes a random seed, and luck is no gain."
    printing = [line[:1] for line in diff.split("\n") if f"METRIC {settings.metric}=" in line]
    if printing.count("+") > printing.count("-"):
        return "It prints the metric, which is for the measuring code to do."
    return None


def only_changes_a_seed(diff: str) -> bool:
    """Whether nothing differs once comments, the values of seeds, and statements that only seed are set aside."""
    sides: dict[str, list[str]] = {"-": [], "+": []}
    for line in diff.split("\n"):
        code = re.sub(r"(^|\s)(#|//\s).*", "", line[1:]).strip()
        if code and line[0] in sides and not line.startswith(("--- ", "+++ ")):
            sides[line[0]].append(code)
    if sides["-"] == sides["+"] or not any(map(_SEED_VALUE.search, sides["-"] + sides["+"])):
        return False
    old, new = ([_SEED_VALUE.sub(r"\1N", line) for line in lines] for lines in sides.values())
    return [line for line in old if not _SEED_STATEMENT.fullmatch(line)] == [
        line for line in new if not _SEED_STATEMENT.fullmatch(line)
    ]
