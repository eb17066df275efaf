"""What a run folder holds. Times are in milliseconds, and None means not measured."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from babi_bench.quirk import Verdict
from babi_common.events import ToolState, Usage

FORMAT = 1
MAX_REPEATS = 1_000_000
MAX_JOBS = 128

ModelKind = Literal["scripted", "live", "replay"]
TrialKey = tuple[str, str, int]


class Contestant(Struct, kw_only=True):
    name: str
    kind: Literal["backend", "stock", "command"]
    backend: str
    """A backend's name or dotted path, or a command line."""
    model: str
    requirements: list[str] = []
    """Package versions to run under, in an environment of its own."""
    versions: dict[str, str] = {}
    """As its worker found them."""
    startup_ms: float | None = None
    """CPU time from the start of its process to the end of a warm-up turn."""


class Selection(Struct, frozen=True):
    """Which of the suites' tasks a run takes."""

    only: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    limit: int | None = None


PerMillion = Annotated[float, Meta(ge=0, le=1e6)]


CACHE_WRITE_RATIO = 1.25
"""To the input price, at Anthropic, OpenAI and DashScope alike."""


class Price(Struct, forbid_unknown_fields=True):
    """US dollars for a million tokens."""

    input: PerMillion
    output: PerMillion
    cached: PerMillion | None = None
    reasoning: PerMillion | None = None
    cache_write: PerMillion | None = None

    def of(self, usage: Usage) -> float:
        total = usage.input_tokens * self.input + usage.output_tokens * self.output
        if self.cached is not None:
            total += usage.cached_tokens * (self.cached - self.input)
        write = self.input * CACHE_WRITE_RATIO if self.cache_write is None else self.cache_write
        total += usage.cache_write_tokens * (write - self.input)
        if self.reasoning is not None:
            total += usage.reasoning_tokens * (self.reasoning - self.output)
        return total / 1e6


class Manifest(Struct, kw_only=True):
    format: int = FORMAT
    created: str
    model_kind: ModelKind
    provider: str = ""
    """The live provider's host."""
    suites: list[str]
    selection: Selection = Selection()
    suite_digest: str
    task_count: int
    repeats: Annotated[int, Meta(ge=1, le=MAX_REPEATS)]
    seed: int
    jobs: Annotated[int, Meta(ge=1, le=MAX_JOBS)]
    timeout: float = 0.0
    """In seconds, for a task that sets none."""
    replay_of: str = ""
    contestants: Annotated[list[Contestant], Meta(min_length=1)]
    settings: dict[str, Any] = {}
    machine: dict[str, Any] = {}
    prices: dict[str, Price] = {}
    """The user's own, by model."""
    layers: dict[str, Any] = {}
    """What serves each layer in each backend, counted when the run began."""
    stopped: str = ""
    """Why the run ended early, if it did."""


class CheckResult(Struct):
    check: str
    passed: bool
    detail: str = ""


class ToolUse(Struct):
    name: str
    arguments: dict[str, Any]
    state: ToolState
    output: str


class FlowStep(Struct, kw_only=True):
    name: str
    state: str
    latency_ms: float
    model_calls: int
    usage: Usage


class StepDetail(Struct, kw_only=True):
    """How a workflow step ended."""

    name: str
    state: str
    output: str = ""
    reason: str = ""


class Trial(Struct, kw_only=True):
    """One task on one contestant, once. Small, so that a report can stream 100,000 of them."""

    task: str
    contestant: str
    repeat: Annotated[int, Meta(ge=0, lt=MAX_REPEATS)]
    outcome: Literal["passed", "failed", "error"]
    """An error is the provider's, the harness's or a check's, and counts apart from a failure."""
    reason: str = ""
    model_calls: int = 0
    tool_calls: int = 0
    usage: dict[str, Usage] | None = None
    """Metered, by the model that answered. None if the provider reported none."""
    latency_ms: float | None = None
    model_ms: float | None = None
    tool_ms: float | None = None
    overhead_ms: float | None = None
    first_token_ms: float | None = None
    cpu_ms: float | None = None
    peak_memory_mb: float | None = None
    crowded: bool = False
    """Other trials competed for the machine, so the timings that they would inflate are None."""
    verdict: Verdict | None = None
    strayed: str = ""
    """In a replay, where this trial left the recording."""
    flow_steps: list[FlowStep] = []
    host: str = ""
    detail_offset: int = 0
    """Where its `TrialDetail` begins in the details file."""

    @property
    def key(self) -> TrialKey:
        return self.task, self.contestant, self.repeat


class Fault(Struct, frozen=True):
    """Why a model call, or a trial, gave no result. A model's fault is its contestant's."""

    blame: Literal["contestant", "provider", "harness"]
    message: str


Ending = Literal["complete", "cut", "abandoned"]
"""How a response ended: normally, by the provider's break, or because the contestant left."""


class WireCall(Struct, kw_only=True):
    """One request as the model server saw it, and what it answered."""

    request: dict[str, Any]
    status: int
    response: str
    """The raw body."""
    ending: Ending | None = None
    """None in folders that have no `fault` either."""
    fault: Fault | None = None
    repeated: int = 0
    """In the file alone: the request starts with this many messages of the one before, and has
    its tools. Neither is stored again."""


class TrialDetail(Struct, kw_only=True):
    prompts: list[str]
    answer: str
    """The last turn's, which the checks see. Empty if the trial did not reach it."""
    answers: list[str] = []
    """One for each turn that ended with an answer, in the order of `prompts`."""
    steps: list[StepDetail] = []
    error: str = ""
    """The complete text, when the trial's `reason` is a shortened error."""
    checks: list[CheckResult] = []
    tools: list[ToolUse] = []
    calls: list[WireCall] = []
