"""Evaluations that wait for a second, on one worker and on eight; and a two-node cluster that loses a node."""

import json
import time
from contextlib import closing

from benchmarks.peers.overhead import FILES, SETTINGS, Clock, ideas
from tests.cluster import in_a_namespace
from tests.projects import write
from tests.provider import Provider

EXPERIMENTS = 160


def timed(arena, workers):
    """The seconds from the first call of the model to the last verdict, and those of the whole run."""
    clock, moves, asked = Clock(), ideas(), []

    def script(_):
        asked.append(time.monotonic())
        return next(moves)

    with closing(Provider(script)) as server:
        settings = SETTINGS | {"run": "sleep 1; sh bench.sh", "experiments": EXPERIMENTS, "workers": workers}
        report = arena.onward(write(arena.folder(), FILES), server, progress=clock, **settings)
    return clock.verdicts[-1] - asked[0], report.seconds


def measure(arena):
    experiments, whole = (one / eight for one, eight in zip(timed(arena, 1), timed(arena, 8), strict=True))
    cluster = json.loads(in_a_namespace("tests.cluster", "two-nodes", arena.folder(), 40))
    lost = 40 - cluster["distinct"] + cluster["failed"]
    return {
        f"Throughput of 8 workers over one, for {EXPERIMENTS} experiments": {"Onward": f"{experiments:.1f}×"},
        "The same with the baseline and the final measurement": {"Onward": f"{whole:.1f}×"},
        "Experiments lost of 40, when one of two nodes is killed": {"Onward": f"{lost} ({cluster['lost']} were on it)"},
    }
