"""How much of a teacher's evidence another summary keeps."""

from onward.journal.curves import Figures
from onward.memory.summary import is_summary
from onward.search.query import terms
from onward.training.recordings import ANY_STEP, Pair


def evidence(pair: Pair, summary: str) -> Figures:
    """Evidence is the words that the teacher took from the steps, and that the task does not give away."""
    task, _, rest = pair.prompt.partition("</task>")
    material, _, instruction = rest.rpartition("</steps>")
    wanted = set(terms(pair.summary)) & set(terms(material)) - set(terms(task + instruction))
    accepted = is_summary(summary, material, ANY_STEP)
    kept = {"evidence": accepted * len(wanted.intersection(terms(summary))) / len(wanted)} if wanted else {}
    return kept | {"accepted": float(accepted)}
