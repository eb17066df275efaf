"""The events of a turn: the same objects on the bus, on `--json` and over HTTP."""

from typing import Any, Literal

import msgspec

ToolState = Literal["success", "error", "interrupted", "denied"]

# The first line of an interrupted call's result, if its outcome is known.
NOT_RUN = "This call did not run: the turn ended while it waited for approval or for its turn."
STOPPED = "This call was interrupted, and was stopped before it finished. Its output so far:"


class Usage(msgspec.Struct, frozen=True):
    """Cache reads and writes are parts of the input, and reasoning is part of the output."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


class Todo(msgspec.Struct, frozen=True):
    content: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


class Event(msgspec.Struct, tag_field="type"):
    """The base of every event. A feature adds a kind by subclassing it with a new tag."""

    def to_json(self) -> bytes:
        return msgspec.json.encode(self)


class TurnStart(Event, tag="turn_start"):
    session_id: str
    backend: str
    model: str
    provider: str
    prompt: str
    parent_id: str | None = None
    """The session that delegated this turn, or the workflow run that it is a step of."""


class UserMessage(Event, tag="user_message"):
    """A message in the user's role, other than the turn's prompt, has joined the transcript."""

    text: str
    attachments: list[str] = []
    from_babi: bool = False
    """Babi wrote it to the model, such as a note about an undo. The user did not."""


class Token(Event, tag="token"):
    text: str


class Reasoning(Event, tag="reasoning"):
    text: str


class Step(Event, tag="step"):
    """A model call has ended and its reply is stored: no later `retry` voids its tokens."""

    number: int
    model: str
    finish_reason: str
    usage: Usage
    seconds: float


class ToolCall(Event, tag="tool_call"):
    id: str
    name: str
    arguments: dict[str, Any]


class CommandOutput(Event, tag="command_output"):
    """What a running command has printed. The call's result has its final form."""

    id: str
    text: str
    """The complete lines since the last such event."""
    line: str = ""
    """The unfinished line after them, such as a progress bar. The next event replaces it."""


class ToolResult(Event, tag="tool_result"):
    id: str
    name: str
    state: ToolState
    output: str
    seconds: float = 0.0
    display: dict[str, Any] = {}
    """For people, not the model: `path`, `diff`, `image` or `repositories`."""


class ApprovalRequest(Event, tag="approval_request"):
    id: str
    kind: Literal["tool", "plan", "step"]
    name: str
    reason: str
    detail: str
    """Exactly what will run, or the plan to approve."""
    diff: str = ""
    """What an edit would change, as a unified diff."""


class Answer(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    decision: Literal["once", "always", "no"]
    reason: str = ""
    edited: str | None = None
    """The plan as the user rewrote it."""


class ApprovalAnswer(Event, tag="approval_answer"):
    id: str
    answer: Answer


class Todos(Event, tag="todos"):
    todos: list[Todo]


class Retry(Event, tag="retry"):
    """The reply in progress is void: drop its tokens."""

    reason: str
    model: str = ""
    wait_seconds: float = 0.0


class Notice(Event, tag="notice"):
    """Something the user should know that does not end the turn."""

    message: str


class WorkerEvent(Event, tag="worker"):
    """An event of an agent that this turn delegated to."""

    agent: str
    session_id: str
    event: Event


class Done(Event, tag="done"):
    text: str
    steps: int
    usage: Usage
    session_id: str = ""
    model: str = ""
    output: Any = None
    """The answer as parsed JSON, when the turn had an output schema."""


class Error(Event, tag="error"):
    code: str
    message: str
    steps: int = 0
    usage: Usage = Usage()
    session_id: str = ""


Outcome = Done | Error
