"""A research run's answer in words."""

from onward.cli.output import say
from onward.cli.reports import how_to_go_on, in_words, print_roles, status_line
from onward.formats.figures import count, duration
from onward.formats.text import one_line
from onward.jobs.research.findings import Citation, Findings


def print_findings(findings: Findings) -> None:
    if findings.answer:
        say(findings.answer)
    else:
        say("No answer yet." + (f" The notes so far:\n\n{findings.notes}" if findings.notes else ""))
    _print_citations("Quotations, each found in its source:", findings.citations)
    _print_citations("Not confirmed, so do not rely on them:", findings.unconfirmed, "yellow")
    if findings.answer and not findings.citations:
        say("\nNo confirmed quotation supports this answer.", "yellow")
    if findings.gaps:
        say("\nStill open:")
        for gap in findings.gaps:
            say(f"  - {one_line(gap, 1000)}")
    say(f"\n{status_line(findings.run, findings.status, findings.reason)}")
    say(f"{count(findings.steps, 'step')}, {duration(findings.seconds)}, {in_words(findings.usage)}.")
    print_roles(findings.roles)
    if hint := how_to_go_on(findings, wants_more=not findings.complete):
        say(hint)


def _print_citations(heading: str, citations: tuple[Citation, ...], colour: str | None = None) -> None:
    if citations:
        say(f"\n{heading}", colour)
    for each in citations:
        title = f" ({one_line(each.title, 100)})" if each.title else ""
        say(f"  [{each.number}] {one_line(each.source, 1000)}{title}")
        say(f'      "{one_line(each.quote, 2000)}"')
