"""One of Babi's backends as a contestant. The Runner's bus tells what each turn did."""

import os
import re
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Self, cast

import msgspec

from babi_bench.contestants.interface import HarnessError, Json, Session
from babi_bench.contestants.messages import TrialSetup, convert
from babi_bench.runs.records import FlowStep, StepDetail, ToolUse
from babi_bench.scratch import remove_folder
from babi_bench.spans import Span
from babi_common import plugins
from babi_common.errors import BabiError
from babi_common.events import Event, Notice, Outcome, Reasoning, Retry, Token, ToolCall, ToolResult
from babi_common.flows import events as flow_events
from babi_common.runner import Runner
from babi_common.session.store import new_id
from babi_common.settings import Settings

Ask = Callable[[str], Awaitable[Outcome]]

NOTES = "notes"
"""The session under which a `Notice` is a note for the report."""
_NOT_ENDED = ("waiting", "running", "retrying")


class Backend:
    def __init__(self, setup: Json) -> None:
        settings = convert(setup["warm_up"]["trial"], TrialSetup).settings
        if "." in settings.backend or ":" in settings.backend:
            sys.path.append(os.getcwd())
        plugins.ignore("babi.hooks", "babi.tools")  # A contestant is the same on every machine.
        self._checks_servers = settings.mcp_servers and not setup.get("is_fork")
        self.runner = Runner(settings.replace(home=Path(setup["scratch"], f"home-{os.getpid()}")))

    async def __aenter__(self) -> Self:
        with _as_harness_error():
            if self._checks_servers:
                await _require_servers(self.runner.settings)
            await self.runner.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.runner.__aexit__()
        remove_folder(self.runner.settings.home)

    async def open(self, trial: Json) -> Session:
        with _as_harness_error():
            if trial["session"]:
                return cast(Session, plugins.load(trial["session"])(trial))
            setup = convert(trial, TrialSetup)
            return WatchedSession(self.runner, await self.conversation(setup), setup.turns)

    def ready(self) -> Json:
        return {}

    async def conversation(self, trial: TrialSetup) -> Ask:
        runner, settings = self.runner, trial.settings
        if not trial.flow:
            return partial(runner.run, session_id=new_id(), settings=settings)
        from babi_common.flows.loading import load_flow
        from babi_common.flows.running import run_flow

        flow = load_flow(Path(trial.flow), settings)
        return partial(run_flow, runner, flow, settings=settings, approve_steps=True, uniform=True)


class WatchedSession:
    def __init__(self, runner: Runner, ask: Ask, turns: int) -> None:
        self._runner, self._turns_left = runner, turns
        self._bus, self._ask, self._seen = runner.bus, ask, TurnEvents()

    async def ask(self, prompt: str) -> Json:
        self._seen = TurnEvents()
        # Every session of the Runner is this trial's, since a worker runs one at a time.
        with _as_harness_error(), self._bus.listen(self._seen.add):
            outcome: Json = msgspec.to_builtins(await self._ask(prompt))
        self._turns_left -= 1
        if not self._turns_left or outcome["type"] == "error":
            await self._runner.end_commands()  # No background job may run beside the checks.
        return outcome

    def measured(self) -> Json:
        measured: Json = msgspec.to_builtins(self._seen)
        del measured["running_calls"]
        return measured


class TurnEvents(msgspec.Struct):
    first_token: float | None = None
    tools: list[ToolUse] = []
    tool_spans: list[Span] = []
    retry_spans: list[Span] = []
    flow_steps: list[FlowStep] = []
    steps: list[StepDetail] = []
    notes: list[str] = []
    running_calls: dict[str, ToolUse] = {}

    def add(self, session_id: str, event: Event) -> None:
        if self.first_token is None and isinstance(event, Token | Reasoning | ToolCall):
            self.first_token = time.monotonic()
        if isinstance(event, Token):
            return
        now = time.monotonic()
        if isinstance(event, ToolCall):
            use = ToolUse(event.name, event.arguments, "interrupted", "")
            self.tools.append(use)
            self.running_calls[f"{session_id} {event.id}"] = use
        elif isinstance(event, ToolResult):
            use = self.running_calls.pop(f"{session_id} {event.id}")
            use.state, use.output = event.state, event.output
            if event.name != "delegate":  # Its time is its workers' model, tools and overhead.
                self.tool_spans.append((now - event.seconds, now))
        elif isinstance(event, Notice) and session_id == NOTES:
            self.notes.append(event.message)
        elif isinstance(event, Retry):
            self.retry_spans.append((now, now + event.wait_seconds))
        elif isinstance(event, flow_events.FlowStep) and event.state not in _NOT_ENDED:
            self._add_step(event)

    def _add_step(self, event: flow_events.FlowStep) -> None:
        name, state = event.name, event.state
        self.steps.append(
            StepDetail(name=name, state=state, output=event.output, reason=event.reason)
        )
        self.flow_steps.append(
            FlowStep(
                name=name,
                state=state,
                latency_ms=event.seconds * 1000,
                model_calls=event.model_calls,
                usage=event.usage,
            )
        )


async def _require_servers(settings: Settings) -> None:
    """A turn continues without a server that fails, and would then measure another agent."""
    from babi_common.features.mcp import check_servers

    for name, found in (await check_servers(settings)).items():
        if not re.match(r"[\d,]+ tools?\b", found):
            raise HarnessError(f"Its MCP server {name} does not work. {found}")


@contextmanager
def _as_harness_error() -> Iterator[None]:
    """A turn that has begun ends with an event. So an exception is about its set-up."""
    try:
        yield
    except BabiError as error:
        raise HarnessError(error.message) from None
