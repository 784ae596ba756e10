"""What a flow's run has come to."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from onward.flows.order import FlowRequest
from onward.flows.statistics import ScoreEstimate
from onward.formats.figures import count
from onward.formats.text import one_line
from onward.journal.facts import Facts
from onward.journal.records import Run
from onward.journal.runs import Journal
from onward.runs.results import Aside, Result, ResultTable, usage_in_words


@dataclass(frozen=True)
class Prediction:
    id: str
    """The row's own, or else its line."""
    question: str
    answer: str
    tokens: int
    score: float | None = None


@dataclass(frozen=True)
class Arm:
    """One way of answering, and how it did."""

    name: str
    score: ScoreEstimate
    tokens: float
    """For a question."""
    gain: ScoreEstimate | None = None
    """Over the single call."""


@dataclass
class Results:
    """What a run gathers as it goes, and stores."""

    answers: list[Prediction] = field(default_factory=list)
    questions: int = 0
    """How many there were to answer."""
    arms: list[Arm] = field(default_factory=list)
    better_buy: str | None = None
    conclusion: str | None = None
    designs: list[str] = field(default_factory=list)
    yaml: str | None = None
    """Of the best design."""
    out: str | None = None


class FlowFacts(Facts):
    """What a flow's run was asked to do, and how far it has come."""

    order: FlowRequest | None = None
    results: Results | None = None
    written: tuple[str, ...] = ()
    """Each design that the run has saved, as YAML."""
    designs_begun: int = 0
    designed: bool = False
    """Whether the search has ended early, to leave a budget for testing the best design."""


@dataclass(frozen=True, kw_only=True)
class FlowReport(Result):
    """The result of designing, running or evaluating a flow."""

    command: str
    """design, run or eval."""
    answers: list[Prediction]
    questions: int
    arms: list[Arm]
    better_buy: str | None
    conclusion: str | None
    designs: list[str]
    yaml: str | None
    out: str | None

    @classmethod
    def of(cls, journal: Journal, run: Run) -> Self:
        facts = FlowFacts.of(run)
        assert facts.order
        return cls(**cls._fields(journal, run), **vars(facts.results or Results()), command=facts.order.task)

    @classmethod
    def has_begun(cls, run: Run) -> bool:
        return FlowFacts.of(run).order is not None

    @classmethod
    def subject(cls, run: Run) -> str:
        order = FlowFacts.of(run).order or FlowRequest(task="run")
        verb = {"design": "Design", "eval": "Evaluate"}.get(order.task, "Run")
        return f"{verb} a flow" + (f" on {Path(order.data).name}" if order.data else "")

    @classmethod
    def outcome(cls, journal: Journal, run: Run, known: Result | None) -> tuple[str, str]:
        if (results := FlowFacts.of(run).results) is None:
            return super().outcome(journal, run, known)
        if results.arms:
            return f"scores {results.arms[0].score.value:.0%}", ""
        return count(len(results.answers), "answer"), ""

    def as_json(self) -> dict[str, Any]:
        one = {"answer": self.answers[0].answer} if self.questions == len(self.answers) == 1 else {}
        return asdict(self) | one | super().as_json()

    def lines(self) -> Iterator[str | ResultTable]:
        done = len(self.answers)
        unfinished = done < self.questions or not self.questions
        status = self._status_line(with_reason=unfinished)
        if unfinished and (hint := next(self._how_to_go_on(wants_more=True), "")):
            status += f" What it has done is kept. {hint}"
        if unfinished and not (done or self.out):
            yield Aside(status)
        elif self.command == "run":  # Its stdout is the answers alone.
            for each in self.answers if not self.out else ():
                yield each.answer if self.questions == 1 else f"{each.id}\t{one_line(each.answer, 2000)}"
            where = f" They are in {self.out}." if self.out else ""
            yield Aside(f"{status} {count(done, 'answer')}, {usage_in_words(self.usage)}.{where}")
        else:
            yield status
            yield from self._comparison()
            if self.out:
                yield f"The {'flow is' if self.command == 'design' else 'answers are'} in {self.out}."
            yield from self._spending()

    def _comparison(self) -> Iterator[str | ResultTable]:
        if self.arms:
            examples = count(len(self.answers), "held-out example" if self.command == "design" else "example")
            yield f"\nOn {examples}, with 95% intervals:"
            shares = "{0.value:.0%} ({0.low:.0%} to {0.high:.0%})"
            rows = [[arm.name, shares.format(arm.score), f"{arm.tokens:,.0f}"] for arm in self.arms]
            yield ResultTable(["", "score", "tokens a question"], rows)
            yield f"\n{self.conclusion}" if self.conclusion else ""
        elif self.answers:
            yield f"\n{self.answers[0].answer}\n"
