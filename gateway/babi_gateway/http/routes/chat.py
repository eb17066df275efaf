"""One turn, streamed or awaited."""

from contextlib import suppress

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from babi_common.errors import InputError, NotFoundError
from babi_common.events import Error
from babi_common.session.store import new_id
from babi_gateway.http.jobs import Job
from babi_gateway.http.refusals import failed_turn_status
from babi_gateway.http.replies import (
    EVENTS,
    LastEventId,
    documented,
    json_reply,
    resume,
    stream_reply,
)
from babi_gateway.http.service import Served, Service

router = APIRouter(prefix="/api/chat", tags=["Turns"])


class Chat(BaseModel, extra="forbid"):
    message: str
    session_id: str | None = Field(None, max_length=128, description="An old one, or a new one.")
    backend: str | None = Field(None, description="For this turn. Default: the server's.")
    plan: bool | None = Field(None, description="Enter or leave plan mode.")


@router.post("/stream", response_class=Response, responses=EVENTS)
async def stream_a_turn(chat: Chat, service: Served, last_event_id: LastEventId = "") -> Response:
    """Start a turn, which goes on if the connection drops.

    With `Last-Event-ID`, nothing is started: the stream goes on after that event.
    """
    if last_event_id:
        return resume(service.jobs, last_event_id)
    return stream_reply(await _start(chat, service, can_ask=True))


@router.post("/send", responses=documented("The `done` event.", "Done"))
async def run_a_turn(chat: Chat, service: Served) -> Response:
    """Run a turn and give its last event. A call that needs approval is denied."""
    outcome = await (await _start(chat, service, can_ask=False)).wait()
    return json_reply(outcome, failed_turn_status(outcome) if isinstance(outcome, Error) else 200)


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
