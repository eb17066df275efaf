"""Stored sessions, and the controls of whatever is running under an id."""

import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from msgspec import Struct
from msgspec.structs import asdict
from pydantic import BaseModel, Field

from babi_common.errors import NotFoundError
from babi_common.events import Answer, ApprovalRequest, Error, Todo
from babi_common.features import undo
from babi_common.messages import Message
from babi_common.session.records import SessionInfo, TurnRecord
from babi_gateway.http.responses import (
    EVENTS,
    LastEventId,
    Text,
    documented,
    json_response,
    resume,
    stream_response,
)
from babi_gateway.http.service import Served

router = APIRouter(prefix="/api/sessions", tags=["Sessions"])


class ListedSession(SessionInfo, frozen=True):
    running: bool


class SessionList(Struct):
    sessions: list[ListedSession]


class TurnInProgress(Struct):
    feed_id: str
    first_message: int
    """Messages from this one on are also in the turn's events."""
    approvals: list[ApprovalRequest]


class SessionView(SessionInfo, frozen=True):
    messages: list[Message]
    turns: list[TurnRecord]
    todos: list[Todo]
    planning: bool
    turn: TurnInProgress | None
    last_error: Error | None


class Decision(BaseModel, extra="forbid"):
    decision: Literal["once", "always", "no"]
    reason: Text = Field("", description="Told to the model with a `no`.")
    edited: Text | None = Field(None, description="The plan, rewritten.")


@router.get("", responses=documented("The latest first.", "SessionList"))
async def list_sessions(
    service: Served, limit: Annotated[int, Query(ge=1, le=10_000)] = 200
) -> Response:
    """The sessions of the server's workspace."""
    found = await service.runner.store.sessions(service.settings.workspace, limit)
    listed = [ListedSession(**asdict(s), running=s.id in service.jobs.running) for s in found]
    return json_response(SessionList(listed))


@router.get("/{session_id}", responses=documented("The session.", "SessionView"))
async def read_a_session(session_id: str, service: Served) -> Response:
    """The transcript and todos, and the turn in progress if there is one."""
    store = service.runner.store
    info, session = await store.info(session_id), await store.load(session_id)
    job, turn = service.jobs.latest(session_id), None
    if job and not job.outcome:
        waiting = [request for request, _ in job.approvals.values()]
        turn = TurnInProgress(job.feed.id, job.first_message, waiting)
    view = SessionView(
        **asdict(info),
        messages=session.messages,
        turns=session.turns,
        todos=session.state.todos,
        planning=session.state.planning,
        turn=turn,
        last_error=job.outcome if job and isinstance(job.outcome, Error) else None,
    )
    return json_response(view)


@router.delete("/{session_id}")
async def delete_a_session(session_id: str, service: Served) -> dict[str, bool]:
    """Refused with 409 in the middle of a turn."""
    await service.runner.store.delete(session_id)
    service.jobs.forget(session_id)
    await asyncio.to_thread(undo.forget, service.settings.home, session_id)
    return {"deleted": True}


@router.get("/{session_id}/events", response_class=Response, responses=EVENTS)
async def follow_events(
    session_id: str, service: Served, last_event_id: LastEventId = ""
) -> Response:
    """The events of the latest turn, comparison or workflow run with this id.

    They begin at the first, or after `Last-Event-ID`. 204 means that no more will come.
    """
    if last_event_id:
        return resume(service.jobs, last_event_id, session_id)
    if job := service.jobs.latest(session_id):
        return stream_response(job)
    await service.runner.store.info(session_id)
    return Response(status_code=204)


@router.post("/{session_id}/interrupt")
async def interrupt(session_id: str, service: Served) -> dict[str, bool]:
    """Stop a turn, comparison or workflow run, and answer when it has stopped."""
    if job := service.jobs.running.get(session_id):
        job.interrupt()
        await job.wait()
    elif not service.jobs.latest(session_id):
        await service.runner.store.info(session_id)
    return {"interrupted": job is not None}


@router.post("/{session_id}/approvals/{approval_id}")
async def answer_an_approval(
    session_id: str, approval_id: str, decision: Decision, service: Served
) -> dict[str, bool]:
    """Answer an `approval_request` event."""
    job = service.jobs.running.get(session_id)
    _, answer = (job.approvals if job else {}).get(approval_id, (None, None))
    if answer is None or answer.done():
        raise NotFoundError(f"No approval {approval_id!r} is waiting in session {session_id!r}.")
    answer.set_result(Answer(**dict(decision)))
    return {"answered": True}
