"""What the harness and a worker tell each other: JSON, one message a line."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from babi_bench.runs.records import FlowStep, StepDetail, ToolUse
from babi_bench.spans import Span
from babi_common.events import Done, Error
from babi_common.settings import Settings

T = TypeVar("T")


class TrialSetup(Struct):
    settings: Settings
    """The contestant's, with the trial's `workspace`, and the model server as `base_url`."""
    flow: str | None = None
    turns: int = 1
    session: str = ""
    """`module:Class` of a `Session` to open in place of the contestant's own, as for a probe."""


class TurnRequest(Struct):
    prompt: str
    trial: TrialSetup | None = None
    """Opens a new session. Without it, the turn continues the last one."""


class OwnSetup(Struct, kw_only=True):
    """For the user's own agent."""

    target: str
    project: str
    address: str
    """Its base URL on the model server."""
    ports: str
    """The folder for notes on which worker made a connection. Empty if there is one worker."""
    routes: list[str]
    warm_up_url: str


class WorkerSetup(Struct, kw_only=True):
    driver: str
    command: str
    scratch: Path
    warm_up: TurnRequest | None
    packages: list[str]
    """Their versions are reported even if they are not imported."""
    preload: bool = True
    """False when each worker must import the contestant for itself."""
    libraries: list[str] = []
    """What is then imported for all of them."""
    own: OwnSetup | None = None


class Ready(Struct):
    versions: dict[str, str] = {}
    startup_ms: float | None = None
    problem: str = ""
    can_fork: bool = True
    """False if it has threads, or open files or connections."""
    libraries: list[str] = []
    tool_names: list[str] = []
    source_digest: str = ""
    compiled: bool = False
    """Its imports had no bytecode yet."""


class TurnResult(Struct, kw_only=True):
    """None stands for what this contestant cannot tell."""

    outcome: Done | Error
    span: Span = (0.0, 0.0)
    cpu_ms: float = 0.0
    peak_memory_mb: float = 0.0
    first_token: float | None = None
    tools: list[ToolUse] | None = None
    tool_spans: list[Span] | None = None
    retry_spans: list[Span] = []
    flow_steps: list[FlowStep] = []
    steps: list[StepDetail] = []
    notes: list[str] = []
    is_reusable: bool = True
    """False if the worker's next trial could see something of this one."""
    stack: str = ""
    """Where the user's code stood when it was stopped."""
    bypass: str = ""
    redirected: str = ""
    reached: str = ""
    """These three are those of `own.network.Seen`."""
    lost: str = ""
    """Set by the harness: why the worker gave no result."""


def encode(message: object) -> bytes:
    return msgspec.json.encode(message, enc_hook=str) + b"\n"


def convert(data: Any, kind: type[T]) -> T:
    return msgspec.convert(data, kind, dec_hook=lambda _, text: Path(text))
