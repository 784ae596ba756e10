"""Distillation: the summariser imitates a teacher's summaries, and is judged by the evidence that its own keep."""

from dataclasses import dataclass
from functools import partial

from pydantic import TypeAdapter

from onward.errors import OnwardError
from onward.formats.figures import count
from onward.journal.curves import Figures
from onward.journal.records import Message
from onward.journal.runs import Journal
from onward.memory.room import Room
from onward.models.protocol import Model, Request
from onward.models.pytorch.dialogue import Sampling, info_of
from onward.training.course import Classroom, Course, Lesson, Phase
from onward.training.evidence import evidence
from onward.training.plan import SummariserPlan
from onward.training.recordings import Pair, Recording
from onward.training.segments import Rollout, Segment
from onward.training.teacher import Teacher

_FILE = "pairs.json"


@dataclass(frozen=True)
class Pairs:
    training: list[Pair]
    held_out: list[Pair]
    """From other runs than those."""


def has_pairs(journal: Journal, run_id: str) -> bool:
    return (journal.folder(run_id) / _FILE).exists()


def course(room: Classroom, plan: SummariserPlan, recordings: list[Recording]) -> Course:
    ceiling = min(room.session.budget.ceiling, info_of(room.learner.network).window or 1 << 30)
    path, stored = room.session.journal.folder(room.session.run.id) / _FILE, TypeAdapter(Pairs)

    def prepare() -> None:
        if room.team.leads and not path.exists():
            path.with_suffix(".partial").write_bytes(stored.dump_json(_taught(room, plan, recordings, ceiling)))
            path.with_suffix(".partial").replace(path)

    room.team.together(prepare)
    pairs = stored.validate_json(path.read_bytes())

    def step(number: int) -> Lesson:
        drawn = room.drawn(pairs.training, number, plan.batch)
        return room.imitate([segment for place, pair in drawn for segment in _segments(room, pair, place)])

    phase = Phase("distillation", plan.steps, plan.learning_rate, step)
    return Course([phase], partial(_evaluate, room, pairs.held_out, Room(ceiling).summary))


def _taught(room: Classroom, plan: SummariserPlan, recordings: list[Recording], ceiling: int) -> Pairs:
    """The teacher writes no more than the steps will use."""
    teacher, pairs, progress = Teacher(room.session, ceiling), Pairs([], []), room.session.progress
    recordings, runs_held_out = room.chance("runs").sample(recordings, len(recordings)), 0
    wanted, most_held_out = max(plan.steps * plan.batch * room.team.size, 1), plan.held_out_of(len(recordings))
    for recording in progress.track("Collecting summaries", recordings):
        if len(pairs.training) >= wanted:
            break
        found = [each for each in recording.pairs or teacher.pairs(recording) if _segments(room, each, 0)]
        if runs_held_out < most_held_out and len(pairs.held_out) < plan.examples:
            runs_held_out += bool(found)
            pairs.held_out.extend(found[: plan.examples - len(pairs.held_out)])
        else:
            pairs.training.extend(found)
    if not pairs.training:
        raise OnwardError(
            "Too few runs gave a summary that is usable and fits the policy. "
            "Choose a stronger --teacher, or lower --context-tokens."
        )
    progress.note(f"{count(len(pairs.training), 'example')} to train on, and {len(pairs.held_out):,} held out.")
    return pairs


def _segments(room: Classroom, pair: Pair, place: int) -> list[Segment]:
    return room.demonstration(Rollout(f"summary {place + 1}", 0), [([Message("user", pair.prompt)], pair.summary)])


def _evaluate(room: Classroom, held_out: list[Pair], tokens: int) -> list[Figures]:
    def write(policy: Model, pair: Pair) -> Figures:
        request = Request((Message("user", pair.prompt),), max_tokens=tokens)
        return evidence(pair, room.session.metered(policy, "summariser", replays=False).reply(request).message.text)

    jobs = room.team.share(list(enumerate(held_out)))
    segments = [segment for place, pair in jobs for segment in _segments(room, pair, place)]
    logprobs, written = room.learner.logprobs(segments), room.sample("Evaluating", jobs, write, Sampling())
    return [{"loss": -logprobs[each].mean().item()} | figures for each, figures in zip(segments, written, strict=True)]
