"""What the server runs in the background (turns, comparisons, workflows), apart from any client."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from typing import Any, Unpack

from babi_common.errors import BabiError, SessionBusyError
from babi_common.events import Answer, ApprovalRequest, Error, Event, Outcome
from babi_common.runner import Runner, TurnOptions
from babi_common.tasks import cancel_once
from babi_gateway.http.errors import as_babi_error
from babi_gateway.http.feed import Feed

# Finished jobs are kept for clients that reconnect. The oldest are dropped first.
KEPT_JOBS = 1024
KEPT_BYTES = 16 * 2**20

log = logging.getLogger(__name__)


class Job:
    """By default each event goes to the feed as it is, and approvals wait for a client."""

    turns = 1
    """How much of the limit on concurrent turns it takes."""
    kept = True
    """Whether a client can come back for its events when it has ended."""

    def __init__(self, session_id: str) -> None:
        self.session_id = session_id
        self.first_message = 0
        """The length of the transcript when the job began. The feed has the rest."""
        self.feed = Feed()
        self.outcome: Outcome | None = None
        self.finished = asyncio.Event()
        self.approvals: dict[str, tuple[ApprovalRequest, asyncio.Future[Answer]]] = {}
        self.interrupt: Callable[[], object] = lambda: None

    def show(self, event: Event) -> None:
        self.feed.publish(event.to_json())

    async def ask(self, request: ApprovalRequest) -> Answer:
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self.approvals[request.id] = request, answer
        try:
            return await answer
        finally:
            del self.approvals[request.id]

    async def wait(self) -> Outcome:
        await self.finished.wait()
        assert self.outcome is not None
        return self.outcome


class Jobs:
    def __init__(self, runner: Runner, max_turns: int) -> None:
        self._runner = runner
        self._free_turns = self._max_turns = max_turns
        self._closing = False
        self._tasks: set[asyncio.Task[Outcome]] = set()
        self.running: dict[str, Job] = {}
        self._finished: dict[str, Job] = {}
        self._finished_bytes = 0

    async def start_turn(self, job: Job, prompt: str, **options: Unpack[TurnOptions]) -> None:
        self._admit(job)
        options["session_id"] = job.session_id
        self._free_turns -= job.turns  # Others may be admitted while this one's session opens.
        try:
            turn = await self._runner.start(prompt, **options)
        finally:
            self._free_turns += job.turns
        job.first_message = turn.first_message
        self._watch(job, turn.task)

    def start(self, job: Job, work: Callable[[], Coroutine[Any, Any, Outcome]]) -> None:
        """Run something whose events go on the bus under the job's id."""
        self._admit(job)
        self._watch(job, asyncio.create_task(work()))

    def latest(self, session_id: str) -> Job | None:
        return self.running.get(session_id) or self._finished.get(session_id)

    def with_feed(self, feed_id: str) -> Job | None:
        jobs = (*self.running.values(), *self._finished.values())
        return next((job for job in jobs if job.feed.id == feed_id), None)

    def forget(self, session_id: str) -> None:
        if job := self._finished.pop(session_id, None):
            self._finished_bytes -= len(job.feed.data)

    async def close(self) -> None:
        """Refuse new jobs and interrupt the rest, so that each stream gets its last event."""
        self._closing = True
        for job in list(self.running.values()):
            job.interrupt()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _watch(self, job: Job, task: asyncio.Task[Outcome]) -> None:
        listening = ExitStack()
        job.interrupt = lambda: cancel_once(task)

        def on_event(_: str, event: Event) -> None:
            job.show(event)
            if isinstance(event, Outcome):
                listening.close()
                self._finish(job, event)

        def ended(_: object) -> None:
            self._tasks.discard(task)
            outcome = self._outcome(job, task)
            if job.outcome is None:  # It ended without a last event on the bus.
                on_event(job.session_id, outcome)

        listening.enter_context(self._runner.bus.listen(on_event, job.session_id))
        self.forget(job.session_id)
        self.running[job.session_id] = job
        self._free_turns -= job.turns
        self._tasks.add(task)
        task.add_done_callback(ended)

    def _admit(self, job: Job) -> None:
        if self._closing:
            raise BabiError("The server is shutting down.", code="shutting_down")
        if job.session_id in self.running:
            raise SessionBusyError(
                f"Session {job.session_id} is in the middle of a turn. Wait for it or stop it."
            )
        if job.turns > self._free_turns:
            raise BabiError(
                f"The server is at its limit of {self._max_turns} turns at a time (--max-turns).",
                code="too_many_turns",
            )

    def _finish(self, job: Job, outcome: Outcome) -> None:
        job.outcome, job.interrupt = outcome, lambda: None
        job.feed.end()
        job.finished.set()
        self._free_turns += job.turns
        del self.running[job.session_id]
        if job.kept:
            self._keep(job)

    def _keep(self, job: Job) -> None:
        """The latest is kept whatever its size."""
        kept = self._finished
        self._finished_bytes += len(job.feed.data)
        while kept and (len(kept) >= KEPT_JOBS or self._finished_bytes > KEPT_BYTES):
            self.forget(next(iter(kept)))
        kept[job.session_id] = job

    def _outcome(self, job: Job, task: asyncio.Task[Outcome]) -> Outcome:
        if task.cancelled():
            return Error("interrupted", "The turn was interrupted.", session_id=job.session_id)
        if (error := task.exception()) is None:
            return task.result()
        log.debug("A job failed", exc_info=error)
        error = as_babi_error(error, self._runner.settings)
        return Error(error.code, error.message, session_id=job.session_id)
