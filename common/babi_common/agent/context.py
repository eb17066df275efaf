"""A tool, and its context: what tools, features and hooks know of the turn that they serve."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import msgspec

from babi_common.bus import Bus, Listener
from babi_common.errors import InputError
from babi_common.events import (
    Answer,
    ApprovalAnswer,
    ApprovalRequest,
    Event,
    Notice,
    Outcome,
    Retry,
    Token,
    ToolState,
    Usage,
)
from babi_common.messages import Call, Image, Message
from babi_common.provider.codec import storable
from babi_common.session.memory import Memories
from babi_common.session.store import Session
from babi_common.settings import Role, Settings

if TYPE_CHECKING:
    from babi_common.provider.client import ModelCall
    from babi_common.session.history import Reminder

T = TypeVar("T")
Arguments = dict[str, Any]
Approver = Callable[[ApprovalRequest], Awaitable[Answer]]

_NOTED = frozenset({Notice, Retry, ApprovalRequest, ApprovalAnswer})


@dataclass(eq=False)
class Provenance:
    """Who said what to a turn and its workers, or to a workflow's steps, who all share one."""

    started: float = field(default_factory=time.time)
    """When the session or the workflow began. A model may have written any newer file."""
    user_texts: list[str] | None = None
    """What the user wrote, where the prompts in the session are not that."""
    earlier: list[Message] = field(default_factory=list)
    """The messages of earlier turns."""
    results: list[tuple[Call, Message]] = field(default_factory=list)
    """The calls since, in the order that they ended."""


@dataclass(frozen=True)
class ToolOutput:
    """A result with something to show people beside the text that the model reads."""

    text: str
    display: dict[str, Any] = field(default_factory=dict)
    state: ToolState = "success"
    images: tuple[Image, ...] = ()
    """For the model, after the text."""


@dataclass(frozen=True)
class Question:
    """A reason to ask whose "always" covers more than the same call again."""

    reason: str
    grant: str
    """What "always" adds to the session's grants."""


Reason = str | Question | None


@dataclass(frozen=True, eq=False)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    run: Callable[[Context, Arguments], Awaitable[str | ToolOutput]]
    read_only: bool = False
    """It changes nothing, so it may overlap other reads and is offered in plan mode."""
    in_plan_mode: bool = False
    """Offered in plan mode although not read-only, since it holds itself to `context.read_only`."""
    subject: str | None = None
    """The argument that permission patterns match: a command, a path or a URL."""
    asks: Callable[[Context, Arguments], Reason | Awaitable[Reason]] | None = None
    """Why this call needs the user's approval by default, or None if it needs none."""
    unavailable: Callable[[Settings], str | None] | None = None
    """Why the tool cannot work with these settings, or None if it can."""
    source: Literal["outside", "files", "model"] = "outside"
    """Where its results come from. The web tools do not trust a URL that a model could write."""
    preview: Callable[[Context, Arguments], Awaitable[str]] | None = None
    """The diff that a call would make, for its approval. Raises `ToolError` if it would fail."""
    server: str = ""
    """The MCP server that it comes from."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise InputError(f"The tool name {self.name!r} is not 1 to 64 letters, digits, _ or -.")

    @property
    def edits(self) -> bool:
        """Whether it changes the one file that it is given."""
        return self.subject == "file_path" and not self.read_only

    @cached_property
    def spec(self) -> dict[str, Any]:
        """The tool as the chat completions protocol describes it."""
        about = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": about}


@dataclass
class RunningCall:
    """What its result will say if the turn is interrupted."""

    id: str
    has_started: bool = True
    output_so_far: str | None = None
    """A tool sets this as it is cancelled, if its work has then stopped."""


current_call: ContextVar[RunningCall] = ContextVar("current_call")


class Resources:
    """What tools share among turns, such as a connection pool. They close with the Runner."""

    def __init__(self, opened: AsyncExitStack) -> None:
        self._opened = opened
        self._by_key: dict[Hashable, Any] = {}
        self._opening = asyncio.Lock()

    async def get(self, key: Hashable, open_: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        if key not in self._by_key:
            async with self._opening:
                if key not in self._by_key:
                    self._by_key[key] = await self._opened.enter_async_context(open_())
        resource: T = self._by_key[key]
        return resource


@dataclass
class Context:
    settings: Settings
    session: Session
    bus: Bus
    resources: Resources
    memory: Memories
    run_worker: Callable[[Context, str, Role, Listener], Awaitable[Outcome]]
    """Takes this context, a task, the worker's role, and a listener for its events."""
    given_tools: Sequence[Tool] = ()
    """From the program that runs Babi. They join `tools` after every feature's."""
    approver: Approver | None = None
    parent: Context | None = None
    """The turn that delegated to this one."""
    tools: dict[str, Tool] = field(default_factory=dict)
    unavailable: dict[str, str] = field(default_factory=dict)
    """Why each tool that was left out of `tools` cannot work."""
    readable: list[Path] = field(default_factory=list)
    """Folders outside the workspace that may be read and run, such as a skill's."""
    usage: Usage = field(default_factory=Usage)
    """This turn's tokens so far, with its workers'."""
    mode_note: str = ""
    """What the system prompt ends with, from the next model call on."""
    state: dict[str, Any] = field(default_factory=dict)
    """What features keep for the length of the turn."""
    around_change: Callable[[Context, Tool, Arguments], AbstractAsyncContextManager[None]] = (
        lambda *_: nullcontext()
    )
    """Is entered for each permitted call, so that what the call changes can be undone."""
    note_on_call: Callable[[Context, Tool, Arguments], str] = lambda *_: ""
    """Gives text to add to a call's result, such as the instructions of a folder that it names."""
    reminders: Callable[[Context], Awaitable[list[Reminder]]] | None = None
    """Gives what the model must still know once older messages are left out."""
    on_model_call: Callable[[Context, ModelCall], None] | None = None
    """Gets each request of this turn and of its workers, before it is sent."""
    shown: list[str] = field(default_factory=list)
    """The tokens of the reply in progress."""
    provenance: Provenance = field(init=False)

    def __post_init__(self) -> None:
        state = self.session.state
        state.started = state.started or time.time()
        shared = self.parent and self.parent.provenance
        self.provenance = shared or Provenance(state.started, earlier=self.session.messages[:])

    @property
    def root(self) -> Context:
        """The turn that the user started."""
        return self.parent.root if self.parent else self

    @property
    def shell_id(self) -> str:
        """Whose background jobs and `/tmp` it has: the user's session's, or the workflow run's."""
        return self.root.session.parent_id or self.root.session.id

    @property
    def role(self) -> Role:
        return self.settings.role

    @property
    def workspace(self) -> Path:
        return self.settings.workspace

    @property
    def read_only(self) -> bool:
        """True while this agent, or one above it, is in plan mode."""
        return self.session.state.planning or (self.parent is not None and self.parent.read_only)

    @property
    def can_ask(self) -> bool:
        return self.parent.can_ask if self.parent else self.approver is not None

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 0

    def add_tools(self, *tools: Tool) -> None:
        """Offer these from the next model call on, unless they lack a key."""
        for tool in tools:
            if reason := tool.unavailable and tool.unavailable(self.settings):
                self.unavailable[tool.name] = reason
            else:
                self.tools[tool.name] = tool

    def offers(self, tool: Tool) -> bool:
        """A worker is never offered what its parent is not."""
        if (allowed := self.settings.role.tools) is not None and tool.name not in allowed:
            return False
        if self.read_only and not (tool.read_only or tool.in_plan_mode):
            return False
        return self.parent is None or self.parent.offers(tool)

    def add_call(self, call: ModelCall) -> None:
        if listener := self.root.on_model_call:
            listener(self, call)

    def add_usage(self, usage: Usage) -> None:
        self.usage += usage
        if self.parent:
            self.parent.add_usage(usage)

    def emit(self, event: Event) -> None:
        if type(event) is Token:
            self.shown.append(event.text)
        elif type(event) in _NOTED:
            self.note(event)
            if type(event) is Retry:
                self.shown.clear()
        self.bus.publish(self.session.id, event)

    def note(self, event: Event) -> None:
        """Store an event with the session, without its secrets."""
        self.session.note(self.settings.redactor.blank(storable(msgspec.to_builtins(event))))

    async def ask(self, request: ApprovalRequest) -> Answer | None:
        """The user's answer, or None when there is nobody to ask."""
        if self.parent:
            return await self.parent.ask(request)
        if self.approver is None:
            return None
        self.emit(request)
        answer = await self.approver(request)
        self.emit(ApprovalAnswer(request.id, answer))
        return answer


Feature = Callable[[Context], Awaitable[str]]
"""Adds its tools to a turn's context, and returns its part of the system prompt."""
