"""One trial, from its fresh workspace to its record."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from babi_bench.contestants.messages import Attempt, Order, lost_attempt
from babi_bench.contestants.pool import Pool, Worker
from babi_bench.execution import measure
from babi_bench.execution.contention import Crowd
from babi_bench.execution.outcome import decide, out_of_time, shorten_reason
from babi_bench.execution.plan import Pairing, Plan
from babi_bench.model.redaction import Secrets, blanked
from babi_bench.model.relay import PATIENCE_SECONDS, Relay, plain_parameters
from babi_bench.model.replay import Replay
from babi_bench.model.server import Meter, ModelServer, Source
from babi_bench.model.sources import from_quirk, from_script
from babi_bench.runs.records import Contestant, Fault, Trial, TrialDetail
from babi_bench.scratch import remove_folder
from babi_bench.suites.faults import IDLE_TIMEOUT
from babi_bench.suites.task import Task
from babi_bench.suites.workspace import prepare_workspace
from babi_common.errors import BabiError
from babi_common.events import Done, Error
from babi_common.settings import Settings
from babi_common.text import well_formed, without_passwords

Finished = tuple[Trial, TrialDetail]


@dataclass
class Stage:
    """What the trials of one host share."""

    plan: Plan
    host: str
    scratch: Path
    server: ModelServer
    relay: Relay | None
    crowd: Crowd
    secrets: Secrets
    _numbers: Iterator[int] = field(default_factory=count)

    async def run_trial(self, pairing: Pairing, pool: Pool) -> Finished:
        """Whatever goes wrong costs this trial alone."""
        task, contestant = pairing.task, pool.contestant
        trial = Trial(
            task=task.name,
            contestant=contestant.name,
            repeat=pairing.repeat,
            outcome="error",
            host=self.host,
        )
        detail = TrialDetail(prompts=list(task.prompts), answer="")
        folder = self.scratch / f"{next(self._numbers):08}"  # Of one length, as tools print it.
        models = tuple(filter(None, [contestant.model, self.plan.settings.fallback_model]))
        timeout = task.timeout or self.plan.timeout
        meter = Meter(self._source(pairing, contestant, timeout), str(folder / "workspace"), models)
        # A workflow is many turns, and only backends run one. Each turn has their own limit.
        meter.max_steps = None if task.flow else self.plan.settings.max_steps
        meter.redactor = self.secrets.redactor(folder / "workspace")
        attempt = lost_attempt("It did not start.")
        is_command, confined = contestant.kind == "command", self.plan.settings.sandbox != "off"
        with self.crowd.seat() as seat:
            if self.relay:
                meter.while_waiting = partial(self.crowd.away, seat)
            try:
                try:
                    await self._attempt(task, pool, folder, meter, attempt, timeout)
                finally:
                    trial.crowded = seat.crowded
                    _note_transcript(detail, attempt, meter, is_command)
                    trial.tool_calls = len(detail.tools)
                    measure.count_tokens(trial, meter)
                measure.note_figures(trial, meter, attempt, is_command, bool(self.relay))
                await decide(
                    trial,
                    detail,
                    task,
                    attempt,
                    meter,
                    timeout=timeout,
                    confined=confined,
                    is_babi=not is_command,
                )
            except Exception as error:
                kind = "" if isinstance(error, BabiError) else f"{type(error).__name__}: "
                trial.outcome, trial.reason = "error", well_formed(f"{kind}{error}")
            finally:
                if task.workspace or self.relay:  # It may be large, and the relay must not wait.
                    await asyncio.to_thread(remove_folder, folder)
                else:
                    remove_folder(folder)
        if isinstance(meter.source, Replay):
            trial.strayed = meter.source.finish()
        detail.calls = [call.record() for call in meter.calls]
        if contestant.kind != "backend":  # The relay adds what a backend sends by itself.
            for call in meter.calls:
                call.request |= plain_parameters(self.plan.settings, call.model, call.request)
        detail = blanked(meter.redactor, detail)
        trial.reason = without_passwords(meter.redactor.blank(trial.reason))
        shorten_reason(trial, detail)
        return trial, detail

    def worker_settings(self, contestant: Contestant, folder: Path, url: str) -> Settings:
        """The user's model settings, and nothing else of theirs."""
        settings = self.plan.settings
        return settings.served_by(url).replace(
            home=folder / "home",
            workspace=folder / "workspace",
            model=contestant.model,
            user_skills=False,
            mcp_servers={},
            tools=(),
            hooks=(),
            # The relay watches for a silent provider, and may hold a request for a rate limit.
            idle_timeout=min(settings.idle_timeout + 2 * PATIENCE_SECONDS, 86_400),
        )

    def _source(self, pairing: Pairing, contestant: Contestant, timeout: float) -> Source:
        if pairing.task.quirk:
            return from_quirk(pairing.task.quirk)
        if self.plan.model_kind != "replay":
            return self.relay or from_script(pairing.task.script)
        if (recorded := pairing.recordings.get(contestant.name)) is None:
            return Replay([])
        then = recorded.trial
        if not then.reason.startswith(out_of_time(timeout)):
            return Replay(recorded.calls)
        fault = Fault("provider" if then.outcome == "error" else "contestant", then.reason)
        return Replay(recorded.calls, fault)

    async def _attempt(
        self, task: Task, pool: Pool, folder: Path, meter: Meter, attempt: Attempt, timeout: float
    ) -> None:
        if task.workspace:
            await asyncio.to_thread(prepare_workspace, task, folder / "workspace")
        else:
            prepare_workspace(task, folder / "workspace")
        # Once: what the model itself writes into a `.env` later is no secret from it.
        await meter.redactor.refresh()
        worker = await pool.take()
        try:
            async with self.server.route(meter) as url:
                settings = self.worker_settings(pool.contestant, folder, url)
                sources = map(Path, task.sources or ())
                settings = settings.replace(sandbox_hide=(*settings.sandbox_hide, *sources))
                if task.quirk:
                    settings = settings.replace(idle_timeout=IDLE_TIMEOUT)
                started = time.monotonic()
                for number, prompt in enumerate(task.prompts):
                    order = Order(
                        prompt=prompt, continues=number > 0, flow=task.flow, settings=settings
                    )
                    attempt.add(await _play(worker, order, meter, started, timeout))
                    if isinstance(attempt.outcome, Error) or not worker.usable:
                        break
        finally:
            pool.give_back(worker)


async def _play(
    worker: Worker, order: Order, meter: Meter, started: float, timeout: float
) -> Attempt:
    """One turn, unless time runs out or the server ends the trial. A rate limit stops the clock."""
    playing = asyncio.ensure_future(worker.play(order))
    stopped = asyncio.Future[Attempt]()
    meter.on_stop = stopped.cancel
    meter.start_turn()
    try:
        while not (playing.done() or meter.stopped):
            now = time.monotonic()
            left = started + timeout + measure.covered(meter.throttled, (started, now)) - now
            if left <= 0:
                return replace(await worker.stop(playing), timed_out=True)
            await asyncio.wait([playing, stopped], timeout=left, return_when="FIRST_COMPLETED")
        return await worker.stop(playing) if meter.stopped else playing.result()
    except asyncio.CancelledError:
        worker.usable = False
        playing.cancel()
        raise


def _note_transcript(detail: TrialDetail, attempt: Attempt, meter: Meter, is_command: bool) -> None:
    detail.answers, detail.steps = attempt.answers, attempt.steps
    detail.answer = attempt.outcome.text if isinstance(attempt.outcome, Done) else ""
    on_the_wire = is_command or attempt.lost
    detail.tools = measure.tools_on_the_wire(meter) if on_the_wire else attempt.tools
