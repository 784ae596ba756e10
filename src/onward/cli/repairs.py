"""A fix run's outcome in words."""

from onward.cli.output import say
from onward.cli.reports import how_to_go_on, in_words, print_roles, status_line
from onward.formats.figures import count, duration
from onward.formats.text import clip, one_line
from onward.jobs.fix.repair import Repair


def print_repair(repair: Repair) -> None:
    run = repair.run
    say(status_line(run, repair.status, repair.reason))
    if repair.kept:
        say(clip(repair.kept.hypothesis.strip(), 2000))
        say(f"Changes {one_line(', '.join(repair.files), 300)}.")
        if not repair.failed_before:
            say("The check passed on the original too, so it does not show that the task is done.", "yellow")
    else:
        say(f"Not fixed{'' if repair.status == 'finished' else ' so far'}.")
    if repair.last_words:
        say(f"The model's last words: {one_line(repair.last_words, 600)}")
    say(f"{count(repair.steps, 'step')}, {duration(repair.seconds)}, {in_words(repair.usage)}.")
    print_roles(repair.roles)
    tried = [each.number for each in repair.experiments if each.tree and each.verdict != "refused"]
    if repair.kept:
        say(f"See the patch with `onward diff {run}`, and take it with `onward apply {run}`.")
    elif tried:
        say(f"See its last try with `onward show {run} --experiment {tried[-1]}`.")
    if hint := how_to_go_on(repair, wants_more=not repair.kept):
        say(hint)
