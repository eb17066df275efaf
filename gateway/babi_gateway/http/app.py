"""Puts the routes together, behind the guard."""

from importlib import metadata

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from babi_common.errors import BabiError, InputError
from babi_gateway.http.guard import Guard
from babi_gateway.http.replies import refusal
from babi_gateway.http.routes import (
    chat,
    compare,
    completions,
    flows,
    page,
    reference,
    runs,
    sessions,
    status,
    workspace,
)
from babi_gateway.http.service import Service

ROUTES = (chat, compare, flows, sessions, workspace, runs, completions, status, page, reference)
_CODES = {404: "not_found", 405: "method_not_allowed", 413: "too_large"}


def create_app(service: Service) -> Guard:
    app = FastAPI(
        title="Babi",
        version=metadata.version("babi-harness"),
        # FastAPI's own pages load scripts from a CDN.
        openapi_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service = service
    for module in ROUTES:
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=page.WEB))

    async def explain(request: Request, error: Exception) -> Response:
        http_status = None
        if isinstance(error, RequestValidationError):
            error = InputError(_mistakes(error))
        elif isinstance(error, HTTPException):
            http_status = error.status_code
            error = BabiError(error.detail, code=_CODES.get(http_status, "bad_input"))
        elif not isinstance(error, BabiError):
            error = BabiError(f"{type(error).__name__}: {error}", code="internal")
        error.message = service.settings.keys.redact(error.message)
        return refusal(request.scope["path"], error, http_status)

    for kind in (BabiError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, explain)
    return Guard(app, service.options)


def _mistakes(error: RequestValidationError) -> str:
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
