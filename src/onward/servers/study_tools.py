"""The study as MCP tools: what a model reads of them, and the form of their replies.

Their arguments are all that a call can set. None of them opens the sandbox, or gives consent.
"""

import time
from collections.abc import Awaitable, Callable
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.types import CallToolResult, TextContent, ToolAnnotations
from pydantic import Field

from onward.config.settings import Texts
from onward.formats.secrets import redact_all
from onward.formats.text import printable
from onward.servers.tasks import LONGEST_WAIT, StudyReply, Task, Tasks

INSTRUCTIONS = (
    "Onward measures whether a change to this project is a real gain, in speed, memory, size or any other metric. "
    "Use it whenever you are asked to optimise. Call start_run before you edit. Then repeat: profile, edit the files "
    "as usual, try_experiment, and restore_best if it was not kept. End with finish_run and restore_best. If a "
    "reply's status is `working`, call run_status. After losing track, run_status gives all that you need."
)


def _text(description: str) -> Any:
    return Field(description=description)


Tool = Callable[..., Awaitable[CallToolResult]]
RunId = Annotated[str, _text("Default: this project's latest run.")]
Wait = Annotated[float, Field(ge=0, description=f"Seconds to wait for the result, {LONGEST_WAIT} at most.")]


def add_study_tools(server: MCPServer, root: Path, tasks: Tasks) -> list[str]:
    """Returns their names."""

    def tool(*, reads_only: bool = False, overwrites: bool = False) -> Callable[[Tool], Tool]:
        hints = ToolAnnotations(read_only_hint=reads_only, destructive_hint=overwrites, open_world_hint=False)
        return server.tool(annotations=hints, structured_output=False)

    async def call(
        name: str, work: str, context: Context, wait: float, *arguments: object, uses_files: bool = False
    ) -> CallToolResult:
        """`work` is a function in `study_work`."""

        def carry_out(task: Task) -> StudyReply:  # The handshake is not to wait for these imports.
            reply: StudyReply = getattr(import_module("onward.servers.study_work"), work)(task, root, *arguments)
            return reply

        async def report(text: str) -> None:
            await context.report_progress(round(time.monotonic() - began, 1), message=text)

        began, task = time.monotonic(), Task(name, arguments, carry_out, uses_files)
        ask = tasks.poll if name == "run_status" and not arguments[-1] else tasks.run
        return _result(await ask(task, min(wait, LONGEST_WAIT), report))

    @tool()
    async def start_run(
        context: Context,
        run: Annotated[str, _text("The benchmark: a bash command that gives the metric.")] = "",
        metric: Annotated[
            str, _text("A name that it prints as `METRIC name=0.5`, or wall_seconds (default), cpu_seconds or peak_mb.")
        ] = "",
        minimize: Annotated[bool, _text("Lower is better.")] = False,
        maximize: Annotated[bool, _text("Higher is better.")] = False,
        edit: Annotated[Texts, _text("Globs of the files that may change. Default: the project's own source.")] = (),
        check: Annotated[str, _text("A command that must pass for a change to be kept: the tests.")] = "",
        build: Annotated[str, _text("Runs once for each candidate, and is not timed.")] = "",
        holdout: Annotated[str, _text("The benchmark on other inputs, where the patch must not be worse.")] = "",
        require: Annotated[Texts, _text("Limits on other metrics, such as peak_mb<=500.")] = (),
        metric_regex: Annotated[str, _text("Take the metric from this pattern's first group.")] = "",
        metric_file: Annotated[str, _text("Take it from this JSON file, at the JMESPath `metric`.")] = "",
        allow_different_results: Annotated[
            bool, _text("Only where the user accepts other answers than the original's. Then `check` alone decides.")
        ] = False,
        test_harness: Annotated[
            bool, _text("If you wrote the benchmark: first test it and the check with planted bugs and a slowdown.")
        ] = False,
        path: Annotated[str, _text("The project, if it is a subfolder.")] = ".",
        wait: Wait = LONGEST_WAIT,
    ) -> CallToolResult:
        """Begin an optimisation: take a snapshot of the project, measure the baseline, and test the set-up.

        Call it once the benchmark is written, and before you edit the code. Commands run in the project's folder,
        in a sandbox with no network. What you leave out comes from onward.toml, if there is one.
        """
        commands = {"run": run, "check": check, "build": build, "holdout": holdout, "edit": edit, "require": require}
        reading = {"metric": metric, "metric_regex": metric_regex, "metric_file": metric_file}
        switches = {"minimize": minimize, "maximize": maximize, "allow_different_results": allow_different_results}
        switches |= {"test_harness": test_harness}
        settings = {key: value for key, value in (commands | reading | switches).items() if value}
        return await call("start_run", "start", context, wait, path, settings)

    @tool()
    async def try_experiment(
        context: Context,
        message: Annotated[str, _text("The idea, in a line.")],
        builds_on: Annotated[tuple[int, ...], _text("Also add the edits of these earlier experiments.")] = (),
        pairs: Annotated[int, _text("Measure at least so many pairs of runs, to settle a small gain.")] = 0,
        run_id: RunId = "",
        wait: Wait = LONGEST_WAIT,
    ) -> CallToolResult:
        """Judge the editable files as they now stand against the best code so far. Your files stay as they are.

        The verdict is kept, inconclusive (perhaps a small gain, which stays in play), discarded, failed or refused.
        """
        return await call("try_experiment", "try_", context, wait, run_id, message, builds_on, pairs, uses_files=True)

    @tool(reads_only=True)
    async def run_status(
        context: Context,
        experiment: Annotated[int, _text("Show this experiment, with its diff and its log.")] = 0,
        run_id: RunId = "",
        wait: Wait = LONGEST_WAIT,
    ) -> CallToolResult:
        """Wait for the result of a call that is still working. Otherwise give the run's set-up and its card."""
        return await call("run_status", "status", context, wait, run_id, experiment)

    @tool(reads_only=True)
    async def profile(
        context: Context,
        focus: Annotated[str, _text("A function, a file, or file:function, for more about it.")] = "",
        current: Annotated[
            bool, _text("Profile the files as they now stand, to see why a change gains nothing.")
        ] = False,
        run_id: RunId = "",
        wait: Wait = LONGEST_WAIT,
    ) -> CallToolResult:
        """Show where the benchmark spends its time on the best code so far: functions, callers and hot lines."""
        return await call("profile", "profile", context, wait, run_id, focus, current, uses_files=current)

    @tool(overwrites=True)
    async def restore_best(context: Context, run_id: RunId = "", wait: Wait = LONGEST_WAIT) -> CallToolResult:
        """Put the best code so far back into the editable files. What they held is saved as a patch first."""
        return await call("restore_best", "restore", context, wait, run_id, uses_files=True)

    @tool()
    async def finish_run(context: Context, run_id: RunId = "", wait: Wait = LONGEST_WAIT) -> CallToolResult:
        """End the run: try the inconclusive changes together, and measure the final patch against the original.

        Only its figures are fit to report. A later try_experiment opens the run again.
        """
        return await call("finish_run", "finish", context, wait, run_id)

    return [each.__name__ for each in (start_run, try_experiment, run_status, profile, restore_best, finish_run)]


def _result(reply: StudyReply) -> CallToolResult:
    """Some clients show a model only the text, and others only the structured content, so each has everything."""
    texts = {name: printable(getattr(reply, name)).strip() for name in ("message", "card", "next")}
    whole: dict[str, Any] = redact_all({"run": reply.run, "status": reply.status, **reply.facts, **texts})
    head = f"Run {reply.run}, status: {reply.status}" if reply.run else f"Status: {reply.status}"
    parts = [head, whole["message"], whole["card"], whole["next"] and f"Next: {whole['next']}"]
    content = TextContent(type="text", text="\n\n".join(filter(None, parts)))
    return CallToolResult(content=[content], structured_content=whole, is_error=reply.status == "error")
