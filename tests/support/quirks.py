"""Serves a quirk, and judges the events of the turn that met it."""

import json
import re
from contextlib import asynccontextmanager

from babi_bench.model.quirks import QuirkPlayer
from babi_bench.model.server import Meter, ModelServer
from babi_bench.quirk import event_text
from babi_bench.runs.records import ToolUse
from babi_bench.suites.faults import judge
from babi_common.events import ToolCall
from tests.support.provider import Failure, Stream

# These have no counterpart in the other protocols: they misuse chat's own fields or its `[DONE]`.
CHAT_ONLY = re.compile(
    r"finish-never|cut-after-done|done-missing|json-.*|sse-(cr|last).*|emoji-split|content-parts"
    r"|args-object|call-repeated|function-null|id-(changing|late|number)|index-rising|interleaved"
    r"|name-.*|call-signature|reasoning-details"
)


def can_translate(task):
    return not CHAT_ONLY.fullmatch(task.name)


def play(task, provider, workspace):
    """Lines the quirk up on the test provider, which puts it in the request's protocol."""

    def planned(response):
        if response.sse is None:
            error = (response.json or {}).get("error") or {"message": response.text}
            return Failure(response.status, error["message"], error.get("code"), response.headers)
        texts = map(event_text, response.sse)
        items = [json.loads(t[5:]) if t.startswith("data: {") else t.encode() for t in texts]
        return Stream(items, response.then)

    _write_files(task, workspace)
    provider.play(*map(planned, task.quirk.responses))


def _write_files(task, workspace):
    for name, text in task.files.items():
        (workspace / name).write_text(text)


@asynccontextmanager
async def serving(task, workspace):
    _write_files(task, workspace)
    server, meter = ModelServer(), Meter(QuirkPlayer(task.quirk), str(workspace), ("m",))
    async with server.running(), server.route(meter) as url:
        yield url


def verdict_on(task, events):
    arguments = {made.id: made.arguments for made in events.of(ToolCall)}
    tools = [ToolUse(r.name, arguments[r.id], r.state, r.output) for r in events.results]
    return judge(task.quirk, events.outcome, tools)
