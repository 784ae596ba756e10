"""From the keep rule's decision to what is recorded and said: the value, the estimate and the reason."""

from dataclasses import replace

from onward.formats.figures import count, figure
from onward.journal.records import Estimate, Experiment
from onward.study.keep_rule import KeepDecision, KeepRule

_LITTLE_LEFT = 0.05


def decided(
    experiment: Experiment,
    decision: KeepDecision,
    rule: KeepRule,
    level: float,
    sign: int,
    own_pairs: int | None = None,
) -> Experiment:
    """Its value is `level`, its rival's score, moved by the estimate. A reading would show the load of its moment."""
    scale, found = rule.evidence.scale, decision.estimate
    gain, low, high = (scale.moved(level, each) - level for each in (found.gain, *found.interval()))
    estimate = Estimate(gain, low, high, len(decision.gains), level * sign + 0.0, own_pairs)
    return replace(
        experiment,
        verdict=decision.verdict,
        reason=_reason(decision, estimate, rule, falls=level < 0),
        value=(level + gain) * sign + 0.0,
        gains=tuple(decision.gains),
        estimate=estimate,
    )


def _reason(decision: KeepDecision, estimate: Estimate, rule: KeepRule, falls: bool) -> str:
    """If the metric `falls` toward zero, a share of nearly all says little, so the ratio is given."""

    def change(gain: float) -> str:
        if falls and 0 < (left := 1 - gain / abs(estimate.against)) < _LITTLE_LEFT:
            return f"{figure(1 / left, 3)}× better"
        size = f"{abs(gain / estimate.against):.1%}" if estimate.against else figure(abs(gain))
        return f"{size} {'better' if gain > 0 else 'worse'}" if gain else "no change"

    said, pairs = change(estimate.gain), count(estimate.pairs, "pair")
    if decision.is_spoiled:
        return f"usually {said}, but in {pairs} some runs were so bad that its mean is worse"
    if estimate.low < estimate.high:
        source = "95% interval" if estimate.pairs > 1 else "going by earlier noise"
        said += f" ({source}: {change(estimate.low)} to {change(estimate.high)}; {pairs})"
    elif estimate.pairs > 1:
        said += f" in each of {pairs}"
    if decision.verdict == "inconclusive" and decision.estimate.interval()[0] > rule.min_gain:
        return f"{said}, so probably a gain, but a keep needs stronger proof"
    is_trifling = decision.verdict == "discarded" and 0 < decision.estimate.gain <= rule.min_gain
    return f"{said}, which is under --min-gain" if is_trifling else said
