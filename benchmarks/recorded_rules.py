"""Rules learned from recorded episodes, tested on tasks that they were not learned from.

CALLS has one episode a line, with `task_id` and `calls`. TOOLS, if given, has the tools' schemas. With UNSEEN, one of
tau-bench's `historical_trajectories`, it learns from all of CALLS and tests on the other tasks there.

With --airline (a checkout of tau-bench) or --bfcl (the unpacked wheel of bfcl-eval), the tools themselves are the
sandbox, in which rules are tried and look-ups are made. Each fold is then tested both with look-ups and without.

OUT keeps each fold's result and each reply of the model, so a run goes on where it stopped. The table sums the folds
that are there. With --fold it runs only that one, and with --report none.

python -m benchmarks.recorded_rules CALLS... --out OUT [--tools TOOLS] [--airline DIR | --bfcl DIR] [--unseen UNSEEN]
    [--folds 5] [--fold N] [--model MODEL [--base-url URL]] [--no-score] [--report]
"""

import argparse
import json
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from benchmarks.saved_replies import saved_model
from benchmarks.tool_sets import Airline, Bfcl
from onward import Rulebook
from onward.rules.grammar.policy import Policy

COLUMNS = ("errors", "caught", "caught_by_rules", "identical_repeats", "other_repeats", "good", "blocked", "look_ups")


def run_fold(train, test, tools, tool_set, model):
    sandbox = tool_set and tool_set.sandbox
    with tempfile.TemporaryDirectory() as home, Rulebook("benchmark", home=home) as book:
        book.set_policy(Policy(read_only=tool_set.READ_ONLY if tool_set else ()))
        trials = {"no rules": book.test(test, tools=tools)}
        book.learn(train, tools=tools, model=model, canary=sandbox)
        trials["rules"] = book.test(test, tools=tools)
        if sandbox:
            trials["rules and look-ups"] = book.test(test, tools=tools, canary=sandbox)
        counts = {name: {column: getattr(trial, column) for column in COLUMNS} for name, trial in trials.items()}
        for each in counts.values():
            each["good"] -= len(test) * isinstance(tool_set, Bfcl)
        acted = list(trials.values())[-1].by_rule
        rules = [entry.as_json() | {"acted": acted.get(entry.id, {})} for entry in book.rules(everything=True)]
    return {"counts": counts, "rules": rules, "model": model.spent if model else {}}


def by_task(episodes, folds):
    tasks = sorted({each["task_id"] for each in episodes if each["calls"]})
    for fold in range(min(folds, len(tasks))):
        tested = tasks[fold::folds]
        yield tuple([each for each in episodes if (each["task_id"] in tested) == side] for side in (False, True))


def report(folder):
    results = {path.stem: json.loads(path.read_text()) for path in sorted(folder.glob("fold-*.json"))}
    print(f"| {len(results)} folds | {' | '.join(column.replace('_', ' ') for column in COLUMNS)} |")
    print("|---" * (len(COLUMNS) + 1) + "|")
    for name in dict.fromkeys(name for result in results.values() for name in result["counts"]):
        sums = sum((Counter(result["counts"].get(name)) for result in results.values()), Counter())
        print(f"| {name} | {' | '.join(str(sums[column]) for column in COLUMNS)} |")
    print("Model:", dict(sum((Counter(result["model"]) for result in results.values()), Counter())) or "none")
    for fold, result in results.items():
        for rule in (each for each in result["rules"] if each["status"] != "rejected"):
            print(f"{fold}, {rule['status']}, by {rule['provenance']['origin']}, {rule['acted']}: {rule['sentence']}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("calls", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    for name in ("--tools", "--airline", "--bfcl", "--unseen"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--fold", type=int)
    parser.add_argument("--model")
    parser.add_argument("--base-url")
    parser.add_argument("--no-score", action="store_true", help="all rules score alike")
    parser.add_argument("--report", action="store_true")
    options = parser.parse_args()
    tool_set = Airline(options.airline) if options.airline else Bfcl(options.bfcl) if options.bfcl else None
    episodes = [json.loads(line) for path in options.calls for line in path.read_text().splitlines()]
    splits = list(by_task(episodes, options.folds))
    if options.unseen:
        known = {each["task_id"] for each in episodes}
        runs = [each for each in json.loads(options.unseen.read_text()) if each["task_id"] not in known]
        splits = [(episodes, [{"messages": each["traj"]} for each in runs])]
    options.out.mkdir(parents=True, exist_ok=True)
    for fold, split in enumerate(splits):
        path = options.out / f"fold-{fold}.json"
        if options.report or path.exists() or options.fold not in (None, fold):
            continue
        with ExitStack() as stack:
            if options.no_score:
                stack.enter_context(mock.patch("onward.rules.score.Score.total", 1.0))
            replies = options.out / f"replies-{fold}"
            model = options.model and stack.enter_context(saved_model(options.model, options.base_url, replies))
            train, test = (list(map(tool_set.prepared, each)) if tool_set else each for each in split)
            path.write_text(json.dumps(run_fold(train, test, options.tools, tool_set, model), indent=1))
    report(options.out)


if __name__ == "__main__":
    main()
