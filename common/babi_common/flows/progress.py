"""Stores the state of a run's steps as its events tell it, for readers in other processes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from babi_common.bus import Bus
from babi_common.errors import StorageError
from babi_common.events import ApprovalAnswer, ApprovalRequest, Event, TurnStart, WorkerEvent
from babi_common.flows.events import FlowStep
from babi_common.flows.graph import Flow
from babi_common.session.leases import Lease
from babi_common.session.records import StepInfo, StepStatus
from babi_common.session.store import Store
from babi_common.tasks import uninterrupted
from babi_common.text import well_formed

SAVE_SECONDS = 0.1
"""Changes are stored together, so that a quick step costs no write."""


def step_infos(flow: Flow) -> list[StepInfo]:
    infos = []
    for name, step in flow.walk():
        prefix, spec = name.removesuffix(step.name), step.spec
        info = StepInfo(
            name,
            step.kind,
            spec.description,
            tuple(prefix + need for need in step.needs),
            prefix + step.fallback.name if step.fallback else None,
            prefix[:-1] or None,
            None if spec.when is None else str(spec.when),
            spec.approval,
            spec.until_text,
            spec.max_rounds,
            name == flow.output,
        )
        infos.append(info)
    return infos


@asynccontextmanager
async def recording(
    bus: Bus, store: Store, lease: Lease, statuses: dict[str, StepStatus]
) -> AsyncIterator[None]:
    """`statuses` has every step, as an earlier try at the run left it."""
    changed: set[str] = set()
    asking: dict[str, str] = {}

    def record(_run_id: str, event: Event) -> None:
        match event:
            case WorkerEvent(event=inner) if type(inner) is not TurnStart:
                return
            case WorkerEvent(agent=agent, session_id=session_id):
                name = agent if agent in statuses else agent.rpartition("/")[0]  # A speaker.
                if session_id not in statuses[name].sessions:
                    statuses[name].sessions.append(session_id)
            case FlowStep(name=name, restored=False):
                status = statuses[name]
                status.state, status.reason = event.state, well_formed(event.reason)
                status.seconds, status.usage = event.seconds, event.usage
                status.model_calls, status.round = event.model_calls, event.round
            case ApprovalRequest(name=name):
                statuses[name].approval, statuses[name].answer, asking[event.id] = event, None, name
            case ApprovalAnswer():
                statuses[name := asking.pop(event.id)].answer = event.answer
            case _:
                return
        changed.add(name)

    async def save() -> None:
        if saving := {name: statuses[name] for name in changed}:
            changed.clear()
            try:
                await store.save_flow_statuses(lease, saving)
            except StorageError:
                changed.update(saving)
                raise

    async def keep_saving() -> None:
        while True:
            await asyncio.sleep(SAVE_SECONDS)
            with suppress(StorageError):  # A step's own next write reports it.
                await save()

    async def finish() -> None:
        saver.cancel()
        await asyncio.wait([saver])
        await lease.insist(save)

    saver = asyncio.create_task(keep_saving())
    try:
        with bus.listen(record, lease.id):
            yield
    finally:
        with suppress(StorageError, asyncio.CancelledError):
            await uninterrupted(finish())
