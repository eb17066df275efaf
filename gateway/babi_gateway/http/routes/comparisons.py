"""One prompt on several backends: starting a comparison, and the stored ones."""

import asyncio
import time
from contextlib import aclosing, suppress
from functools import partial

from fastapi import APIRouter, Response
from msgspec import Struct
from msgspec.structs import asdict, replace
from pydantic import BaseModel, Field

from babi_bench.compare import compare, tagged_json
from babi_common.errors import InputError, StorageError
from babi_common.events import Done, Error, Event, Outcome, Usage
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.session.records import ComparisonRecord, Ending
from babi_common.session.store import new_id
from babi_common.settings import MAX_PROMPT
from babi_common.tasks import cancel_once
from babi_common.text import shortened
from babi_gateway.http.errors import as_babi_error
from babi_gateway.http.jobs import Job
from babi_gateway.http.paging import Paged
from babi_gateway.http.replay import LOST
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

LISTED_PROMPT = 200

router = APIRouter(prefix="/api", tags=["Comparisons"])


class CompareRequest(BaseModel, extra="forbid"):
    message: Text = Field(max_length=MAX_PROMPT)
    backends: list[str] | None = Field(None, min_length=1, description="Default: all.")


class ComparisonView(ComparisonRecord):
    running: bool = False


class ComparisonList(Struct):
    comparisons: list[ComparisonView]
    next: str | None


class CompareJob(Job):
    """Each event is tagged with its backend, so the job has no last event of its own."""

    is_watched = True  # Its events are its only record.

    def __init__(self, service: Service, prompt: str, backends: list[str]) -> None:
        super().__init__(new_id())
        self.turns = len(backends)
        self._service, self._store = service, service.runner.store
        workspace = str(service.settings.workspace)
        self._record = ComparisonRecord(self.session_id, workspace, time.time(), prompt, backends)
        self._unfinished = [*backends]

    async def run(self) -> Outcome:
        await self._save()
        self.begun.set()
        self._service.jobs.keep(comparing := asyncio.create_task(self._compare()))
        outcome: Outcome = Done("", 0, Usage())
        try:
            await asyncio.shield(comparing)
        except asyncio.CancelledError:
            cancel_once(comparing)
            if self.feed.count:  # Before that, only an import or a copy would be waited for.
                await asyncio.wait([comparing])
            lost = self.lease.lost
            outcome = Error("interrupted", "The comparison was stopped.")
            outcome = Error(lost.code, lost.message) if lost else outcome
        except Exception as error:
            failure = as_babi_error(error, self._service.settings)
            outcome = Error(failure.code, failure.message)
        self._record.endings |= dict.fromkeys(self._unfinished, Ending.of(outcome, time.time()))
        with suppress(StorageError, asyncio.CancelledError):
            await self.lease.insist(self._save)
        return outcome

    def show(self, event: Event) -> None:
        for backend in self._unfinished:  # The job was stopped, or has failed.
            self.feed.publish(tagged_json(backend, event))

    async def _compare(self) -> None:
        runner, record = self._service.runner, self._record
        events = compare(runner, record.prompt, backends=record.backends, settings=runner.settings)
        async with aclosing(events):
            async for backend, event in events:
                if isinstance(lost := self.lease.lost, StorageError):
                    return  # `run` ends each backend with that cause, which is no stop.
                if lost and isinstance(event, Error) and event.code == lost.code:
                    event = replace(event, message=lost.message)
                self.feed.publish(tagged_json(backend, event))
                if isinstance(event, Outcome):
                    self._unfinished.remove(backend)
                    record.endings[backend] = Ending.of(event, time.time())
                    with suppress(StorageError):  # Both are stored again at the end.
                        await self._service.jobs.store_events(self)
                        await self._save()

    async def _save(self) -> None:
        await self._store.save_comparison(self.lease, self._record)


@router.post("/compare", response_class=Response, responses=EVENTS)
async def compare_backends(
    body: CompareRequest, service: Served, last_event_id: LastEventId = ""
) -> Response:
    """Every backend's events, each tagged with `backend`, and then its `comparison` event.

    Each works in its own copy of the workspace. The `X-Session-Id` header is the comparison's id.
    """
    if last_event_id:
        return await resume(service.remote, last_event_id)
    if not body.message.strip():
        raise InputError("The prompt is empty.")
    resolve_endpoint(service.settings)
    named = dict.fromkeys(body.backends or service.backends)
    job = CompareJob(service, body.message, [service.settings_for(n).backend for n in named])
    await service.jobs.start(job, job.run)
    return stream_response(job.feed)


@router.get("/comparisons", responses=documented("The latest first.", "ComparisonList"))
async def list_comparisons(service: Served, page: Paged) -> Response:
    """Those of the server's workspace, each with the start of its prompt."""
    read = partial(service.runner.store.comparisons, service.settings.workspace)
    records, following = await page.of(read, lambda record: (record.created, record.id))
    views = await _views(service, records)
    listed = [replace(view, prompt=shortened(view.prompt, LISTED_PROMPT)) for view in views]
    return json_response(ComparisonList(listed, following))


@router.get("/comparisons/{comparison_id}", responses=documented("One.", "ComparisonView"))
async def read_a_comparison(comparison_id: str, service: Served) -> Response:
    """Its prompt and how each backend ended. `/api/sessions/{id}/events` gives the rest."""
    (view,) = await _views(service, [await service.runner.store.comparison(comparison_id)])
    return json_response(view)


@router.delete("/comparisons/{comparison_id}")
async def delete_a_comparison(comparison_id: str, service: Served) -> dict[str, bool]:
    """Refused with 409 while it runs."""
    await service.runner.store.delete_comparison(comparison_id)
    return {"deleted": True}


async def _views(service: Service, records: list[ComparisonRecord]) -> list[ComparisonView]:
    store, views = service.runner.store, []
    live = await store.leases.live([record.id for record in records])
    for record in records:
        if record.id not in live and len(record.endings) < len(record.backends):
            record = await store.comparison(record.id)  # It may have ended between the two reads.
            lost = Ending("lost", LOST, 0, 0, Usage())
            record.endings = dict.fromkeys(record.backends, lost) | record.endings
        views.append(ComparisonView(**asdict(record), running=record.id in live))
    return views
