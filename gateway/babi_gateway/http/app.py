"""Puts the routes together, behind the guard."""

from importlib import metadata

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from babi_common.errors import BabiError
from babi_gateway.http.guard import Guard
from babi_gateway.http.refusals import MAX_BODY_BYTES, refuse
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
INTRODUCTION = (
    "Every route but `/healthz` needs `Authorization: Bearer TOKEN`. A refusal is "
    '`{"type": "error", "code": "...", "message": "..."}`, or under `/v1` OpenAI\'s error object.'
)
FAILURES = (BabiError, RequestValidationError, HTTPException, Exception)


def create_app(service: Service) -> Guard:
    app = FastAPI(
        title="Babi",
        version=metadata.version("babi-harness"),
        description=INTRODUCTION,
        responses={"default": {"description": "A refusal, or a failed turn."}},
        exception_handlers=dict.fromkeys(FAILURES, refuse),
        max_body_size=MAX_BODY_BYTES,
        # FastAPI's own pages load scripts from a CDN.
        openapi_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service = service
    for module in ROUTES:
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=page.WEB))
    return Guard(app, service.options)
