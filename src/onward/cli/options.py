"""The flags that several commands share, each declared once, in a group that a command `takes`."""

import functools
import inspect
import json
from collections.abc import Callable, Collection
from typing import Annotated, Any

import typer

from onward.errors import UsageError

Group = dict[str, Any]
"""Flags by the names of their settings. An absent flag sets nothing, so that a variable or onward.toml can."""
Command = Callable[..., None]


def option(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


def flag(kind: Any, help: str, metavar: str | None = None, *names: str) -> Any:
    """A member of a group. A `bool` with no names is the pair --name/--no-name."""
    return Annotated[kind | None, option(help, metavar, *names)]


def only(group: Group, *names: str) -> Group:
    return {name: group[name] for name in names}


def takes(*groups: Group, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Adds the groups' flags to a command, whose `**settings` then holds those that the user gave.

    A later group may word a flag anew.
    """
    shared = {name: each for group in groups for name, each in group.items() if name not in without}

    def decorate(function: Command) -> Command:
        @functools.wraps(function)
        def command(**values: Any) -> None:
            given = {name: value for name in shared if (value := values.pop(name)) not in (None, [])}
            if pairs := given.pop("model_option", None):
                given["model_options"] = dict(map(_model_option, pairs))
            function(**values, **given)

        named, (*own, _) = inspect.Parameter.KEYWORD_ONLY, inspect.signature(function).parameters.values()
        added = [inspect.Parameter(name, named, default=None, annotation=each) for name, each in shared.items()]
        listed = sorted([*own, *added], key=lambda each: each.name in ("trust", "as_json"))
        command.__signature__ = inspect.Signature([each.replace(kind=named) for each in listed])  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in listed}
        return command

    return decorate


def refuse_strays(strays: list[str] | None, advice: str = "Quote globs and commands, as in --edit '*.py'.") -> None:
    if strays:
        raise UsageError(f"{strays[0]!r} is one argument too many. {advice}")


def _model_option(pair: str) -> tuple[str, Any]:
    key, equals, value = pair.partition("=")
    if not key or not equals:
        raise UsageError("--model-option takes KEY=VALUE. Write it like temperature=0.2.")
    try:
        return key, json.loads(value)
    except (ValueError, RecursionError):
        return key, value


Run = Annotated[
    str | None, typer.Argument(metavar="[RUN]", help="A run's id, or its start. By default this folder's latest run.")
]
Folder = Annotated[str, typer.Argument(metavar="[PATH]", help="The project's folder.")]
Strays = Annotated[list[str] | None, typer.Argument(hidden=True)]
"""What the shell made of an unquoted glob or sentence."""
Repo = Annotated[str, option("The repository. Default: the current folder.", "PATH")]
Candidate = Annotated[int | None, option("Take this experiment's candidate, not the final patch.", "N")]
ErrorPattern = Annotated[str | None, option("Replies that match it are errors too. The policy keeps it.", "REGEX")]
Trust = Annotated[bool, option("Consent to the risky settings in onward.toml.", None, "--trust")]
Json = Annotated[bool, option("Print one JSON value on stdout.", None, "--json")]

BENCHMARK: Group = {
    "run": flag(str, "The command that gives the metric.", "CMD"),
    "metric": flag(str, "A printed name, or wall_seconds (default), cpu_seconds, instructions or peak_mb.", "NAME"),
    "minimize": flag(bool, "Lower is better.", None, "--minimize"),
    "maximize": flag(bool, "Higher is better.", None, "--maximize"),
    "check": flag(str, "A command that must pass for a keep.", "CMD"),
    "build": flag(str, "Runs once for each candidate, and is not timed.", "CMD"),
    "metric_regex": flag(str, "Take the metric from this pattern's first group.", "REGEX"),
    "metric_file": flag(str, "Take it from this JSON file, at the path --metric.", "FILE"),
    "duet": flag(bool, "Let the two halves of a pair run at the same time. Default: on."),
}
STUDY: Group = {
    "edit": flag(list[str], "Files that may change; repeats. Default: the project's own source.", "GLOB"),
    "param": flag(list[str], "A range such as depth=2..12 or mode=a,b; repeats.", "SPEC"),
    "goal": flag(str, "What you want, and what to try or avoid.", "TEXT|@FILE"),
    "holdout": flag(str, "Other inputs, on which the final patch must not be worse.", "CMD"),
    "profile": flag(str, "A command whose output is the profile. Default: Onward's own profilers.", "CMD"),
    "hide": flag(list[str], "Files that only the holdout sees; repeats.", "GLOB"),
    "overwrites": flag(list[str], "Files that only some runs overwrite; repeats.", "GLOB"),
    "require": flag(list[str], "A limit such as 'latency<=200ms'; repeats.", "LIMIT"),
    "min_gain": flag(str, "Ignore smaller gains: in the metric's units, or as 2%.", "X"),
    "error_rate": flag(float, "The chance of any false keep in a run. Default: 0.05.", "P"),
    "confirm": flag(str, "Confirm gains at `each` keep or at the `end`. Default: auto.", "WHEN"),
    "max_slowdown": flag(float, "A candidate's time against the baseline's. Default: 1.5; 10 with --param.", "X"),
    "allow_different_results": flag(bool, "Let --check alone say what is correct."),
    "allow_setup": flag(str, "Extra time that a candidate may take to get ready, as for a JIT.", "TIME"),
}
HARNESS: Group = {
    "test_harness": flag(bool, "First test your commands with planted bugs and a slowdown.", None, "--test-harness"),
    "yes": flag(bool, "Agree to the harness that Onward writes for a --goal with no --run.", None, "--yes", "-y"),
}
EVALUATIONS: Group = {
    "workers": flag(int, "Experiments at a time. Default: 1.", "N"),
    "alone": flag(bool, "Measure with nothing else running. Default: for a time."),
    "gpus": flag(int, "GPUs for each worker, which no other sees.", "N"),
    "cpus": flag(int, "CPUs that each worker asks the cluster for. Default: 1.", "N"),
    "cluster": flag(str, "Evaluate on this Ray cluster; `local` starts one.", "ADDRESS"),
    "self_check": flag(bool, "Test the commands on broken code first. Default: on."),
    "experiments": flag(int, "Stop after so many. Default: 30, if there is no other budget.", "N"),
    "target": flag(float, "Stop when the metric reaches this.", "X"),
    "timeout": flag(str, "For each command. By default it follows from the baseline.", "SECONDS"),
}
LIMITS: Group = {
    "max_time": flag(str, "End within this time, such as 600, 20m or 8h.", "TIME"),
    "max_cost": flag(float, "Stop before so many dollars are spent. Default: 10.", "USD"),
    "token_budget": flag(int, "Stop before so many tokens are spent.", "N"),
    "max_steps": flag(int, "Stop after so many steps.", "N"),
    "context_tokens": flag(int, "The ceiling on each prompt. Default: 32,000; up to 128,000 to edit code.", "N"),
}
MODEL: Group = {
    "model": flag(str, "openai:, anthropic:, ollama:, local:, or a name from onward.toml.", "PROVIDER:NAME"),
    "base_url": flag(str, "Where the model is served.", "URL"),
    "model_option": flag(list[str], "An option for the provider; repeats.", "KEY=VALUE"),
    "tool_calls": flag(str, "auto, native, or prompted for a model without tool calls.", "HOW"),
    "price": flag(str, "Dollars per million tokens, for a model with no listed price.", "IN,OUT"),
}
AGENT: Group = {
    "agent": flag(str, "A coding agent in place of --model: claude, codex, gemini, opencode.", "NAME|COMMAND"),
    "agent_timeout": flag(str, "For each of its turns. Default: 30m.", "TIME"),
    "agent_sandbox": flag(bool, "Run the agent in a sandbox. Default: on."),
    "agent_env": flag(list[str], "A secret variable that the agent needs; repeats.", "NAME"),
    "agent_writable": flag(list[str], "A path that the agent needs; repeats.", "PATH"),
}
SUMMARIES: Group = {
    "summary_model": flag(str, "Writes the summaries; or `none`. Default: the main model.", "PROVIDER:NAME"),
    "summary_every": flag(int, "Also summarise after every N steps.", "N"),
}
LIBRARIAN: Group = {
    "librarian": flag(bool, "Let the model ask the librarian. Default: on."),
    "librarian_model": flag(str, "Answers for the librarian. Default: its index, with no model.", "PROVIDER:NAME"),
}
SANDBOX: Group = {
    "sandbox": flag(bool, "Run commands in a sandbox. Default: on."),
    "network": flag(bool, "Let commands use the network. Default: off."),
    "readable": flag(list[str], "A hidden path that commands may read; repeats.", "PATH"),
    "writable": flag(list[str], "A path where their writes last; repeats.", "PATH"),
    "env": flag(list[str], "A variable for commands; repeats.", "NAME[=VALUE]"),
    "max_memory": flag(str, "Memory for each command. Default: 4× the baseline's, or 2GB.", "SIZE"),
    "max_disk": flag(str, "Writes by each command. Default: 4× the baseline's, or 2GB.", "SIZE"),
}
WEB: Group = {
    "search": flag(str, "The search service: searxng, or brave with BRAVE_API_KEY.", "NAME"),
    "search_url": flag(str, "Where your SearXNG is.", "URL"),
    "search_price": flag(float, "Dollars for 1,000 searches. Default: 5 for Brave.", "DOLLARS"),
    "allow_private": flag(bool, "Read pages at private addresses too.", None, "--allow-private"),
    "allow_docs_on_web": flag(
        bool, "Let what the model read in --docs go into web searches and URLs.", None, "--allow-docs-on-web"
    ),
}
OPERATORS: Group = {"operators": flag(list[str], "A Python file with operators of your own; repeats.", "FILE")}
