"""What is stored of a session, a workflow run and a comparison, beside messages."""

from typing import Any, Literal

from msgspec import Struct, field

from babi_common.events import Answer, ApprovalRequest, Done, Outcome, Todo, Usage


class Window(Struct, omit_defaults=True):
    """How the history sent to the model differs from the complete transcript."""

    start: int = 0
    summary: str = ""
    reminders: str | None = None
    """What was still current when the window moved. None in sessions of format 1."""


class ContextUse(Struct, frozen=True):
    """About how many tokens the next request begins with, and how many it may have."""

    tokens: int
    limit: int


class SeenFile(Struct, frozen=True, array_like=True):
    """What the model knows of a file."""

    version: str
    lines: int = 0
    """How many it has been shown, from the first on, or -1 for all."""
    outdated: bool = False
    """It knows an earlier version, and has not read all of this one."""


class SessionState(Struct, omit_defaults=True):
    todos: list[Todo] = []
    skills: list[str] = []
    """The skills in use."""
    instructions: list[str] = []
    """The instruction files that came with tool results, relative to the workspace."""
    date: str = ""
    """The date in the system prompt, which stays as it is so that provider caches keep hitting."""
    latest_date: str = ""
    """The last one that the model was told since."""
    planning: bool = False
    plan: str = ""
    """The last one that the user approved."""
    grants: list[str] = []
    """What the user approved for the rest of the session."""
    window: Window = field(default_factory=Window)
    context_use: ContextUse | None = None
    started: float = 0.0
    files: dict[str, SeenFile] = {}


class Ending(Struct, frozen=True):
    """How a turn or a workflow run ended."""

    code: str
    """`done`, or the code of its error."""
    message: str
    time: float
    steps: int
    usage: Usage
    """With its workers' and its summaries'."""

    @classmethod
    def of(cls, outcome: Outcome, time: float) -> "Ending":
        said = ("done", "") if isinstance(outcome, Done) else (outcome.code, outcome.message)
        return cls(*said, time, outcome.steps, outcome.usage)


class TurnRecord(Struct):
    first_message: int
    """The length of the transcript when it began."""
    started: float
    backend: str
    model: str
    ending: Ending | None = None
    """None while it runs, and if its process died."""
    id: str = ""
    """The token of the lease that it ran under."""
    provider: str = ""
    is_retry: bool = False
    """It has no prompt of its own: it continues a turn that failed."""
    message_count: int = 0
    """The length of the transcript when it ended."""


class Note(Struct, frozen=True):
    """An event that the transcript does not show: a notice, a retry, an approval or a worker."""

    turn: int
    position: int
    """The length of the transcript at the time."""
    event: dict[str, Any]


class SessionInfo(Struct, frozen=True):
    id: str
    workspace: str
    title: str
    created: float
    updated: float
    message_count: int


class FlowRun(Struct):
    path: str
    workspace: str
    input: str
    ending: Ending | None = None
    id: str = ""
    created: float = 0.0


class StepResult(Struct, frozen=True, omit_defaults=True):
    state: Literal["done", "bypassed", "given_up"]
    """Bypassed by a condition, or given up after failing."""
    value: Any = None
    fingerprint: str = ""


class StepInfo(Struct, frozen=True):
    """A step's place in its workflow. All names are full ones, such as `outer/inner`."""

    name: str
    kind: Literal["agent", "conversation", "flow", "command"] = "agent"
    description: str = ""
    needs: tuple[str, ...] = ()
    fallback: str | None = None
    inside: str | None = None
    """The step whose nested workflow it belongs to."""
    when: str | None = None
    needs_approval: bool = False
    until: str | None = None
    """What ends its loop: a condition or a command."""
    max_rounds: int | None = None
    is_output: bool = False
    """Its output is the workflow's."""


class StepStatus(Struct):
    """What a step's events last said of it."""

    state: str = "pending"
    seconds: float = 0.0
    usage: Usage = Usage()
    model_calls: int = 0
    reason: str = ""
    sessions: list[str] = []
    """Those that its agents work in."""
    approval: ApprovalRequest | None = None
    answer: Answer | None = None
    round: int = 0


class ComparisonRecord(Struct):
    id: str
    workspace: str
    created: float
    prompt: str
    backends: list[str]
    endings: dict[str, Ending] = {}
    """Of the backends that have ended."""
