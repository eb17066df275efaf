"""Serves a quirk, and judges the events of the turn that met it."""

from contextlib import asynccontextmanager

from aiohttp.test_utils import RawTestServer

from babi_bench.model.quirks import QuirkPlayer
from babi_bench.runs.records import ToolUse
from babi_bench.suites.faults import judge
from babi_common.events import ToolCall


@asynccontextmanager
async def serving(task, workspace):
    for name, text in task.files.items():
        (workspace / name).write_text(text)
    player = QuirkPlayer(task.quirk)

    async def respond(request):
        return await player.respond(request, await request.json())

    async with RawTestServer(respond) as server:
        yield str(server.make_url("/v1"))


def verdict_on(task, events):
    arguments = {made.id: made.arguments for made in events.of(ToolCall)}
    tools = [ToolUse(r.name, arguments[r.id], r.state, r.output) for r in events.results]
    return judge(task.quirk, events.outcome, tools)
