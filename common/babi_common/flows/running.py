"""Runs a workflow from its start, or from where it stopped."""

import asyncio
import time
from contextlib import suppress

from babi_common.agent.context import Approver, Provenance
from babi_common.errors import BabiError, InputError, StorageError
from babi_common.events import Done, Error, Outcome
from babi_common.flows.agents import Agents
from babi_common.flows.events import FlowStart
from babi_common.flows.graph import Flow
from babi_common.flows.scheduler import Scheduler, as_text
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.runner import Runner
from babi_common.session.records import Ending, FlowRun
from babi_common.session.store import Store, new_id
from babi_common.settings import MAX_PROMPT, Settings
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

    store = runner.store
    async with store.lease(run_id):
        run = await _begin(store, run_id, flow, str(settings.workspace), text and well_formed(text))
        results = await store.flow_steps(run_id)
        for name, step in steps.items():  # One that has not finished may be fixed meanwhile.
            if name in results and results[name].fingerprint != step.fingerprint:
                cause = f"`{name}` has changed since it finished"
                raise InputError(f"Run {run_id} cannot continue: {cause}.")
        await store.save_flow_run(run)
        # A step's prompt holds other steps' outputs, so only its template is the user's.
        told = Provenance(user_texts=[run.input, *(step.spec.prompt for step in steps.values())])
        agents = Agents(runner, settings, run_id, results, approver, approve_steps, uniform, told)
        scheduler = Scheduler(flow, agents, asyncio.Semaphore(flow.max_parallel))
        runner.bus.publish(run_id, FlowStart(run_id, list(steps)))
        outcome = await _outcome(scheduler, run.input)
        run.ending = Ending.of(outcome, time.time())
        with suppress(StorageError, asyncio.CancelledError):  # Every step is stored already.
            await store.save_flow_run(run)
    runner.bus.publish(run_id, outcome)
    return outcome


async def _begin(
    store: Store, run_id: str, flow: Flow, workspace: str, text: str | None
) -> FlowRun:
    """A new run with the input `text`, or the stored one if nothing of it has changed."""
    if text is not None and not await store.flow_runs(run_id):
        return FlowRun(str(flow.path), workspace, text, id=run_id, created=time.time())
    run = await store.flow_run(run_id)
    if (run.path, run.workspace) != (str(flow.path), workspace):
        raise InputError(f"Run {run_id} is of {run.path}, in the workspace {run.workspace}.")
    if text not in (None, run.input):
        raise InputError(f"Run {run_id} began with another input. Resume it without one.")
    run.ending = None
    return run


async def _outcome(scheduler: Scheduler, text: str) -> Outcome:
    total, run_id = scheduler.agents.total, scheduler.agents.run_id
    try:
        value = (await scheduler.run(text)).value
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
