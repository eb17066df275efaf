"""What a run folder holds. Times are in milliseconds, and None means not measured.

A new field with a default needs no new `FORMAT`. Any other change needs one, and a migration.
"""

import os
from typing import Annotated, Any, Final, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, json

from babi_bench.quirk import Verdict
from babi_common.events import ToolState, Usage
from babi_common.settings import AgentSpec, ProtocolName

FORMAT = 2
MAX_REPEATS = 1_000_000
MAX_JOBS = 128
SCRIPTED = "scripted"
"""The model of a contestant that names none."""
NO_FAULT = "no-fault"
"""In a replay with faults, the probe that has none."""
NOT_APPLICABLE: Final = "does not apply"
"""The verdict on a fault that a contestant cannot meet."""
SEVERITY = {"unknown": 2, "not offered": 3, "crash": 4, "hang": 4}
SEVERITY |= {"silently wrong": 5, "tool run twice": 6}
"""Of a probe's verdict."""

ModelKind = Literal["scripted", "live", "replay"]
TrialKey = tuple[str, str, int]
Grader = Literal["judge", "user"]
"""A model that the harness calls: to grade an answer, or to play the user."""


class Contestant(Struct, kw_only=True):
    name: str
    kind: Literal["backend", "stock", "agent", "command"]
    agent: AgentSpec
    """Its worker, its provider and its limits all come from this."""
    command: str = ""
    """A program's command line."""
    target: str = ""
    """The user's own agent, as `file.py:name` or `package.module:name`."""
    project: str = ""
    """The folder that this agent is imported in."""
    python: str = ""
    env: list[str] = []
    """The variables that it gets, each as `NAME` or `NAME=VALUE`."""
    skills: list[str] = []
    """The path of each."""
    provider: str = ""
    """The host of its live provider."""
    fallback_provider: str = ""
    requirements: list[str] = []
    """Package versions to run under, in an environment of its own."""
    versions: dict[str, str] = {}
    """As its worker found them."""
    tool_names: list[str] = []
    """The tools that were found in the user's own agent, which a trial may not have offered."""
    startup_ms: float | None = None
    """CPU time from the start of its process to the end of a warm-up turn."""

    @property
    def model(self) -> str:
        return self.agent.model or ""

    @property
    def settings(self) -> dict[str, Any]:
        """Its agent as plain data, to compare and to show."""
        settings: dict[str, Any] = json.decode(json.encode(self.agent, order="deterministic"))
        return settings

    @property
    def code(self) -> str:
        """What it runs: a command line, the user's agent, or a backend's name or dotted path."""
        return self.command or self.target or self.agent.backend

    def variables(self) -> dict[str, str]:
        """Those of `env`, with this machine's values."""
        parts = [text.partition("=") for text in self.env]
        known = (part for part in parts if part[1] or part[0] in os.environ)
        return {name: value if given else os.environ[name] for name, given, value in known}

    def provider_of(self, model: str) -> str:
        return self.provider if model == self.model else self.fallback_provider or self.provider


class GraderModel(Struct, frozen=True):
    model: str
    provider: str
    """The host that serves it, or served it when it was recorded."""
    is_live: bool
    """False if it has only its recorded replies."""

    def provider_of(self, _: str) -> str:
        return self.provider


class Selection(Struct, frozen=True):
    """Which of the suites' tasks a run takes."""

    only: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    limit: int | None = None


Score = Annotated[float, Meta(ge=0, le=1)]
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


class CodeSize(Struct):
    lines: int | None = None
    """Of a backend's own code."""
    dependencies: list[str] | None = None
    """The installed packages that it imports, and all that those need."""
    layers: dict[str, Any] | UnsetType = UNSET
    """From format 1 only: a label and a count of lines for each layer of an agent."""


Layer = Literal[
    "HTTP client",
    "streaming",
    "model class",
    "agent",
    "tool definition",
    "interception",
    "loop",
    "memory",
    "observability",
    "skills",
]


class ProbeInfo(Struct, frozen=True):
    name: str
    layer: str
    about: str
    """What it does, and what is right."""
    topic: str
    """A few words that complete "It crashes on"."""
    feature: str = ""
    """What an agent must offer to take it."""
    timed: bool = False
    """Its value is a time, so it runs alone."""


class Manifest(Struct, kw_only=True):
    format: int = FORMAT
    created: str
    model_kind: ModelKind
    suites: list[str]
    selection: Selection = Selection()
    suite_digest: str
    task_count: int
    """Without the probes."""
    probes: list[ProbeInfo] = []
    repeats: Annotated[int, Meta(ge=1, le=MAX_REPEATS)]
    seed: int
    jobs: Annotated[int, Meta(ge=1, le=MAX_JOBS)]
    timeout: float = 0.0
    """In seconds, for a task that sets none."""
    replay_of: str = ""
    faulted: list[str] = []
    """The recorded tasks that faults were put into. Each of `probes` is then one fault."""
    regrade_of: str = ""
    """The run whose trials these are, with other checks."""
    graders: dict[Grader, GraderModel] = {}
    contestants: Annotated[list[Contestant], Meta(min_length=1)]
    sandbox: Literal["auto", "off"] | None = None
    machine: dict[str, Any] = {}
    prices: dict[str, Price] = {}
    """The user's own, by model."""
    layers: dict[str, CodeSize] = {}
    """By backend, counted when the run began."""
    left_out: list[str] = []
    """The kinds of extension that the user has set up, and that Babi's backends ran without."""
    stopped: str = ""
    """Why the run ended early, if it did."""

    @property
    def left_out_note(self) -> str:
        return (
            f"Left out of this run: your own {', '.join(self.left_out)}. A file for --contestants "
            "can add them."
        )

    @property
    def providers(self) -> str:
        """The hosts of the live providers."""
        return ", ".join(dict.fromkeys(c.provider for c in self.contestants if c.provider))

    @property
    def judged_by_themselves(self) -> list[str]:
        """The contestants whose model is the judge, from any provider."""
        judge = self.graders.get("judge")
        if judge is None or self.model_kind == "scripted":
            return []
        model = judge.model.partition("@")[0].casefold()
        return [c.name for c in self.contestants if c.model.partition("@")[0].casefold() == model]


class CheckResult(Struct):
    check: str
    passed: bool
    detail: str = ""
    """Why it failed, or the reason that came with its score."""
    score: Score | None = None
    unmeasured: bool = False
    """It could not be made, so it has neither passed nor failed."""


class ToolUse(Struct):
    name: str
    arguments: dict[str, Any]
    state: ToolState
    output: str
    is_output_unknown: bool = False
    """The tool may have run, but no request held its result."""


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


class Behaviour(Struct, kw_only=True, omit_defaults=True):
    """What a probe found."""

    verdict: str
    """One of `Verdict`, "not offered", "unknown", or a measured value."""
    evidence: str
    amount: float | None = None
    """A measured value as a number, where less is better."""
    concern: str = ""
    """Why a measured value needs care. It completes a sentence that begins with the agent."""
    option: str = ""
    """The documented option that was tried too, because the default was not right."""
    with_option: "Behaviour | None" = None
    tasks: "dict[str, Behaviour]" = {}
    """For a fault, what it found on each recorded task."""

    @property
    def is_wrong(self) -> bool:
        return self.verdict in ("crash", "silently wrong", "hang", "tool run twice")


class Moment(Struct, omit_defaults=True):
    """One entry in a probe's evidence."""

    title: str
    text: str = ""
    bad: bool = False


class Trial(Struct, kw_only=True):
    """One task on one contestant, once. Small, so that a report can stream 100,000 of them."""

    task: str
    contestant: str
    repeat: Annotated[int, Meta(ge=0, lt=MAX_REPEATS)]
    outcome: Literal["passed", "failed", "error", "skipped"]
    """An error is the provider's, the harness's or a check's, and counts apart from a failure.
    A fault that does not apply to the contestant is skipped, and counts in no figure."""
    reason: str = ""
    tags: tuple[str, ...] = ()
    """Its task's."""
    scores: dict[str, Score] = {}
    implied_scores: dict[str, Score] = {}
    """1 or 0 for a check that could have given a score, but only passed, failed or was not reached.
    It counts where other trials have that score, or a crash would raise the mean."""
    unchecked: bool = False
    """It passed only by answering, since its task has no check."""
    unmeasured: list[str] = []
    """The checks that could not be made."""
    model_calls: int = 0
    tool_calls: int = 0
    usage: dict[str, Usage] | None = None
    """Metered, by the model that answered. None if the provider reported none."""
    grading_usage: dict[Grader, dict[str, Usage] | None] = {}
    """The same for the harness's own calls, which are no part of the contestant's figures."""
    grading_ms: dict[Grader, float] = {}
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
    behaviour: Behaviour | None = None
    strayed: str = ""
    """In a replay, where this trial left the recording."""
    notes: list[str] = []
    """What the report must tell about this trial, each as the end of "The contestant …"."""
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

    protocol: ProtocolName = "chat"
    streamed: bool | None = None
    """Whether the request asked for a stream."""
    request: dict[str, Any]
    status: int
    response: str
    """The raw body."""
    ending: Ending | None = None
    """None in format 1, which has no `fault` either."""
    fault: Fault | None = None
    repeated: dict[str, Any] | int = 0
    """In the file alone: for each list in the request, such as `messages`, how many items it
    shares with the request before. Those are not stored again."""


class TrialDetail(Struct, kw_only=True):
    prompts: list[str]
    row: dict[str, Any] = {}
    """The data that its task was made from."""
    answer: str
    """The last turn's, which the checks see. Empty if the trial did not reach it."""
    answers: list[str] = []
    """One for each turn that ended with an answer, in the order of `prompts`."""
    was_answered: bool = False
    """Every turn ended with an answer, so the trial reached its checks."""
    steps: list[StepDetail] = []
    error: str = ""
    """The complete text, when the trial's `reason` is a shortened error."""
    checks: list[CheckResult] = []
    tools: list[ToolUse] = []
    calls: list[WireCall] = []
    grading_calls: dict[Grader, list[WireCall]] = {}
    timeline: list[Moment] = []
    """A probe's evidence."""
