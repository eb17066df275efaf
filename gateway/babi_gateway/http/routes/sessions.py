"""Stored sessions, and the controls of whatever is running under an id."""

import asyncio
import base64
from contextlib import suppress
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from msgspec import Struct
from msgspec.structs import asdict
from pydantic import BaseModel, Field

from babi_common.errors import InputError, NotFoundError
from babi_common.events import Answer, ApprovalRequest, Error, Event, Todo
from babi_common.features.leftovers import forget
from babi_common.messages import Message
from babi_common.session.records import SessionInfo, TurnRecord
from babi_gateway.http.following import TURN_EVENT, Follower
from babi_gateway.http.paging import Paged
from babi_gateway.http.policy import SANDBOXED
from babi_gateway.http.replay import TurnMark, failure, read_turns, replay
from babi_gateway.http.responses import (
    EVENTS,
    LastEventId,
    Text,
    documented,
    event_stream,
    json_response,
    resume,
    stream_response,
)
from babi_gateway.http.service import Served, Service

router = APIRouter(prefix="/api/sessions", tags=["Sessions"])


class ListedSession(SessionInfo, frozen=True):
    running: bool


class SessionList(Struct):
    sessions: list[ListedSession]
    next: str | None
    """The `after` of the next page, if there is one."""


class TurnInProgress(Struct):
    feed_id: str
    first_message: int
    """Messages from this one on are also in the turn's events."""
    approvals: list[ApprovalRequest]


class SessionView(ListedSession, frozen=True):
    messages: list[Message]
    turns: list[TurnRecord]
    todos: list[Todo]
    planning: bool
    turn: TurnInProgress | None
    """Null too while a terminal or a program runs the turn."""
    last_error: Error | None
    drafts: dict[str, str]
    """Edits that were not sent as an answer, by their approval's id."""


class PastTurn(TurnMark, tag=False):
    """A turn, with the events that it had."""

    started: float | None
    ended: float | None
    running: bool
    events: list[Event]


class TurnList(Struct):
    turns: list[PastTurn]
    turn_count: int


class Decision(BaseModel, extra="forbid"):
    decision: Literal["once", "always", "no"]
    reason: Text = Field("", description="Told to the model with a `no`.")
    edited: Text | None = Field(None, description="The plan, rewritten.")


class Draft(BaseModel, extra="forbid"):
    edited: Text | None = Field(description="Null drops the draft.")


class PlanMode(BaseModel, extra="forbid"):
    planning: bool


@router.get("", responses=documented("The latest first.", "SessionList"))
async def list_sessions(
    service: Served,
    page: Paged,
    search: Annotated[str, Query(description="Words in the id or in the user's messages.")] = "",
) -> Response:
    """The sessions of the server's workspace."""
    store = service.runner.store
    read = partial(store.sessions, service.settings.workspace, search=search)
    found, following = await page.of(read, lambda info: (info.updated, info.id))
    live = await store.leases.live([info.id for info in found])
    listed = [ListedSession(**asdict(info), running=info.id in live) for info in found]
    return json_response(SessionList(listed, following))


@router.get("/{session_id}", responses=documented("The session.", "SessionView"))
async def read_a_session(session_id: str, service: Served) -> Response:
    """The transcript and todos, and the turn in progress if there is one."""
    store = service.runner.store
    session, (*_, last) = await read_turns(store, session_id)
    turn = None
    if last.is_running and await service.channel.feeds([last.record.id]):
        turn = TurnInProgress(last.record.id, last.start, await service.channel.waiting(session_id))
    view = SessionView(
        **asdict(await store.info(session_id)),
        running=last.is_running,
        messages=session.messages,
        turns=session.turns,
        todos=session.state.todos,
        planning=session.state.planning,
        turn=turn,
        last_error=None if turn else failure(session, last),
        drafts=await service.channel.drafts(session_id),
    )
    return json_response(view)


@router.get("/{session_id}/turns", responses=documented("In order.", "TurnList"))
async def read_the_turns(
    session_id: str,
    service: Served,
    before: Annotated[int | None, Query(ge=1, description="A turn's number, from 1.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> Response:
    """The last turns, or the last before one, as the events that they had."""
    store = service.runner.store
    session, turns = await read_turns(store, session_id)
    past = [
        PastTurn(
            **asdict(turn.head(session)),
            started=turn.record.started or None,
            ended=(turn.record.ending and turn.record.ending.time) or None,
            running=turn.is_running,
            events=await replay(store, session, turn),
        )
        for turn in turns[: before and before - 1][-limit:]
    ]
    return json_response(TurnList(past, len(turns)))


@router.get(
    "/{session_id}/turns/{number}/images/{image}",
    response_class=Response,
    responses=documented("As the model got it.", media=["image/*"]),
)
async def read_a_prompts_image(
    session_id: str, number: int, image: int, service: Served
) -> Response:
    """An image that came with a turn's prompt. Both are counted from 1."""
    session, turns = await read_turns(service.runner.store, session_id)
    images = turns[number - 1].prompt(session).images if 0 < number <= len(turns) else ()
    if not 0 < image <= len(images):
        raise NotFoundError(f"Session {session_id!r} has no image {image} in turn {number}.")
    found = images[image - 1]
    return Response(base64.b64decode(found.data), headers=SANDBOXED, media_type=found.media_type)


@router.get("/{session_id}/follow", response_class=Response, responses=EVENTS)
async def follow_a_session(
    session_id: str,
    service: Served,
    last: Annotated[int | None, Query(ge=1, description="Begin with the last N turns.")] = None,
    last_event_id: LastEventId = "",
) -> Response:
    """Its stored turns, the running one, and each later one, wherever it is started.

    After `Last-Event-ID`, it begins again with that event's turn.
    """
    store = service.runner.store
    _, turns = await read_turns(store, session_id)
    first = turns[-(last or 0) :][0].number
    if last_event_id:
        ids = {f"{TURN_EVENT}-{turn.number}": turn.number for turn in turns}
        ids |= {turn.record.id: turn.number for turn in turns if turn.record.id}
        first = ids.get(last_event_id) or ids.get(last_event_id.rpartition("-")[0]) or 0
        if not first:
            raise InputError("Last-Event-ID names no event of this session.")
    follower = Follower(store, service.channel, service.remote, session_id, first)
    return event_stream(follower.read(service.changes), session_id)


@router.put("/{session_id}/plan")
async def set_plan_mode(session_id: str, mode: PlanMode, service: Served) -> PlanMode:
    """Enter or leave plan mode, for the turns that follow. Refused with 409 in mid-turn."""
    async with service.runner.store.hold(session_id, service.settings.workspace) as session:
        if not session.messages:
            raise NotFoundError(f"There is no session {session_id!r}.")
        session.state.planning = mode.planning
    service.changes.tell(session_id)
    return mode


@router.delete("/{session_id}")
async def delete_a_session(session_id: str, service: Served) -> dict[str, bool]:
    """Refused with 409 in the middle of a turn."""
    await service.runner.store.delete(session_id)
    service.changes.tell(session_id)
    await service.runner.end_commands(session_id)
    await asyncio.to_thread(forget, service.settings.home, session_id)
    return {"deleted": True}


@router.get("/{session_id}/events", response_class=Response, responses=EVENTS)
async def follow_events(
    session_id: str, service: Served, last_event_id: LastEventId = ""
) -> Response:
    """The events of the latest turn, comparison or workflow run with this id.

    They begin at the first, or after `Last-Event-ID`. 204 means that no more will come.
    """
    if last_event_id:
        return await resume(service.remote, last_event_id, session_id)
    if feed := await service.remote.latest_feed(session_id):
        return stream_response(feed)
    await _require(service, session_id)
    return Response(status_code=204)


@router.post("/{session_id}/interrupt")
async def interrupt(session_id: str, service: Served) -> dict[str, bool]:
    """Stop a turn, comparison or workflow run, and answer when it has stopped."""
    if not (interrupted := await service.remote.interrupt(session_id)):
        await _require(service, session_id)
    return {"interrupted": interrupted}


@router.post("/{session_id}/approvals/{approval_id}")
async def answer_an_approval(
    session_id: str, approval_id: str, decision: Decision, service: Served
) -> dict[str, bool]:
    """Answer an `approval_request` event. Only the first answer counts."""
    await service.remote.answer(session_id, approval_id, Answer(**dict(decision)))
    return {"answered": True}


@router.get("/{session_id}/approvals/{approval_id}/draft")
async def read_a_draft(session_id: str, approval_id: str, service: Served) -> Draft:
    """The edit that is kept for an approval, or null."""
    return Draft(edited=(await service.channel.drafts(session_id)).get(approval_id))


@router.put("/{session_id}/approvals/{approval_id}/draft")
async def save_a_draft(session_id: str, approval_id: str, draft: Draft, service: Served) -> Draft:
    """Keep an edit of a plan or of a step's prompt, until the approval is answered."""
    if not await service.channel.save_draft(session_id, approval_id, draft.edited):
        raise NotFoundError(f"Session {session_id!r} has no unanswered approval {approval_id!r}.")
    return draft


async def _require(service: Service, any_id: str) -> None:
    """Raises unless it is a session, a workflow run or a comparison."""
    store = service.runner.store
    for find in (store.flow_run, store.comparison):
        with suppress(NotFoundError):
            await find(any_id)
            return
    await store.info(any_id)
