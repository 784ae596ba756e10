"""A training run in words."""

import os
from itertools import groupby
from statistics import fmean

from onward.cli.output import print_table, say
from onward.cli.reports import how_to_go_on, in_words, print_roles, status_line
from onward.formats.figures import count, duration, figure
from onward.training.report import Training

_FLAGS = {"director": "--director", "researcher": "--model", "summarizer": "--summary-model"}
_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 50


def print_training(training: Training) -> None:
    say(status_line(training.run, training.status, training.reason))
    for phase, points in groupby(training.curve, lambda each: each.phase):
        if means := [each.means for each in points if each.figures]:
            name = next(iter(means[0]))
            values = [each[name] for each in means]
            first, last = figure(values[0], 3), figure(values[-1], 3)
            say(f"{phase}, {count(len(values), 'step')}: {name} {first} {_bars(values)} {last}")
    if training.evaluations:
        say(f"\nOn {count(len(training.evaluations[0].figures), 'held-out example')}:")
        rows = [
            [f"step {each.step}, {each.phase}" if each.step else each.phase]
            + [figure(each.means.get(name), 3) for name in training.before]
            for each in training.evaluations
        ]
        print_table(["", *training.before], rows)
        say(training.conclusion and f"\n{training.conclusion}")
    if os.path.exists(os.path.join(training.out, "adapter_config.json")):
        say(f"Use the adapter with {_FLAGS[training.role]} local:{training.out}")
    say(f"The run took {duration(training.seconds)} and {in_words(training.usage)}.")
    print_roles(training.roles)
    if hint := how_to_go_on(training, wants_more=True):
        say(hint)


def _bars(values: list[float]) -> str:
    width = -(-len(values) // _MOST_BARS)
    means = [fmean(values[start : start + width]) for start in range(0, len(values), width)]
    low, span = min(means), max(means) - min(means) or 1
    return "".join(_BARS[round((each - low) / span * (len(_BARS) - 1))] for each in means)
