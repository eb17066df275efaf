"""Every case of the fault suite, which each backend must get right."""

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from babi_bench.faults.judging import IDLE_TIMEOUT, judge
from babi_bench.faults.loading import load_quirks
from babi_bench.faults.player import QuirkPlayer
from babi_bench.runs.records import ToolUse
from babi_common.events import Done, Retry, Step, Token, ToolCall


def standing_text(events):
    """The last reply's text, as a display that obeys `retry` shows it."""
    replies, pieces = [], []
    for event in events:
        if isinstance(event, Token):
            pieces.append(event.text)
        elif isinstance(event, Step | Retry):
            replies += ["".join(pieces)] if isinstance(event, Step) else []
            pieces = []
    return replies[-1]


@pytest.mark.parametrize("task", load_quirks(), ids=lambda task: task.name)
async def test_quirk(agent, workspace, task):
    for name, text in task.files.items():
        (workspace / name).write_text(text)
    player = QuirkPlayer(task.quirk)

    async def respond(request) -> web.StreamResponse:
        return await player.respond(request, await request.json())

    async with RawTestServer(respond) as server:
        changes = {"base_url": str(server.make_url("/v1")), "idle_timeout": IDLE_TIMEOUT}
        events = await agent.turn(task.prompts[0], settings=changes)

    arguments = {made.id: made.arguments for made in events.of(ToolCall)}
    tools = [ToolUse(r.name, arguments[r.id], r.state, r.output) for r in events.results]
    assert judge(task.quirk, events.outcome, tools) == ("right", "")
    if isinstance(events.outcome, Done):
        assert standing_text(events) == events.outcome.text
    else:
        assert events.outcome.code != "internal"
