"""One trial, from its fresh workspace to its record."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path

from babi_bench.faults.judging import IDLE_TIMEOUT
from babi_bench.model.meter import Meter, ModelServer, Source
from babi_bench.model.relay import PATIENCE_SECONDS, Relay
from babi_bench.model.replay import Replay
from babi_bench.model.sources import from_quirk, from_script
from babi_bench.runs import measure
from babi_bench.runs.crowd import Crowd
from babi_bench.runs.outcome import decide, shorten_reason
from babi_bench.runs.plan import Pairing, Plan
from babi_bench.runs.pool import Pool, Worker
from babi_bench.runs.protocol import Attempt, Order
from babi_bench.runs.records import Contestant, Trial, TrialDetail
from babi_bench.runs.scratch import remove_folder
from babi_bench.suites.task import Task
from babi_bench.suites.workspace import prepare_workspace
from babi_common.errors import BabiError
from babi_common.events import Done
from babi_common.settings import Keys, Settings
from babi_common.text import well_formed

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
        meter = Meter(self._source(pairing, contestant), str(folder / "workspace"), models)
        is_command, attempt = contestant.kind == "command", None
        with self.crowd.seat() as seat:
            if self.relay:
                meter.while_waiting = partial(self.crowd.away, seat)
            try:
                try:
                    attempt = await self._attempt(task, pool, folder, meter)
                finally:
                    trial.crowded = seat.crowded
                    measure.count_tokens(trial, meter)
                    if attempt is None or is_command:
                        detail.tools = measure.tools_on_the_wire(meter)
                    else:
                        detail.tools = attempt.tools
                    trial.tool_calls = len(detail.tools)
                if attempt:
                    detail.answers, detail.steps = attempt.answers, attempt.steps
                    detail.answer = (
                        attempt.outcome.text if isinstance(attempt.outcome, Done) else ""
                    )
                    measure.note_figures(trial, meter, attempt, is_command, bool(self.relay))
                await decide(trial, detail, task, attempt, meter, self.plan)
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
        shorten_reason(trial, detail)
        return trial, detail

    def worker_settings(self, contestant: Contestant, folder: Path, url: str) -> Settings:
        """The user's model settings, and nothing else of theirs."""
        settings = self.plan.settings
        return settings.replace(
            home=folder / "home",
            workspace=folder / "workspace",
            base_url=url,
            model=contestant.model,
            keys=Keys(),
            user_skills=False,
            mcp_servers={},
            tools=(),
            hooks=(),
            # The relay watches for a silent provider, and may hold a request for a rate limit.
            idle_timeout=min(settings.idle_timeout + 2 * PATIENCE_SECONDS, 86_400),
        )

    def _source(self, pairing: Pairing, contestant: Contestant) -> Source:
        if pairing.task.quirk:
            return from_quirk(pairing.task.quirk)
        if self.plan.model_kind == "replay":
            return Replay(pairing.recordings[contestant.name])
        return self.relay or from_script(pairing.task.script)

    async def _attempt(self, task: Task, pool: Pool, folder: Path, meter: Meter) -> Attempt | None:
        if task.workspace:
            await asyncio.to_thread(prepare_workspace, task, folder / "workspace")
        else:
            prepare_workspace(task, folder / "workspace")
        worker = await pool.take()
        try:
            with self.server.route(meter) as url:
                settings = self.worker_settings(pool.contestant, folder, url)
                if task.quirk:
                    settings = settings.replace(idle_timeout=IDLE_TIMEOUT)
                order = Order(prompts=task.prompts, flow=task.flow, settings=settings)
                return await _play(worker, order, meter, task.timeout or self.plan.timeout)
        finally:
            pool.give_back(worker)


async def _play(worker: Worker, order: Order, meter: Meter, timeout: float) -> Attempt | None:
    """The worker's account, or None if it hung. A rate limit stops the clock."""
    playing = asyncio.ensure_future(worker.play(order))
    started, left = time.monotonic(), timeout
    try:
        while left > 0:
            if (await asyncio.wait([playing], timeout=left))[0]:
                return playing.result()
            now = time.monotonic()
            left = started + timeout + measure.covered(meter.throttled, (started, now)) - now
        return await worker.stop(playing)
    except asyncio.CancelledError:
        worker.usable = False
        playing.cancel()
        raise
