"""Proposes values for the parameters, in turns with the model."""

from collections.abc import Mapping

from onward.config.params import Point, in_words
from onward.proposers.protocol import Exhausted
from onward.study.drafts import Candidate
from onward.study.measure import seed_for
from onward.study.study import Study

_SAMPLED_BETWEEN_EDITS = 2
_LEAST_HINT_GAP = 10


class Sampler:
    """The proposer for --param."""

    def take_turn(self, study: Study) -> bool:
        settings = study.settings
        if not settings.param or (settings.has_model and _is_models_turn(study)):
            return False
        if (point := draw(study, {})) is not None:
            study.submit(Candidate(in_words(point), params=point, source="sampler"))
            return True
        if settings.has_model and settings.edit:
            return False
        raise Exhausted("every setting has been tried or ruled out")


def draw(study: Study, narrowed: Mapping[str, str]) -> Point | None:
    """A point that has not been tried, within the ranges that are in force and those in `narrowed`."""
    from onward.proposers.tpe import next_point  # Optuna is slow to import.

    state, ranges = study.state, dict(study.state.trials.narrowed)
    for each in state.under_way:
        ranges |= each.ranges
    ranges |= {name: str(study.settings.params[name].domain.narrowed(text)) for name, text in narrowed.items()}
    under_way = [each.params for each in state.under_way if not each.targets]
    return next_point(state.trials, ranges, under_way, seed_for(study.run, f"{state.proposed + 1}/sampler"))


def _is_models_turn(study: Study) -> bool:
    """It goes first, since it often knows where to start."""
    state = study.state
    under_way = [number for number, each in state.pending.items() if each.draft.source != "sampler"]
    if study.settings.edit:
        ideas = len(state.ideas) + len(under_way)
        return state.proposed - ideas >= _SAMPLED_BETWEEN_EDITS * ideas
    # All that it has to go by is the best trials, and those change ever more slowly.
    latest = max([*under_way, *(each.number for each in state.ideas[-1:])], default=None)
    return latest is None or state.proposed + 1 - latest >= max(_LEAST_HINT_GAP, latest // 2)
