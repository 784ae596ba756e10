"""`onward rules`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onward.cli import options as o
from onward.cli import rulebooks
from onward.cli.display import Display
from onward.cli.options import option
from onward.cli.output import print_json, require_replaceable, say
from onward.errors import UsageError

if TYPE_CHECKING:
    from onward.rules.rulebook import Rulebook

app = typer.Typer(help="Read, teach and govern rulebooks.", no_args_is_help=True, rich_markup_mode=None)
_RULE = typer.Argument(metavar="RULE", help="A rule's id, or its start.")
_ANY_RULE = typer.Argument(metavar="[RULE]", help="A rule's id, or its start.")
Name = Annotated[str, typer.Argument(metavar="NAME", help="The rulebook.")]
Source = Annotated[Path | None, option("Episodes as JSON Lines. Default: the recorded calls.", "FILE", "--from")]
Tools = Annotated[Path | None, option("A JSON list of the tools' schemas.", "FILE")]
Canary = Annotated[
    str | None, option("Starts a throwaway MCP server with these tools, for trying rules and for look-ups.", "CMD")
]


@app.command("list")
def list_(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The rulebook.")] = None,
    everything: Annotated[bool, option("Also those that were rejected or rolled back.", None, "--all")] = False,
    as_json: o.Json = False,
) -> None:
    """List a rulebook's rules, or with no name the rulebooks."""
    if name is None:
        rulebooks.print_rulebooks(as_json)
        return
    with _opened(name) as book:
        rulebooks.print_rules(book.rules(everything=everything), as_json, f"{name} has no rules.")


@app.command()
def show(name: Name, rule: Annotated[str | None, _ANY_RULE] = None, as_json: o.Json = False) -> None:
    """Show where a rule came from and what it has done. With no rule, the history and the latest calls."""
    with _opened(name) as book:
        rulebooks.print_account(book, book.rule(rule) if rule is not None else None, as_json)


@app.command()
@o.takes(o.MODEL, o.only(o.LIMITS, "max_cost", "token_budget"), without=("tool_calls",))
def learn(
    name: Name,
    source: Source = None,
    tools: Tools = None,
    policy_file: Annotated[Path | None, option("A YAML file that sets the rulebook's policy.", "FILE")] = None,
    error_pattern: o.ErrorPattern = None,
    canary: Canary = None,
    trust: o.Trust = False,
    as_json: o.Json = False,
    **flags: Any,
) -> None:
    """Turn recurring errors into rules. It needs no model; one is asked only about errors that the search leaves."""
    if flags and "model" not in flags:
        raise UsageError("Flags such as --base-url and --max-cost are for a model. Name one with --model.")
    from onward.agent.mcp import served_by

    with _opened(name, create=source is not None or policy_file is not None) as book, Display() as display:
        settings = None
        if flags.get("model", "none") != "none":
            from onward.config import project_file
            from onward.config.settings import JobSettings

            consent = project_file.as_consent(trust or display.agrees)
            settings = project_file.load(JobSettings, "rules", Path.cwd(), flags, consent)
        if policy_file:
            book.set_policy(policy_file)
        if error_pattern is not None:
            book.set_policy(book.policy.with_error_pattern(error_pattern))
        sandbox = served_by(canary) if canary else None
        learned = book.learn(source, tools=tools, model=settings, canary=sandbox, progress=display)
    rulebooks.print_learned(name, learned, as_json)


@app.command("test")
def replay(
    name: Name,
    source: Source = None,
    tools: Tools = None,
    error_pattern: Annotated[str | None, option("Replies that match it are errors too.", "REGEX")] = None,
    canary: Canary = None,
    as_json: o.Json = False,
) -> None:
    """Replay episodes under the active rules. Nothing is learned or changed."""
    sandbox = None
    if canary:
        from onward.agent.mcp import served_by

        sandbox = served_by(canary)
    with _opened(name) as book:
        with Display() as display:
            trial = book.test(source, tools=tools, error_pattern=error_pattern, canary=sandbox, progress=display)
        rulebooks.print_trial(book, trial, as_json)


@app.command()
def approve(name: Name, rule: Annotated[str, _RULE], as_json: o.Json = False) -> None:
    """Make a rule active, unless the policy or another rule speaks against it."""
    with _opened(name) as book:
        rulebooks.print_rule(book.approve(rule), as_json)


@app.command()
def reject(name: Name, rule: Annotated[str, _RULE], as_json: o.Json = False) -> None:
    """Throw a rule out. It will not be proposed again."""
    with _opened(name) as book:
        rulebooks.print_rule(book.reject(rule), as_json)


@app.command()
def rollback(
    name: Name,
    rule: Annotated[str | None, _ANY_RULE] = None,
    to: Annotated[int | None, option("Make exactly the rules of this version active.", "VERSION")] = None,
    as_json: o.Json = False,
) -> None:
    """Take out one rule, or go back to a version. With neither, undo the last change."""
    with _opened(name) as book:
        before = len(book.history())
        book.rollback(rule, to=to)
        changed = [book.rule(event.rule) for event in book.history()[before:] if event.rule]
        rulebooks.print_rules(changed, as_json, "Nothing had to change.")


@app.command()
def export(name: Name, file: Annotated[Path | None, option("Default: stdout.", "FILE", "--out")] = None) -> None:
    """Write the policy and the rules as YAML."""
    if file:
        require_replaceable(file, ".yaml", ".yml")
    with _opened(name) as book:
        data = book.export().encode()
    if file is None:
        sys.stdout.buffer.write(data)
    else:
        file.write_bytes(data)


@app.command("import")
def import_(
    name: Name, file: Annotated[Path, typer.Argument(metavar="FILE", help="A rule file.")], as_json: o.Json = False
) -> None:
    """Replace the rules with those of a YAML file, as one version. They meet the same gates as learned ones."""
    with _opened(name, create=True) as book:
        before = book.rules()
        entries = book.import_file(file)
        gone = [book.rule(each.id) for each in before if each.id not in {entry.id for entry in entries}]
        rulebooks.print_rules([*entries, *gone], as_json, f"{file} has no rules.")
    if any(entry.status == "rejected" for entry in entries):
        raise typer.Exit(1)


@app.command()
def delete(name: Name, as_json: o.Json = False) -> None:
    """Delete a rulebook, with its history and its recorded calls."""
    with _opened(name) as book:
        book.delete()
    if as_json:
        print_json({"rulebook": name})
    else:
        say(f"Deleted {name}.")


@contextmanager
def _opened(name: str, *, create: bool = False) -> Iterator["Rulebook"]:
    """A rulebook that is made for a command that fails is not left behind."""
    from onward.journal.rulebooks import rulebook_names
    from onward.journal.runs import Journal
    from onward.rules.rulebook import Rulebook, existing

    with Journal() as journal:
        is_new = name not in rulebook_names(journal.database)
        book = Rulebook(name) if create else existing(name, journal)
    with book:
        try:
            yield book
        except UsageError:
            if is_new:
                book.delete()
            raise
