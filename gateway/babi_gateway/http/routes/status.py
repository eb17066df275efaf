"""For monitors, and for clients that want to know what they are talking to."""

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from babi_common.errors import InputError
from babi_common.provider.endpoint import resolve_endpoint
from babi_gateway.http.responses import documented
from babi_gateway.http.service import Served

router = APIRouter(tags=["Status"])


class About(BaseModel):
    workspace: str
    backends: list[str]
    backend: str = Field(description="The default.")
    model: str | None
    problem: str | None = Field(description="Why no turn can start.")
    demo: bool
    suggestions: tuple[str, ...] = Field(description="In the demo, the prompts that have a script.")


@router.get("/healthz", openapi_extra={"security": []})
async def check_health() -> dict[str, str]:
    """Needs no token."""
    return {"status": "ok"}


@router.get("/metrics", response_class=Response, responses=documented("Text.", "", ["text/plain"]))
async def read_metrics(service: Served) -> Response:
    """In Prometheus's text format."""
    body, content_type = service.metrics()
    return Response(body, headers={"Content-Type": content_type})


@router.get("/api/about")
async def describe_the_server(service: Served) -> About:
    """The workspace, the backends and the model."""
    settings, model, problem = service.settings, None, None
    try:
        model = resolve_endpoint(settings).model
    except InputError as error:
        problem = error.message
    return About(
        workspace=str(settings.workspace),
        backends=service.backends,
        backend=settings.backend,
        model=model,
        problem=problem,
        demo=service.options.demo,
        suggestions=service.options.suggestions,
    )
