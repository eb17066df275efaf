"""What the harness and a worker tell each other: JSON, one message a line."""

from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from babi_bench.runs.records import Contestant, FlowStep, StepDetail, ToolUse
from babi_common.events import Done, Error
from babi_common.settings import Settings

T = TypeVar("T")
Span = tuple[float, float]
"""A start and an end on the monotonic clock, which all processes of a host share."""

MAX_LINE = 2**30


class Order(Struct, kw_only=True):
    """One turn. The harness sends each by itself, so that it can limit each."""

    prompt: str
    continues: bool = False
    """It belongs to the session of the order before it."""
    flow: str | None = None
    settings: Settings


class Setup(Struct):
    contestant: Contestant
    warm_up: Order
    scratch: Path
    preload: bool = True
    """False when each worker must import the contestant for itself."""


class Ready(Struct):
    versions: dict[str, str] = {}
    startup_ms: float | None = None
    problem: str = ""
    has_threads: bool = False
    compiled: bool = False
    """Its imports had no bytecode yet."""


class Attempt(Struct, kw_only=True):
    """A turn as its worker saw it, or the turns of a trial together."""

    outcome: Done | Error
    span: Span = (0.0, 0.0)
    first_token: float | None = None
    steps: list[StepDetail] = []
    tools: list[ToolUse] = []
    tool_spans: list[Span] = []
    retry_spans: list[Span] = []
    flow_steps: list[FlowStep] = []
    cpu_ms: float = 0.0
    peak_memory_mb: float = 0.0
    # The harness sets the rest.
    answers: list[str] = []
    between_turns: list[Span] = []
    timed_out: bool = False
    lost: str = ""
    """Why the worker left no account of the last turn."""

    def add(self, turn: "Attempt") -> None:
        """Make this the account of one more turn."""
        if self.answers:
            self.between_turns.append((self.span[1], turn.span[0]))
        self.span = (self.span[0] if self.answers else turn.span[0], turn.span[1])
        self.outcome, self.timed_out, self.lost = turn.outcome, turn.timed_out, turn.lost
        self.first_token = self.first_token or turn.first_token
        self.steps += turn.steps
        self.tools += turn.tools
        self.tool_spans += turn.tool_spans
        self.retry_spans += turn.retry_spans
        self.flow_steps += turn.flow_steps
        self.cpu_ms += turn.cpu_ms
        self.peak_memory_mb = max(self.peak_memory_mb, turn.peak_memory_mb)
        if isinstance(turn.outcome, Done):
            self.answers.append(turn.outcome.text)


def lost_attempt(why: str) -> Attempt:
    return Attempt(outcome=Error("lost", why), lost=why)


def encode(message: object) -> bytes:
    return msgspec.json.encode(message, enc_hook=str) + b"\n"


def decode(line: bytes, kind: type[T]) -> T:
    return msgspec.json.decode(line, type=kind, dec_hook=lambda _, text: Path(text))
