"""Runs trials on one machine: its model server, and a pool of workers for each contestant."""

import asyncio
import os
import platform
import tempfile
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, nullcontext
from functools import partial
from itertools import count
from pathlib import Path
from typing import Self

from babi_bench.faults.judging import IDLE_TIMEOUT
from babi_bench.model.meter import Meter, ModelServer, Source
from babi_bench.model.relay import PATIENCE_SECONDS, Relay
from babi_bench.model.replay import Replay
from babi_bench.model.script import ScriptedCall, ScriptedReply
from babi_bench.model.sources import from_quirk, from_script
from babi_bench.runs import measure
from babi_bench.runs.crowd import Crowd
from babi_bench.runs.environments import packages_for
from babi_bench.runs.outcome import decide
from babi_bench.runs.plan import Pairing, Plan
from babi_bench.runs.pool import Pool, Worker
from babi_bench.runs.protocol import Attempt, Order, Ready, Setup
from babi_bench.runs.records import Contestant, Trial, TrialDetail, WireCall
from babi_bench.runs.scratch import remove_folder
from babi_bench.suites.task import Task
from babi_bench.suites.workspace import prepare_workspace
from babi_common.errors import BabiError
from babi_common.events import Done
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.settings import Keys, Settings

Finished = tuple[Trial, TrialDetail]

WARM_UP = (
    ScriptedReply("Reading.", tool_calls=(ScriptedCall("read_file", {"file_path": "a.txt"}),)),
    ScriptedReply("Warm."),
)


class Host:
    def __init__(self, plan: Plan, name: str = "") -> None:
        self._name = name or platform.node()
        self.ready: dict[str, Ready] = {}
        self._plan = plan
        self._contestants = {contestant.name: contestant for contestant in plan.contestants}
        self._live = plan.model_kind == "live"
        # A model that answers at once keeps the one server busy too, so any overlap crowds.
        self._crowd = Crowd(max(usable_cores() - 1, 1) if self._live else 1)
        self._server = ModelServer()
        self._pools: dict[str, Pool] = {}
        self._pairings, self._trials = count(), count()
        self._alone = asyncio.Lock()
        self._resources = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with self._resources as resources:
            self._scratch = Path(tempfile.mkdtemp(prefix="babi-bench-")).resolve()
            resources.callback(remove_folder, self._scratch)
            await resources.enter_async_context(self._server.running())
            if self._live:
                settings = self._plan.settings.replace(model=self._plan.contestants[0].model)
                relay = Relay(settings, resolve_endpoint(settings))
                self._relay = await resources.enter_async_context(relay)
            await self._start_pools()
            self._resources = resources.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._resources.aclose()

    async def run(self, pairing: Pairing) -> AsyncIterator[Finished]:
        runs_alone = next(self._pairings) < self._plan.run_alone
        if not runs_alone:
            async with self._alone:
                pass  # The lock is fair, so those that run alone have now ended.
        async with self._alone if runs_alone else nullcontext():
            for name in pairing.contestants:
                yield await self._trial(pairing, self._contestants[name])

    async def _start_pools(self) -> None:
        folder = self._scratch / "warm-up"
        prepare_workspace(Task(name="", prompts=(), files={"a.txt": "a\n"}), folder / "workspace")
        meter = Meter(from_script(WARM_UP), str(folder), ("warm-up",), calls=deque(maxlen=0))
        url = self._resources.enter_context(self._server.route(meter))
        self._resources.push_async_callback(self._close_pools)
        for name, contestant in self._contestants.items():
            settings = self._worker_settings(contestant, folder, url).replace(
                max_steps=len(WARM_UP)
            )
            setup = Setup(
                contestant, Order(prompts=("Warm up.",), settings=settings), self._scratch
            )
            packages = await packages_for(contestant.requirements, self._plan.settings.home)
            self._pools[name] = Pool(setup, packages)
        starts = (pool.start() for pool in self._pools.values())
        results = await asyncio.gather(*starts, return_exceptions=True)
        for name, result in zip(self._pools, results, strict=True):
            if isinstance(result, BaseException):
                raise result
            self.ready[name] = result

    async def _close_pools(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self._pools.values()))

    def _worker_settings(self, contestant: Contestant, folder: Path, url: str) -> Settings:
        """The user's model settings, and nothing else of theirs."""
        settings = self._plan.settings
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

    async def _trial(self, pairing: Pairing, contestant: Contestant) -> Finished:
        task = pairing.task
        trial = Trial(
            task=task.name,
            contestant=contestant.name,
            repeat=pairing.repeat,
            outcome="error",
            host=self._name,
        )
        detail = TrialDetail(prompts=list(task.prompts), answer="")
        folder = self._scratch / f"{next(self._trials):08}"  # Of one length, as tools print it.
        models = tuple(filter(None, [contestant.model, self._plan.settings.fallback_model]))
        meter = Meter(self._source(pairing, contestant), str(folder / "workspace"), models)
        with self._crowd.seat() as seat:
            if self._live and not task.quirk:
                meter.while_waiting = partial(self._crowd.away, seat)
            try:
                try:
                    attempt, timed_out = await self._attempt(task, contestant, folder, meter)
                finally:
                    trial.crowded = seat.crowded
                    measure.count_tokens(trial, meter)
                if attempt:
                    self._note(trial, detail, attempt, meter, timed_out)
                await decide(trial, detail, task, attempt, timed_out, meter, self._plan)
            except (BabiError, OSError) as error:
                trial.outcome, trial.reason = "error", str(error) or type(error).__name__
            finally:
                if task.workspace:
                    await asyncio.to_thread(remove_folder, folder)
                remove_folder(folder)
        if isinstance(meter.source, Replay):
            trial.strayed = meter.source.finish()
        for call in meter.calls:
            response = b"".join(call.response).decode(errors="replace")
            detail.calls.append(
                WireCall(request=call.request, status=call.status, response=response)
            )
        return trial, detail

    def _source(self, pairing: Pairing, contestant: Contestant) -> Source:
        if pairing.task.quirk:
            return from_quirk(pairing.task.quirk)
        if self._plan.model_kind == "replay":
            return Replay(pairing.recordings[contestant.name])
        return self._relay if self._live else from_script(pairing.task.script)

    async def _attempt(
        self, task: Task, contestant: Contestant, folder: Path, meter: Meter
    ) -> tuple[Attempt | None, bool]:
        if task.workspace:
            await asyncio.to_thread(prepare_workspace, task, folder / "workspace")
        else:
            prepare_workspace(task, folder / "workspace")
        pool = self._pools[contestant.name]
        worker = await pool.take()
        try:
            with self._server.route(meter) as url:
                settings = self._worker_settings(contestant, folder, url)
                if task.quirk:
                    settings = settings.replace(idle_timeout=IDLE_TIMEOUT)
                order = Order(prompts=task.prompts, flow=task.flow, settings=settings)
                return await _play(worker, order, meter, task.timeout or self._plan.timeout)
        finally:
            pool.give_back(worker)

    def _note(
        self, trial: Trial, detail: TrialDetail, attempt: Attempt, meter: Meter, timed_out: bool
    ) -> None:
        is_command = self._contestants[trial.contestant].kind == "command"
        detail.tools = measure.tools_on_the_wire(meter) if is_command else attempt.tools
        detail.answer = attempt.outcome.text if isinstance(attempt.outcome, Done) else ""
        trial.tool_calls, trial.flow_steps = len(detail.tools), attempt.flow_steps
        trial.cpu_ms = round(attempt.cpu_ms, 3)
        trial.peak_memory_mb = round(attempt.peak_memory_mb, 1)
        if self._live or not trial.crowded:
            measure.split_time(trial, meter, attempt, sees_tools=not is_command)
        if trial.crowded or timed_out:  # A tool that was stopped never told its time.
            trial.overhead_ms = None


async def _play(
    worker: Worker, order: Order, meter: Meter, timeout: float
) -> tuple[Attempt | None, bool]:
    """The worker's account, and whether time ran out. A rate limit stops the clock."""
    playing = asyncio.ensure_future(worker.play(order))
    started, left = time.monotonic(), timeout
    try:
        while left > 0:
            if (await asyncio.wait([playing], timeout=left))[0]:
                return playing.result(), False
            now = time.monotonic()
            held = measure.covered(meter.throttled, (started, now))
            left = started + timeout + held - now
        return await worker.stop(playing), True
    except asyncio.CancelledError:
        worker.usable = False
        playing.cancel()
        raise


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
