"""kill -9 and Ctrl-C at seeded random moments, on every backend.

KILLS=100 pytest benchmarks/test_kills.py
"""

import asyncio
import os
import random
import signal
import traceback
from collections import Counter

from babi_common.backends import BUILT_IN
from babi_common.sandbox import sandbox_problem
from babi_common.settings import load_settings
from tests.support.crashes import COMMANDS, Job
from tests.support.provider import Provider

KILLS = int(os.environ.get("KILLS", "10"))
EVENTS_IN_THE_JOB = 12 * COMMANDS + 8


async def release_each_command(job):
    for step in range(COMMANDS):
        await job.command_started(step)
        await asyncio.sleep(0.1)
        job.release(step)


async def wait_for_a_moment(job, chance):
    """Mostly in streams and tools, and now and then while the process is still starting."""
    aim = chance.choices(["stream", "tool", "start"], [45, 45, 10])[0]
    if aim == "stream":
        for _ in range(chance.randint(1, EVENTS_IN_THE_JOB)):
            await job.next_event()
    elif aim == "tool":
        # Calls come in pairs: a slow command, then a write that is over in a moment.
        for _ in range(2 * chance.randrange(COMMANDS) + chance.choice([1, 1, 1, 2])):
            await job.read_until("tool_call")
    longest = {"stream": 0.01, "tool": 0.12, "start": 1.5}[aim]
    await asyncio.sleep(longest * chance.random() ** 2)


def where_it_was(events):
    kinds = Counter(event["type"] for event in events if event.get("state") != "interrupted")
    if not kinds["turn_start"] or kinds["done"]:
        return "after the turn" if kinds["done"] else "at start-up"
    return "in a tool" if kinds["tool_result"] < 2 * min(kinds["step"], COMMANDS) else "in a stream"


async def kill_once(seed, folder, tally):
    chance = random.Random(seed)
    backend = BUILT_IN[seed % len(BUILT_IN)]
    number = chance.choice([signal.SIGKILL, signal.SIGINT])
    sandbox = "off" if chance.random() < 0.5 or sandbox_problem() else "auto"
    (folder / "workspace").mkdir(parents=True)
    async with Provider() as provider:
        places = {"home": folder / "home", "workspace": folder / "workspace", "user_skills": False}
        model = {"base_url": provider.url, "model": "scripted", "backend": backend}
        job = Job(provider, load_settings({}, sandbox=sandbox, **places, **model))
        await job.start()
        releasing = asyncio.create_task(release_each_command(job))
        await wait_for_a_moment(job, chance)
        releasing.cancel()
        status = await job.stop(number)
        place = where_it_was(job.events)
        tally.update([number.name, backend, f"sandbox {sandbox}", place])
        if number == signal.SIGINT and place.startswith("in "):
            assert (status, job.events[-1].get("code")) == (130, "interrupted")
            assert await job.process.stderr.read() == b""
        await job.check_recovery(chance.choice([name for name in BUILT_IN if name != backend]))


def test_kills(benchmark, tmp_path):
    tally, failures = Counter(), {}

    async def kill_all():
        for seed in range(KILLS):
            try:
                await kill_once(seed, tmp_path / str(seed), tally)
            except Exception:
                failures[seed] = traceback.format_exc()

    benchmark.pedantic(lambda: asyncio.run(kill_all()), rounds=1)
    benchmark.extra_info.update(kills=KILLS, survived=KILLS - len(failures), **tally)
    print(benchmark.extra_info)
    assert not failures, "\n".join(f"Seed {seed}: {why}" for seed, why in failures.items())
