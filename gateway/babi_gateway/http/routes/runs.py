"""Saved bench runs, and starting a built-in one. Routes that are not async run in a thread."""

import asyncio
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Response
from msgspec import Struct
from pydantic import BaseModel, Field

from babi_bench.runs.folder import MANIFEST, TRIALS, RunFolder, new_run_path
from babi_bench.runs.overview import Overview, overview
from babi_bench.runs.records import Selection
from babi_common.errors import InputError, NotFoundError, SessionBusyError
from babi_common.events import Done, Event, Outcome, Usage
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.settings import Settings
from babi_common.text import well_formed
from babi_gateway.http.benches import run_bench
from babi_gateway.http.errors import as_babi_error, status_of
from babi_gateway.http.jobs import Job
from babi_gateway.http.policy import SANDBOXED
from babi_gateway.http.responses import (
    EVENTS,
    LastEventId,
    documented,
    json_response,
    resume,
    stream_response,
)
from babi_gateway.http.service import Served, Service

BENCH_ID = "babi:bench"
"""Every bench has this id. Its lease allows one at a time, since two would disturb each other."""

Format = Literal["html", "json", "md", "csv"]
_MEDIA_TYPES = {
    "html": "text/html",
    "json": "application/json",
    "md": "text/markdown",
    "csv": "text/csv",
}
_REPORT = documented("The report.", media=_MEDIA_TYPES.values())

router = APIRouter(prefix="/api/runs", tags=["Reports"])


class RunList(Struct):
    runs: list[Overview]
    damaged: list[str]
    """The names of the folders that could not be read."""
    problems: list[str]
    """Why, for each of those."""
    bench_feed: str | None
    """The id of the feed of the last bench that a client started."""
    bench_running: bool


class BenchRequest(BaseModel, extra="forbid"):
    suite: Literal["coding", "behaviour", "faults"] | None = Field(
        None, description="Default: what `babi bench` runs."
    )
    backend: str | None = Field(None, description="Default: all.")
    limit: int | None = Field(None, ge=1, description="Only the first N tasks.")
    live: bool = Field(
        False, strict=True, description="Use the server's model and key, not the scripted model."
    )


class BenchStart(Event, tag="bench_start"):
    run: str
    """Its name in the list of runs, where it appears once the contestants have started."""


@router.get("", responses=documented("The latest first.", "RunList"))
async def list_runs(service: Served) -> Response:
    """The run folders under `$BABI_HOME/runs`, each with its results so far."""
    feed = await service.channel.latest(BENCH_ID)
    is_running = bool(await service.runner.store.leases.live([BENCH_ID]))
    listed = RunList([], [], [], feed.id if feed else None, is_running)

    def read() -> None:
        for name, path in sorted(_folders(service).items(), reverse=True):
            try:
                listed.runs.append(overview(path))
            except InputError as error:
                listed.damaged.append(well_formed(name))
                listed.problems.append(well_formed(error.message))
        listed.runs.sort(key=lambda run: run.created, reverse=True)

    await asyncio.to_thread(read)
    return json_response(listed)


@router.post("", response_class=Response, responses=EVENTS)
async def start_a_bench(
    bench: BenchRequest, service: Served, last_event_id: LastEventId = ""
) -> Response:
    """Run a built-in suite, which continues if the connection drops. One runs at a time."""
    if last_event_id:
        return await resume(service.remote, last_event_id)
    settings, job = service.settings_for(bench.backend), Job(BENCH_ID)
    if bench.live and (service.options.demo or bench.suite not in (None, "coding")):
        raise InputError("Only `coding` runs on a live model, and not in the demo.")
    options = {
        "suites": (bench.suite,) if bench.suite else (),
        "backends": (bench.backend,) if bench.backend else (),
        "models": (_live_model(settings),) if bench.live else (),
        "selection": Selection(limit=bench.limit),
    }

    async def work() -> Outcome:
        path = new_run_path(settings.home)
        job.show(BenchStart(path.name))
        await service.jobs.store_events(job)  # So that the run is found after a crash too.
        job.begun.set()
        await run_bench(settings, out=path, **options)
        return Done(path.name, 0, Usage(), BENCH_ID)

    try:
        await service.jobs.start(job, work)
    except SessionBusyError:
        raise SessionBusyError("A bench is running already. Wait for it or stop it.") from None
    return stream_response(job.feed)


@router.get("/{name}/report", response_class=Response, responses=_REPORT)
def read_a_report(
    name: str,
    service: Served,
    format: Format = "html",
    old: Annotated[str | None, Query(description="Another run: what changed since it.")] = None,
    accept: Annotated[str, Header(include_in_schema=False)] = "",
) -> Response:
    """What `babi report` gives. A browser gets a refusal as a page too."""
    from babi_bench.report.render import render_gate, render_refusal, render_report

    try:
        run = _open(service, name)
        if old is None:
            report = render_report(run, format)
        else:
            report = render_gate(_open(service, old), run, format)[0]
    except Exception as failure:
        if _MEDIA_TYPES["html"] not in accept:
            raise
        error = as_babi_error(failure, service.settings)
        page = render_refusal(name, error.message)
        return Response(page, status_of(error), SANDBOXED, _MEDIA_TYPES["html"])
    return Response(report, headers=SANDBOXED, media_type=_MEDIA_TYPES[format])


def _live_model(settings: Settings) -> str:
    """As the user named it, so with its provider."""
    default = resolve_endpoint(settings).model
    return settings.model or default


def _open(service: Service, name: str) -> RunFolder:
    if (path := _folders(service).get(name)) is None:
        raise NotFoundError(f"There is no run {name!r}.")
    return RunFolder(path)


def _folders(service: Service) -> dict[str, Path]:
    """A client's name is only ever looked up here, never joined to a path."""
    roots = filter(None, (service.options.runs, service.settings.home / "runs"))
    files = (f for root in roots for name in (MANIFEST, TRIALS) for f in root.glob(f"*/{name}"))
    return {well_formed(file.parent.name): file.parent for file in files}
