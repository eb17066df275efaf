"""Plays an order on a backend or a stock agent, and notes what the bus tells of it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from babi_bench.contestants.messages import Attempt, Order
from babi_bench.runs.records import Contestant, FlowStep, StepDetail, ToolUse
from babi_common.errors import BabiError
from babi_common.events import (
    Done,
    Error,
    Event,
    Outcome,
    Reasoning,
    Retry,
    Token,
    ToolCall,
    ToolResult,
    Usage,
)
from babi_common.flows import events as flow_events
from babi_common.runner import Runner
from babi_common.session.store import new_id

_UNDER_WAY = ("waiting", "running", "retrying")


class Watcher:
    """Hears every session of the Runner, since a worker runs one trial at a time."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._open: dict[tuple[str, str], ToolUse] = {}

    def __call__(self, session_id: str, event: Event) -> None:
        seen = self._attempt
        if seen.first_token is None and isinstance(event, Token | Reasoning | ToolCall):
            seen.first_token = time.monotonic()
        if isinstance(event, Token):
            return
        now = time.monotonic()
        if isinstance(event, ToolCall):
            use = ToolUse(event.name, event.arguments, "interrupted", "")
            seen.tools.append(use)
            self._open[session_id, event.id] = use
        elif isinstance(event, ToolResult):
            use = self._open.pop((session_id, event.id))
            use.state, use.output = event.state, event.output
            if event.name != "delegate":  # Its time is its workers' model, tools and overhead.
                seen.tool_spans.append((now - event.seconds, now))
        elif isinstance(event, Retry):
            seen.retry_spans.append((now, now + event.wait_seconds))
        elif isinstance(event, flow_events.FlowStep) and event.state not in _UNDER_WAY:
            step = FlowStep(
                name=event.name,
                state=event.state,
                latency_ms=event.seconds * 1000,
                model_calls=event.model_calls,
                usage=event.usage,
            )
            seen.flow_steps.append(step)
            seen.steps.append(
                StepDetail(
                    name=step.name, state=step.state, output=event.output, reason=event.reason
                )
            )


class AgentPlayer:
    def __init__(self, runner: Runner, contestant: Contestant) -> None:
        self._runner, self._contestant = runner, contestant

    async def play(self, order: Order) -> Attempt:
        attempt = Attempt(outcome=Done("", 0, Usage()))
        started, cpu = time.monotonic(), time.process_time()
        try:
            if not order.continues:
                self._ask = await _asker(self._runner, self._contestant, order)
            started, cpu = time.monotonic(), time.process_time()
            with self._runner.bus.listen(Watcher(attempt)):
                attempt.outcome = await self._ask(order.prompt)
        except asyncio.CancelledError:
            attempt.outcome = Error("interrupted", "The trial was stopped.")
        except BabiError as error:
            attempt.outcome = Error("harness", error.message)
        attempt.span = started, time.monotonic()
        attempt.cpu_ms = (time.process_time() - cpu) * 1000
        return attempt


async def _asker(
    runner: Runner, contestant: Contestant, order: Order
) -> Callable[[str], Awaitable[Outcome]]:
    """What takes a prompt to its answer. Building it is no part of the trial's time."""
    settings = order.settings.replace(backend=contestant.backend)
    if contestant.kind == "stock":
        from babi_bench.contestants.stock import StockSession

        session = StockSession(runner, settings, contestant.backend, new_id())
        await session.prepare()
        return session.run
    if order.flow:
        from babi_common.flows.loading import load_flow
        from babi_common.flows.running import run_flow

        flow = load_flow(Path(order.flow), settings)
        return partial(run_flow, runner, flow, settings=settings, approve_steps=True, uniform=True)
    return partial(runner.run, session_id=new_id(), settings=settings)
