"""The settings of a resumed run: the stored ones, with what the user changes."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeVar

from onward.config.layers import Layer, combine, flag
from onward.config.project_file import Consent, named_model
from onward.config.settings import ROLES, JobSettings
from onward.errors import UsageError
from onward.journal.facts import Facts
from onward.journal.records import Run

S = TypeVar("S", bound=JobSettings)
_ADDED_TO = ("readable", "writable", "env", "agent_env", "agent_writable")
_OF_THE_MAIN_MODEL = ("--model-option", "--base-url")


def amended(
    kind: type[S],
    run: Run,
    changes: dict[str, Any],
    given: Collection[str],
    consent: Consent,
    changeable: Collection[str],
) -> S:
    """What every job takes can change, and so can what the job calls `changeable`."""
    if foreign := sorted(changes.keys() - kind.model_fields.keys()):
        raise UsageError(
            f"{flag(foreign[0])} is not a setting of {run.job} run {run.id}. Leave it out, or name another run."
        )
    if fixed := sorted(changes.keys() - {*JobSettings.model_fields, *changeable}):
        raise UsageError(f"{flag(fixed[0])} cannot change in the course of a run. Start a new one.")
    named_anew = {*given, *changes, *["model"] * ("agent" in changes)}
    if lost := [key for key in Facts.of(run).from_python if key not in named_anew]:
        raise UsageError(
            f"Run {run.id} had its {lost[0].replace('_', ' ')} from Python. Name one with {flag(lost[0])}."
        )

    stored, changes, root = dict(run.settings), dict(changes), Path(run.path or "")
    missing = [each for each in stored.pop("withheld") if each.split()[0] not in map(flag, [*changes, *given])]
    if "model" in given:
        stored.pop("agent", None)
    if "model" in {*given, *changes}:
        missing = [each for each in missing if each != "--agent"]
    original = dict(stored)
    for key in changes.keys() & _ADDED_TO:
        added = [changes[key]] if isinstance(changes[key], str) else changes[key]
        changes[key] = list(dict.fromkeys([*stored.get(key, ()), *added]))
    for role in changes.keys() & ROLES:
        if root.is_dir() and (named := named_model(root, changes[role], consent)):
            changes[role] = named.values

    model, layers = changes.get("model", stored["model"]), [Layer(stored, f"run {run.id}")]
    if model and ":" not in model and (named := named_model(root, model, consent)):
        layers.append(named)
        del changes["model"]
    elif str(model).partition(":")[0] == str(stored["model"]).partition(":")[0]:
        # Another name at the same provider keeps its server, or the key would go to the public one.
        stored["model"] = model
    if stored["model"] != model:
        missing = [each for each in missing if not each.startswith(_OF_THE_MAIN_MODEL)]
    if missing:
        raise UsageError(f"{missing[0]} holds a secret, so it was not stored. Give it again.")
    before, settings = combine(kind, [Layer(original)]), combine(kind, [*layers, Layer(changes)])
    for role in (each for each in ROLES if each not in changes and each not in given):
        its = getattr(before, role, None)
        if its and not its.base_url and its.provider == before.provider != settings.provider:
            raise UsageError(f"{flag(role)} {its.model} was on the old model's server. Name it again, or another.")
    return settings
