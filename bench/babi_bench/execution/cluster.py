"""Runs pairings on the nodes of a Ray cluster, each node with a `Host` of its own."""

import asyncio
import logging
import os
import platform
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from babi_bench.contestants.messages import Ready
from babi_bench.execution.host import Host
from babi_bench.execution.plan import Pairing, Plan, endpoints, require_sandbox
from babi_bench.execution.schedule import HostLostError, Hosts
from babi_bench.execution.trial import Finished
from babi_common.errors import BabiError, InputError
from babi_common.settings import KEY_VARIABLES, Keys, load_settings

STOP_SECONDS = 10


class Node:
    """The actor on each node."""

    async def start(
        self, plan: Plan, key_variables: set[str], node_id: str
    ) -> dict[str, Ready] | str:
        """Its contestants, or why it cannot take part. It uses its own keys: none is sent."""
        name = f"{platform.node()} ({node_id[:8]})"
        try:
            own = load_settings(providers=plan.settings.providers)
            keys = _only(own.keys, key_variables)
            require_sandbox(plan.settings)
            settings = plan.settings.replace(home=own.home, keys=keys)
            self._host = await Host(replace(plan, settings=settings), name, own.keys).__aenter__()
        except BabiError as error:
            return f"On the node {name}: {error.message}"
        return self._host.ready

    async def run(self, pairing: Pairing) -> list[Finished]:
        return [finished async for finished in self._host.run(pairing)]

    async def stop(self) -> None:
        await self._host.__aexit__()


@asynccontextmanager
async def ray_cluster(plan: Plan) -> AsyncIterator[Hosts]:
    """Joins the cluster at `RAY_ADDRESS`, or this machine's. It never starts one."""
    ray = _connect()
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    key_variables = _key_variables(plan)
    keyless = replace(plan, settings=plan.settings.without_extensions().replace(keys=Keys()))
    actors, starts = [], []
    try:
        for node in ray.nodes():
            if node["Alive"] and node["Resources"].get("CPU"):
                place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                actor = ray.remote(Node).options(num_cpus=0, scheduling_strategy=place).remote()
                actors.append(actor)
                starts.append(actor.start.remote(keyless, key_variables, node["NodeID"]))
        try:
            found = await asyncio.gather(*starts)
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise BabiError(f"A node cannot start. Has each this Babi installed? {cause}") from None
        _refuse_unlike(found)
        yield Hosts([partial(_run_on, actor) for actor in actors] * plan.jobs, found[0])
    finally:
        stops = asyncio.gather(*(actor.stop.remote() for actor in actors), return_exceptions=True)
        await asyncio.wait([stops], timeout=STOP_SECONDS)
        ray.shutdown()


def _key_variables(plan: Plan) -> set[str]:
    """Those of the keys that the contestants' providers take."""
    live = plan.contestants if plan.model_kind == "live" else []
    used = (endpoint for each in live for endpoint in endpoints(plan.settings, each))
    return {endpoint.key_variable for endpoint in used if endpoint.key}


def _only(keys: Keys, variables: set[str]) -> Keys:
    if missing := sorted(variable for variable in variables if not keys.of(variable)):
        raise InputError(f"Set {' and '.join(missing)} before `ray start` there.")
    built_in = {name: keys.of(found) for name, found in KEY_VARIABLES.items() if found in variables}
    return Keys(**built_in, others=tuple(pair for pair in keys.others if pair[0] in variables))


def _connect() -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Under `uv run`, Ray would upload the current folder and build it on every node.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    try:
        import ray
    except ImportError:
        raise InputError("--executor ray needs: pip install 'babi-harness[ray]'") from None
    try:
        ray.init(address="auto", log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot join a Ray cluster. Start one with `ray start`, or set RAY_ADDRESS. {error}"
        ) from None
    return ray


def _refuse_unlike(found: list[dict[str, Ready] | str]) -> None:
    if not found:
        raise InputError("The Ray cluster has no node with a CPU.")
    first: dict[tuple[str, str], str] = {}
    for node in found:
        if isinstance(node, str):
            raise InputError(node)
        for name, ready in node.items():
            for package, version in ready.versions.items():
                if (other := first.setdefault((name, package), version)) != version:
                    raise InputError(f"The nodes differ: {package} is {other} and {version}.")


async def _run_on(actor: Any, pairing: Pairing) -> AsyncIterator[Finished]:
    """All of a pairing's trials or none, so that a pair is never split between hosts."""
    from ray.exceptions import RayError

    try:
        results = await actor.run.remote(pairing)
    except RayError as error:
        raise HostLostError(str(error)) from None
    for finished in results:
        yield finished
