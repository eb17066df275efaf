"""One machine's part in a run: its model server, and a pool of workers for each contestant."""

import asyncio
import os
import platform
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, nullcontext
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Self

from babi_bench.contestants.kinds import abilities
from babi_bench.contestants.messages import OwnSetup, Ready, TrialSetup, TurnRequest
from babi_bench.contestants.pool import Pool
from babi_bench.execution.contention import Contention, take_core
from babi_bench.execution.graders import GraderModels
from babi_bench.execution.plan import Pairing, Plan, endpoints, settings_for
from babi_bench.execution.trial import Finished, TrialRunner, worker_settings
from babi_bench.model.relay import Relay, Throttles
from babi_bench.model.scripted import scripted_model
from babi_bench.model.server import ModelServer, SharedAddress
from babi_bench.runs.records import Contestant
from babi_bench.runs.redaction import Secrets
from babi_bench.scratch import remove_folder
from babi_bench.script import ScriptedCall, ScriptedReply
from babi_bench.suites.workspace import lay_down
from babi_common.errors import InputError
from babi_common.provider.client import ModelClient
from babi_common.provider.protocols import CODECS
from babi_common.settings import Keys, Settings

if TYPE_CHECKING:
    from babi_bench.execution.injecting import FaultRunner

WARM_UP = (
    ScriptedReply("Reading.", tool_calls=(ScriptedCall("read_file", {"file_path": "a.txt"}),)),
    ScriptedReply("Warm."),
)


class Host:
    def __init__(self, plan: Plan, name: str = "", keys: Keys | None = None) -> None:
        """`keys` are those to blank, if this machine has more than the plan holds."""
        self.ready: dict[str, Ready] = {}
        self._plan = plan
        self._name = name or platform.node()
        self._secrets = Secrets(keys or plan.settings.keys, plan.contestants)
        self._runners: dict[str, TrialRunner] = {}
        self._faults: dict[str, FaultRunner] = {}
        self._pairings, self._trials = count(), count()
        self._alone = asyncio.Lock()
        has_too_few = plan.model_kind != "live" and _usable_cores() < plan.jobs
        self._cores = asyncio.Semaphore(_usable_cores()) if has_too_few else None
        self._resources = AsyncExitStack()

    async def __aenter__(self) -> Self:
        plan, server, throttles = self._plan, ModelServer(), Throttles()
        is_live = plan.model_kind == "live"
        # A model that answers at once keeps the one server busy, so any overlap is contention.
        contention = Contention(max(_usable_cores() - 1, 1) if is_live else 1)
        async with self._resources as resources:
            self._scratch = Path(tempfile.mkdtemp(prefix="babi-bench-")).resolve()
            resources.callback(remove_folder, self._scratch)
            lay_down({"warm-up/workspace/a.txt": "a\n"}, self._scratch)
            await resources.enter_async_context(server.running())
            client = await resources.enter_async_context(ModelClient())
            graders = GraderModels(client, plan.settings, plan.graders)
            warm_up_url = await resources.enter_async_context(scripted_model(WARM_UP))
            resources.push_async_callback(self._close_pools)
            for contestant in plan.contestants:
                settings = settings_for(plan.settings, contestant)
                # A backend speaks each provider's own protocol to the relay.
                spoken = (
                    [e.protocol for e in endpoints(plan.settings, contestant)] if is_live else []
                )
                settings = settings.replace(protocol=spoken[0] if spoken else None)
                shared = own = None
                if abilities(contestant).is_users_code:
                    shared = server.share(Path(tempfile.mkdtemp(dir=self._scratch)))
                    own = self._own_setup(contestant, shared, warm_up_url)
                warm_up = self._warm_up(settings, warm_up_url)
                pool = Pool(contestant, self._scratch, warm_up, own)
                await pool.install(settings.home)
                self._runners[contestant.name] = TrialRunner(
                    plan=plan,
                    contestant=contestant,
                    settings=settings,
                    pool=pool,
                    relay=Relay(client, settings, throttles) if is_live else None,
                    fallback_protocol=spoken[1] if spoken[1:] else None,
                    host=self._name,
                    server=server,
                    shared=shared,
                    contention=contention,
                    secrets=self._secrets,
                    graders=graders,
                )
            await self._start_pools()
            self._resources = resources.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._resources.aclose()

    async def run(self, pairing: Pairing) -> AsyncIterator[Finished]:
        if pairing.task.probe:
            from babi_bench.execution.probing import run_probe

            for name in pairing.contestants:
                folder = self._scratch / f"{next(self._trials):08}"
                yield await run_probe(self._runners[name], pairing, folder)
            return
        if pairing.replays:
            from babi_bench.execution.injecting import FaultRunner

            for name in pairing.contestants:
                runner = self._faults.setdefault(name, FaultRunner(self._runners[name]))
                yield await runner.run(pairing, self._scratch / f"{next(self._trials):08}")
            return
        runs_alone = next(self._pairings) < self._plan.run_alone
        if not runs_alone:
            async with self._alone:
                pass  # The lock is fair, so those that run alone have now ended.
        async with self._alone if runs_alone else nullcontext():
            for name in pairing.contestants:
                # All of one length, since a tool that prints the path spends tokens on it.
                folder = self._scratch / f"{next(self._trials):08}"
                async with take_core(None if runs_alone else self._cores) as core:
                    finished = await self._runners[name].run(pairing, folder, core)
                yield finished

    def _warm_up(self, settings: Settings, url: str) -> TurnRequest:
        settings = worker_settings(settings, self._scratch / "warm-up", url)
        settings = settings.replace(max_steps=len(WARM_UP), max_retries=0)
        return TurnRequest("Warm up.", TrialSetup(settings))

    def _own_setup(self, contestant: Contestant, shared: SharedAddress, url: str) -> OwnSetup:
        return OwnSetup(
            target=contestant.target,
            project=contestant.project,
            address=shared.url,
            ports=str(shared.ports) if self._plan.jobs > 1 else "",
            routes=[path for codec in CODECS.values() for path in codec.PATHS],
            warm_up_url=url,
        )

    async def _start_pools(self) -> None:
        starts = (runner.pool.start() for runner in self._runners.values())
        results = await asyncio.gather(*starts, return_exceptions=True)
        for name, result in zip(self._runners, results, strict=True):
            if isinstance(result, InputError):  # It may quote the agent's own exception.
                raise InputError(self._secrets.redactor().blank(result.message))
            if isinstance(result, BaseException):
                raise result
            self.ready[name] = result
            self._runners[name].contestant.tool_names = result.tool_names

    async def _close_pools(self) -> None:
        await asyncio.gather(*(runner.pool.close() for runner in self._runners.values()))


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
