"""How failures become HTTP responses."""

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from babi_common.errors import BabiError, InputError, UnreachableError
from babi_common.events import Error
from babi_common.provider import chat
from babi_common.settings import Settings
from babi_common.text import well_formed
from babi_gateway.http.policy import SANDBOXED

MAX_BODY_BYTES = 8 * 2**20
TOO_LARGE = f"The request's body is over the limit of {MAX_BODY_BYTES:,} bytes."

_STATUS = {
    "bad_input": 400,
    "no_provider": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "model_not_found": 404,
    "method_not_allowed": 405,
    "session_busy": 409,
    "nothing_to_undo": 409,
    "interrupted": 409,
    "lost": 409,
    "nothing_to_retry": 409,
    "gone": 410,
    "too_large": 413,
    "step_limit": 422,
    "repeated_failure": 422,
    "too_many_turns": 429,
    "internal": 500,
    "storage": 500,
    "shutting_down": 503,
}
_CODES = {404: "not_found", 405: "method_not_allowed", 413: "too_large"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


async def handle_error(request: Request, error: Exception) -> Response:
    """The handler of whatever a route raises."""
    response = error_response(
        request.scope["path"], as_babi_error(error, request.app.state.service.settings)
    )
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def as_babi_error(error: BaseException, settings: Settings) -> BabiError:
    """Any failure as one with a code, and a message that holds no key."""
    if isinstance(error, RequestValidationError):
        error = InputError(_validation_message(error))
    elif isinstance(error, HTTPException):
        code = _CODES.get(error.status_code)
        error = InputError(TOO_LARGE if code == "too_large" else error.detail, code=code)
    elif not isinstance(error, BabiError):
        error = BabiError(f"{type(error).__name__}: {error}", code="internal")
    error.message = well_formed(settings.keys.redact(error.message))
    return error


def status_of(error: BabiError) -> int:
    if isinstance(error, UnreachableError):
        return 503
    return _STATUS.get(error.code, 400 if isinstance(error, InputError) else 500)


def error_response(path: str, error: BabiError) -> Response:
    """For a request that started nothing: an `error` event, or under /v1 OpenAI's shape."""
    status = status_of(error)
    body = {"type": "error", "code": error.code, "message": error.message}
    headers = SANDBOXED | _HEADERS.get(status, {})
    if path.startswith("/v1/"):
        return Response(openai_error(error), status, headers, JSONResponse.media_type)
    return JSONResponse(body, status, headers)


def openai_error(error: BabiError | Error) -> bytes:
    return chat.write_error(error.message, error.code, error.code)


def failed_turn_status(error: Error) -> int:
    own = ("interrupted", "lost", "step_limit", "repeated_failure", "internal", "storage")
    return _STATUS[error.code] if error.code in own else 502


def _validation_message(error: RequestValidationError) -> str:
    """Each mistake's place and cause. FastAPI's own reply would echo the input too."""
    if isinstance(error.body, bytes):
        return "The body must be JSON, sent with `Content-Type: application/json`."
    lines = []
    for mistake in error.errors()[:5]:
        if mistake["type"] == "json_invalid":
            return f"The body is not JSON: {mistake['ctx']['error']}."
        place = ".".join(map(str, mistake["loc"][1:])) or mistake["loc"][0]
        lines.append(f"`{place[:100]}`: {mistake['msg']}.")
    return " ".join(lines)
