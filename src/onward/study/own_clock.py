"""Whether a gain holds under Onward's own clocks, which the candidate cannot touch.

One clock times the whole command. The other times a first call in a fresh process: the benchmark's own calls into
editable code where they were recorded, and elsewhere a twin of the benchmark that makes a single round.
Both are coarser than the benchmark, so they only object where most of what it claims is missing.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

from onward.formats.figures import duration, figure
from onward.journal.records import CallTimes, Evaluation, Replay
from onward.study.cost import Cost

PairedRuns = tuple[Evaluation, Evaluation]
"""The candidate's run, and its rival's on the same seed."""

_FREE_SETUP_SECONDS = 0.025
"""What a gain that holds on new inputs may add to the start, as by compiling patterns."""
_SETUP_NOISE_SECONDS = 0.001
_LEAST_PAIRS = 5
_SPREADS = 2.5
_SPREADS_IF_SMALL = 60  # Shared among the pairs, since a few can lie close together by chance.
_LEAST_SHARE = 0.12  # A smaller part of a call's time is lost in the noise of timing it once.
_COLD_SECONDS = 50e-6  # What any code may take longer at its first call.
_QUICKEST_SECONDS = 1e-6  # Reading the clock takes a good part of a quicker call.
_PAID_BACK_WITHIN = 0.1  # Of the repeats of a benchmark that does a fixed amount of work.
_OVERSTATED = 3
_LEAST_COLD_SECONDS = 2e-6
_PROCESS_NOISE = 0.15
_FREE_MB = 0.1
_CACHES = "A cache must pay within one call."
_ALLOW = "If that is set-up which pays later, as for a JIT, the user can pass --allow-setup."


@dataclass(frozen=True)
class Claim:
    """What the benchmark says of a candidate, and what is known about believing it."""

    saved: float
    """As a share of its rival's cost."""
    is_confirmed: bool
    """Whether something else than the calls' times accounts for it, such as a command that ends sooner."""
    calibrates: bool
    allowed_seconds: float

    @property
    def is_large(self) -> bool:
        return self.saved > 3 * _LEAST_SHARE


@dataclass(frozen=True)
class Round:
    """The seconds of a twin of the benchmark that makes a single round."""

    printed: float | None
    """For the round itself, by the benchmark's figure."""
    wall: float
    cpu: float


@dataclass(frozen=True)
class Finding:
    objection: str | None = None
    true_ratio: float | None = None
    """The candidate's cost over its rival's, if the gain is real but the benchmark overstates it."""
    free_seconds: float = 0
    """How much longer the whole command may take to start and end."""


def as_if_alone(cost: Cost, run: Evaluation) -> Evaluation:
    """In a duet it had half of a core. A figure for short rounds is not doubled by that, and then claims too little."""
    if not run.details.in_duet:
        return run
    by = (2 if cost.is_rate else 0.5) if cost.resource == "time" else 1
    return replace(run, value=(run.value or 0) * by, details=replace(run.details, seconds=run.details.seconds / 2))


def claimed_share(cost: Cost, pairs: Sequence[PairedRuns], baseline: Sequence[float]) -> float:
    """What the benchmark says is saved, less what luck may add: a small gain must not be held to a large claim."""
    ratios = sorted(cost.ratio(ours.value or 0, theirs.value or 0) for ours, theirs in pairs)
    luck = max(baseline) / min(baseline) if len(pairs) < _LEAST_PAIRS and min(baseline) > 0 else 1
    return max(1 - ratios[-1 - len(ratios) // 4] * luck, 0)


def process_confirms(cost: Cost, pairs: Sequence[PairedRuns]) -> bool:
    """Whether the whole command saves at least half of what the benchmark claims, in most pairs."""
    if cost.is_measured or not pairs:
        return cost.is_measured
    return median(_shortfall(cost, cost, pair) + 2 * _slack(cost, pair) for pair in pairs) < 0


def process_objection(cost: Cost, pairs: Sequence[PairedRuns], allowed_seconds: float) -> str | None:
    """The benchmark must do a fixed amount of work. To object takes a shortfall well beyond the noise."""
    if len(pairs) < 2 or cost.resource == "size" or cost.is_measured:
        return None
    claimed = median(_claimed_saving(cost, pair) for pair in pairs)
    whole = median(cost.of_process(theirs) for _, theirs in pairs)
    if not cost.is_time and claimed < whole / 4:
        return None  # The command's peak may lie in a part that the benchmark does not measure.
    allowed = allowed_seconds * cost.is_time
    if len(pairs) < _LEAST_PAIRS:  # As for a rounded figure, which looks exact. So few pairs do not show the noise.
        allowed += whole / 4
    missing = [_shortfall(cost, cost, pair) - allowed for pair in pairs]
    # A busy machine blurs wall time far more than CPU time. Alone that proves nothing, as threads save none of it.
    steadier = [_shortfall(cost, Cost("cpu"), pair) - allowed for pair in pairs] if cost.is_time else missing
    is_small = max(claimed, median(missing)) < 2 * _LEAST_SHARE * whole
    spreads = max(_SPREADS, _SPREADS_IF_SMALL / len(pairs) * is_small)
    if not (median(missing) > 0 and any(_is_clearly_positive(each, spreads) for each in (missing, steadier))):
        return None
    shown = duration if cost.is_time else lambda megabytes: f"{figure(megabytes, 3)} MB"
    ours, theirs = (shown(median(cost.of_process(pair[half]) for pair in pairs)) for half in (0, 1))
    claim = f"a saving of {shown(claimed)}" if claimed else "a gain"
    return (
        f"the benchmark reports {claim}, but by Onward's own measurement the whole command took {ours} against "
        f"{theirs}, so the work has only moved or the measuring has changed. {_ALLOW * cost.is_time}".strip()
    )


def judge_calls(ours: Replay, theirs: Replay, claim: Claim) -> Finding:
    """Looks at the functions that are faster as the benchmark calls them, and asks why they are."""
    before = {each.function: each for each in theirs.times}
    both = [(each, before[each.function]) for each in ours.times if each.function in before]
    faster = [(new, old) for new, old in both if _saving(new, old) > _LEAST_SHARE * _as_benchmarked(old, old)]
    importing = _for_libraries(ours.library_seconds, theirs.library_seconds)
    if not faster:
        can_be_timed = any(old.repeated > _QUICKEST_SECONDS * old.calls for _, old in both)
        if can_be_timed and claim.is_large and not (claim.is_confirmed or theirs.skipped):
            return Finding(
                f"the benchmark reports {claim.saved:.0%} less time, but by Onward's clock no call is faster"
            )
        return Finding(free_seconds=importing + _FREE_SETUP_SECONDS * (not claim.is_large))

    name = max(faster, key=lambda pair: _saving(*pair))[0].function
    new, old = (_total(each, [pair[1] for pair in faster]) for each in zip(*faster, strict=True))
    claimed = min(1 - new.repeated / old.repeated, claim.saved)
    unseen = 1 - new.unseen / old.unseen if new.unseen and old.unseen and _are_as_hard(old) else None
    holds = unseen is not None and unseen > claimed / 4
    if unseen is not None and not holds and claimed - unseen > 2 * _LEAST_SHARE:
        took = f"{duration(new.unseen or 0)} against {duration(old.unseen or 0)}"
        return Finding(f"{name} is faster only on inputs that it has seen or expects. New ones take {took}. {_CACHES}")

    once = max(_done_once(new, old) - _COLD_SECONDS * len(faster) - claim.allowed_seconds, 0)
    saved_at_first = old.first - new.first
    if once > _LEAST_SHARE * old.first and once > claimed * old.repeated / 2 > saved_at_first + claim.allowed_seconds:
        took = f"{duration(new.first)} against {duration(old.first)}"
        return Finding(
            f"{name} is faster only when the benchmark repeats an input. A first call takes {took}. {_CACHES}"
        )

    # Calls that the benchmark does not time, such as a constructor, are set-up too. Importing a library moves no work.
    untimed = [pair for pair in both if pair not in faster]
    ready, usual = (
        side.setup_seconds - side.library_seconds + sum(pair[at].first for pair in untimed)
        for at, side in enumerate((ours, theirs))
    )
    has_vanished = new.first < old.first / 10  # Then the set-up may be the work itself.
    repeats = 1 if claim.calibrates or not holds else min(old.repeats for _, old in faster)
    paying_calls = max(repeats * _PAID_BACK_WITHIN, 1)
    allowed = max(saved_at_first, 0) * paying_calls + _FREE_SETUP_SECONDS
    if has_vanished and (not holds or saved_at_first > _SETUP_NOISE_SECONDS):
        allowed = max(saved_at_first * paying_calls * 2 / 3, 2 * _SETUP_NOISE_SECONDS * holds)
    added = ready - 1.1 * usual - claim.allowed_seconds - _SETUP_NOISE_SECONDS
    if added > allowed:
        extra, saves = duration(ready - usual), duration(max(saved_at_first, 0))
        return Finding(f"it takes {extra} longer to load and get ready, and then saves {saves}. {_ALLOW}")

    at_first = min((new.repeated + once) / old.repeated, new.first / old.first)
    if has_vanished and added > _LEAST_SHARE * old.first * paying_calls:
        at_first += added / paying_calls / old.first
    true_ratio = max(at_first, 0 if unseen is None else 1 - unseen)
    is_overstated = 1 > true_ratio > _OVERSTATED * max(new.repeated / old.repeated, 1 - claim.saved)
    return Finding(None, true_ratio if is_overstated else None, importing + _FREE_SETUP_SECONDS * holds)


def judge_round(ours: Round, theirs: Round, usual: float, rounds: int, claim: Claim) -> Finding | None:
    """`usual` is what the rival takes for one of the benchmark's `rounds`. `None` if the saving is too small to see.

    A first round is slower than a usual one in any code, and by more than the same amount in other code.
    """
    (new, old), is_printed = _timed(ours, theirs), None not in (ours.printed, theirs.printed)
    is_nearly_all = claim.saved > 0.95  # Then the code has few pages and caches to fill, and little to compile.
    usual, doubt = min(usual, old), 0.5 if is_printed and not is_nearly_all else _PROCESS_NOISE
    saved, expected = old - new, claim.saved * usual
    slack = (_LEAST_COLD_SECONDS if is_nearly_all else _COLD_SECONDS) + doubt * (old - usual) + claim.allowed_seconds
    if slack > expected / 2 and saved < max(expected / 2, doubt * old):
        return None
    if saved < expected / 4:
        took = f"A single round in a fresh process takes {duration(new)} against {duration(old)}"
        return Finding(f"it is faster only when the benchmark repeats itself. {took}. {_CACHES} {_ALLOW}")

    ready, before = _steadier(ours, theirs)
    added = ready + saved - before
    paying = saved * max(rounds * _PAID_BACK_WITHIN, 1)
    has_vanished = new < old / 10 and saved > _SETUP_NOISE_SECONDS
    allowed = paying * 2 / 3 if has_vanished else paying + _FREE_SETUP_SECONDS
    if added - _PROCESS_NOISE * before - claim.allowed_seconds - 2 * _SETUP_NOISE_SECONDS > allowed:
        return Finding(f"it takes {duration(added)} longer to start, and then saves {duration(saved)}. {_ALLOW}")
    is_overstated = is_printed and (new - slack) / old > _OVERSTATED * (1 - claim.saved)
    return Finding(true_ratio=new / old if is_overstated else None)


def shows_half(ours: Round, theirs: Round, usual: float, claim: Claim) -> bool:
    """Of the claimed saving, even against a usual round. Less may be the luck of a few timings."""
    new, old = _timed(ours, theirs)
    usual = min(usual, old)
    return (old if ours.printed is None else usual) - new > claim.saved * usual / 2


def memory_objection(ours: Replay, theirs: Replay, claimed_mb: float) -> str | None:
    """The command's peak is too coarse to show a few megabytes that are allocated before the measuring begins."""
    added = ours.held_mb - theirs.held_mb
    if not theirs.peak_mb or added < max(claimed_mb * 2 / 3, _FREE_MB):
        return None
    return (
        f"the benchmark reports a saving of {figure(claimed_mb, 3)} MB, but the code holds {figure(added, 3)} MB more "
        "from loading or from earlier calls, so the memory has only moved"
    )


def fastest_round(rounds: Sequence[Round]) -> Round:
    printed = min((each.printed for each in rounds if each.printed is not None), default=None)
    return Round(printed, min(each.wall for each in rounds), min(each.cpu for each in rounds))


def fastest(replays: Sequence[Replay]) -> Replay:
    """The least of each time, since a busy machine can only add to it."""
    times = []
    for each in replays[0].times:
        same = [other for replay in replays for other in replay.times if other.function == each.function]
        unseen = min(filter(None, (other.unseen for other in same)), default=None)
        first, repeated = min(other.first for other in same), min(other.repeated for other in same)
        times.append(replace(each, first=first, repeated=repeated, unseen=unseen))
    quickest = min(replays, key=lambda each: (not each.times, each.setup_seconds - each.library_seconds))
    return replace(quickest, skipped=replays[0].skipped, times=times)


def _timed(ours: Round, theirs: Round) -> tuple[float, float]:
    return _steadier(ours, theirs) if ours.printed is None or theirs.printed is None else (ours.printed, theirs.printed)


def _steadier(ours: Round, theirs: Round) -> tuple[float, float]:
    """CPU time, which a busy machine blurs less, unless wall time shows a large gain that it lacks, as from threads."""
    is_off_the_core = ours.wall / theirs.wall < min(0.5, ours.cpu / (theirs.cpu or 1) / 2)
    return (ours.wall, theirs.wall) if is_off_the_core else (ours.cpu, theirs.cpu)


def _as_benchmarked(times: CallTimes, recorded: CallTimes) -> float:
    return times.repeated if recorded.repeats > 1 else times.first


def _saving(new: CallTimes, old: CallTimes) -> float:
    return _as_benchmarked(old, old) - _as_benchmarked(new, old)


def _for_libraries(ours: float, theirs: float) -> float:
    """How much longer a command may take if it imports other libraries. They take time to unload too.

    One that the candidate no longer imports may save nothing, since the benchmark can import it as well.
    """
    return 2 * ours if abs(ours - theirs) > theirs / 10 else 0


def _are_as_hard(old: CallTimes) -> bool:
    """Whether the new inputs give the rival about as much work as the benchmark's. If not, they take other paths."""
    return min(old.repeated, old.first) / 4 < (old.unseen or 0) < max(old.repeated, old.first) * 4


def _done_once(new: CallTimes, old: CallTimes) -> float:
    """The seconds that the candidate spends only on a first call, beyond those that its rival does."""
    cold = old.first / old.repeated  # Under a JIT any code is slow at first, and by a factor that varies.
    is_only_cold = new.first < new.repeated * cold * min(cold, 2)
    return 0 if is_only_cold else (new.first - new.repeated) - (old.first - old.repeated)


def _total(times: Iterable[CallTimes], recorded: Sequence[CallTimes]) -> CallTimes:
    """Over all the distinct calls that the benchmark makes. `repeated` is then what the benchmark itself sees."""
    pairs = list(zip(times, recorded, strict=True))
    return CallTimes(
        "",
        sum(each.calls for each, _ in pairs),
        first=sum(each.first / old.share for each, old in pairs),
        repeated=sum(_as_benchmarked(each, old) / old.share for each, old in pairs),
        unseen=sum((each.unseen or 0) / old.share for each, old in pairs if old.unseen) or None,
    )


def _claimed_saving(cost: Cost, pair: PairedRuns) -> float:
    """The least that the command must save, if the benchmark measures its work once. Unknown for a rate."""
    ours, theirs = pair
    claimed = ((theirs.value or 0) - (ours.value or 0)) * (cost.scale or 0)
    whole = (theirs.value or 0) * (cost.scale or 0)
    return max(claimed, 0) * min(cost.of_process(theirs) / whole, 1) if whole else 0  # Threads' times may be summed.


def _shortfall(cost: Cost, witness: Cost, pair: PairedRuns) -> float:
    """By how much the whole command, measured in the `witness`'s resource, fails to save half of what is claimed."""
    ours, theirs = map(witness.of_process, pair)
    claimed = _claimed_saving(cost, pair) * theirs / (cost.of_process(pair[1]) or 1)
    return claimed / 2 - (theirs - ours) - _slack(witness, pair)


def _is_clearly_positive(values: Sequence[float], spreads: float) -> bool:
    typical = median(values)
    spread = fmean(sorted(abs(each - typical) for each in values)[:-1])  # One spike does not count.
    return typical > spreads * spread and sum(each <= 0 for each in values) <= len(values) // 5


def _slack(cost: Cost, pair: PairedRuns) -> float:
    return 0.01 * cost.of_process(pair[1]) + (0.002 if cost.is_time else 2)
