"""The session context: what tools, features and hooks know of the turn that they serve."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from babi_common.events import Answer, ApprovalAnswer, ApprovalRequest, Event, Usage
from babi_common.messages import Call, Message
from babi_common.session.store import Session
from babi_common.settings import Settings

if TYPE_CHECKING:
    from babi_common.agent.runner import Runner
    from babi_common.delegation import NamedAgent
    from babi_common.tools.definition import Tool

Approver = Callable[[ApprovalRequest], Awaitable[Answer]]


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
class Role:
    """What makes one agent differ from another. `None` means no restriction."""

    name: str = ""
    prompt: str = ""
    tools: frozenset[str] | None = None
    skills: frozenset[str] | None = None
    output_schema: dict[str, Any] | None = None
    workers: tuple[NamedAgent, ...] | None = None
    """The workers that it may delegate to, in place of the user's named agents."""
    provenance: Provenance | None = None
    """That of the workflow that it is a step of."""


@dataclass
class Context:
    runner: Runner
    settings: Settings
    session: Session
    role: Role = field(default_factory=Role)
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
    provenance: Provenance = field(init=False)

    def __post_init__(self) -> None:
        state = self.session.state
        state.started = state.started or time.time()
        shared = self.parent.provenance if self.parent else self.role.provenance
        self.provenance = shared or Provenance(state.started, earlier=self.session.messages[:])

    @property
    def root(self) -> Context:
        """The turn that the user started."""
        return self.parent.root if self.parent else self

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
        if self.role.tools is not None and tool.name not in self.role.tools:
            return False
        if self.read_only and not (tool.read_only or tool.in_plan_mode):
            return False
        return self.parent is None or self.parent.offers(tool)

    def add_usage(self, usage: Usage) -> None:
        self.usage += usage
        if self.parent:
            self.parent.add_usage(usage)

    def emit(self, event: Event) -> None:
        self.runner.bus.publish(self.session.id, event)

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
