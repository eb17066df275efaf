"""Saved bench runs. These routes are not async, so that they run in a thread."""

from pathlib import Path
from typing import Literal

from fastapi import APIRouter, Response
from msgspec.structs import asdict
from pydantic import BaseModel, Field

from babi_bench.runs.folder import MANIFEST, RunFolder
from babi_common.errors import InputError, NotFoundError
from babi_gateway.http.policy import SANDBOXED
from babi_gateway.http.responses import documented
from babi_gateway.http.service import Served, Service

_MEDIA_TYPES = {
    "html": "text/html",
    "json": "application/json",
    "md": "text/markdown",
    "csv": "text/csv",
}
_REPORT = documented("The report.", media=_MEDIA_TYPES.values())

router = APIRouter(prefix="/api/runs", tags=["Reports"])


class Run(BaseModel):
    name: str
    created: str
    model_kind: str
    suites: list[str]
    task_count: int
    contestants: list[str]


class Runs(BaseModel):
    runs: list[Run]
    problems: list[str] = Field(description="Why any folder could not be read.")


@router.get("")
def list_runs(service: Served) -> Runs:
    """The run folders under `$BABI_HOME/runs`, the latest first."""
    runs, problems = [], []
    for name, path in _folders(service).items():
        try:
            manifest = RunFolder(path).manifest
        except InputError as error:
            problems.append(error.message)
            continue
        names = {"name": name, "contestants": [each.name for each in manifest.contestants]}
        runs.append(Run.model_validate(asdict(manifest) | names))
    return Runs(runs=sorted(runs, key=lambda run: run.created, reverse=True), problems=problems)


@router.get("/{name}/report", response_class=Response, responses=_REPORT)
def read_a_report(
    name: str, service: Served, format: Literal["html", "json", "md", "csv"] = "html"
) -> Response:
    """What `babi report` gives."""
    from babi_bench.report.render import render_report

    if (path := _folders(service).get(name)) is None:
        raise NotFoundError(f"There is no run {name!r}.")
    report = render_report(RunFolder(path), format)
    return Response(report, headers=SANDBOXED, media_type=_MEDIA_TYPES[format])


def _folders(service: Service) -> dict[str, Path]:
    """A client's name is only ever looked up here, never joined to a path."""
    root = service.options.runs or service.settings.home / "runs"
    return {manifest.parent.name: manifest.parent for manifest in root.glob(f"*/{MANIFEST}")}
