"""The director's rollout: it designs a flow for one question on the canvas, and the flow's answer earns the reward."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from onward.flows import rewards
from onward.flows.canvas import Canvas
from onward.flows.director import Brief
from onward.flows.examples import Example
from onward.flows.executor import run
from onward.flows.plugins import load_file
from onward.flows.scorers import Scorer, scorer_for
from onward.flows.search import aim, canvas_for, direct_on
from onward.flows.workshop import OperatorFailed, Workshop
from onward.journal.curves import Figures
from onward.models.protocol import Model
from onward.settings import FlowSettings
from onward.training.course import Classroom, Course, Lesson, Phase
from onward.training.grpo import Grpo
from onward.training.plan import DirectorPlan
from onward.training.questions import Questions
from onward.training.report import WARM_START
from onward.training.segments import Rollout, Segment
from onward.training.warm_start import ByChance, episode

_WARM_START_RATE = 1e-3


@dataclass(frozen=True)
class Directing:
    room: Classroom
    plan: DirectorPlan
    workshop: Workshop
    scorer: Scorer

    def play(self, policy: Model, example: Example) -> Figures:
        director, (canvas, brief) = self.room.session.metered(policy, "director", replays=False), self._task(example)
        direct_on(canvas, brief, lambda request: director.reply(request).message.text, policy.info, self.room.session)
        score, tokens = self._tried(canvas, example)
        reward = rewards.earned(self.plan.reward, canvas.nodes, score, tokens, self.plan.token_weight)
        return {
            "reward": reward if canvas.finished else -1,
            "score": score,
            "structure": canvas.structure_reward(),
            "tokens": tokens,
        }

    def warm_up(self, questions: Questions, step: int) -> Lesson:
        def episodes() -> list[Segment]:
            drawn = self.room.drawn(questions.training, step, self.plan.batch)
            return [
                segment
                for place, example in drawn
                for number in range(self.plan.group)
                for segment in self._demonstrated(Rollout(f"episode {place + 1}", number), example)
            ]

        self.room.session.progress.doing("Making episodes to imitate")
        return self.room.imitate(self.room.team.together(episodes))

    def _demonstrated(self, rollout: Rollout, example: Example) -> list[Segment]:
        session, (canvas, brief) = self.room.session, self._task(example)
        teacher: Model
        if session.models.director:
            teacher = session.metered(session.models.director, "teacher", replays=False)
        else:
            teacher = ByChance(canvas, self.room.chance(rollout))
        return self.room.demonstration(rollout, episode(canvas, brief, teacher, session))

    def _task(self, example: Example) -> tuple[Canvas, Brief]:
        brief = Brief([example.question], aim(self.plan.reward, self.plan.token_weight))
        return canvas_for(self.workshop, brief), brief

    def _tried(self, canvas: Canvas, example: Example) -> tuple[float, int]:
        try:
            outcome = run(self.workshop.compile(canvas.nodes), example.question) if canvas.finished else None
        except OperatorFailed:  # It may only be in the wrong place, which is for the director to learn.
            outcome = None
        return (self.workshop.score(self.scorer, outcome.work.answer, example), outcome.tokens) if outcome else (0, 0)


def course(
    room: Classroom, plan: DirectorPlan, settings: FlowSettings, questions: Questions, scorer: Scorer | None
) -> Course:
    for path in plan.operators:
        load_file(path)
    # --max-steps counts steps of training here, and not operators.
    session = replace(room.session, budget=room.session.budget.shared_with(room.session.models.main.info))
    workshop = Workshop(session, settings, [Path(plan.data)] if plan.data else [])
    directing = Directing(room, plan, workshop, scorer_for(scorer or plan.scorer, questions.all, workshop.python))
    grpo = Grpo(room, plan, directing.play, questions.training, questions.held_out)
    warm = Phase(WARM_START, plan.warm_start, _WARM_START_RATE, partial(directing.warm_up, questions))
    return Course([warm, grpo.phase()], grpo.evaluate)
