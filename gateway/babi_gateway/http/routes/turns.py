"""Starts a turn, a comparison of backends or a workflow, and streams its events."""

import asyncio
from contextlib import aclosing, suppress
from functools import partial

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from babi_bench.compare import compare, tagged_json
from babi_common.errors import BabiError, InputError, NotFoundError
from babi_common.events import Done, Error, Event, Outcome, Usage
from babi_common.flows.loading import load_flow
from babi_common.flows.running import run_flow
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.runner import Runner
from babi_common.session.store import new_id
from babi_common.settings import MAX_PROMPT
from babi_gateway.http.errors import failed_turn_status
from babi_gateway.http.jobs import Job
from babi_gateway.http.responses import (
    EVENTS,
    LastEventId,
    documented,
    json_response,
    resume,
    stream_response,
)
from babi_gateway.http.routes.workspace import locate
from babi_gateway.http.service import Served, Service

router = APIRouter(prefix="/api", tags=["Turns"])


class Chat(BaseModel, extra="forbid"):
    message: str
    session_id: str | None = Field(None, max_length=128, description="An old one, or a new one.")
    backend: str | None = Field(None, description="For this turn. Default: the server's.")
    plan: bool | None = Field(None, description="Enter or leave plan mode.")


@router.post("/chat/stream", response_class=Response, responses=EVENTS)
async def stream_a_turn(chat: Chat, service: Served, last_event_id: LastEventId = "") -> Response:
    """Start a turn, which continues if the connection drops.

    With `Last-Event-ID`, nothing is started: the stream continues after that event.
    """
    if last_event_id:
        return resume(service.jobs, last_event_id)
    return stream_response(await _start(chat, service, can_ask=True))


@router.post("/chat/send", responses=documented("The `done` event.", "Done"))
async def run_a_turn(chat: Chat, service: Served) -> Response:
    """Run a turn and give its last event. A call that needs approval is denied."""
    outcome = await (await _start(chat, service, can_ask=False)).wait()
    return json_response(
        outcome, failed_turn_status(outcome) if isinstance(outcome, Error) else 200
    )


async def _start(chat: Chat, service: Service, *, can_ask: bool) -> Job:
    settings = await service.settings_for(chat.backend)
    job = Job(chat.session_id or new_id())
    with suppress(NotFoundError):  # Another workspace's session would bring its approvals along.
        own = chat.session_id and (await service.runner.store.info(chat.session_id)).workspace
        if own and own != str(settings.workspace):
            raise InputError(f"Session {job.session_id} belongs to the workspace {own}.")
    await service.jobs.start_turn(
        job, chat.message, settings=settings, plan=chat.plan, approver=job.ask if can_ask else None
    )
    return job


class CompareRequest(BaseModel, extra="forbid"):
    message: str = Field(max_length=MAX_PROMPT)
    backends: list[str] | None = Field(None, min_length=1, description="Default: all.")


class CompareJob(Job):
    """Each event is tagged with its backend, so the job has no last event of its own."""

    def __init__(self, backends: list[str]) -> None:
        super().__init__(new_id())
        self.turns = len(backends)
        self._unfinished = backends

    async def run(self, runner: Runner, prompt: str) -> Outcome:
        events = compare(runner, prompt, backends=[*self._unfinished], settings=runner.settings)
        async with aclosing(events):
            async for backend, event in events:
                self._publish(backend, event)
                if isinstance(event, Outcome):
                    self._unfinished.remove(backend)
        return Done("", 0, Usage())

    def show(self, event: Event) -> None:
        if isinstance(event, Error):  # The job was stopped, or could not begin.
            for backend in self._unfinished:
                self._publish(backend, event)

    def _publish(self, backend: str, event: Event) -> None:
        self.feed.publish(tagged_json(backend, event))


@router.post("/compare", response_class=Response, responses=EVENTS)
async def compare_backends(
    body: CompareRequest, service: Served, last_event_id: LastEventId = ""
) -> Response:
    """Every backend's events, each tagged with `backend`, and then its `comparison` event.

    Each works in its own copy of the workspace. The `X-Session-Id` header is the id to stop it by.
    """
    if last_event_id:
        return resume(service.jobs, last_event_id)
    if not body.message.strip():
        raise InputError("The prompt is empty.")
    resolve_endpoint(service.settings)
    named = dict.fromkeys(body.backends or service.backends)
    job = CompareJob([(await service.settings_for(name)).backend for name in named])
    service.jobs.start(job, partial(job.run, service.runner, body.message))
    return stream_response(job)


class FlowRequest(BaseModel, extra="forbid"):
    file: str = Field(min_length=1, description="A workflow file inside the workspace.")
    input: str | None = Field(None, description="On a resume, the stored one by default.")
    run_id: str | None = Field(None, max_length=128, description="One to resume, or a new one.")
    backend: str | None = Field(None, description="For the steps that name none.")


@router.post("/flows/stream", response_class=Response, responses=EVENTS)
async def stream_a_workflow(
    run: FlowRequest, service: Served, last_event_id: LastEventId = ""
) -> Response:
    """Start or resume a workflow. Its `run_id` works as a session's id does for a turn."""
    if last_event_id:
        return resume(service.jobs, last_event_id)
    settings = await service.settings_for(run.backend)
    path = locate(settings, run.file)
    flow = await asyncio.to_thread(load_flow, path, settings, root=settings.workspace)
    job = Job(run.run_id or new_id())
    text = run.input
    if text is None and not await service.runner.store.find_flow_run(job.session_id):
        if flow.reads_input:
            raise InputError("This workflow reads {{ input }}. Give it as `input`.")
        text = ""
    work = partial(run_flow, settings=settings, run_id=job.session_id, approver=job.ask)
    service.jobs.start(job, partial(work, service.runner, flow, text))
    await anext(job.feed.read())
    if isinstance(job.outcome, Error) and job.feed.count == 1:  # Refused before it began.
        raise BabiError(job.outcome.message, code=job.outcome.code)
    return stream_response(job)
