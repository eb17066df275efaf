"""In the worker: runs a probe's workflow, and notes in the journal what each step does."""

import asyncio
import contextvars
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from babi_bench.behaviour.backends import BackendAgent
from babi_bench.behaviour.journal import Journal
from babi_bench.behaviour.orders import RunWorkflow
from babi_common.errors import BabiError
from babi_common.events import Done, Error, Event, Outcome
from babi_common.flows.events import FlowStep
from babi_common.flows.loading import load_flow
from babi_common.flows.running import run_flow, run_on_engine
from babi_common.runner import Runner
from babi_common.settings import Settings
from babi_common.stock import NotOfferedError, StockAgent, StockAnswer, Workflow


async def run_workflow(
    order: RunWorkflow, session: Callable[[str], StockAgent], settings: Settings, journal: Journal
) -> StockAnswer:
    """A backend uses Babi's scheduler and store. A stock agent gets neither."""
    (path := settings.workspace.parent / "flow.yaml").write_text(order.source)
    flow, agent = load_flow(path), session("main")
    runner = await agent.runner() if isinstance(agent, BackendAgent) else Runner(settings)

    def note(_: str, event: Event) -> None:
        if isinstance(event, FlowStep) and not event.restored:
            journal.note(f"{event.name} {event.state}")

    async def engine(workflow: Workflow) -> dict[str, Any]:
        return await agent.run_workflow(replace(workflow, is_resumed=order.resume))

    async def run_turn(prompt: str, *, session_id: str, **_: Any) -> Outcome:
        try:
            turn = session(session_id).ask(prompt)
            answer = await asyncio.create_task(turn, context=contextvars.Context())
        except Exception as error:
            return Error("crash", f"{type(error).__name__}: {error}")
        return Done(answer.text, answer.steps, answer.usage, session_id)

    with runner.bus.listen(note):
        if isinstance(agent, BackendAgent):
            outcome = await run_flow(runner, flow, "", run_id="workflow")
        else:
            outcome = await run_on_engine(
                runner, flow, "", settings=settings, engine=engine, run_turn=run_turn
            )
    if isinstance(outcome, Error):
        is_lacking = outcome.code == NotOfferedError.code
        raise (NotOfferedError if is_lacking else BabiError)(outcome.message)
    return StockAnswer(outcome.text, outcome.steps, outcome.usage)
