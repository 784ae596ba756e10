"""A project's onward.toml, and the consent that its risky settings need."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from onward.errors import UsageError
from onward.formats.configuration import Layer, combine, from_environment, merge
from onward.formats.secrets import is_secret, redact
from onward.formats.toml import read_toml
from onward.settings import JobSettings, ModelSettings, home

S = TypeVar("S", bound=JobSettings)
Consent = Callable[[str], bool]
"""Is told what the file asks for, and says whether the user agrees."""

FILE_NAME = "onward.toml"
_JOBS = ("optimize",)
_HARMLESS_OPTIONS = {
    *("temperature", "top_p", "top_k", "seed", "max_tokens", "timeout", "max_retries", "threads", "num_ctx"),
    *("thinking", "reasoning", "reasoning_effort", "service_tier", "verbosity"),
}


def load(kind: type[S], job: str, root: Path, given: Mapping[str, Any], consent: Consent) -> S:
    """The caller's values, then ONWARD_* variables, then the project's file, then the defaults."""
    path = root / FILE_NAME
    content = _underscored(read_toml(path)) if path.exists() else {}
    tables = {name: _table(content.pop(name, {}), name, path) for name in ("models", *_JOBS)}
    layers = [Layer(content | _underscored(tables[job]), str(path)), *from_environment(kind), Layer(given)]

    alias, chosen_by = merge(layers).get("model", (None, None))
    if isinstance(alias, str) and chosen_by and alias in tables["models"]:
        named = _underscored(_table(tables["models"][alias], f"models.{alias}", path))
        if "options" in named:
            named["model_options"] = named.pop("options")
        definition = Layer(named, str(path))
        if combine(ModelSettings, [definition]).model is None:
            raise UsageError(f'[models.{alias}] in {path} names no model. Add model = "PROVIDER:NAME".')
        position = layers.index(chosen_by)
        layers[position : position + 1] = [definition, Layer({**chosen_by.values, "model": None}, chosen_by.source)]

    settings = combine(kind, layers)
    from_file = {key: value for layer in layers if layer.source == str(path) for key, value in layer.values.items()}
    winners = {key for key, (_, layer) in merge(layers).items() if layer.source == str(path)}
    in_force = {key: value for key, value in from_file.items() if key in winners | {"model_options"}}
    if risks := _risks(in_force, settings, root):
        _require_consent(path, risks, consent)
    return settings


def _table(value: Any, name: str, path: Path) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{name} in {path} must be a table. Write it as [{name}], with its settings below.")
    return value


def _underscored(table: dict[str, Any]) -> dict[str, Any]:
    """People copy the flags' spelling."""
    return {key.replace("-", "_"): value for key, value in table.items()}


def _risks(values: dict[str, Any], settings: JobSettings, root: Path) -> dict[str, Any]:
    """What could send a key or a private file somewhere new, or opens the sandbox."""
    keys = ("api_key_env", "network", "readable", "writable", "env")
    risks = {key: values[key] for key in keys if key in values and getattr(settings, key)}
    if "sandbox" in values and not getattr(settings, "sandbox", True):
        risks["sandbox"] = False
    if "base_url" in values and not _is_keyless_and_local(settings):
        risks["base_url"] = values["base_url"]
    options = values.get("model_options")
    if isinstance(options, dict):
        in_force = {key: value for key, value in options.items() if settings.model_options.get(key) == value}
        risks |= {f"model_options.{key}": value for key, value in in_force.items() if key not in _HARMLESS_OPTIONS}
    goal = str(values.get("goal", ""))
    if goal.startswith("@") and not (root / Path(goal[1:]).expanduser()).resolve().is_relative_to(root):
        risks["goal"] = goal
    return risks


def _is_keyless_and_local(settings: JobSettings) -> bool:
    provider = (settings.model or "").partition(":")[0]
    has_key = bool(settings.api_key_env or os.environ.get(f"{provider.upper()}_API_KEY"))
    has_key = has_key or any(is_secret(key, value) for key, value in settings.model_options.items())
    try:
        local = urlsplit(settings.base_url or "").hostname in ("localhost", "127.0.0.1", "::1")
    except ValueError:
        return False
    return local and provider in ("openai", "ollama") and not has_key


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
            f"{wish}, which can send your keys or files elsewhere or open the sandbox. "
            "If you agree, run this once with --trust."
        )
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    for key in new:
        markers[key].parent.mkdir(exist_ok=True)
        markers[key].touch()
