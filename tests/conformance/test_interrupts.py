"""What an interrupt leaves of a call. It cannot stop a synchronous tool's thread."""

import asyncio
import threading

import pytest

from babi_common import tool
from babi_common.events import NOT_RUN, STOPPED, ApprovalRequest, CommandOutput, Notice
from babi_common.settings import Rule
from babi_common.tools import threads
from tests.support.provider import call
from tests.support.workspace import lay_out, until


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


async def interrupted(agent, provider, release, *replies, **traits):
    """Starts a turn, and interrupts it inside `slow`."""
    started = threading.Event()

    @tool(**traits)
    def slow() -> str:
        started.set()
        release.wait()
        (agent.runner.settings.workspace / "a").write_text("old")
        return "Written."

    agent.runner.tools = [slow]
    provider.play(*replies, call("slow"))
    running = await agent.runner.start("Go.")
    await until(started.is_set)
    running.interrupt()
    return running


@pytest.mark.parametrize("in_a_worker", [False, True])
async def test_the_turn_waits_for_a_tool_that_can_write_and_says_so(
    agent, provider, workspace, release, monkeypatch, in_a_worker
):
    monkeypatch.setattr(threads, "NOTICE_SECONDS", 0.05)
    lay_out(workspace, {".agents/agents/helper.md": "Help."})
    task = [call("delegate", tasks=[{"agent": "helper", "task": "Go."}])] if in_a_worker else []
    events = []
    with agent.runner.bus.listen(lambda _, event: events.append(event)):
        running = await interrupted(agent, provider, release, *task)
        await until(lambda: any(isinstance(event, Notice) for event in events))
        assert not running.task.done()
        release.set()
        assert (await running.outcome()).code == "interrupted"
        assert (workspace / "a").read_text() == "old"


async def test_a_tool_that_only_reads_is_left_behind(native_agent, provider, release):
    running = await interrupted(native_agent, provider, release, read_only=True)
    assert (await asyncio.wait_for(running.outcome(), 30)).code == "interrupted"


async def test_a_tool_that_raises_stop_iteration_has_failed(native_agent, provider):
    @tool()
    def first() -> str:
        return next(iter([]))

    native_agent.runner.tools = [first]
    provider.play(call("first"), "Done.")
    assert "StopIteration" in (await native_agent.turn()).results[0].output


async def interrupt_at(agent, kind, **options):
    """The first event of this kind, and the turn's stored results."""
    async for event in agent.runner.stream("Go.", session_id="s", **options):
        if isinstance(event, kind):
            first = event
            agent.runner.interrupt("s")
    messages = (await agent.runner.store.load("s")).messages
    return first, [(m.state, m.content) for m in messages if m.role == "tool"]


async def test_a_commands_output_shows_live_and_is_kept(agent, provider):
    class Shout:
        def after_tool(self, context, call, text):
            return text.replace("half", "HALF")

    agent.runner.hooks = [Shout()]
    command = r"echo API_KEY=a1b2c3d4e5f6g7 | tee .env; printf 'none\rhalf'; sleep 300"
    calls = [call("shell_command", command=command), call("read_file", file_path="a")]
    provider.play(calls)
    settings = agent.runner.settings.replace(sandbox="off")
    live, (stopped, waiting) = await interrupt_at(agent, CommandOutput, settings=settings)
    assert (live.id, live.text) == (calls[0]["id"], "API_KEY=[key]\n")
    assert stopped[1].startswith(f"{STOPPED}\nAPI_KEY=[key]\nHALF\n")
    assert (stopped[0], waiting) == ("interrupted", ("interrupted", NOT_RUN))


async def test_a_call_that_waited_for_approval_did_not_run(agent, provider):
    provider.play(call("shell_command", command=":"))
    settings = agent.runner.settings.replace(permissions=(Rule("ask", "*"),))
    options = {"settings": settings, "approver": lambda _: asyncio.Event().wait()}
    assert (await interrupt_at(agent, ApprovalRequest, **options))[1] == [("interrupted", NOT_RUN)]
