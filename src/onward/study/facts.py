"""What the journal knows of a study beside its experiments and evaluations."""

from dataclasses import dataclass, field
from typing import Literal

from typing_extensions import TypedDict

from onward.journal.facts import Facts
from onward.study.duet import Pairing

POOL = "pool"
"""The `source` of the experiments that try inconclusive changes again, or together."""
PART_KEY = "closing/part/"
"""Begins the key of an experiment that the final measurement has put together from the changes that passed."""
ONLY_VALUES = "its edit did nothing, so only its values are kept"
"""The ablation's note on a change that also set parameters."""
DecidedBy = Literal["", "duets", "cases"]
"""What has decided on a gain, where ordinary pairs could not."""


class Gain(TypedDict):
    """`low` and `high` bound the gain, in the metric's units, with `confidence`."""

    low: float
    high: float
    confidence: float


class Holdout(TypedDict):
    """Its metric on the original and with the patch, if it prints one."""

    baseline: float | None
    best: float | None


@dataclass(frozen=True)
class Worth:
    """What the ablation found of one kept change."""

    experiment: int
    gain: float | None
    """How much worse the metric is without this change. `None` if that could not be measured."""
    dropped: bool = False
    note: str = ""


@dataclass(frozen=True)
class Checks:
    """What the final patch has passed."""

    pairs: int = 0
    runs: int = 0
    """Of the patch in the whole study, if they were searched for rare bad ones."""
    of_mean: bool = False
    """Whether the figures are means, because it has bad runs that medians would hide."""
    decided_by: DecidedBy = ""
    duets: int = 0
    in_turn: dict[str, float] | None = None
    """With `decided_by`, the gain that the ordinary `pairs` gave: `percent`, `low` and `high`, of the baseline."""
    check: bool = False
    tests_passed: int | None = None
    output_lines: int = 0
    output_files: int = 0
    calls: int = 0
    neighbours: int = 0
    not_compared: tuple[str, ...] = ()
    different_results_allowed: bool = False
    own_clock: bool = False
    first_call: str = ""
    """Where no call was timed: `single round` if a twin of the benchmark stood in for that, or else `unchecked`."""
    printed_best: float | None = None
    """What the benchmark gave, if it overstates the gain."""
    holdout: str | None = None
    """`passed`, or if it prints the metric `better`, `same` or `inconclusive`."""
    holdout_pairs: int = 0


@dataclass(frozen=True)
class Move:
    """Something beside the metric that the patch has changed."""

    what: str
    baseline: float
    best: float
    unit: str = ""


@dataclass(frozen=True)
class LeftOut:
    """A kept change that the final measurement found against."""

    experiment: int
    reason: str
    """It never quotes the holdout, since proposers see it."""
    by_holdout: bool = False


@dataclass(frozen=True)
class Closing:
    """The result of a final measurement."""

    tree: str
    """The original, if nothing was kept or the patch did not hold up."""
    baseline: float
    best: float
    after: int
    """How many experiments there were."""
    gain: Gain | None = None
    holdout: Holdout | None = None
    ablation: list[Worth] = field(default_factory=list)
    rejection: str | None = None
    """Why the patch did not hold up."""
    is_open: bool = False
    """Whether that was only for want of budget."""
    checks: Checks | None = None
    moved: tuple[Move, ...] = ()
    left_out: tuple[LeftOut, ...] = ()


class ProjectFacts(Facts):
    """Of any run that makes a patch."""

    original: str = ""
    """The snapshot's tree, once it is taken."""
    sandbox: str = ""
    applied: tuple[str, ...] = ()
    """The trees that `apply` has written to the user's files."""
    tampering: str | None = None
    """What was found changed in the run's own files. It voids the result for good."""


class StudyFacts(ProjectFacts):
    """Of a study."""

    provisional: bool | None = None
    """Whether keeps wait for the end to be confirmed. It is decided once, during the baseline."""
    pairing: Pairing | None = None
    """It is decided once too."""
    self_checked: bool = False
    limits_changed_after: int = 0
    misread: tuple[int, ...] | None = None
    """The experiments whose verdicts rested on a misread metric, once `rereading` has looked."""
    closing: Closing | None = None
    rejections: tuple[Closing, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    """By any of its final measurements."""
    rules: tuple[str, ...] = ()
    """The regions of the parameters in which everything failed."""
    open_evaluators: tuple[str, ...] = ()
    """The files that measure or check a candidate, and that it may edit all the same, as --edit names them exactly."""
