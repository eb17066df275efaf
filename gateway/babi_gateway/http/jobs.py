"""What this gateway runs in the background, apart from any client: turns, comparisons, flows."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Unpack

from babi_common.errors import BabiError, StorageError
from babi_common.events import Answer, ApprovalRequest, Error, Event, Outcome, WorkerEvent
from babi_common.runner import Runner, TurnOptions
from babi_common.session.channel import Channel
from babi_common.session.leases import Lease, busy, new_id
from babi_common.tasks import cancel_once
from babi_gateway.http.errors import as_babi_error
from babi_gateway.http.feed import Feed
from babi_gateway.http.polling import Poller

PRUNE_SECONDS = 600

Work = Callable[[], Coroutine[Any, Any, Outcome]]

log = logging.getLogger(__name__)


class Job:
    """By default each event goes to the feed as it is, and approvals wait for a client."""

    turns = 1
    """How much of the limit on concurrent turns it takes."""
    is_shared = True
    """Whether it has a lease and a feed in the store, by which any gateway can reach it."""
    is_watched = False
    """Whether its events are stored as they come, and not only at its end."""
    lease: Lease
    channel: Channel

    def __init__(self, session_id: str) -> None:
        self.session_id = session_id
        self.feed = Feed(new_id(), session_id)
        self.stored = 0
        """How many of its events the store has."""
        self.begun = asyncio.Event()
        """Its work sets this once other gateways can see it. A failure before that is a refusal."""
        self.refusal: BabiError | None = None
        self.outcome: Outcome | None = None
        self.finished = asyncio.Event()
        self.task: asyncio.Task[Outcome] | None = None
        self.is_interrupted = False
        self.edits: dict[tuple[str, str], str | None] = {}
        """What an earlier try was approved with, by the request's name and detail."""
        self._unasked: dict[str, Event] = {}
        self._answers: dict[str, asyncio.Future[Answer]] = {}

    def on_event(self, _session_id: str, event: Event) -> None:
        own = event
        while type(own) is WorkerEvent:
            own = own.event
        if type(own) is ApprovalRequest:
            self._unasked[own.id] = event  # Shown once any gateway can take its answer.
        elif isinstance(event, Outcome):
            self.outcome = event  # Shown once the lease is free for the next turn.
        else:
            self.show(event)

    def show(self, event: Event) -> None:
        self.feed.publish(event.to_json())

    async def ask(self, request: ApprovalRequest) -> Answer:
        waiting: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._answers[request.id] = waiting
        try:
            edit = self.edits.pop((request.name, request.detail), None)
            await self.channel.ask(self.lease, request, edit)
            self.show(self._unasked.pop(request.id, request))
            answer = await waiting
        except asyncio.CancelledError:
            with suppress(StorageError):
                await self.channel.withdraw(self.lease, request.id)
            raise
        finally:
            del self._answers[request.id]
        await self.channel.settle(self.lease, request.id)
        return answer

    def answer(self, approval_id: str, answer: Answer) -> None:
        if (waiting := self._answers.get(approval_id)) and not waiting.done():
            waiting.set_result(answer)

    def interrupt(self) -> None:
        self.is_interrupted = True
        if self.task:
            cancel_once(self.task)

    async def wait(self) -> Outcome:
        await self.finished.wait()
        if self.refusal:
            raise self.refusal
        assert self.outcome is not None
        return self.outcome


class Jobs:
    def __init__(
        self, runner: Runner, channel: Channel, max_turns: int, on_change: Callable[[str], None]
    ) -> None:
        """`on_change` gets the id of each job that begins or ends."""
        self._runner, self._channel, self._on_change = runner, channel, on_change
        self._free_turns = self._max_turns = max_turns
        self._closing = False
        self._tasks: set[asyncio.Task[Any]] = set()
        self.running: dict[str, Job] = {}
        self.by_feed: dict[str, Job] = {}
        """The running jobs that hold a lease."""
        self._poller = Poller(self._serve_others, self.by_feed)
        self._next_prune = 0.0

    async def start(self, job: Job, work: Work) -> None:
        """Run something whose events go on the bus under the job's id. Raises if it is refused."""
        self._admit(job)
        self.running[job.session_id] = job
        self._free_turns -= job.turns
        self.keep(asyncio.create_task(self._run(job, work)))
        await job.begun.wait()
        if job.refusal:
            raise job.refusal
        self._on_change(job.session_id)

    async def run_turn(self, job: Job, prompt: str, **options: Unpack[TurnOptions]) -> Outcome:
        """The work of a job that is a turn."""
        options["session_id"] = job.session_id
        options["lease"] = job.lease if job.is_shared else None
        turn = await self._runner.start(prompt, **options)
        try:
            await turn.stored.wait()
        except asyncio.CancelledError:
            turn.interrupt()
        job.begun.set()
        return await turn.outcome()

    def keep(self, task: asyncio.Task[Any]) -> None:
        """Shutting down waits for it."""
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def store_events(self, *jobs: Job) -> None:
        behind = [job for job in jobs if job.stored < job.feed.count and not job.feed.is_paused]
        if chunks := {job.lease: job.feed.chunk(job.stored) for job in behind}:
            await self._channel.append(chunks)
        for job in behind:
            job.stored = max(job.stored, chunks[job.lease].last)

    async def close(self) -> None:
        """Refuse new jobs and interrupt the rest, so that each stream gets its last event."""
        self._closing = True
        for job in self.by_feed.values():
            if not job.is_interrupted:
                job.lease.lose(BabiError("The server was shut down.", code="interrupted"))
        for job in self.running.values():
            job.interrupt()
        while self._tasks:
            await asyncio.wait(self._tasks)
        await self._poller.close()

    def _admit(self, job: Job) -> None:
        if self._closing:
            raise BabiError("The server is shutting down.", code="shutting_down")
        if job.session_id in self.running:
            raise busy(job.session_id)
        if job.turns > self._free_turns:
            raise BabiError(
                f"The server is at its limit of {self._max_turns} turns at a time (--max-turns).",
                code="too_many_turns",
            )

    async def _run(self, job: Job, work: Work) -> None:
        """Never cancelled: an interrupt reaches only the work."""
        try:
            if job.is_shared:
                await self._run_shared(job, work)
            else:
                await self._do(job, work)
        except Exception as error:
            job.refusal = as_babi_error(error, self._runner.settings)
        finally:
            self._free_turns += job.turns
            del self.running[job.session_id]
            self.by_feed.pop(job.feed.id, None)
            job.feed.end()
            job.begun.set()
            job.finished.set()
            self._on_change(job.session_id)

    async def _run_shared(self, job: Job, work: Work) -> None:
        async with self._channel.open(job.session_id, job.feed.id) as lease:
            job.lease, job.channel, lease.on_lost = lease, self._channel, job.interrupt
            self.by_feed[job.feed.id] = job
            self._poller.start()
            self._channel.discard(lease)  # Unless it begins.
            await self._do(job, work)
            self._channel.close(lease, job.feed.chunk(job.stored))

    async def _do(self, job: Job, work: Work) -> None:
        with self._runner.bus.listen(job.on_event, job.session_id):
            job.task = task = asyncio.create_task(work())
            if job.is_interrupted:
                job.interrupt()
            await asyncio.wait([task])
        job.task, failure = None, self._failure(job, task)
        if failure and not job.begun.is_set():
            raise failure
        if failure and not job.outcome:
            job.outcome = Error(failure.code, failure.message, session_id=job.session_id)
        job.outcome = job.outcome or task.result()
        job.feed.is_paused = True
        job.show(job.outcome)

    def _failure(self, job: Job, task: asyncio.Task[Outcome]) -> BabiError | None:
        if task.cancelled():
            lost = job.lease.lost if job.is_shared else None
            return lost or BabiError("The turn was interrupted.", code="interrupted")
        if (error := task.exception()) is None:
            return None
        log.debug("A job failed", exc_info=error)
        return as_babi_error(error, self._runner.settings)

    async def _serve_others(self) -> None:
        """Take what other gateways have sent, and store the events that they watch."""
        signals = []
        for feed_id, what, answer in await self._channel.receive(self.by_feed):
            job = self.by_feed[feed_id]
            if answer:
                job.answer(what, answer)
                continue
            signals.append((feed_id, what))
            if what == "stop":
                job.interrupt()
            else:
                job.is_watched = True
        await self.store_events(*(job for job in self.by_feed.values() if job.is_watched))
        if signals:
            await self._channel.acknowledge(signals)
        if time.monotonic() > self._next_prune and not await self._channel.prune():
            self._next_prune = time.monotonic() + PRUNE_SECONDS
