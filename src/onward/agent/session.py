"""A run that has models: each is metered against the run's budget."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from onward.config.settings import CodeSettings, JobSettings
from onward.journal.calibrations import calibrations
from onward.journal.runs import Journal
from onward.journal.transcript import Transcript
from onward.models.meter import Metered
from onward.models.protocol import Model, ModelInfo
from onward.models.providers import Models, open_models
from onward.models.tokens import ceiling_for_code
from onward.progress import Progress
from onward.runs.context import RunContext, running
from onward.runs.lifecycle import JobRunner


@dataclass(frozen=True)
class Session(RunContext):
    """What the agent loop and its tools work with."""

    settings: JobSettings
    models: Models
    role: str = "agent"
    waits_for_summaries: bool = False
    """Whether an outage of a separate summariser pauses the run too."""

    def delegate(self, role: str, model: Model, *, steps: int | None = None) -> "Session":
        """For a sub-agent. It is a run within this one, and spends from the same budget."""
        run = self.journal.create(role, {}, parent_id=self.run.id)
        summariser = model if self.models.summariser is self.models.main else self.models.summariser
        return replace(
            self,
            run=run,
            transcript=Transcript(self.journal.database, run.id),
            models=Models(model, summariser),
            budget=self.budget.shared_with(model.info, steps),
            role=role,
        )

    def summariser(self) -> Model | None:
        model = self.models.summariser
        return model and self.metered(model, "summarizer")

    def metered(self, model: Model, role: str, *, replays: bool = True) -> Metered:
        calibration = calibrations(self.journal.database).get(model.info.name) if model.info.local else None
        return Metered(model, role, self.transcript, self.budget, self.progress, calibration, replays=replays)


@contextmanager
def open_session(
    runner: JobRunner[Any, Any], models: Models | None = None, *, default_steps: int | None = None
) -> Iterator[Session]:
    """`JobRunner.running`, with models: by default, those that the run's settings name."""
    with ExitStack() as stack:
        models = models or stack.enter_context(open_models(runner.settings, runner.progress, runner.given))
        settings = runner.settings.bounded(bool(models.main.info.price), default_steps)
        yield _session(stack.enter_context(runner.running(settings, _infos(models))), settings, models)


@contextmanager
def drive(
    journal: Journal, run_id: str, settings: JobSettings, models: Models, progress: Progress
) -> Iterator[Session]:
    """For the run of an object that lives in the caller's program, such as an `Agent`, and so has no `JobRunner`."""
    with running(journal, run_id, settings, progress, _infos(models)) as context:
        yield _session(context, settings, models)


def _infos(models: Models) -> list[ModelInfo]:
    return [each.info for each in (models.main, models.summariser, models.librarian, models.director) if each]


def _session(context: RunContext, settings: JobSettings, models: Models) -> Session:
    if isinstance(settings, CodeSettings) and settings.context_tokens is None:
        budget = context.budget
        budget.ceiling = ceiling_for_code(models.main.info, budget.max_cost, budget.token_budget)
    context.progress.note(f"Run {context.run.id}, {context.budget.describe()}.")
    context.budget.warn_if_unpriced(context.progress)
    return Session(**vars(context), settings=settings, models=models)
