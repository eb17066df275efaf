"""How values, streams and failures become HTTP responses."""

from typing import Any
from urllib.parse import quote

import msgspec
from fastapi import Response
from fastapi.responses import StreamingResponse

from babi_common.errors import BabiError, InputError
from babi_common.events import Error
from babi_common.provider.calls import well_formed
from babi_gateway.http.jobs import Job

_STATUS = {
    "bad_input": 400,
    "no_provider": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "model_not_found": 404,
    "session_busy": 409,
    "interrupted": 409,
    "gone": 410,
    "too_large": 413,
    "step_limit": 422,
    "too_many_turns": 429,
    "internal": 500,
    "storage": 500,
    "shutting_down": 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
# For what the page embeds but did not write: reports, images, and a refusal in their place.
INERT = {
    "Content-Security-Policy": (
        "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
        "frame-ancestors 'self'"
    )
}


def json_reply(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def stream_reply(job: Job, position: int = 0) -> Response:
    if job.feed.ended and position >= len(job.feed.frames):
        return Response(status_code=204)  # What tells an EventSource to stop reconnecting.
    headers = {
        "X-Session-Id": quote(job.session_id),
        "X-Feed-Id": job.feed.id,
        "X-Accel-Buffering": "no",
    }
    return StreamingResponse(job.feed.read(position), 200, headers, "text/event-stream")


def openai_error(code: str, message: str) -> dict[str, Any]:
    return {"error": {"message": message, "type": code, "code": code, "param": None}}


def refusal(path: str, error: BabiError, status: int | None = None) -> Response:
    """A request that started nothing: an `error` event, or under /v1 OpenAI's shape."""
    status = status or _STATUS.get(error.code, 400 if isinstance(error, InputError) else 500)
    code, message = error.code, well_formed(error.message)
    body: dict[str, Any] = {"type": "error", "code": code, "message": message}
    if path.startswith("/v1/"):
        body = openai_error(code, message)
    return json_reply(body, status, INERT | _HEADERS.get(status, {}))


def failed_turn_status(error: Error) -> int:
    own = ("interrupted", "step_limit", "internal", "storage")
    return _STATUS[error.code] if error.code in own else 502


def documented(description: str, shape: str = "", media: str = "application/json") -> Any:
    """For a route's `responses`, since FastAPI cannot describe msgspec's types or a stream."""
    schema = {"$ref": f"#/components/schemas/{shape}"} if shape else {}
    return {200: {"description": description, "content": {media: {"schema": schema}}}}


EVENTS = documented("Server-sent events. Each `data:` is one event.", "Event", "text/event-stream")
