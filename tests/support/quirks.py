"""Serves a quirk, and judges the events of the turn that met it."""

from contextlib import asynccontextmanager

from babi_bench.model.quirks import QuirkPlayer
from babi_bench.model.server import Meter, ModelServer
from babi_bench.runs.records import ToolUse
from babi_bench.suites.faults import judge
from babi_common.events import ToolCall


@asynccontextmanager
async def serving(task, workspace):
    for name, text in task.files.items():
        (workspace / name).write_text(text)
    server, meter = ModelServer(), Meter(QuirkPlayer(task.quirk), str(workspace), ("m",))
    async with server.running(), server.route(meter) as url:
        yield url


def verdict_on(task, events):
    arguments = {made.id: made.arguments for made in events.of(ToolCall)}
    tools = [ToolUse(r.name, arguments[r.id], r.state, r.output) for r in events.results]
    return judge(task.quirk, events.outcome, tools)
