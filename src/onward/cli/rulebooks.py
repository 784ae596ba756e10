"""Prints rulebooks, rules, and what learning and testing found."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING

from onward.cli.output import print_json, print_table, say
from onward.formats.figures import count
from onward.formats.text import one_line

if TYPE_CHECKING:
    from onward.rules.graph.contents import RuleEntry
    from onward.rules.learn import Learned
    from onward.rules.live.trial import ReplayReport
    from onward.rules.rulebook import Rulebook

_COLOURS = {"active": "green", "pending": "yellow", "rejected": "red"}


def print_rulebooks(as_json: bool) -> None:
    from onward.journal.rulebooks import overview
    from onward.journal.runs import Journal

    with Journal() as journal:
        rows = overview(journal.database)
    if as_json:
        print_json(rows)
    elif rows:
        print_table(list(rows[0]), [list(map(str, row.values())) for row in rows])
    else:
        say("There are no rulebooks yet. `onward guard`, the hooks and `onward rules learn NAME --from FILE` make one.")


def print_rules(entries: Sequence["RuleEntry"], as_json: bool, when_empty: str) -> None:
    if as_json:
        print_json([entry.as_json() for entry in entries])
        return
    for entry in entries:
        print_rule(entry, as_json)
    if not entries:
        say(when_empty)


def print_rule(entry: "RuleEntry", as_json: bool) -> None:
    if as_json:
        print_json(entry.as_json())
        return
    say(f"{entry.id}  {entry.status:<11}  {entry}", _COLOURS.get(entry.status))
    if entry.status != "active":
        say(f"{'':23}{entry.reason}")


def print_account(book: "Rulebook", entry: "RuleEntry | None", as_json: bool) -> None:
    events = [event for event in book.history() if entry is None or event.rule == entry.id]
    calls = book.calls(rule=entry.id if entry else None)
    if as_json:
        policy, rules = book.policy.model_dump(mode="json"), [each.as_json() for each in book.rules()]
        head = (
            entry.as_json() if entry else {"name": book.name, "version": book.version, "policy": policy, "rules": rules}
        )
        print_json(head | {"history": list(map(asdict, events)), "calls": list(map(asdict, calls))})
        return
    if entry:
        print_rule(entry, as_json)
        for label, text in (entry.evidence | {"Data": json.dumps(entry.stored.body, ensure_ascii=False)}).items():
            say(f"{label + ':':<15}{one_line(text, 2000)}")
    else:
        say(f"{book.name}, version {book.version}")
        print_rules(book.rules(), as_json, "It has no rules in use or waiting.")
    if events:
        say()
        rows = [[_time(e.at), str(e.version), e.rule or "", e.status, e.actor, e.reason] for e in events]
        print_table(["when", "version", "rule", "became", "by", "why"], rows)
    if calls:
        say()
        rows = [[_time(c.at), c.tool, c.outcome, c.path, " ".join(c.rules), c.reason] for c in calls]
        print_table(["when", "call", "outcome", "path", "rules", "why"], rows)


def print_learned(name: str, learned: "Learned", as_json: bool) -> None:
    if as_json:
        rules, unsolved = [entry.as_json() for entry in learned.rules], list(map(asdict, learned.unsolved))
        print_json({"calls": learned.calls, "errors": learned.errors, "rules": rules, "unsolved": unsolved})
        return
    say(f"Read {count(learned.calls, 'call')}, with {count(learned.errors, 'error')}.")
    print_rules(learned.rules, as_json, "There is no new rule.")
    for each in learned.unsolved:
        say(f"No rule explains {count(each.failures, 'failure')} of {each.tool}: {each.error}")
    if any(entry.status == "pending" for entry in learned.rules):
        say(f"Decide on those that are pending with `onward rules approve {name} RULE`, or `reject`.")


def print_trial(book: "Rulebook", trial: "ReplayReport", as_json: bool) -> None:
    if as_json:
        print_json(vars(trial))
        return
    repeats = trial.identical_repeats + trial.other_repeats
    how = f"{trial.caught_by_rules} by rules, {repeats} as repeats"
    say(f"Caught {trial.caught} of {count(trial.errors, 'error')}: {how}.")
    say(f"Blocked {trial.blocked} of {count(trial.good, 'good call')}, and repaired {trial.changed}.")
    if trial.look_ups:
        say(f"Made {count(trial.look_ups, 'look-up')} in the sandbox.")
    if trial.by_rule:
        say()
        rows = [[key, str(n["errors"]), str(n["good"]), str(book.rule(key))] for key, n in trial.by_rule.items()]
        print_table(["rule", "errors", "good", ""], rows)


def _time(seconds: float | None) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M}" if seconds else ""
