"""A workflow from the workspace, streamed as a turn is."""

import asyncio
from functools import partial

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from babi_common.errors import BabiError, InputError
from babi_common.events import Error
from babi_common.flows.loading import load_flow
from babi_common.flows.running import run_flow
from babi_common.session.store import new_id
from babi_gateway.http.files import locate
from babi_gateway.http.jobs import Job
from babi_gateway.http.replies import EVENTS, LastEventId, resume, stream_reply
from babi_gateway.http.service import Served

router = APIRouter(tags=["Turns"])


class FlowRun(BaseModel, extra="forbid"):
    file: str = Field(min_length=1, description="A workflow file inside the workspace.")
    input: str | None = Field(None, description="On a resume, the stored one by default.")
    run_id: str | None = Field(None, max_length=128, description="One to resume, or a new one.")
    backend: str | None = Field(None, description="For the steps that name none.")


@router.post("/api/flows/stream", response_class=Response, responses=EVENTS)
async def stream_a_workflow(
    run: FlowRun, service: Served, last_event_id: LastEventId = ""
) -> Response:
    """Start or resume a workflow. Its `run_id` works as a session's id does for a turn."""
    if last_event_id:
        return resume(service.jobs, last_event_id)
    settings = await service.settings_for(run.backend)
    path = locate(settings, run.file)
    flow = await asyncio.to_thread(load_flow, path, settings, root=settings.workspace)
    job = Job(run.run_id or new_id())
    text = run.input
    if text is None and not await service.runner.store.flow_runs(job.session_id):
        if flow.reads_input:
            raise InputError("This workflow reads {{ input }}. Give it as `input`.")
        text = ""
    work = partial(run_flow, settings=settings, run_id=job.session_id, approver=job.ask)
    service.jobs.start(job, partial(work, service.runner, flow, text))
    await anext(job.feed.read())
    if isinstance(job.outcome, Error) and job.feed.count == 1:  # Refused before it began.
        raise BabiError(job.outcome.message, code=job.outcome.code)
    return stream_reply(job)
