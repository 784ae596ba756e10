"""A project's onward.toml, and the consent that its risky settings need."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from onward.config.layers import Layer, combine, from_environment, known_keys, merge
from onward.config.optimize import OptimizeSettings
from onward.config.registry import JOBS
from onward.config.settings import (
    ROLES,
    FixSettings,
    FlowSettings,
    JobSettings,
    ModelSettings,
    ResearchSettings,
    home,
    is_loopback,
    user_path,
)
from onward.errors import UsageError
from onward.formats.file_kinds import is_credential
from onward.formats.folders import private_folder
from onward.formats.secrets import is_secret, redact
from onward.formats.toml import read_toml

S = TypeVar("S", bound=JobSettings)
Consent = Callable[[str], bool]
"""Is told what the file asks for, and says whether the user agrees."""

FILE_NAME = "onward.toml"
_SHARING = (OptimizeSettings, FixSettings, ResearchSettings, FlowSettings)
"""Their settings may stand outside any table, where the other jobs pass over them."""
_RISKY = (
    *("api_key_env", "network", "readable", "writable", "env", "cluster", "yes"),
    *("web", "search_url", "allow_private", "allow_docs_on_web"),
    *("agent", "agent_env", "agent_writable"),
)
_HARMLESS_OPTIONS = {
    *("temperature", "top_p", "top_k", "seed", "max_tokens", "timeout", "max_retries", "threads", "slots", "num_ctx"),
    *("thinking", "reasoning", "reasoning_effort", "service_tier", "verbosity"),
}


def as_consent(trust: bool | Consent) -> Consent:
    return trust if callable(trust) else lambda _: trust


def load(
    kind: type[S],
    job: str,
    root: Path,
    given: Mapping[str, Any],
    consent: Consent,
    implied: Callable[[Mapping[str, Any]], Layer | None] | None = None,
) -> S:
    """The caller's values, then ONWARD_* variables, then the project's file, then the defaults.

    What is `implied`, given the values that those have stated, comes before the defaults.
    """
    path = root / FILE_NAME
    content, tables = _read(path)
    of_other_jobs = {key for other in _SHARING for key in known_keys(other)} - set(known_keys(kind))
    own, proposers = _underscored(tables.get(job, {})), {"model", "agent"}
    passed_over = of_other_jobs | (proposers if own.keys() & proposers else set())
    written = {key: value for key, value in content.items() if key not in passed_over} | own
    if str(written.get("goal")).startswith("@"):  # Relative to the file, wherever Onward was started.
        written["goal"] = f"@{root / user_path(written['goal'][1:])}"
    if isinstance(written.get("docs"), str):
        written["docs"] = str(root / user_path(written["docs"]))
    layers = [Layer(written, str(path)), *from_environment(kind), Layer(given)]
    if implied and (lowest := implied({key: value for key, (value, _) in merge(layers).items()})):
        layers.insert(0, lowest)

    alias, chosen_by = merge(layers).get("model", (None, None))
    if chosen_by and (definition := _definition(tables["models"], alias, path)):
        position = layers.index(chosen_by)
        layers[position : position + 1] = [definition, Layer({**chosen_by.values, "model": None}, chosen_by.source)]

    roles = {role: each for role, each in merge(layers).items() if role in ROLES}
    for role, (name, _) in roles.items():
        if definition := named_model(root, name, consent):
            layers.append(Layer({role: definition.values}))

    settings = combine(kind, layers)
    from_file = {key: value for layer in layers if layer.source == str(path) for key, value in layer.values.items()}
    winners = {key for key, (_, layer) in merge(layers).items() if layer.source == str(path)}
    in_force = {key: value for key, value in from_file.items() if key in winners | {"model_options"}}
    risks = _risks(in_force, settings, root)
    if chosen_by and chosen_by.source != str(path):  # The user may have chosen that model to keep their data in.
        for role, (name, layer) in roles.items():
            provider = getattr(settings, role).provider
            if layer.source == str(path) and provider not in (settings.provider, "local", "none"):
                risks[role] = name
    _require_consent(path, risks, consent)
    return settings


def named_model(root: Path, name: object, consent: Consent) -> Layer | None:
    """The settings of the model that the project's file calls `name`."""
    path = root / FILE_NAME
    if definition := _definition(_read(path)[1]["models"], name, path):
        _require_consent(path, _risks(dict(definition.values), combine(ModelSettings, [definition]), root), consent)
    return definition


def _read(path: Path) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The settings for all jobs, and the tables."""
    content = _underscored(read_toml(path)) if path.exists() else {}
    return content, {name: _table(content.pop(name, {}), name, path) for name in ("models", "ask", *JOBS)}


def _definition(models: dict[str, Any], name: Any, path: Path) -> Layer | None:
    if not isinstance(name, str) or name not in models:
        return None
    values = _underscored(_table(models[name], f"models.{name}", path))
    if "options" in values:
        values["model_options"] = values.pop("options")
    definition = Layer(values, str(path))
    if combine(ModelSettings, [definition]).model is None:
        raise UsageError(f'[models.{name}] in {path} names no model. Add model = "PROVIDER:NAME".')
    return definition


def _table(value: Any, name: str, path: Path) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{name} in {path} must be a table. Write it as [{name}], with its settings below.")
    return value


def _underscored(table: dict[str, Any]) -> dict[str, Any]:
    """People copy the flags' spelling."""
    return {key.replace("-", "_"): value for key, value in table.items()}


def _risks(values: dict[str, Any], settings: ModelSettings, root: Path) -> dict[str, Any]:
    """What could send a key or a private file somewhere new, or opens the sandbox."""
    risks = {key: values[key] for key in _RISKY if key in values and getattr(settings, key)}
    if "sandbox" in values and not getattr(settings, "sandbox", True):
        risks["sandbox"] = False
        # Consent to one command outside the sandbox is no consent to the next that the file names.
        risks |= {key: values[key] for key in ("build", "run", "check", "holdout", "profile") if key in values}
    if "agent_sandbox" in values and not getattr(settings, "agent_sandbox", True):
        risks["agent_sandbox"] = False
    if "base_url" in values and not _is_keyless_and_local(settings):
        risks["base_url"] = values["base_url"]
    options = values.get("model_options")
    if isinstance(options, dict):
        in_force = {key: value for key, value in options.items() if settings.model_options.get(key) == value}
        risks |= {f"model_options.{key}": value for key, value in in_force.items() if key not in _HARMLESS_OPTIONS}
    if (goal := str(values.get("goal"))).startswith("@") and _is_private(goal[1:], root):
        risks["goal"] = goal
    if "docs" in values and _is_private(str(values["docs"]), root):
        risks["docs"] = values["docs"]
    for role in values.keys() & ROLES:  # Written out in place of a name.
        if isinstance(values[role], dict):
            risks |= {
                f"{role}.{key}": each for key, each in _risks(values[role], getattr(settings, role), root).items()
            }
    return risks


def _is_private(path: str, root: Path) -> bool:
    file = Path(path).resolve()
    return not file.is_relative_to(root) or any(map(is_credential, (file, *file.parents)))


def _is_keyless_and_local(settings: ModelSettings) -> bool:
    provider = settings.provider
    has_key = bool(settings.api_key_env or os.environ.get(f"{provider.upper()}_API_KEY"))
    has_key = has_key or any(is_secret(key, value) for key, value in settings.model_options.items())
    return is_loopback(settings.base_url) and provider in ("openai", "ollama") and not has_key


def _require_consent(path: Path, risks: dict[str, Any], consent: Consent) -> None:
    """Consent is to one value in one file, so a file that changes has to ask again."""
    markers = {
        key: home() / "consent" / hashlib.sha256(json.dumps([str(path), key, value]).encode()).hexdigest()
        for key, value in risks.items()
    }
    new = [key for key, marker in markers.items() if not marker.exists()]
    if not new:
        return
    shown = {key: "[secret]" if key != "api_key_env" and is_secret(key) else risks[key] for key in new}
    wish = redact(f"{path} sets {', '.join(f'{key} = {json.dumps(value)}' for key, value in shown.items())}")
    if not consent(wish):
        raise UsageError(
            f"{wish}, which can run a program, send your keys or files elsewhere, or open the sandbox. "
            "If you agree, run this once with --trust."
        )
    private_folder(home() / "consent")
    for key in new:
        markers[key].touch(0o600)
