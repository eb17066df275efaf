"""Runs a workflow from its start, or from where it stopped."""

import asyncio

from babi_common.agent.context import Approver, Provenance
from babi_common.agent.runner import MAX_PROMPT, Runner
from babi_common.errors import BabiError, InputError
from babi_common.events import Done, Error, Outcome
from babi_common.flows.agents import Agents
from babi_common.flows.events import FlowStart
from babi_common.flows.graph import Flow
from babi_common.flows.journal import Journal
from babi_common.flows.scheduler import Scheduler, as_text
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.session.store import new_id
from babi_common.settings import Settings
from babi_common.text import well_formed


async def run_flow(
    runner: Runner,
    flow: Flow,
    text: str | None,
    *,
    settings: Settings | None = None,
    run_id: str | None = None,
    approver: Approver | None = None,
    approve_steps: bool = False,
    uniform: bool = False,
) -> Outcome:
    """Publishes the run's events under `run_id`, and returns the last. Cancel it to interrupt.

    A `run_id` that exists is resumed, and then `text`, the input, may be None.
    With `approve_steps`, no step waits for a person; its tool calls still may.
    With `uniform`, every step runs on the backend and model of `settings`.
    """
    settings, run_id = settings or runner.settings, run_id or new_id()
    if text is not None and len(text) > MAX_PROMPT:
        raise InputError(f"The input is over the limit of {MAX_PROMPT:,} characters.")
    settings.check_workspace()
    steps = dict(flow.walk())
    for model in {None if uniform else step.spec.model for step in steps.values()}:
        resolve_endpoint(settings.replace(model=model))
    # Importing a framework takes seconds, which must not count against a step's timeout.
    for backend in {(not uniform and s.spec.backend) or settings.backend for s in steps.values()}:
        await runner.ready(backend)

    with runner.store.hold(run_id, settings.workspace):
        text = text and well_formed(text)
        journal = Journal(runner.store.database, run_id, flow, str(settings.workspace), text)
        # A step's prompt holds other steps' outputs, so only its template is the user's.
        told = Provenance(user_texts=[journal.input, *(s.spec.prompt for s in steps.values())])
        agents = Agents(runner, settings, run_id, journal, approver, approve_steps, uniform, told)
        scheduler = Scheduler(flow, agents, asyncio.Semaphore(flow.max_parallel))
        runner.bus.publish(run_id, FlowStart(run_id, list(steps)))
        outcome = await _outcome(scheduler)
    runner.bus.publish(run_id, outcome)
    return outcome


async def _outcome(scheduler: Scheduler) -> Outcome:
    total, run_id = scheduler.agents.total, scheduler.agents.run_id
    try:
        value = (await scheduler.run(scheduler.agents.journal.input)).value
    except asyncio.CancelledError:
        code, message = "interrupted", "The workflow was interrupted."
    except BabiError as error:
        code, message = error.code, error.message
    except Exception as error:  # Such as an approver's. Watchers wait for the last event.
        code, message = "internal", f"{type(error).__name__}: {error}"
    else:
        answer = "" if value is None else as_text(value)
        output = None if isinstance(value, str) else value
        return Done(answer, total.model_calls, total.usage, run_id, output=output)
    return Error(code, message, total.model_calls, total.usage, run_id)
