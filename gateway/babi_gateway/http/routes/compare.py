"""One prompt on several backends at once."""

from contextlib import aclosing
from functools import partial

import msgspec
from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from babi_bench.compare import compare
from babi_common.errors import InputError
from babi_common.events import Done, Error, Event, Outcome, Usage
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.runner import Runner
from babi_common.session.store import new_id
from babi_common.settings import MAX_PROMPT
from babi_gateway.http.jobs import Job
from babi_gateway.http.replies import EVENTS, LastEventId, resume, stream_reply
from babi_gateway.http.service import Served

router = APIRouter(tags=["Turns"])


class Contest(BaseModel, extra="forbid"):
    message: str = Field(max_length=MAX_PROMPT)
    backends: list[str] | None = Field(None, min_length=1, description="Default: all.")


class Race(Job):
    """Each event is tagged with its backend, so the race has no last event of its own."""

    def __init__(self, backends: list[str]) -> None:
        super().__init__(new_id())
        self.turns = len(backends)
        self._unfinished = backends

    async def run(self, runner: Runner, prompt: str) -> Outcome:
        events = compare(runner, prompt, backends=[*self._unfinished], settings=runner.settings)
        async with aclosing(events):
            async for backend, event in events:
                self._tell(backend, event)
                if isinstance(event, Outcome):
                    self._unfinished.remove(backend)
        return Done("", 0, Usage())

    def show(self, event: Event) -> None:
        if isinstance(event, Error):  # The race was stopped, or could not begin.
            for backend in self._unfinished:
                self._tell(backend, event)

    def _tell(self, backend: str, event: Event) -> None:
        self.feed.publish(msgspec.json.encode(msgspec.to_builtins(event) | {"backend": backend}))


@router.post("/api/compare", response_class=Response, responses=EVENTS)
async def compare_backends(
    contest: Contest, service: Served, last_event_id: LastEventId = ""
) -> Response:
    """Every backend's events, each tagged with `backend`, and then its `comparison` event.

    Each works in its own copy of the workspace. The `X-Session-Id` header is the id to stop it by.
    """
    if last_event_id:
        return resume(service.jobs, last_event_id)
    if not contest.message.strip():
        raise InputError("The prompt is empty.")
    resolve_endpoint(service.settings)
    named = dict.fromkeys(contest.backends or service.backends)
    race = Race([(await service.settings_for(name)).backend for name in named])
    service.jobs.start(race, partial(race.run, service.runner, contest.message))
    return stream_reply(race)
