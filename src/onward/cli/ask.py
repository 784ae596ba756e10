"""`onward ask`."""

from typing import Annotated

import typer

from onward.cli import options as o
from onward.cli.options import option
from onward.errors import UsageError


def command(
    question: Annotated[
        str, typer.Argument(metavar="QUESTION", help="A name, plain words, or - for a report on stdin.")
    ],
    repo: o.Repo = ".",
    limit: Annotated[int | None, option("The most pointers to give. Default: 10, or 100 for a list.", "N")] = None,
    code: Annotated[bool, option("Print each pointer's lines too.", None, "--code")] = False,
    definitions: Annotated[
        bool, option("QUESTION is a name: list where it is defined.", None, "--definitions")
    ] = False,
    references: Annotated[
        bool, option("QUESTION is a name: list the lines that use it.", None, "--references")
    ] = False,
    outline: Annotated[bool, option("QUESTION is a file: list what it defines.", None, "--outline")] = False,
    grep: Annotated[bool, option("QUESTION is a regular expression.", None, "--grep")] = False,
    model: o.Model = None,
    base_url: o.BaseUrl = None,
    model_option: o.ModelOption = None,
    tool_calls: o.ToolCalls = None,
    price: o.Price = None,
    context_tokens: o.ContextTokens = None,
    max_cost: o.MaxCost = None,
    token_budget: o.TokenBudget = None,
    trust: o.Trust = False,
    as_json: o.Json = False,
) -> None:
    """Find code, and print pointers to it, best first.

    It needs no model. With one, a sub-agent searches and chooses the pointers.

    \b
    onward ask 'where are retries counted?'
    pytest -x | onward ask -
    """
    flags = o.as_settings(locals())
    if definitions + references + outline + grep > 1:
        raise UsageError("--definitions, --references, --outline and --grep conflict. Choose one.")
    import sys

    from onward.cli.display import Display
    from onward.cli.librarian import opened
    from onward.cli.output import print_json, read_stdin, say

    if question == "-":
        question = read_stdin()
    is_list = definitions or references or outline or grep
    if limit is None:
        limit = 100 if is_list else 10
    with Display() as display, opened(flags, display, is_list, display.agrees) as librarian:
        finders = {definitions: librarian.definitions, references: librarian.references, grep: librarian.grep}
        answer = librarian.outline(question) if outline else finders.get(True, librarian.ask)(question, limit)
    if answer.has_more:
        print(f"These are only the first {len(answer.pointers):,}. See --limit.", file=sys.stderr)
    if as_json:
        keys = ("path", "start", "end", "symbol", *(["text"] if code else []))
        print_json({"pointers": [{key: getattr(each, key) for key in keys} for each in answer.pointers]})
        return
    for each in answer.pointers:
        if code:
            say(str(each), "cyan")
            say(each.text)
        else:
            say(each.in_brief())
    if not answer.pointers:
        print("Nothing matches.", file=sys.stderr)
