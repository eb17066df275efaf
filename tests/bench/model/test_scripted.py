import asyncio
import json

import aiohttp
import pytest
from hypothesis import given
from hypothesis import strategies as st

from babi_bench.model.scripted import play, scripted_model
from babi_bench.model.server import Call
from babi_bench.script import ScriptedCall, ScriptedReply
from babi_common.provider.framing import ChunkReader


def answer(script, *messages, **options):
    history = [{"role": role, "content": text} for role, text in messages]
    played = play(script, {"messages": history}, **options)
    document = json.loads(played.pieces[0])
    return document["choices"][0]["message"]["content"] if played.status == 200 else document


def test_the_history_says_which_reply_is_next():
    script = [ScriptedReply("one"), ScriptedReply("two")]
    second = [("user", "a"), ("assistant", "one"), ("user", "b")]
    assert answer(script, ("user", "a")) == "one"
    assert answer(script, *second) == "two"
    assert answer(script, *second, loop=True) == "one"
    assert "script has ended" in answer(script, *second, ("assistant", "two"))["error"]["message"]


def test_each_lane_keeps_its_own_place():
    script = [
        ScriptedReply("plain"),
        ScriptedReply("fly 1", when="flights"),
        ScriptedReply("sleep", when="hotels"),
        ScriptedReply("fly 2", when="flights"),
    ]
    assert answer(script, ("user", "anything")) == "plain"
    assert answer(script, ("system", "You book hotels."), ("user", "go")) == "sleep"
    history = [("user", "flights"), ("assistant", ""), ("user", "hotels"), ("assistant", "")]
    assert answer(script, *history, ("user", [{"type": "text", "text": "flights"}])) == "fly 2"


@given(st.text(), st.text(), st.dictionaries(st.text(), st.text()))
def test_a_stream_adds_up_to_its_reply_and_its_usage(text, reasoning, arguments):
    reply = ScriptedReply(text, reasoning, (ScriptedCall("tool", arguments),))
    body = {"messages": [], "stream": True, "stream_options": {"include_usage": True}}
    played = play([reply], body)
    chunks = ChunkReader().feed(b"".join(played.pieces))
    deltas = [choice["delta"] for chunk in chunks for choice in chunk.get("choices", ())]
    pieces = [call["function"]["arguments"] for d in deltas for call in d.get("tool_calls", ())]
    assert "".join(delta.get("content", "") for delta in deltas) == text
    assert "".join(delta.get("reasoning_content", "") for delta in deltas) == reasoning
    assert json.loads("".join(pieces)) == arguments
    assert Call(b"", body, "", 0, response=played.pieces).read_usage() == (True, played.usage)


async def test_it_serves_many_sessions_at_once(native_agent):
    script = [ScriptedReply(tool_calls=(ScriptedCall("glob_files", {"pattern": "*"}),))]
    async with scripted_model([*script, ScriptedReply("你好 there")], token_seconds=0.001) as url:
        turns = await asyncio.gather(
            *(native_agent.turn(settings={"base_url": url}) for _ in "abc")
        )
    assert {(turn.shown, turn.outcome.steps) for turn in turns} == {("你好 there", 2)}


@pytest.mark.parametrize("body", [b"", b"[]", b'{"messages": [1]}', b"\xff"])
async def test_what_is_not_a_request_is_refused(body):
    async with scripted_model([]) as url, aiohttp.ClientSession() as http:
        response = await http.post(f"{url}/chat/completions", data=body)
        assert response.status == 400
        assert "not a chat completions request" in (await response.json())["error"]["message"]
