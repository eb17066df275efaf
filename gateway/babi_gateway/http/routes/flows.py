"""Workflows: running one, and the stored runs."""

import asyncio
import re
from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import APIRouter, Response
from msgspec import Struct
from msgspec.structs import asdict, replace
from pydantic import BaseModel, Field

from babi_common.errors import BabiError, InputError
from babi_common.events import ApprovalRequest, Event, Outcome, Usage
from babi_common.features.files.listing import list_files
from babi_common.features.leftovers import forget
from babi_common.flows.graph import Flow
from babi_common.flows.loading import load_flow
from babi_common.flows.progress import step_infos
from babi_common.flows.running import run_flow
from babi_common.flows.steps import latest_outputs
from babi_common.session.records import Ending, FlowRun, StepInfo, StepResult, StepStatus
from babi_common.session.store import new_id
from babi_common.settings import Settings
from babi_common.text import shortened
from babi_gateway.http.jobs import Job
from babi_gateway.http.paging import Paged
from babi_gateway.http.replay import LOST
from babi_gateway.http.responses import (
    EVENTS,
    LastEventId,
    documented,
    json_response,
    resume,
    stream_response,
)
from babi_gateway.http.routes.turns import REUSE_ID, refuse_deleted
from babi_gateway.http.routes.workspace import describe_file, locate
from babi_gateway.http.service import Served, Service

LISTED_INPUT = 200
_UNDER_WAY = ("waiting", "running", "retrying")
MAX_SEARCHED = 2000
_STEPS = re.compile(r"""^["']?steps["']?\s*:""", re.MULTILINE)

router = APIRouter(prefix="/api/flows", tags=["Workflows"])


class FlowRequest(BaseModel, extra="forbid"):
    file: str | None = Field(
        None, min_length=1, description="A workflow inside the workspace. A resume needs none."
    )
    input: str | None = Field(None, description="On a resume, the stored one by default.")
    run_id: str | None = Field(None, max_length=128, description="One to resume, or a new one.")
    backend: str | None = Field(None, description="For the steps that name none.")
    reuse_id: bool = REUSE_ID


class FlowFiles(BaseModel):
    files: list[str]


class FlowGraph(Struct):
    steps: list[StepInfo]
    reads_input: bool


class ListedRun(FlowRun):
    running: bool = False


class FlowRunList(Struct):
    runs: list[ListedRun]
    next: str | None


class StepView(StepInfo, frozen=True, kw_only=True):
    status: StepStatus
    """Its `state` is `pending`, or one of a `flow_step` event."""
    output: str | None


class FlowRunView(ListedRun, kw_only=True):
    steps: list[StepView]
    approvals: list[ApprovalRequest]
    """Those that wait for an answer: a step's own, or a tool call's."""
    drafts: dict[str, str]


class FlowJob(Job):
    def show(self, event: Event) -> None:
        self.begun.set()  # The run is stored before its first event.
        super().show(event)


@router.post("/stream", response_class=Response, responses=EVENTS)
async def stream_a_workflow(
    run: FlowRequest, service: Served, last_event_id: LastEventId = ""
) -> Response:
    """Start or resume a workflow. Its `run_id` works as a session's id does for a turn."""
    if last_event_id:
        return await resume(service.remote, last_event_id)
    settings, job = service.settings_for(run.backend), FlowJob(run.run_id or new_id())

    async def work() -> Outcome:
        stored = await service.runner.store.find_flow_run(job.session_id)
        if not (stored or run.reuse_id):
            await refuse_deleted(service, "The workflow run", job.session_id)
        if not (file := run.file or (stored and stored.path)):
            raise InputError("Name a workflow as `file`, or a stored run as `run_id`.")
        flow, text = await _load(settings, file), run.input
        if text is None and not stored:
            if flow.reads_input:
                raise InputError("This workflow reads {{ input }}. Give it as `input`.")
            text = ""
        for status in (await service.runner.store.flow_statuses(job.session_id)).values():
            if status.approval and status.answer:
                job.edits[status.approval.name, status.approval.detail] = status.answer.edited
        own: dict[str, Any] = {"run_id": job.session_id, "approver": job.ask, "lease": job.lease}
        return await run_flow(service.runner, flow, text, settings=settings, **own)

    await service.jobs.start(job, work)
    return stream_response(job.feed)


@router.get("/files")
async def list_workflow_files(service: Served) -> FlowFiles:
    """Among the workspace's first 2,000 YAML files, those that have `steps`. None is checked."""
    names = [n for n in await list_files(service.settings) if n.lower().endswith((".yaml", ".yml"))]

    def has_steps(name: str) -> bool:
        with suppress(BabiError):
            file = describe_file(service.settings, name, highlight=False)
            return bool(_STEPS.search(file.content or ""))
        return False

    return FlowFiles(files=await asyncio.to_thread(list, filter(has_steps, names[:MAX_SEARCHED])))


@router.get("/graph", responses=documented("Its steps.", "FlowGraph"))
async def read_a_workflows_graph(file: str, service: Served) -> Response:
    """Check a workflow file, and run nothing."""
    flow = await _load(service.settings, file)
    return json_response(FlowGraph(step_infos(flow), flow.reads_input))


@router.get("/runs", responses=documented("The latest first.", "FlowRunList"))
async def list_workflow_runs(service: Served, page: Paged) -> Response:
    """Those of the server's workspace, each with the start of its input."""
    read = partial(service.runner.store.flow_runs, service.settings.workspace)
    runs, following = await page.of(read, lambda run: (run.created, run.id))
    listed = [
        replace(r, input=shortened(r.input, LISTED_INPUT)) for r in await _listed(service, runs)
    ]
    return json_response(FlowRunList(listed, following))


@router.get("/runs/{run_id}", responses=documented("The run.", "FlowRunView"))
async def read_a_workflow_run(run_id: str, service: Served) -> Response:
    """Its graph, with each step's state and output."""
    store = service.runner.store
    (run,) = await _listed(service, [await store.flow_run(run_id)])
    statuses, results = await store.flow_statuses(run_id), await store.flow_steps(run_id)
    outputs = latest_outputs(results)
    graph = await store.flow_graph(run_id) or list(map(StepInfo, results))
    view = FlowRunView(
        **asdict(run),
        steps=[
            _step(s, statuses.get(s.name), results.get(s.name), outputs.get(s.name), run.running)
            for s in graph
        ],
        approvals=await service.remote.waiting(run_id),
        drafts=await service.channel.drafts(run_id),
    )
    return json_response(view)


@router.delete("/runs/{run_id}")
async def delete_a_workflow_run(run_id: str, service: Served) -> dict[str, bool]:
    """With the sessions of its steps. Refused with 409 while it runs."""
    await service.runner.store.delete_flow_run(run_id)
    await service.runner.end_commands(run_id)
    await asyncio.to_thread(forget, service.settings.home, run_id)
    return {"deleted": True}


async def _load(settings: Settings, file: str) -> Flow:
    path = locate(settings, file)
    return await asyncio.to_thread(load_flow, path, settings, root=settings.workspace)


async def _listed(service: Service, runs: list[FlowRun]) -> list[ListedRun]:
    store, listed = service.runner.store, []
    live = await store.leases.live([run.id for run in runs])
    for run in runs:
        # A run of format 1 has neither a graph nor an ending.
        if not (run.ending or run.id in live) and await store.flow_graph(run.id):
            run = await store.flow_run(run.id)  # It may have ended between the two reads.
            run.ending = run.ending or Ending("lost", LOST, 0, 0, Usage())
        listed.append(ListedRun(**asdict(run), running=run.id in live))
    return listed


def _step(
    info: StepInfo,
    status: StepStatus | None,
    result: StepResult | None,
    output: str | None,
    is_running: bool,
) -> StepView:
    """A result is stored at once, and a status a moment later."""
    status = status or StepStatus()
    if result and not (info.fallback and status.state == "failed"):
        status.state = "done" if result.state == "done" else "skipped"
    elif status.state in _UNDER_WAY and not is_running:
        status.state = "interrupted"
    return StepView(**asdict(info), status=status, output=output)
