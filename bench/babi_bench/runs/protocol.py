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
    prompts: tuple[str, ...]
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
    """A trial as its worker saw it."""

    outcome: Done | Error
    span: Span = (0.0, 0.0)
    first_token: float | None = None
    answers: list[str] = []
    steps: list[StepDetail] = []
    tools: list[ToolUse] = []
    tool_spans: list[Span] = []
    retry_spans: list[Span] = []
    flow_steps: list[FlowStep] = []
    cpu_ms: float = 0.0
    peak_memory_mb: float = 0.0
    timed_out: bool = False
    """Set by the harness."""


def encode(message: object) -> bytes:
    return msgspec.json.encode(message, enc_hook=str) + b"\n"


def decode(line: bytes, kind: type[T]) -> T:
    return msgspec.json.decode(line, type=kind, dec_hook=lambda _, text: Path(text))
