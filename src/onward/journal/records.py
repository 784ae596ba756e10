"""The frozen records that the journal stores and returns."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from onward.formats.secrets import redact
from onward.formats.text import clip, encodable

Status = Literal["running", "open", "paused", "interrupted", "finished", "failed"]
Command = Literal["run", "check", "holdout", "profile", "outputs", "replay", "time calls", "twin"]
Verdict = Literal["kept", "inconclusive", "discarded", "failed", "refused"]


@dataclass(frozen=True)
class Run:
    """One job from its start to its end."""

    id: str
    parent_id: str | None
    job: str
    status: Status
    reason: str
    path: str | None
    settings: Mapping[str, Any]
    facts: Mapping[str, Any]
    started_at: float
    seconds: float


@dataclass(frozen=True)
class ToolCall:
    """A model's request to use one tool."""

    name: str
    arguments: dict[str, Any] | str
    """A string when the model wrote something other than a JSON object."""
    call_id: str = ""
    id: int | None = field(default=None, compare=False)
    result_tokens: int = field(default=0, compare=False)
    """While it is carried out: how much of its result the prompt has room for."""

    @property
    def key(self) -> str:
        """For the experiment that it makes."""
        return f"call {self.id}"


@dataclass(frozen=True)
class Message:
    """One message of a conversation, in the form that all providers are translated to."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    is_error: bool = False
    native: Mapping[str, Any] | None = None
    """What the provider wants back unchanged within a conversation, such as signed thinking."""
    shown_chars: int | None = None
    id: int | None = field(default=None, compare=False)
    step: int | None = None
    """With `shown_chars`, where `recall` finds the rest."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", encodable(self.text))

    def masked(self) -> "Message":
        """A model's own reply goes back to it as it came."""
        text = self.text if self.role == "assistant" else redact(self.text)
        return self if text == self.text else replace(self, text=text, id=None)

    @property
    def shown(self) -> str:
        """The text as a prompt has it. The journal keeps it whole."""
        if self.shown_chars is None:
            return self.text
        return clip(self.text, self.shown_chars, hint=f"; recall(step={self.step}) has them" if self.step else "")


@dataclass(frozen=True)
class Summary:
    """What stands in a prompt for the steps that no longer fit."""

    through: int = 0
    """The last step that it covers."""
    text: str = ""
    """What a model wrote."""
    digest: str = ""
    """A line, made by code, for each of the latest steps that no model has summarised."""

    @property
    def shown(self) -> str:
        return "\n\n".join(filter(None, (self.text, self.digest)))


@dataclass(frozen=True)
class Conversation:
    """The messages that a prompt is made of. It only grows at its end."""

    id: int
    topic: str
    stable: int
    opening: int
    summary: Summary
    messages: tuple[Message, ...]

    def has(self, text: str) -> bool:
        """Whether the model was told this after it opened."""
        return any(each.role == "user" and each.text == text for each in self.messages[self.opening :])


@dataclass(frozen=True)
class Usage:
    """What model calls have cost, in tokens, dollars and energy."""

    uncached_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    """`None` when no price is known."""
    joules: float | None = None
    """`None` when the model has not been calibrated."""
    estimated: bool = False
    """Whether any of the joules rest on CPU time and a wattage, and not on a counter."""

    @property
    def input_tokens(self) -> int:
        return self.uncached_tokens + self.cache_read_tokens + self.cache_write_tokens

    @property
    def cached_tokens(self) -> int:
        return self.cache_read_tokens

    @property
    def joules_estimated(self) -> bool:
        return self.estimated

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.uncached_tokens + other.uncached_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.output_tokens + other.output_tokens,
            _known_sum(self.cost_usd, other.cost_usd),
            _known_sum(self.joules, other.joules),
            self.estimated or other.estimated,
        )

    def as_json(self) -> dict[str, Any]:
        tokens = ("input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens")
        return {key: getattr(self, key) for key in (*tokens, "cost_usd", "joules", "joules_estimated")}


def _known_sum(first: float | None, second: float | None) -> float | None:
    return second if first is None else first + (second or 0)


@dataclass(frozen=True)
class SampledToken:
    """A token that a model picked. One that a schema forced on it is no choice."""

    position: int
    logprob: float
    allowed: bytes | None = field(default=None, repr=False)
    """A bit for each token that the schema allowed. `logprob` is among those."""


@dataclass(frozen=True)
class Sampled:
    """The tokens behind a reply, which training needs."""

    token_ids: tuple[int, ...]
    """Of the prompt and the reply."""
    choices: tuple[SampledToken, ...]


@dataclass(frozen=True)
class Reply:
    """What one model call returned."""

    message: Message
    usage: Usage = Usage()
    truncated: bool = False
    """Whether the model ran out of output tokens."""
    sampled: Sampled | None = None
    """From a model that can be trained. Not journalled."""


@dataclass(frozen=True)
class Estimate:
    """How much better a candidate is than its rival, in the metric's units, with a 95% interval. A loss is negative."""

    gain: float
    low: float
    high: float
    pairs: int
    against: float
    """The rival's value."""
    own_pairs: int | None = None
    """If later pairs were shared with other changes, only these first ones may count toward a proof."""

    def __str__(self) -> str:
        """For a narrow column, as in +3.1% ±1.2."""
        scale, unit, form = (100 / abs(self.against), "%", ".1f") if self.against else (1, "", ".3g")
        form = ".3f" if self.against and 99.5 < self.gain * scale < 100 else form
        margin = f" ±{(self.high - self.low) / 2 * scale:{form}}" if self.low < self.high else ""
        return f"{self.gain * scale + 0.0:+{form}}{unit}{margin}"

    def as_json(self) -> dict[str, Any]:
        gains = {"percent": self.gain, "low": self.low, "high": self.high}
        shares = {key: 100 * gain / abs(self.against) for key, gain in gains.items()} if self.against else None
        return asdict(self) | {"gain_percent": shares}


@dataclass(frozen=True)
class Experiment:
    """One candidate change, with its verdict."""

    number: int
    hypothesis: str
    verdict: Verdict
    reason: str
    value: float | None = None
    """Its rival's value, moved by `estimate`, so that all of a run's values are on one scale."""
    parent: int | None = None
    tree: str | None = None
    targets: tuple[str, ...] = ()
    notes: str = ""
    patch: str = ""
    tested: int = 0
    """Against how many incumbents it was put to the test. Each uses up a share of the run's error rate."""
    key: str | None = None
    """Given by whoever submitted it. A second submission with this key is not judged again."""
    source: str = "model"
    """Who proposed it: user, model, branch (the model, on a branch), pool, or another proposer."""
    params: Mapping[str, int | float | str] = field(default_factory=dict)
    ranges: Mapping[str, str] = field(default_factory=dict)
    """Where the sampler is to search from now on."""
    combines: tuple[int, ...] = ()
    """The earlier experiments whose edits it has."""
    promising: bool = False
    """Whether it seemed better than its parent, although it was not kept."""
    gains: tuple[float, ...] = ()
    """Of each pair, on the study's `Scale`."""
    estimate: Estimate | None = None

    def as_json(self) -> dict[str, Any]:
        shown = ("number", "verdict", "value", "reason", "hypothesis", "parent", "source", "params")
        return {key: getattr(self, key) for key in shown} | {"estimate": self.estimate and self.estimate.as_json()}


@dataclass(frozen=True)
class Proposal:
    """An experiment that has no verdict yet. Workers finish in any order, so its own number comes only with that."""

    number: int
    draft: Experiment
    rival: str
    """The tree that it must beat."""
    test: int
    """Its place among the run's tests, which sets its level."""
    repeated: bool = False
    """Whether it had another rival before."""
    rebased: bool = False
    """Whether it had another tree before."""
    scores: Sequence[float] = ()
    """The rival's latest. A resumed run needs them if the rival has been replaced since."""
    level: float | None = None
    """The rival's score on the run's scale, for the same reason."""
    pairs: int = 0
    """The fewest that its proposer has asked for."""


@dataclass(frozen=True)
class OutputComparison:
    """What came of comparing the benchmark's output and files with those of trusted code."""

    lines: int = 0
    """That were compared, and held more than timings. With `files`, for one run."""
    files: int = 0
    has_results: bool = False
    """Whether any of that could tell right code from wrong."""
    skipped: Sequence[str] = ()
    """What could not be compared, and why."""
    difference: str | None = None
    calibrates: bool | None = None
    """Whether the benchmark fits its rounds to a time, so that faster code does not end it sooner."""
    metric_ratio: float | None = None
    """The metric in a run that got about a third of its usual share of the processor, over that in an ordinary run."""


@dataclass(frozen=True)
class CallTimes:
    """The seconds that the benchmark's distinct calls of one editable function took, in a fresh process."""

    function: str
    calls: int
    first: float
    repeated: float
    """The same calls, made again."""
    unseen: float | None = None
    """As many calls, on inputs of the same size that no command has used."""
    repeats: float = 1
    """How often the benchmark makes each of these calls."""
    share: float = 1
    """Of the benchmark's distinct calls of this function, since the recording is bounded."""


@dataclass(frozen=True)
class Replay:
    """What came of replaying the recorded calls on one tree."""

    calls: int = 0
    """The recorded calls that were compared."""
    neighbours: int = 0
    """The further calls, on inputs near to those."""
    has_results: bool = False
    """Whether a compared call of the benchmark returns or changes anything."""
    skipped: Sequence[str] = ()
    """What could not be compared, and why."""
    difference: str | None = None
    setup_seconds: float = 0
    """For the imports, and a warm-up on small inputs."""
    library_seconds: float = 0
    """The part of that which went on importing installed libraries."""
    times: Sequence[CallTimes] = ()
    held_mb: float = 0
    """What the code has allocated and still holds after the calls. With the next, if the benchmark traces that."""
    peak_mb: float = 0
    """The most that the calls have needed beyond what loading did."""


@dataclass(frozen=True)
class TwinRun:
    """A run of the benchmark with a number changed, such as its count of rounds."""

    seconds: float
    cpu_seconds: float
    figure: str | None = None
    """The metric, as it was printed."""
    results: Sequence[str] = ()
    """What it printed and wrote that could tell right code from wrong."""


@dataclass(frozen=True)
class ProfiledLine:
    number: int
    own: float
    total: float
    source: str
    into: str
    """The callee that takes most of its share, if one does."""


@dataclass(frozen=True)
class ProfiledCall:
    """A caller or a callee. A figure that is not known is 0."""

    name: str
    share: float
    calls: int


@dataclass(frozen=True)
class ProfiledFunction:
    """An editable function, with its shares of the profile."""

    path: str
    name: str
    symbol: str
    """The definition that it is or lies in. Empty for code outside any."""
    start: int
    end: int
    own: float
    """With the builtins and libraries that it calls."""
    total: float
    """With the editable functions that it calls too."""
    calls: int | None = None
    lines: Sequence[ProfiledLine] = ()
    callers: Sequence[ProfiledCall] = ()
    callees: Sequence[ProfiledCall] = ()


@dataclass(frozen=True)
class Profile:
    """What one profiler has found on one tree."""

    heading: str = ""
    notes: Sequence[str] = ()
    functions: Sequence[ProfiledFunction] = ()
    """Hottest first."""
    output: str = ""
    """Of --profile."""
    problem: str = ""
    """Why there is none."""


@dataclass(frozen=True)
class Details:
    """What is known of an evaluation beside its result."""

    status: int | None = None
    """The command's exit status, if it ended by itself."""
    seconds: float = 0.0
    peak_mb: float = 0.0
    cpu_seconds: float = 0.0
    elapsed: float = 0.0
    """With the time to lay out its sandbox."""
    build: "Details | None" = None
    node: str | None = None
    in_duet: bool = False
    """Whether it shared a core with the other half of its pair. Its value then means nothing without that half's."""
    demand: float | None = None
    """How many of its threads were running or ready to, on average, if that was observed."""
    claims: str = ""
    """What it has taken that the halves of a duet cannot share, such as a GPU."""
    cases: Mapping[str, float] | None = None
    """The result that it printed for each case."""

    writes: Sequence[str] = ()
    """The kinds of file that it wrote. This and the next two are noted only for the baseline."""
    disk_mb: float = 0.0
    printed: bool = False

    findings: Mapping[str, Any] | None = None
    """The text of its metrics, as the fields of `Readings`."""
    form: str = ""
    unit: str = ""
    metric_missing: bool = False
    reports_error: bool = False
    gives_metric: bool = False
    """Whether a check printed the metric."""
    tests_passed: int | None = None
    """Of a check whose runner counts them."""
    tests_failed: Sequence[str] = ()
    tests_cut_short: bool = False
    """Whether a failure may have kept other tests from running."""
    profiles: Sequence[Profile] = ()
    outputs: OutputComparison | None = None
    replay: Replay | None = None
    twin: TwinRun | None = None

    overwritten: Sequence[str] = ()
    """Of `fix`: the project's files that the command changed while it ran."""
    changed_tests: Sequence[str] = ()


@dataclass(frozen=True)
class Evaluation:
    """One execution of one of the user's commands on one tree."""

    command: Command
    tree: str
    seed: int
    value: float | None = None
    failure: str | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    cost_usd: float = 0.0
    details: Details = Details()
    log: str = ""

    @property
    def seconds(self) -> float:
        return self.metrics.get("wall_seconds", 0.0)
