"""kill -9 of one of two gateways at seeded random moments. The other must take the session.

KILLS=50 .ci/postgres pytest benchmarks/test_failover.py
"""

import asyncio
import os
import random
import statistics
import time
import traceback
from collections import Counter
from contextlib import AsyncExitStack, nullcontext, suppress

import aiohttp
import pytest

from babi_common.backends import BUILT_IN
from babi_common.settings import load_settings
from benchmarks.test_kills import release_each_command, wait_for_a_moment, where_it_was
from tests.support.agent import start_babi
from tests.support.crashes import COMMANDS, Job
from tests.support.gateway import client, printed_link
from tests.support.postgres import new_database
from tests.support.provider import Provider

KILLS = int(os.environ.get("KILLS", "6"))
GOAL_SECONDS = 10


async def start_gateway(stack, settings, backend, database_url):
    process = await start_babi(
        *("serve", "--port", 0, "--backend", backend, "--workspace", settings.workspace),
        *("--base-url", settings.base_url, "--sandbox", "off", "--allow", "shell_command"),
        env={
            "PATH": os.environ["PATH"],
            "HOME": str(settings.home.parent),
            "BABI_HOME": str(settings.home),
            "BABI_DATABASE_URL": database_url,
        },
        stderr=asyncio.subprocess.DEVNULL,
    )

    async def stop():
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()

    stack.push_async_callback(stop)
    link = await printed_link(process)
    return process, await stack.enter_async_context(client(*link.split("/#token=")))


class GatewayJob(Job):
    """Its events come over HTTP."""

    async def next_event(self):
        with suppress(aiohttp.ClientError):
            if event := await self.reader.next_event():
                self.events.append(event)
                return event
        return None


async def kill_once(seed, settings, provider, survivor, database_url, tally):
    """The seconds from the kill until the survivor had the session."""
    chance, backend = random.Random(seed), BUILT_IN[seed % len(BUILT_IN)]
    for path in settings.workspace.iterdir():
        path.unlink()
    job = GatewayJob(provider, settings)
    async with AsyncExitStack() as stack:
        job.process, victim = await start_gateway(stack, settings, backend, database_url)
        job.reader = turn = await victim.stream(message="Do the job.")
        watcher = await survivor.follow(turn.path) if chance.random() < 0.5 else None
        releasing = asyncio.create_task(release_each_command(job))
        await wait_for_a_moment(job, chance)
        releasing.cancel()
        job.process.kill()
        killed = time.monotonic()
        while await job.next_event():
            pass
    place = where_it_was(job.events).replace("at start-up", "before its first event")
    tally.update([backend, place, "watched from the start" if watcher else "picked up by its id"])

    watcher = watcher or await survivor.follow(turn.path, turn.last_id)
    told = asyncio.create_task(watcher.until() if watcher.response.status == 200 else nothing())
    await job.check_no_child_is_left()
    before = (await survivor.get(turn.path))["messages"]
    job.release(*range(COMMANDS))
    while (again := await survivor.stream(f"{turn.path}/retry")).response.status == 409:
        if (await again.response.json())["code"] == "nothing_to_retry":
            break
        assert time.monotonic() - killed < 3 * GOAL_SECONDS
        await asyncio.sleep(0.05)
    seconds = time.monotonic() - killed
    last = (await told or job.events)[-1]
    assert last["type"] == "done" or last["code"] == "lost", last
    if again.response.status == 200:
        assert (await again.until())[-1]["type"] == "done"
    check(job, before, (await survivor.get(turn.path))["messages"])
    return seconds


async def nothing():
    return []


def check(job, before, after):
    """Every step that the client saw finish was stored, and the job ended with no repeats."""
    results = {message.get("call_id"): message.get("content") for message in before}
    replies = sum(message["role"] == "assistant" for message in before)
    assert replies >= sum(event["type"] == "step" for event in job.events)
    for event in job.events:
        assert event["type"] != "tool_result" or results[event["id"]] == event["output"]
    assert after[: len(before)] == before
    assert len(set(job.log())) == len(job.log()), f"A command ran twice: {job.log()}"
    assert {str(step) for step in range(replies, COMMANDS)} <= set(job.log())


@pytest.mark.parametrize("database", ["postgres", "sqlite"])
def test_kills_of_one_of_two_gateways(benchmark, tmp_path, database):
    tally, failures, seconds = Counter(), {}, []
    (tmp_path / "workspace").mkdir()

    async def kill_all():
        async with Provider() as provider, AsyncExitStack() as stack:
            places = {"home": tmp_path / "home", "workspace": tmp_path / "workspace"}
            settings = load_settings({}, base_url=provider.url, **places)
            _, survivor = await start_gateway(stack, settings, "native", url)
            for seed in range(KILLS):
                try:
                    seconds.append(await kill_once(seed, settings, provider, survivor, url, tally))
                except Exception:
                    failures[seed] = traceback.format_exc()

    with new_database() if database == "postgres" else nullcontext("") as url:
        benchmark.pedantic(lambda: asyncio.run(kill_all()), rounds=1)
    assert not failures, "\n".join(f"Seed {seed}: {why}" for seed, why in failures.items())
    benchmark.extra_info.update(
        kills=KILLS,
        taken_within_the_goal=sum(each < GOAL_SECONDS for each in seconds),
        takeover_seconds_median=statistics.median(seconds),
        takeover_seconds_most=max(seconds),
        **tally,
    )
