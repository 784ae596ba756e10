"""The settings of a resumed run: the stored ones, with what the user changes."""

from pathlib import Path
from typing import Any

from onward.errors import UsageError
from onward.formats.configuration import Layer, combine, flag
from onward.jobs.optimize.settings import OptimizeSettings
from onward.jobs.project_file import Consent, named_model
from onward.journal.records import Run
from onward.settings import JobSettings, SandboxSettings

_CHANGEABLE = {
    *JobSettings.model_fields,
    *SandboxSettings.model_fields,
    "experiments",
    "target",
    "timeout",
    "self_check",
}
_ADDED_TO = ("readable", "writable", "env")


def amended(run: Run, changes: dict[str, Any], consent: Consent) -> OptimizeSettings:
    if fixed := sorted(changes.keys() - _CHANGEABLE):
        raise UsageError(f"{flag(fixed[0])} cannot change in the course of a run. Start a new one.")
    stored, changes = dict(run.settings), dict(changes)
    withheld = stored.pop("withheld")
    for key in changes.keys() & _ADDED_TO:
        added = [changes[key]] if isinstance(changes[key], str) else changes[key]
        changes[key] = list(dict.fromkeys([*stored[key], *added]))

    model, layers = changes.get("model", stored["model"]), [Layer(stored, f"run {run.id}")]
    if model and ":" not in model and (named := named_model(Path(run.path or ""), model, consent)):
        layers.append(named)
        del changes["model"]
    elif str(model).partition(":")[0] == str(stored["model"]).partition(":")[0]:
        # Another name at the same provider keeps its server, or the key would go to the public one.
        stored["model"] = model
        if missing := [each for each in withheld if each.split()[0] not in map(flag, changes)]:
            raise UsageError(f"{missing[0]} holds a secret, so it was not stored. Give it again.")
    return combine(OptimizeSettings, [*layers, Layer(changes)])
