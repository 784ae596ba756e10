"""The built-in model as a proposer. Its turn is as many steps of the agent loop as it needs to submit an idea."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from onward.agent.loop import NO_TOOL_CALLS, AgentLoop, open_loop, require_replies
from onward.agent.session import Session
from onward.errors import OnwardError
from onward.librarian.finder import Finder
from onward.proposers.model.job import NO_EXPERIMENTS, ExperimentJob
from onward.proposers.model.scaffold import scaffold
from onward.proposers.model.scratch import Scratch
from onward.proposers.protocol import Exhausted
from onward.study.study import Study
from onward.workspace.sandbox.sandbox import Sandbox


@dataclass(frozen=True)
class ModelProposer:
    """It never leaves a turn to others, so it is asked last."""

    job: ExperimentJob
    loop: AgentLoop
    is_remote: bool
    """Whether it thinks on another machine, and so disturbs no measurement."""

    def take_turn(self, study: Study) -> bool:
        study.refresh_profile()
        before = self.job.submitted

        def has_submitted() -> bool:
            """Asked before each step. Measuring starts anew each time, since a command or a profile stops it."""
            if self.job.submitted == before and self.is_remote:
                study.measure_while_idle()
            return self.job.submitted > before

        stop = self.loop.advance(until=has_submitted)
        if self.job.submitted > before:
            return True
        if not study.state.proposed:
            require_replies(stop)
            if stop in (NO_TOOL_CALLS, NO_EXPERIMENTS):
                raise OnwardError(f"No experiment was made: {stop}. Try --tool-calls prompted, or a stronger model.")
        raise Exhausted(stop)


@contextmanager
def open_model_proposer(
    study: Study, session: Session, sandbox: Sandbox, finder: Finder | None
) -> Iterator[ModelProposer]:
    job = ExperimentJob(study, session, scratch := Scratch(study, sandbox), finder)
    with closing(scratch), open_loop(job, session, scaffold(study, session, job.tools[0].schema, job.leads)) as loop:
        loop.advance(until=lambda: True)  # An idea that an interrupted run has paid for does not wait for a turn.
        models = (session.models.main, session.models.summariser, session.models.librarian)
        yield ModelProposer(job, loop, is_remote=not any(each.info.local for each in models if each))
