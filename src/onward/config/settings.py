"""Where Onward keeps its files, and the typed settings of its jobs. Those of a study are in `optimize`."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import platformdirs
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, StringConstraints, model_validator

DEFAULT_CONTEXT_TOKENS = 32_000
DEFAULT_FIX_STEPS = 100
DEFAULT_RESEARCH_STEPS = 60
BRAVE_PRICE = 5.0
LEAST_CONTEXT_TOKENS = 500
APPLYING = "applying"
"""The folder, in `home()`, that records each write to a project until it is complete."""
NO_MODEL = "none"
USER = "user"
"""In place of a model, for a study whose candidates come from `onward try` or `Study.submit`."""
RUN_VARIABLE = "ONWARD_AGENT_RUN"
"""Is set for a coding agent that Onward drives. The loop is then Onward's, so its MCP server offers no study."""


def user_path(text: str | os.PathLike[str]) -> Path:
    """With ~ expanded. `Path.expanduser` would raise at a file named ~notes."""
    return Path(os.path.expanduser(text))


def home() -> Path:
    """The folder of the journal and of each run's private store."""
    return user_path(os.environ.get("ONWARD_HOME") or platformdirs.user_data_dir("onward")).resolve()


def model_cache() -> Path:
    return platformdirs.user_cache_path("onward") / "models"


def is_loopback(url: str | None) -> bool:
    try:
        return urlsplit(url or "").hostname in ("localhost", "127.0.0.1", "::1")
    except ValueError:
        return False


def _with_units(units: dict[str, float], examples: str) -> BeforeValidator:
    term = re.compile(rf"(\d+(?:\.\d+)?)\s*({'|'.join(sorted(units, key=len, reverse=True))})\s*")

    def parse(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = value.strip().lower()
        try:
            return float(text)
        except ValueError:
            if not text or term.sub("", text):
                raise ValueError(f"write it like {examples}") from None
        return sum(float(number) * units[unit] for number, unit in term.findall(text))

    return BeforeValidator(parse)


def _two_prices(value: Any) -> Any:
    prices = value.split(",") if isinstance(value, str) else value
    if isinstance(prices, list | tuple | None) and (prices is None or len(prices) == 2):
        return prices
    raise ValueError("write it like 3,15, in dollars per million input and output tokens")


Seconds = Annotated[
    float, Field(gt=0), _with_units({"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}, "90, 90s, 20m or 1h30m")
]
Megabytes = Annotated[float, Field(gt=0), _with_units({"m": 1, "mb": 1, "g": 1024, "gb": 1024}, "500, 500MB or 8GB")]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, pattern=r"^[^\x00]*$")]
Texts = Annotated[tuple[str, ...], BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)]


class Settings(BaseModel):
    """The base of all settings: frozen, and with no unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Limits(Settings):
    """What a run may spend. `None` sets no limit, unless said otherwise."""

    context_tokens: int | None = Field(default=None, ge=LEAST_CONTEXT_TOKENS)
    """The ceiling on each prompt, tool schemas included. The default depends on the job and the model."""
    max_steps: int | None = Field(default=None, ge=0)
    token_budget: int | None = Field(default=None, ge=0)
    max_cost: float | None = Field(default=None, ge=0)
    """In dollars. A priced model has a default, so that a forgotten run cannot spend without end."""
    max_time: Seconds | None = None
    """Counts only the time for which the run was being driven, so a pause costs nothing."""


class ModelSettings(Settings):
    """Which model to call, how to reach it, and what it costs."""

    model: str | None = None
    """PROVIDER:NAME. With none, the embedded model."""
    base_url: str | None = None
    api_key_env: str | None = None
    """The variable that holds the key, where it is not the provider's usual one."""
    model_options: dict[str, JsonValue] = Field(default_factory=dict)
    tool_calls: Literal["auto", "native", "prompted"] = "auto"
    price: Annotated[
        tuple[Annotated[float, Field(ge=0)], Annotated[float, Field(ge=0)]] | None,
        BeforeValidator(_two_prices),
    ] = None
    """Dollars per million input and output tokens, for a model that the price list lacks."""

    @property
    def provider(self) -> str:
        return (self.model or "local").partition(":")[0]


Role = Annotated[
    ModelSettings | None, BeforeValidator(lambda value: {"model": value} if isinstance(value, str) else value)
]
"""The model for a role other than the main one: a name, or all of its settings."""
ROLES = ("summary_model", "librarian_model", "director")


class JobSettings(Limits, ModelSettings):
    """What every job takes."""

    summary_model: Role = None
    """By default the main model. With "none", code lists the latest steps instead."""
    summary_every: int | None = Field(default=None, ge=1)
    """Summarise after so many steps, even if the ceiling is far."""

    def bounded(self, priced: bool, steps: int | None) -> Self:
        """With this limit on steps if no other holds, since a free model could otherwise go on for ever."""
        limits = (self.max_steps, self.token_budget, self.max_time, self.max_cost if priced else None)
        return self if any(each is not None for each in limits) else self.model_copy(update={"max_steps": steps})


class SandboxSettings(Settings):
    """What the user's commands may reach and use up."""

    sandbox: bool = True
    network: bool = False
    readable: Texts = ()
    writable: Texts = ()
    env: Texts = ()
    """NAME passes a variable on, and NAME=VALUE sets it."""
    max_memory: Megabytes | None = None
    max_disk: Megabytes | None = None
    """With `max_memory`, a cap on each command. By default a job derives both from its baseline."""


class FlowSettings(JobSettings, SandboxSettings):
    """The settings for designing, scoring and running flows."""

    director: Role = None
    """By default the executor."""
    workers: int | None = Field(default=None, ge=1, le=64)
    """Questions at a time. By default 4, or as many as a model on this machine has slots."""
    code_timeout: Seconds = 10


AGENT_SETTINGS = ("agent", "agent_timeout", "agent_sandbox", "agent_env", "agent_writable")


class CodeSettings(JobSettings, SandboxSettings):
    """What the jobs that change a project take."""

    edit: Texts = ("**",)
    hide: Texts = ()
    timeout: Seconds | None = None
    librarian: bool = True
    librarian_model: Role = None
    """For the librarian's sub-agent. With none, its index answers."""
    agent: Text | None = None
    """An installed coding agent that makes the edits, in place of `model`: its name, or a command."""
    agent_timeout: Seconds = 1800
    """For each of its turns."""
    agent_sandbox: bool = True
    agent_env: Texts = ()
    agent_writable: Texts = ()

    @model_validator(mode="after")
    def _has_a_librarian(self) -> Self:
        if self.librarian_model and not self.librarian:
            raise ValueError("--librarian-model and --no-librarian conflict. Choose one.")
        return self

    @property
    def editable(self) -> tuple[str, ...]:
        return self.edit

    @property
    def commands(self) -> list[str]:
        """The user's own, whose programs the sandbox must show."""
        return []


class FixSettings(CodeSettings):
    """What `fix` is to do, and the check that says when it is done."""

    task: str
    check: Text
    protect: Texts = ()
    """What the check relies on, besides the tests that are known by their names."""
    timeout: Seconds = 600

    @model_validator(mode="after")
    def _has_a_task(self) -> Self:
        if not self.task.strip():
            raise ValueError("The task is empty. Say what is wrong, or what should change.")
        return self

    @property
    def commands(self) -> list[str]:
        return [self.check]


class ResearchSettings(JobSettings):
    """The question for `research`, and where it may look."""

    question: str
    docs: str | None = None
    """A folder, or one file."""
    web: bool = False
    search: Literal["searxng", "brave"] | None = None
    search_url: str | None = None
    allow_private: bool = False
    """Whether pages at private addresses may be read."""
    allow_docs_on_web: bool = False
    """Whether the model's queries and URLs still go out once it has seen a document."""
    search_price: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """Dollars for 1,000 requests that the service answers."""

    @property
    def keeps_docs_off_web(self) -> bool:
        return bool(self.docs and self.web and not self.allow_docs_on_web)

    @property
    def dollars_a_search(self) -> float:
        usual = BRAVE_PRICE if self.search == "brave" else 0
        return (usual if self.search_price is None else self.search_price) / 1000

    @model_validator(mode="after")
    def _has_somewhere_to_look(self) -> Self:
        if not self.question.strip():
            raise ValueError("The question is empty. Say what you want to know.")
        if not self.docs and not self.web:
            raise ValueError("There is nowhere to look. Add --docs FOLDER, --web, or both.")
        if self.web and not self.search and not self.search_url:
            raise ValueError(
                "--web needs a search service. Add --search searxng --search-url URL, "
                "or --search brave with BRAVE_API_KEY set."
            )
        return self
