"""Starts a turn, or tries a failed one again, and streams its events."""

from typing import Unpack

from fastapi import APIRouter, Response
from pydantic import Base64Bytes, BaseModel, Field

from babi_common.attachments import Attachment
from babi_common.errors import BabiError, InputError, NotFoundError
from babi_common.events import Error, Outcome
from babi_common.runner import TurnOptions
from babi_common.session.store import new_id
from babi_gateway.http.errors import failed_turn_status
from babi_gateway.http.jobs import Job
from babi_gateway.http.responses import (
    EVENTS,
    LastEventId,
    Text,
    documented,
    json_response,
    resume,
    stream_response,
)
from babi_gateway.http.service import Served, Service

MAX_ATTACHMENTS = 20
REUSE_ID = Field(False, description="Begin anew under an id that was deleted.")

router = APIRouter(prefix="/api", tags=["Turns"])


class AttachedFile(BaseModel, extra="forbid"):
    name: Text = Field(max_length=255)
    data: Base64Bytes = Field(description="An image, a PDF, a DOCX or a text, in base64.")


class Chat(BaseModel, extra="forbid"):
    message: str
    attachments: list[AttachedFile] = Field([], max_length=MAX_ATTACHMENTS)
    session_id: str | None = Field(None, max_length=128, description="An old one, or a new one.")
    backend: str | None = Field(None, description="For this turn. Default: the server's.")
    plan: bool | None = Field(None, description="Enter or leave plan mode. Default: no change.")
    reuse_id: bool = REUSE_ID


class RetryRequest(BaseModel, extra="forbid"):
    backend: str | None = Field(None, description="For this try. Default: the server's.")


@router.post("/chat/stream", response_class=Response, responses=EVENTS)
async def stream_a_turn(chat: Chat, service: Served, last_event_id: LastEventId = "") -> Response:
    """Start a turn, which continues if the connection drops.

    With `Last-Event-ID`, nothing is started: the stream continues after that event.
    """
    if last_event_id:
        return await resume(service.remote, last_event_id)
    return stream_response((await _start(chat, service, can_ask=True)).feed)


@router.post("/chat/send", responses=documented("The `done` event.", "Done"))
async def run_a_turn(chat: Chat, service: Served) -> Response:
    """Run a turn and give its last event. A call that needs approval is denied."""
    outcome = await (await _start(chat, service, can_ask=False)).wait()
    return json_response(
        outcome, failed_turn_status(outcome) if isinstance(outcome, Error) else 200
    )


@router.post("/sessions/{session_id}/retry", response_class=Response, responses=EVENTS)
async def try_a_turn_again(
    session_id: str,
    service: Served,
    body: RetryRequest | None = None,
    last_event_id: LastEventId = "",
) -> Response:
    """Continue a turn that failed, was stopped or was lost, after its last finished step.

    It is a new turn with an empty `prompt`. No finished step or tool call is repeated.
    """
    if last_event_id:
        return await resume(service.remote, last_event_id, session_id)
    chat = Chat.model_construct(message="", session_id=session_id, backend=body and body.backend)
    return stream_response((await _start(chat, service, can_ask=True, retry=True)).feed)


async def refuse_deleted(service: Service, what: str, any_id: str) -> None:
    if await service.runner.store.was_deleted(any_id):
        advice = "Use another id, or send `reuse_id: true` to begin anew under this one."
        raise BabiError(f"{what} {any_id} was deleted. {advice}", code="gone")


async def _start(
    chat: Chat, service: Service, *, can_ask: bool, **options: Unpack[TurnOptions]
) -> Job:
    job = Job(chat.session_id or new_id())
    options["settings"], options["plan"] = service.settings_for(chat.backend), chat.plan
    options["approver"] = job.ask if can_ask else None
    options["attachments"] = [Attachment(file.name, file.data) for file in chat.attachments]

    async def work() -> Outcome:
        if chat.session_id:  # Under the lease, so that no delete comes between.
            await _check_session(service, chat.session_id, chat.reuse_id)
        return await service.jobs.run_turn(job, chat.message, **options)

    await service.jobs.start(job, work)
    return job


async def _check_session(service: Service, session_id: str, reuse_id: bool) -> None:
    try:
        own = (await service.runner.store.info(session_id)).workspace
    except NotFoundError:
        if not reuse_id:
            await refuse_deleted(service, "Session", session_id)
        return
    if own != str(service.settings.workspace):  # It would bring its approvals along.
        raise InputError(f"Session {session_id} belongs to the workspace {own}.")
