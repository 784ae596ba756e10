"""A flow's run in words."""

import sys

from onward.cli.output import print_table, say
from onward.cli.reports import how_to_go_on, in_words, print_roles, status_line
from onward.flows.report import FlowReport
from onward.flows.statistics import Estimate
from onward.formats.figures import count
from onward.formats.text import one_line, printable


def print_report(report: FlowReport) -> None:
    done = len(report.answers)
    unfinished = done < report.questions or not report.questions
    status = status_line(report.run, report.status, report.reason if unfinished else "")
    if unfinished and (hint := how_to_go_on(report, wants_more=True)):
        status += f" What it has done is kept. {hint}"
    if unfinished and not (done or report.out):
        print(status, file=sys.stderr)
        return
    if report.command == "run":  # Its stdout is the answers alone.
        for each in report.answers if not report.out else ():
            say(each.answer if report.questions == 1 else f"{each.id}\t{one_line(each.answer, 2000)}")
        where = f" They are in {report.out}." if report.out else ""
        print(printable(f"{status} {count(done, 'answer')}, {in_words(report.usage)}.{where}"), file=sys.stderr)
        return
    say(status)
    if report.arms:
        say(f"\nOn {count(done, 'held-out example' if report.command == 'design' else 'example')}, with 95% intervals:")
        rows = [[arm.name, _share(arm.score), f"{arm.tokens:,.0f}"] for arm in report.arms]
        print_table(["", "score", "tokens a question"], rows)
        say(f"\n{report.conclusion}" if report.conclusion else "")
    elif report.answers:
        say(f"\n{report.answers[0].answer}\n")
    if report.out:
        say(f"The {'flow is' if report.command == 'design' else 'answers are'} in {report.out}.")
    say(f"The run took {in_words(report.usage)}.")
    print_roles(report.roles)


def _share(estimate: Estimate) -> str:
    return f"{estimate.value:.0%} ({estimate.low:.0%} to {estimate.high:.0%})"
