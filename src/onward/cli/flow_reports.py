"""A flow's run in words."""

import sys

from onward.cli.output import print_json, print_table, say
from onward.cli.reports import in_words, print_roles, status_line
from onward.flows.report import FlowReport
from onward.flows.statistics import Estimate
from onward.formats.figures import count
from onward.formats.text import one_line, printable


def print_report(report: FlowReport, as_json: bool) -> None:
    if as_json:
        print_json(report.as_json())
        return
    done = len(report.answers)
    unfinished = done < report.questions or not report.questions
    status = status_line(report.run, report.status, report.reason if unfinished else "")
    if unfinished:
        higher = f" {report.reason.split()[0]} MORE" if report.reason.startswith("--") else ""
        status += f" What it has done is kept. Continue with `onward resume {report.run}{higher}`."
    if unfinished and not (done or report.path):
        print(status, file=sys.stderr)
        return
    if report.task == "run":  # Its stdout is the answers alone.
        for each in report.answers if not report.path else ():
            say(each.answer if report.questions == 1 else f"{each.id}\t{one_line(each.answer, 2000)}")
        where = f" They are in {report.path}." if report.path else ""
        print(printable(f"{status} {count(done, 'answer')}, {in_words(report.usage)}.{where}"), file=sys.stderr)
        return
    say(status)
    if report.arms:
        say(f"\nOn {count(done, 'held-out example' if report.task == 'design' else 'example')}, with 95% intervals:")
        rows = [[arm.name, _share(arm.score), f"{arm.tokens:,.0f}"] for arm in report.arms]
        print_table(["", "score", "tokens a question"], rows)
        say(f"\n{report.verdict}" if report.verdict else "")
    elif report.answers:
        say(f"\n{report.answers[0].answer}\n")
    if report.path:
        say(f"The {'flow is' if report.task == 'design' else 'answers are'} in {report.path}.")
    say(f"The run took {in_words(report.usage)}.")
    print_roles(report.roles)


def _share(estimate: Estimate) -> str:
    return f"{estimate.value:.0%} ({estimate.low:.0%} to {estimate.high:.0%})"
