"""Rules learned from recorded episodes, tested on episodes that they were not learned from. No model is used.

CALLS has one episode a line, with `task_id`, `trial` and `calls`. TOOLS, if given, has the tools' schemas. With
UNSEEN, one of tau-bench's `historical_trajectories`, it learns from all of CALLS and tests on the other tasks there.

python -m benchmarks.recorded_rules CALLS [--tools TOOLS] [--unseen UNSEEN] [--folds 5]
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

from onward import Rulebook

COLUMNS = ("errors", "caught", "caught_by_rules", "identical_repeats", "other_repeats", "good", "blocked")


def held_out(splits, tools):
    """The sums over (learn, test) pairs, and how often each rule was learned."""
    sums, learned = Counter(), Counter()
    for train, test in splits:
        with tempfile.TemporaryDirectory() as home, Rulebook("benchmark", home=home) as book:
            if train:
                book.learn(train, tools=tools)
            trial = book.test(test, tools=tools)
            sums.update({column: getattr(trial, column) for column in COLUMNS})
            learned.update(str(entry) for entry in book.rules() if entry.status == "active")
    return sums, learned


def parted(episodes, is_tested):
    tested = [each for each in episodes if is_tested(each)]
    return [each for each in episodes if not is_tested(each)], tested


def by_task(episodes, folds):
    tasks = sorted({each["task_id"] for each in episodes if each["calls"]})
    for fold in range(min(folds, len(tasks))):
        yield parted(episodes, lambda each, tested=tasks[fold::folds]: each["task_id"] in tested)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", type=Path)
    parser.add_argument("--tools", type=Path)
    parser.add_argument("--unseen", type=Path)
    parser.add_argument("--folds", type=int, default=5)
    options = parser.parse_args()
    episodes = [json.loads(line) for line in options.calls.read_text().splitlines()]
    designs = {
        "no rules": [([], episodes)],
        f"{options.folds} folds by task": by_task(episodes, options.folds),
        "each task left out": by_task(episodes, len(episodes)),
        "trial 0, then the others": [parted(episodes, lambda each: each["trial"] != 0)],
    }
    if options.unseen:
        known = {each["task_id"] for each in episodes}
        runs = [each for each in json.loads(options.unseen.read_text()) if each["task_id"] not in known]
        others = [{"messages": each["traj"]} for each in runs]
        designs = {"no rules": [([], others)], "all of CALLS, then other tasks": [(episodes, others)]}
    print("| | Errors | Caught | by rules | as identical repeats | as other repeats | Good calls | Blocked |")
    print("|---" * (len(COLUMNS) + 1) + "|")
    rules = {}
    for name, splits in designs.items():
        sums, rules[name] = held_out(splits, options.tools)
        print(f"| {name} | {' | '.join(str(sums[column]) for column in COLUMNS)} |", flush=True)
    for name, learned in rules.items():
        for sentence, times in learned.most_common():
            print(f"{name}, {times} times: {sentence}")


if __name__ == "__main__":
    main()
