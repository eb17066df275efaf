"""The text that was on screen when a turn ended is kept, and nothing else of that reply."""

import json

import pytest
from msgspec.structs import replace

from babi_common import Stop
from babi_common.events import Token, TurnStart, UserMessage
from babi_common.session.history import UNFINISHED
from babi_common.settings import Role
from tests.support.events import MESSAGES_EVENTS, RESPONSES_EVENTS, sse
from tests.support.provider import Failure, Stream, call, chunk
from tests.support.terminal import said


def saying(text, *more, then="stall"):
    return Stream([chunk({"content": text}), *more], then=then)


async def stop_at(agent, word):
    async for event in agent.runner.stream("Go.", session_id="s"):
        if isinstance(event, Token) and word in event.text:
            agent.runner.interrupt("s")
    assert event.code == "interrupted"


async def replies(agent):
    messages = (await agent.runner.store.load("s")).messages
    return [(m.content, m.state) for m in messages if m.role == "assistant"]


async def test_the_model_sees_what_the_user_saw_and_no_withdrawn_text(agent, provider):
    half = {"index": 0, "id": "c", "function": {"name": "write_file", "arguments": '{"file_p'}}
    last = saying("1. Patch\n2. 重写 ", chunk({"tool_calls": [half]}))
    last.items.insert(0, chunk({"reasoning_content": "Hmm."}))
    provider.play(call("glob_files", pattern="*"), saying("Void", then="cut"), last, "Done.")
    await stop_at(agent, "重写")
    assert await replies(agent) == [("", None), ("1. Patch\n2. 重写", "interrupted")]
    assert (await agent.turn("Do option 2.", session_id="s")).outcome.text == "Done."
    assert provider.requests[-1]["messages"][-2:] == [
        {"role": "assistant", "content": f"1. Patch\n2. 重写{UNFINISHED}"},
        {"role": "user", "content": "Do option 2."},
    ]


@pytest.mark.protocols("anthropic", "responses")
async def test_signed_reasoning_is_not_sent_back(native_agent, provider, protocol):
    events = MESSAGES_EVENTS[:-2] if protocol == "anthropic" else RESPONSES_EVENTS[:-1]
    provider.play(Stream([sse(*events)], then="stall", is_literal=True), "Done.")
    await stop_at(native_agent, "look")
    await native_agent.turn(session_id="s")
    sent = json.dumps(provider.bodies[-1])
    assert "Let me look." in sent
    assert [word for word in ("c2ln", "gAAAA", "Two cities", "Oslo") if word in sent] == []


async def test_a_failure_keeps_the_last_try_and_a_retry_writes_it_anew(agent, provider):
    provider.play(saying("First", then="cut"), saying("Second", then="cut"), "Whole.", "Next.")
    await agent.turn(session_id="s", settings={"max_retries": 1})
    assert await replies(agent) == [("Second", "interrupted")]
    assert (await agent.turn(session_id="s", retry=True)).outcome.text == "Whole."
    assert provider.requests[2] == provider.requests[0]
    await agent.turn(session_id="s")
    assert said(provider.requests[-1], "assistant") == ["Whole."]


async def test_what_a_retry_adds_after_an_answer_is_not_the_users(native_agent, provider):
    provider.play("Not JSON.", "{}")
    role = Role(output_schema={"type": "object"})
    await native_agent.turn(session_id="s", role=role, settings={"max_steps": 1})
    events = await native_agent.turn(session_id="s", role=role, retry=True)
    assert (events.outcome.output, events.of(TurnStart)[0].prompt) == ({}, "")
    assert events.of(UserMessage) == [UserMessage("Continue.", from_babi=True)]
    session = await native_agent.runner.store.load("s")
    assert (session.turns[-1].is_retry, session.request_position) == (True, 0)


@pytest.mark.parametrize(
    ("played", "kept"),
    [
        ([saying("Cut by the limit", chunk({}, "length"), then="close")], "Cut by the limit"),
        ([saying("Withdrawn", then="cut"), Failure(401)], None),
        ([saying('Now:\n<tool_call>{"name": "write_f', then="cut")], "Now:"),
        ([saying("Write `<tool_call>` and", then="cut")], "Write `<tool_call>` and"),
        ([saying("<think>Perhaps", then="cut")], None),
        ([saying("Perhaps.</think>So", then="cut")], "So"),
    ],
)
async def test_what_is_kept(native_agent, provider, played, kept):
    provider.play(*played)
    await native_agent.turn(session_id="s", settings={"max_retries": 1})
    assert await replies(native_agent) == ([(kept, "interrupted")] if kept else [])


async def test_hooks_change_it_or_refuse_it(native_agent, provider):
    class Guard:
        def after_model(self, context, reply):
            if "refused" in reply.content:
                raise Stop("No.")
            return replace(reply, content=reply.content.upper())

    native_agent.runner.hooks = [Guard()]
    provider.play(saying("half"), saying("half, refused"), "complete, refused")
    await stop_at(native_agent, "half")
    await stop_at(native_agent, "half")
    await native_agent.turn(session_id="s")
    assert await replies(native_agent) == [("HALF", "interrupted")]
