"""A training run from start to end. PyTorch is imported only once the input has been found sound."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from onward.errors import UsageError
from onward.flows.scorers import Scorer
from onward.formats.configuration import Layer, combine, storable
from onward.jobs import project_file
from onward.jobs.amend import amended
from onward.jobs.project_file import Consent
from onward.journal.records import Run
from onward.journal.runs import Journal
from onward.models.providers import NO_MODEL, Given, ModelLike, separate
from onward.models.pytorch import require_extra
from onward.progress import Progress
from onward.settings import FlowSettings
from onward.training.plan import DirectorPlan, GrpoPlan, Plan, ResearcherPlan, SummariserPlan
from onward.training.questions import Questions, read_questions
from onward.training.recordings import Recording, read_recordings
from onward.training.report import Training

Role = Literal["director", "researcher", "summarizer"]
_PLANS: dict[str, type[Plan]] = {"director": DirectorPlan, "researcher": ResearcherPlan, "summarizer": SummariserPlan}
_QUESTIONS = TypeAdapter(Questions)


def train(
    role: Role,
    *,
    out: str | os.PathLike[str],
    data: str | os.PathLike[str] | Iterable[Mapping[str, Any]] | None = None,
    model: "ModelLike | None" = None,
    teacher: "ModelLike | None" = None,
    trust: bool | Consent = False,
    progress: Progress | None = None,
    **settings: Any,
) -> Training:
    """Train a LoRA adapter for a role, and save it in `out`. `settings` are the flags of `onward train ROLE`.

    `data` may also be the rows of questions themselves, and `scorer` a function.
    """
    if role not in _PLANS:
        raise UsageError(f"There is no role {role!r} to train. Choose {', '.join(_PLANS)}.")
    path, rows = (data, None) if isinstance(data, str | os.PathLike | None) else (None, data)
    scorer = settings.pop("scorer") if callable(settings.get("scorer")) else None
    planned = {key: settings.pop(key) for key in _PLANS[role].model_fields if key in settings}
    plan = combine(_PLANS[role], [Layer(planned | {"out": out, "data": path})])
    if teacher is not None and not isinstance(plan, SummariserPlan) and not getattr(plan, "warm_start", 0):
        raise UsageError("--teacher is for a director's warm start. Add --warm-start STEPS, or leave it out.")
    # Only the models that this role works with are opened, whatever else onward.toml names.
    unused = {"director": NO_MODEL} | ({} if role == "researcher" else {"summary_model": NO_MODEL})
    taught_as = "model" if isinstance(plan, SummariserPlan) else "director"
    settings, given = separate(settings | unused | {"model": model} | ({} if teacher is None else {taught_as: teacher}))
    chosen = project_file.load(FlowSettings, "train", Path.cwd(), settings, project_file.as_consent(trust))
    _require_room(plan)
    with Journal() as journal, ExitStack() as stack:
        material: Questions | list[Recording]
        if isinstance(plan, GrpoPlan):
            material = read_questions(plan, rows, scorer is not None)
        else:
            material = _recordings(journal, plan, chosen, given)
        require_extra("Training")
        from onward.training.set_up import carry_out
        from onward.training.team import Team

        run_id = None
        if (team := Team()).leads:
            run_id = stack.enter_context(journal.start("train", storable(chosen), Path.cwd())).id
            from_python = [*given, *["scorer"] * (scorer is not None)]
            journal.add_facts(run_id, role=role, plan=plan.model_dump(), from_python=from_python)
            if isinstance(material, Questions):
                (journal.folder(run_id) / "questions.json").write_bytes(_QUESTIONS.dump_json(material))
        run = journal.find(str(team.decided(run_id)))
        return carry_out(journal, run.id, plan, chosen, material, given, scorer, progress or Progress())


def resume(
    journal: Journal, run: Run, changes: dict[str, Any], given: Given, consent: Consent, progress: Progress
) -> Training:
    """`steps` may be raised, to train on."""
    if run.status == "finished" and not (changes or given):
        return Training.of(journal, run)
    scorer: Scorer | None = changes.pop("scorer", None)
    layers = [Layer(run.facts["plan"], f"run {run.id}"), Layer({"steps": changes.pop("steps", None)})]
    plan = combine(_PLANS[run.facts["role"]], layers)
    supplied: dict[str, Any] = {**given, **({"scorer": scorer} if scorer else {})}
    settings = amended(FlowSettings, run, changes, supplied, consent, FlowSettings.model_fields)
    require_extra("Training")
    from onward.training.set_up import carry_out
    from onward.training.summariser import has_pairs
    from onward.training.team import Team

    material: Questions | list[Recording]
    if isinstance(plan, GrpoPlan):
        material = _QUESTIONS.validate_json((journal.folder(run.id) / "questions.json").read_bytes())
    else:
        material = [] if has_pairs(journal, run.id) else _recordings(journal, plan, settings, given)
    with ExitStack() as stack:
        if Team().leads:
            stack.enter_context(journal.claim(run.id))
            journal.add_facts(run.id, plan=plan.model_dump())
            journal.set_settings(run.id, storable(settings))
        return carry_out(journal, run.id, plan, settings, material, given, scorer, progress)


def _recordings(journal: Journal, plan: Plan, settings: FlowSettings, given: Given) -> list[Recording]:
    assert isinstance(plan, SummariserPlan)
    teacher = getattr(getattr(given["model"], "info", None), "name", "") if "model" in given else settings.model
    return read_recordings(journal, plan, teacher)


def _require_room(plan: Plan) -> None:
    """Now, and not after the first hour."""
    out, export = Path(plan.out), Path(plan.export or plan.out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} exists and is not empty. Choose another --out, or go on with `onward resume`.")
    if (
        not os.access(nearest := next(each for each in (out, *out.parents) if each.exists()), os.W_OK)
        or nearest.is_file()
    ):
        raise UsageError(f"Cannot write in {nearest}. Choose another --out.")
    if plan.export and (export.exists() or export == out or not (export.parent.is_dir() or export.parent == out)):
        raise UsageError(f"{export} exists, or is in no folder that does. Choose another --export.")
