"""One machine's part in a run: its model server, and a pool of workers for each contestant."""

import asyncio
import os
import platform
import tempfile
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, nullcontext
from itertools import count
from pathlib import Path
from typing import Self

from babi_bench.contestants.environments import packages_for
from babi_bench.contestants.messages import Order, Ready, Setup
from babi_bench.contestants.pool import Pool
from babi_bench.execution.contention import Crowd, take_core
from babi_bench.execution.plan import Pairing, Plan
from babi_bench.execution.trial import Finished, Stage
from babi_bench.model.redaction import Secrets
from babi_bench.model.relay import Relay
from babi_bench.model.server import Meter, ModelServer
from babi_bench.model.sources import from_script
from babi_bench.scratch import remove_folder
from babi_bench.script import ScriptedCall, ScriptedReply
from babi_bench.suites.workspace import lay_down
from babi_common.settings import Keys

WARM_UP = (
    ScriptedReply("Reading.", tool_calls=(ScriptedCall("read_file", {"file_path": "a.txt"}),)),
    ScriptedReply("Warm."),
)


class Host:
    def __init__(self, plan: Plan, name: str = "", keys: Keys | None = None) -> None:
        """`keys` are those to blank, if this machine has more than the plan holds."""
        texts = [plan.settings.base_url or "", *(each.backend for each in plan.contestants)]
        self._secrets = Secrets(keys or plan.settings.keys, texts)
        self.ready: dict[str, Ready] = {}
        self._plan = plan
        self._name = name or platform.node()
        self._pools: dict[str, Pool] = {}
        self._pairings = count()
        self._alone = asyncio.Lock()
        self._cores = asyncio.Semaphore(plan.jobs if plan.model_kind == "live" else _usable_cores())
        self._resources = AsyncExitStack()

    async def __aenter__(self) -> Self:
        plan, server = self._plan, ModelServer()
        async with self._resources as resources:
            scratch = Path(tempfile.mkdtemp(prefix="babi-bench-")).resolve()
            resources.callback(remove_folder, scratch)
            await resources.enter_async_context(server.running())
            relay = None
            if plan.model_kind == "live":
                relay = await resources.enter_async_context(Relay(plan.settings, plan.endpoint))
            # A model that answers at once keeps the one server busy too, so any overlap crowds.
            crowd = Crowd(max(_usable_cores() - 1, 1) if relay else 1)
            self._stage = Stage(plan, self._name, scratch, server, relay, crowd, self._secrets)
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
                async with take_core(self._cores):
                    finished = await self._stage.run_trial(pairing, self._pools[name])
                yield finished

    async def _start_pools(self) -> None:
        stage = self._stage
        lay_down({"warm-up/workspace/a.txt": "a\n"}, stage.scratch)
        folder = stage.scratch / "warm-up"
        meter = Meter(from_script(WARM_UP), str(folder), ("warm-up",), calls=deque(maxlen=0))
        url = await self._resources.enter_async_context(stage.server.route(meter))
        self._resources.push_async_callback(self._close_pools)
        for contestant in self._plan.contestants:
            settings = stage.worker_settings(contestant, folder, url)
            order = Order(
                prompt="Warm up.",
                settings=settings.replace(max_steps=len(WARM_UP), max_retries=0),
            )
            packages = await packages_for(contestant.requirements, self._plan.settings.home)
            self._pools[contestant.name] = Pool(Setup(contestant, order, stage.scratch), packages)
        starts = (pool.start() for pool in self._pools.values())
        results = await asyncio.gather(*starts, return_exceptions=True)
        for name, result in zip(self._pools, results, strict=True):
            if isinstance(result, BaseException):
                raise result
            self.ready[name] = result

    async def _close_pools(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self._pools.values()))


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
