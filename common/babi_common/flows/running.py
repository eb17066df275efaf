"""Runs a workflow from its start, or from where it stopped."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from babi_common.agent.context import Approver, Provenance
from babi_common.backends import backend_reference
from babi_common.errors import BabiError, InputError, StorageError
from babi_common.events import Done, Error, Outcome
from babi_common.flows.agents import Agents
from babi_common.flows.events import FlowStart
from babi_common.flows.graph import Flow
from babi_common.flows.progress import recording, step_infos
from babi_common.flows.scheduler import Engine, schedule
from babi_common.flows.steps import Steps, as_text, final_results
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.runner import Runner
from babi_common.session.leases import Lease
from babi_common.session.records import Ending, FlowRun, StepStatus
from babi_common.session.store import Store, new_id
from babi_common.settings import MAX_PROMPT, Role, Settings
from babi_common.tasks import cancel_once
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
    lease: Lease | None = None,
) -> Outcome:
    """Publishes the run's events under `run_id`, and returns the last. Cancel it to interrupt.

    A `run_id` that exists is resumed, and then `text`, the input, may be None.
    With `approve_steps`, no step waits for a person; its tool calls still may.
    With `uniform`, every step runs on the backend and model of `settings`.
    `lease` is the run's, if the caller holds it already.
    """
    settings, run_id = settings or runner.settings, run_id or new_id()
    if text is not None and len(text) > MAX_PROMPT:
        raise InputError(f"The input is over the limit of {MAX_PROMPT:,} characters.")
    settings.check_workspace()
    steps = dict(flow.walk())
    asking = [step.spec for step in steps.values() if step.kind in ("agent", "conversation")]
    for model in {None if uniform else spec.model for spec in asking}:
        resolve_endpoint(settings.with_role(Role(model=model)))
    backends = {(not uniform and spec.backend) or settings.backend for spec in asking}
    for backend in backends:
        backend_reference(backend)

    store = runner.store
    async with store.lease(run_id, lease) as lease:
        run = await _begin(store, run_id, flow, str(settings.workspace), text and well_formed(text))
        results = await store.flow_steps(run_id)
        for name, result in final_results(results):  # Any other may be fixed meanwhile.
            if name in steps and result.fingerprint != steps[name].fingerprint:
                cause = f"`{name}` has changed since it finished"
                raise InputError(f"Run {run_id} cannot continue: {cause}.")
        statuses = {name: StepStatus() for name in steps} | await store.flow_statuses(run_id)
        await store.save_flow_run(lease, run, step_infos(flow))
        agents = Agents(
            runner=runner,
            run_turn=runner.run,
            settings=settings,
            run_id=run_id,
            provenance=_provenance(flow, run.input),
            approve_steps=approve_steps,
            uniform=uniform,
            approver=approver,
            lease=lease,
            results=results,
        )
        if task := asyncio.current_task():
            lease.on_lost = partial(cancel_once, task)
        async with recording(runner.bus, store, lease, statuses):
            runner.bus.publish(run_id, FlowStart(run_id, list(steps)))
            outcome = await _outcome(flow, run.input, agents, schedule, backends)
            lease.on_lost = lambda: None
        run.ending = Ending.of(outcome, time.time())
        with suppress(StorageError, asyncio.CancelledError):  # Every step is stored already.
            await lease.insist(partial(store.save_flow_run, lease, run))
    runner.bus.publish(run_id, outcome)
    return outcome


async def run_on_engine(
    runner: Runner,
    flow: Flow,
    text: str,
    *,
    settings: Settings,
    engine: Engine,
    run_turn: Callable[..., Awaitable[Outcome]],
) -> Outcome:
    """For the harness: Babi stores nothing, every step is approved, and all use one model."""
    agents = Agents(
        runner=runner,
        run_turn=run_turn,
        settings=settings,
        run_id=new_id(),
        provenance=_provenance(flow, text),
        approve_steps=True,
        uniform=True,
    )
    return await _outcome(flow, text, agents, engine, set())


def _provenance(flow: Flow, text: str) -> Provenance:
    """A step's prompt holds other steps' outputs, so only its template is the user's."""
    return Provenance(user_texts=[text, *(step.spec.prompt for _, step in flow.walk())])


async def _begin(
    store: Store, run_id: str, flow: Flow, workspace: str, text: str | None
) -> FlowRun:
    """A new run with the input `text`, or the stored one if nothing of it has changed."""
    if text is not None and not await store.find_flow_run(run_id):
        return FlowRun(str(flow.path), workspace, text, id=run_id, created=time.time())
    run = await store.flow_run(run_id)
    if (run.path, run.workspace) != (str(flow.path), workspace):
        raise InputError(f"Run {run_id} is of {run.path}, in the workspace {run.workspace}.")
    if text not in (None, run.input):
        raise InputError(f"Run {run_id} began with another input. Resume it without one.")
    run.ending = None
    return run


async def _outcome(
    flow: Flow, text: str, agents: Agents, engine: Engine, backends: set[str]
) -> Outcome:
    total, run_id = agents.total, agents.run_id
    try:
        # Importing a framework takes seconds, which must not count against a step's timeout.
        for backend in backends:
            await agents.runner.ready(backend)
        steps = Steps(flow, text, agents, engine, asyncio.Semaphore(flow.max_parallel))
        value = (await steps.run()).value
    except asyncio.CancelledError:
        code, message = "interrupted", "The workflow was interrupted."
        if agents.lease and (lost := agents.lease.lost):
            code, message = lost.code, lost.message
    except BabiError as error:
        code, message = error.code, error.message
    except Exception as error:  # Such as an approver's. Listeners wait for the last event.
        code, message = "internal", f"{type(error).__name__}: {error}"
    else:
        answer = "" if value is None else as_text(value)
        output = None if isinstance(value, str) else value
        return Done(answer, total.model_calls, total.usage, run_id, output=output)
    return Error(code, message, total.model_calls, total.usage, run_id)
