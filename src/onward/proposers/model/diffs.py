"""The diffs that the model is likely to need, so that it neither looks them up nor types them again."""

import heapq
import re
from collections.abc import Iterator

from onward.formats.templates import fenced
from onward.formats.text import one_line
from onward.journal.records import Experiment
from onward.models.tokens import fit, text_tokens
from onward.study.facts import POOL
from onward.study.study import Study

_FAILURES_AMONG, _MOST_POOLED = 5, 4
_TITLE = "Edits that the code does not have, for builds_on, also in the scratch copy to repair or profile them:"
_FILE_HEADER = re.compile(r"^(?=--- (?:a/|/dev/null).*\n\+\+\+ )", re.MULTILINE)


def diff_of(study: Study, experiment: Experiment) -> str:
    """Whole, where its record has only an excerpt."""
    return study.project.diff(study.state.tree_of(experiment.parent), experiment.tree) if experiment.tree else ""


def patch_so_far(study: Study, tokens: int) -> str:
    """The diff of each file whole, as far as they fit, and the names of the others."""
    project, tree = study.project, study.state.base
    if tree == project.original:
        return ""
    shown, left = [], tokens - 100
    for part in filter(None, _FILE_HEADER.split(project.diff(project.original, tree))):
        if text_tokens(part) <= left:
            shown.append(part)
            left -= text_tokens(part)
    patch = "".join(shown)
    others = [path for path in sorted(project.touched(tree)) if f"/{path}" not in patch and f" {path}" not in patch]
    parts = [
        patch and fenced(patch, "diff"),
        fit(f"{'And in' if patch else 'In'}: {', '.join(others)}", 70) * bool(others),
    ]
    return "\n".join(filter(None, ["The changes so far, which the code has already:", *parts]))


def near_misses(study: Study, tokens: int) -> str:
    """Each whole or not at all, since half a diff would only have to be looked up."""
    shown, base = [], study.state.base
    for experiment in _worth_another_look(study):
        diff = diff_of(study, experiment)
        if text_tokens(diff) + 80 > tokens or (merged := study.drafts.with_edits_of(base, experiment)) == base:
            continue
        if not merged and experiment.verdict != "inconclusive":  # It has most likely been repaired.
            continue
        conflict = "" if merged else " It conflicts with the code as it is now."
        title = f"Experiment {experiment.number}, {experiment.verdict}: {one_line(experiment.hypothesis, 120)}"
        shown.append(f"{title}{conflict}\n{fenced(diff, 'diff')}")
        tokens -= text_tokens(shown[-1])
    return "\n\n".join([_TITLE, *shown]) if shown else ""


def _worth_another_look(study: Study) -> Iterator[Experiment]:
    """A late failure may need only a repair, a loser of several parts may have a good one, and hopes add up."""
    state = study.state
    latest = [each for each in state.ideas[-_FAILURES_AMONG:] if each.tree and each.targets and each.source != POOL]
    for each in reversed(latest):
        has_parts = each.verdict == "discarded" and each is latest[-1] and each.patch.count("\n@@ ") > 1
        if has_parts or (each.verdict == "failed" and each.number not in state.combined):
            yield each
    hopes = (each for each in state.pooled.values() if each.targets)
    yield from heapq.nlargest(_MOST_POOLED, hopes, key=lambda each: each.estimate.gain if each.estimate else 0)
