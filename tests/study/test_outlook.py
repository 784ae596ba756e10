from dataclasses import replace

import pytest

from onward.journal.records import Estimate, Experiment, Profile, ProfiledCall, ProfiledFunction
from onward.study.outlook import outlook, stages
from onward.study.story import of_skipped


def profiled(own, calls):
    """`calls` has the share of each caller's time in each callee."""

    def function(name):
        callers = [ProfiledCall(caller, share, 1) for (caller, callee), share in calls.items() if callee == name]
        callees = [ProfiledCall(callee, share, 1) for (caller, callee), share in calls.items() if caller == name]
        total = min(own[name] + sum(each.share for each in callees), 1)
        return ProfiledFunction("lib.py", name, name, 1, 2, own[name], total, callers=callers, callees=callees)

    return sorted(map(function, own), key=lambda each: -each.own)


PASSES = [f"pass_{number}" for number in range(12)]
PIPELINE = profiled(
    {"parse": 0, "format": 0, "run": 0, "group": 0, "lex": 0.25, "write": 0.15} | dict.fromkeys(PASSES, 0.05),
    {("parse", "run"): 0.5, ("format", "run"): 0.5, ("run", "group"): 0.6, ("run", "lex"): 0.25, ("run", "write"): 0.15}
    | {("group", each): 0.05 for each in PASSES},
)


def ideas(*gains):
    idea = Experiment(1, "an idea", "kept", "", targets=("lib.py",))
    return [replace(idea, estimate=Estimate(gain, gain, gain, 9, 1.0)) for gain in gains]


def test_a_flat_profile_falls_into_stages_that_do_not_overlap():
    assert [each.name for each in stages(PIPELINE)] == ["group", "lex", "write"]


def test_functions_that_call_each_other_make_one_stage():
    calls = {("value", "array"): 0.9, ("array", "member"): 0.9, ("member", "value"): 0.9, ("member", "lex"): 0.25}
    found = stages(profiled({"value": 0.5, "array": 0.125, "member": 0.125, "lex": 0.25}, calls))
    assert [(each.name, each.total) for each in found] == [("value and its recursion", 0.75), ("lex", 0.25)]


@pytest.mark.parametrize(
    ("gains", "target", "is_exhausted"),
    [
        ((), None, False),
        ((0.6,), None, False),
        ((0.6, 0.02), "group", False),
        ((0.6, 0.02, -0.1), "lex", False),
        ((0.6, 0.02, 0.2), None, False),
        ((0.6, 0.02, 0.2, 0.01), "lex", False),
        ((0.6, 0.02, 0, 0), "write", False),
        ((0.6, 0.02, 0, 0, 0), "group", True),
    ],
)
def test_small_gains_give_each_stage_a_turn_to_be_redesigned(gains, target, is_exhausted):
    found = outlook([Profile(functions=PIPELINE)], ideas(*gains))
    assert (found.target and found.target.name, found.is_exhausted) == (target, is_exhausted)


def test_with_no_profile_there_is_no_advice():
    assert outlook([], ideas(0, 0)).target is None


def test_calls_that_are_not_compared_for_one_reason_are_told_together():
    skipped = [*(f"lib.{name}: it takes a lock" for name in "abcd"), "some calls of --check, which failed: status 1"]
    assert (
        of_skipped(skipped) == "lib.a, lib.b and 2 more: it takes a lock; some calls of --check, which failed: status 1"
    )
