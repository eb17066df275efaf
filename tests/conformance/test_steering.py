"""Messages that the user sends during a turn."""

import asyncio

import pytest

from babi_common import tool
from babi_common.events import Token, ToolResult, UserMessage
from tests.support.agent import Events
from tests.support.provider import Failure, Stream, call, chunk, reply
from tests.support.terminal import said


async def steered_in_reply(agent, provider, ending, *later, **settings):
    """A turn that gets "Steer." while its first reply streams."""
    resume, events = asyncio.Event(), Events()
    provider.play(Stream([chunk({"content": "First."}), resume, *ending]), *later)
    changed = agent.runner.settings.replace(**settings)
    async for event in agent.runner.stream("Go.", session_id="s", settings=changed):
        events.append(event)
        if isinstance(event, Token) and not resume.is_set():
            assert await agent.runner.steer("s", "Steer.")
            resume.set()
    return events


async def test_it_follows_the_results_of_the_step(agent, provider):
    calls = [call("glob_files", pattern="*") for _ in range(2)]
    events = await steered_in_reply(agent, provider, reply("", *calls).items, "Done.")
    roles = [message["role"] for message in provider.requests[1]["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "tool", "user"]
    assert events.of(ToolResult | UserMessage)[-1] == UserMessage("Steer.")
    assert not await agent.runner.steer("s", "Too late.")


async def test_the_turn_does_not_end_before_it_is_answered(agent, provider):
    done = (await steered_in_reply(agent, provider, reply().items, "Second.")).outcome
    assert (done.text, done.steps, said(provider.requests[1])) == ("Second.", 2, ["Go.", "Steer."])


@pytest.mark.parametrize(
    ("ending", "code"), [(reply().items, "step_limit"), ([chunk({}, "length")], "length")]
)
async def test_a_turn_that_ends_first_stores_it(native_agent, provider, ending, code):
    events = await steered_in_reply(native_agent, provider, ending, "Next.", max_steps=1)
    assert (events.outcome.code, events.of(UserMessage)) == (code, [UserMessage("Steer.")])
    await native_agent.turn(session_id="s", retry=True)
    assert said(provider.requests[-1]) == ["Go.", "Steer."]


async def test_it_stays_with_the_prompt_when_the_window_passes_both(native_agent, provider):
    @tool()
    def pad() -> str:
        return "x" * 9000

    native_agent.runner.tools = [pad]
    later = [*(call("pad") for _ in range(5)), Failure(401), "Done."]
    limits = {"history": "window", "context_tokens": 10_000}
    await steered_in_reply(native_agent, provider, reply().items, *later, **limits)
    await native_agent.turn(session_id="s", retry=True, settings=limits)
    for request in provider.requests[-2:]:
        note, *own = said(request)
        assert ("left out" in note, own) == (True, ["Go.", "Steer."])
