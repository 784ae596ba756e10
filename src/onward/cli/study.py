"""`onward start`, `try`, `profile`, `restore` and `finish`: you edit the project as usual, and Onward only judges."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from onward.cli import options as o
from onward.cli.display import Display
from onward.cli.options import option
from onward.cli.output import print_json, say
from onward.cli.results import print_result
from onward.errors import UsageError
from onward.formats.figures import figure

_MOST_NAMED = 10
_LARGEST_PATCH = 64 << 20
_STAYS_IN_PLAY = (
    "It may be a gain. `onward finish` measures such changes further and tries them together, so go on to your next "
    "idea. To measure it now, try it again."
)


@o.takes(
    o.BENCHMARK, o.STUDY, o.HARNESS, o.EVALUATIONS, o.only(o.LIMITS, "max_time", "max_cost"), o.SANDBOX, without=["yes"]
)
def start(
    path: o.Folder = ".", strays: o.Strays = None, trust: o.Trust = False, as_json: o.Json = False, **settings: Any
) -> None:
    """Begin a study whose changes you make yourself, or your coding agent does.

    It takes a snapshot, measures the baseline and checks the set-up. Then edit the project, and run `onward try`.

    \b
    onward start --run 'python job.py'    # less time, the same output
    onward start --run 'python bench.py' --metric seconds --minimize \\
                 --edit 'src/**/*.py' --check 'pytest -q'
    """
    o.refuse_strays(strays)
    from onward.study.study import Study

    with Display() as display, Study.start(path, trust=trust or display.agrees, progress=display, **settings) as study:
        study.refresh_profile()
        run, baseline, card = study.run, study.baseline, study.card()
    if as_json:
        print_json({"run": run, "baseline": baseline, "card": card})
    else:
        say(f"Run {run} is open. Edit the project, and have each change judged with `onward try -m 'the idea'`.")


def try_(
    run: o.Run = None,
    message: Annotated[str, typer.Option("--message", "-m", metavar="TEXT", help="The idea, in a line.")] = "",
    patch: Annotated[str | None, option("Judge this unified diff instead; - is standard input.", "FILE")] = None,
    builds_on: Annotated[list[int] | None, option("Add the edits of this earlier experiment; repeats.", "N")] = None,
    pairs: Annotated[int | None, option("Measure at least so many pairs, unless a gain is proven sooner.", "N")] = None,
    as_json: o.Json = False,
) -> None:
    """Judge the editable files as they now stand, against the best code so far.

    Every other file comes from the snapshot, so a changed test or benchmark counts for nothing. Your files stay as
    they are, whatever the verdict. The same files with the same message are judged only once, unless they came out
    inconclusive: then they are measured further.
    """
    if not message.strip():
        raise UsageError("Say what you changed, as in -m 'cache the compiled pattern'.")
    from onward.cli.choice import opened
    from onward.study.drafts import Candidate
    from onward.study.study import Study

    diff = None if patch is None else _read_patch(patch)
    with (
        opened(run, ("optimize",)) as (_, found),
        Display(rows=False) as display,
        Study.open(found.id, progress=display) as study,
    ):
        study.settle()  # What a killed call left under way comes first.
        proposed = study.state.proposed
        folder = study.project.root if diff is None else None
        submission = study.submit(
            Candidate(message, patch=diff, folder=folder, builds_on=builds_on or (), pairs=pairs or 0)
        )
        if found.status == "finished" and study.state.proposed > proposed:
            display.note(f"Run {found.id} had finished, and is open again. End it once more with `onward finish`.")
        if ignored := submission.ignored:
            more = f" and {len(ignored) - _MOST_NAMED} more" * (len(ignored) > _MOST_NAMED)
            display.note(f"Ignored, as they are not editable: {', '.join(ignored[:_MOST_NAMED])}{more}.")
        experiment = study.verdict(submission.key)
        study.refresh_profile()
        card = study.card()
    assert experiment
    if as_json:
        print_json(experiment.as_json() | {"run": study.run, "ignored": ignored, "card": card})
        return
    value = "" if experiment.value is None else f" at {figure(experiment.value)}"
    say(f"Experiment {experiment.number}, {experiment.verdict}{value}: {experiment.reason}\n\n{card}")
    if advice := _what_next(experiment.verdict, is_in_files=diff is None and not builds_on):
        say(f"\n{advice}")


def _what_next(verdict: str, is_in_files: bool) -> str:
    if verdict == "kept":
        return "" if is_in_files else "Your files may lack this change. `onward restore` puts the best code into them."
    advice = [_STAYS_IN_PLAY] if verdict == "inconclusive" else []
    if is_in_files and verdict != "refused":
        advice.append("Your files still hold this change. `onward restore` puts the best code back.")
    return "\n".join(advice)


@o.takes(o.only(o.STUDY, "profile"))
def profile(
    run: o.Run = None,
    focus: Annotated[str, option("Show this function or file in depth.", "NAME")] = "",
    current: Annotated[bool, option("Profile the editable files as they now stand.", None, "--current")] = False,
    experiment: Annotated[int | None, option("Profile this experiment's code; 0 is the original.", "N")] = None,
    as_json: o.Json = False,
    **settings: Any,
) -> None:
    """Show where the best code so far spends its time, or its memory if that is the metric.

    It lists the hot functions with their lines, callers and call counts. The same code is profiled only once.
    """
    from onward.cli.choice import opened
    from onward.journal.ledger import Ledger
    from onward.study.drafts import Candidate
    from onward.study.profile import profiles, text
    from onward.study.report import settled
    from onward.study.study import Study

    if current and experiment is not None:
        raise UsageError("--current and --experiment conflict. Choose one.")
    with opened(run, ("optimize",)) as (journal, found):
        ledger = Ledger(journal.database, found.id)
        tree = profiles.tree_of(found, settled(ledger, found), experiment)
        made = () if current or settings else profiles.recorded(ledger, found.settings.get("profile"), tree)
        if not profiles.is_usable(made):  # What the journal has can be shown while another process drives the run.
            with Display() as display, Study.open(found.id, progress=display, **settings) as study:
                if current:
                    draft, _ = study.drafts.of(Candidate("profile", folder=study.project.root))
                    if draft.reason and not draft.tree:
                        display.note(f"This is the best code's profile. Of your files: {draft.reason}")
                    tree = draft.tree or tree
                made = study.profiles(tree)
            if found.status in ("paused", "interrupted", "failed"):
                journal.set_status(found.id, found.status, found.reason)
    shown = text.in_full(made, focus)
    if as_json:
        print_json({"run": found.id, "text": shown, "profiles": [asdict(each) for each in made]})
    else:
        say(shown)
    if all(each.problem for each in made):
        raise typer.Exit(1)


def restore(run: o.Run = None, as_json: o.Json = False) -> None:
    """Put the best code so far back into the editable files.

    What they held is first saved as a patch, which `git apply` brings back.
    """
    from onward.cli.choice import opened
    from onward.config.settings import USER
    from onward.journal.ledger import Ledger
    from onward.study import study

    with opened(run, ("optimize",)) as (journal, found):
        if found.settings["model"] == USER and Ledger(journal.database, found.id).proposals():
            with Display() as display, study.Study.open(found.id, progress=display) as unsettled:
                unsettled.settle()  # What a killed `try` left under way may be the best code.
            found = journal.find(found.id)
        restored = study.restore(journal, found)
    if as_json:
        print_json({"run": found.id, "files": restored.files, "saved": restored.saved and str(restored.saved)})
        return
    root = Path(found.path or "")
    names = (name if (root / name).is_file() else f"{name} (removed)" for name in restored.files)
    say(f"Restored {', '.join(names)}." if restored.files else "The files hold the best code already.")
    if restored.saved:
        say(f"What they held is in {restored.saved}, which `git apply` takes.")


def finish(run: o.Run = None, as_json: o.Json = False) -> None:
    """End a study with the final measurement of its patch beside the original."""
    from onward.cli.choice import study_id
    from onward.study.study import Study

    with Display() as display, Study.open(study_id(run), progress=display) as study:
        report = study.finish()
    print_result(report, as_json)


def harness(
    run: o.Run = None,
    save: Annotated[
        bool, option("Add it to the project, with an onward.toml if there is none.", None, "--save")
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Show the benchmark, the holdout and the check that Onward wrote for a goal, and how they fared in their tests."""
    from onward.cli.choice import opened
    from onward.study.harness import stored
    from onward.workspace.store import store_of

    with opened(run, ("optimize",)) as (journal, found):
        tested = stored.harness_of(found)
        files = stored.files_in(store_of(journal, found.id), tested.tree)
        saved = stored.save(journal, found) if save else []
    if as_json:
        texts = {path: file.data.decode(errors="replace") for path, file in files.items()}
        own = {"about": tested.about, "commands": tested.commands, "tests": list(map(asdict, tested.findings))}
        print_json({"run": found.id, **own, "files": texts, "saved": saved})
    elif not save:
        say("\n".join(stored.described(tested, files)))
    elif not saved:
        say("The project has this harness already.")
    else:
        say(f"Saved in {found.path}: {', '.join(saved)}")
        if "onward.toml" not in saved:
            say(f"Your onward.toml is as it was. The commands are in {stored.SPEC}.")


def _read_patch(name: str) -> bytes:
    if name != "-" and (Path(name).is_dir() or not Path(name).exists()):
        raise UsageError(f"--patch {name} is not a file. Name one with a unified diff.")
    with open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as file:
        if len(data := file.read(_LARGEST_PATCH + 1)) > _LARGEST_PATCH:
            raise UsageError(f"--patch may have at most {_LARGEST_PATCH >> 20} MiB.")
    return data
