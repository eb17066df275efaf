"""A turn's changes to files: seeing them, and taking them back."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Response
from msgspec import Struct
from pydantic import BaseModel, Field

from babi_common import undo
from babi_common.errors import InputError, NotFoundError
from babi_gateway.http.responses import documented, json_response
from babi_gateway.http.service import Served, Service

router = APIRouter(prefix="/api/sessions", tags=["Undo"])

_TURN = "Its place in the session's `turns`, from 1. Default: the last one that can be undone."


class UndoRequest(BaseModel, extra="forbid"):
    turn: int | None = Field(None, ge=1, description=_TURN)
    force: bool = Field(False, description="Also replace what others have changed since.")


class RedoRequest(BaseModel, extra="forbid"):
    turn: int | None = Field(None, ge=1, description="Refuse unless the last undo was of this one.")


class ChangedTurns(Struct):
    turns: list[undo.ChangedTurn]


_LAST_TURN = UndoRequest(turn=None, force=False)


@router.get("/{session_id}/changes", responses=documented("In order.", "ChangedTurns"))
async def list_the_changes(session_id: str, service: Served) -> Response:
    """The turns that changed files, and which of them are undone."""
    await _require_own(service, session_id)
    return json_response(ChangedTurns(await undo.changed_turns(service.runner, session_id)))


@router.get("/{session_id}/diff", responses=documented("The turn's changes.", "TurnDiff"))
async def read_a_diff(
    session_id: str,
    service: Served,
    turn: Annotated[int | None, Query(ge=1, description=_TURN)] = None,
) -> Response:
    """What a turn or a workflow run changed in files. 409 `nothing_to_undo` if nothing."""
    await _require_own(service, session_id)
    return json_response(await undo.turn_diff(service.runner, session_id, turn))


@router.post("/{session_id}/undo", responses=documented("What was done.", "Undone"))
async def undo_a_turn(
    session_id: str, service: Served, request: UndoRequest = _LAST_TURN
) -> Response:
    """Take back a turn's changes to files. Refused with 409 in the middle of a turn.

    Name the turn, and a repeated request gets 409 `nothing_to_undo`, not the turn before it.
    """
    await _require_own(service, session_id)
    return json_response(await undo.undo(service.runner, session_id, **dict(request)))


@router.post("/{session_id}/redo", responses=documented("What was done.", "Undone"))
async def redo_a_turn(
    session_id: str, service: Served, request: RedoRequest | None = None
) -> Response:
    """Take back the last undo."""
    await _require_own(service, session_id)
    return json_response(
        await undo.redo(service.runner, session_id, turn=request.turn if request else None)
    )


async def _require_own(service: Service, session_id: str) -> None:
    with suppress(NotFoundError):  # It may be a workflow run.
        own = (await service.runner.store.info(session_id)).workspace
        if own != str(service.settings.workspace):
            raise InputError(f"Session {session_id} belongs to the workspace {own}.")
