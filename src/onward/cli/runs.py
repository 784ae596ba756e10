"""`onward runs`."""

from onward.cli import options as o


def command(as_json: o.Json = False) -> None:
    """List the runs, newest first."""
    import time

    from onward.cli.output import print_json, print_table, say
    from onward.formats.figures import figure
    from onward.formats.text import one_line
    from onward.journal.runs import Journal

    with Journal() as journal:
        runs = journal.runs()
    if as_json:
        fields = ("job", "status", "reason", "path", "started_at")
        print_json([{"run": run.id, **{key: getattr(run, key) for key in fields}} for run in runs])
        return
    if not runs:
        say("No runs yet. Start one with `onward optimize`.")
        return
    rows = []
    for run in runs:
        closing = run.facts.get("closing")
        result = (
            f"{run.settings['metric']} {figure(closing['baseline'])} → {figure(closing['best'])}" if closing else ""
        )
        result = result or one_line(
            run.settings.get("question") or run.settings.get("task") or run.facts.get("role", ""), 50
        )
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started_at))
        rows.append([run.id, run.job, run.status, started, result, run.path or ""])
    print_table(["run", "job", "status", "started", "result", "project"], rows)
