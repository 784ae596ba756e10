"""Combines settings from onward.toml, the environment and the caller, and says which source is at fault."""

import difflib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from onward.config.settings import ROLES, ModelSettings, Settings
from onward.errors import UsageError
from onward.formats.secrets import is_secret, learn_variables, redact

S = TypeVar("S", bound=Settings)
_DIRECTIONS = ("minimize", "maximize")


@dataclass(frozen=True)
class Layer:
    """The settings that come from one source."""

    values: Mapping[str, Any]
    """`None` stands for "not set"."""
    source: str | None = None
    """A file or a variable. `None` is the caller: flags or keyword arguments."""

    def describe(self, key: str) -> str:
        if self.source is None:
            return flag(key)
        return self.source if self.source.startswith("ONWARD_") else f"{key} in {self.source}"


def flag(key: str) -> str:
    special = {"direction": "--minimize or --maximize", "model_options": "--model-option"}
    return special.get(key, "--" + key.replace("_", "-"))


def known_keys(kind: type[Settings]) -> list[str]:
    return [*kind.model_fields, *(_DIRECTIONS if "direction" in kind.model_fields else ())]


def from_environment(kind: type[Settings]) -> list[Layer]:
    layers = []
    for key in known_keys(kind):
        name = f"ONWARD_{key.upper()}"
        value: Any = os.environ.get(name)
        if value and value.startswith(('["', '{"')):
            try:
                value = json.loads(value)
            except (ValueError, RecursionError):
                raise UsageError(f"{name} is not valid JSON. Correct it, or unset it.") from None
        if value:
            layers.append(Layer({key: value}, name))
    return layers


def merge(layers: Sequence[Layer]) -> dict[str, tuple[Any, Layer]]:
    """Each setting with the layer that it comes from. Later layers win."""
    merged: dict[str, tuple[Any, Layer]] = {}
    for layer in layers:
        values = _with_direction({key: value for key, value in layer.values.items() if value is not None}, layer)
        if chosen := values.keys() & {"model", "agent"}:  # Each takes the other's place.
            if len(chosen) > 1:
                raise UsageError(f"{layer.describe('agent')} and {layer.describe('model')} conflict. Choose one.")
            replaced = ModelSettings.model_fields if "agent" in chosen and "model" in merged else {"agent"} - chosen
            merged = {key: each for key, each in merged.items() if key not in replaced}
        earlier = merged.get("model")
        if earlier and values.get("model", earlier[0]) != earlier[0]:
            # A URL and options belong to the model that they were written for, and so does the key sent there.
            merged = {
                key: each
                for key, each in merged.items()
                if key not in ModelSettings.model_fields or each[1] != earlier[1]
            }
        options = [each for each in (merged.get("model_options", [None])[0], values.get("model_options")) if each]
        if len(options) == 2 and all(isinstance(each, dict) for each in options):
            values["model_options"] = options[0] | options[1]
        merged |= {key: (value, layer) for key, value in values.items()}
    return merged


def combine(kind: type[S], layers: Sequence[Layer]) -> S:
    merged = merge(layers)
    try:
        return kind.model_validate({key: value for key, (value, _) in merged.items()})
    except ValidationError as error:
        problems = error.errors()
        if wrong := [each for each in problems if each["type"] != "missing" or len(each["loc"]) > 1]:
            raise UsageError(_explain(kind, wrong[0], merged)) from None
        missing = ", ".join(flag(str(each["loc"][0])) for each in problems)
        how = "them as flags" if len(problems) > 1 else "it as a flag"
        raise UsageError(f"Missing {missing}. Give {how}, or in the onward.toml that `onward init` writes.") from None


def storable(settings: Settings) -> dict[str, Any]:
    """The settings for the journal. `withheld` names the secrets that were left out."""
    values = settings.model_dump(mode="json")
    withheld = []
    for role in ROLES:
        if values.get(role) and storable(getattr(settings, role))["withheld"]:
            withheld.append(flag(role))
            values[role] = None
    options = values.get("model_options", {})
    withheld += [f"--model-option {name}" for name, value in options.items() if is_secret(name, value)]
    values["model_options"] = {name: value for name, value in options.items() if not is_secret(name, value)}
    for url in ("base_url", "search_url"):
        if is_secret("", values.get(url)):
            withheld.append(flag(url))
            values[url] = None
    if values.get("agent") and redact(values["agent"]) != values["agent"]:
        withheld.append("--agent")
        values["agent"] = None
    if "env" in values:  # A resumed run then takes the secret from the environment.
        pairs = [entry.partition("=") for entry in values["env"]]
        learn_variables((name, value) for name, _, value in pairs)
        values["env"] = [name if is_secret(name, value) else name + sign + value for name, sign, value in pairs]
    return values | {"withheld": withheld}


def _with_direction(values: dict[str, Any], layer: Layer) -> dict[str, Any]:
    switches = {key: str(values.pop(key, False)).lower() for key in _DIRECTIONS}
    if odd := [key for key, text in switches.items() if text not in ("true", "1", "yes", "false", "0", "no")]:
        raise UsageError(f"{layer.describe(odd[0])} must be true or false. The metric's name goes in `metric`.")
    chosen = [key for key, text in switches.items() if text in ("true", "1", "yes")]
    if len(chosen) > 1:
        raise UsageError(f"{layer.describe('minimize')} and {layer.describe('maximize')} conflict. Choose one.")
    return values | ({"direction": chosen[0]} if chosen else {})


def _explain(kind: type[Settings], problem: ErrorDetails, merged: dict[str, tuple[Any, Layer]]) -> str:
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not problem["loc"]:
        return message
    key = str(problem["loc"][0])
    value, layer = merged[key]
    if len(problem["loc"]) > 1 and problem["type"] in ("extra_forbidden", "missing"):
        inner = ".".join(map(str, problem["loc"][1:]))
        fault = f"needs {inner}. Add it" if problem["type"] == "missing" else f"has no setting {inner}. Remove it"
        return f"{layer.describe(key)} {fault}."
    if problem["type"] == "extra_forbidden":
        close = difflib.get_close_matches(key, known_keys(kind), n=1)
        remedy = f"Did you mean {close[0]}?" if close else "Remove it."
        return f"{layer.describe(key) if layer.source else key} is not a setting. {remedy}"
    shown = "its value" if is_secret(key, value) else repr(value)[:80]
    return f"{layer.describe(key)} cannot be {shown}: {message[0].lower()}{message[1:]}."
