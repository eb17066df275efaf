import asyncio
import json
from dataclasses import replace

import aiohttp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from babi_bench.model.scripted import ScriptedModel, scripted_model, write_reply
from babi_bench.runs.records import Fault
from babi_bench.runs.wire import reader_for
from babi_bench.script import ScriptedCall, ScriptedReply
from babi_common.provider import chat
from babi_common.provider.protocols import CODECS
from tests.support.bench import model_call


def answer(script, *messages, **options):
    history = [{"role": role, "content": text} for role, text in messages]
    reply = ScriptedModel(script, **options).reply_to(chat.read_request({"messages": history}))
    return reply.message if isinstance(reply, Fault) else reply.text


def test_the_history_says_which_reply_is_next():
    script = [ScriptedReply("one"), ScriptedReply("two")]
    second = [("user", "a"), ("assistant", "one"), ("user", "b")]
    assert answer(script, ("user", "a")) == "one"
    assert answer(script, *second) == "two"
    assert answer(script, *second, loop=True) == "one"
    assert "script has ended" in answer(script, *second, ("assistant", "two"))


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


@pytest.mark.parametrize(
    ("protocol", "incremental"), [*((name, True) for name in CODECS), ("dashscope", False)]
)
@settings(max_examples=30)
@given(st.text(), st.text(), st.dictionaries(st.text(), st.text()))
def test_a_stream_adds_up_to_its_reply_and_its_usage(
    protocol, incremental, text, reasoning, arguments
):
    body = {"stream_options": {"include_usage": True}}
    body["parameters"] = {"incremental_output": incremental}
    call = replace(model_call(), protocol=protocol, body=body)
    script = [ScriptedReply(text, reasoning, (ScriptedCall("tool", arguments),))]
    reply = ScriptedModel(script).reply_to(call.request)
    read = reader_for(protocol, body)().read_all(b"".join(write_reply(call, reply)[1]))
    assert (read.text, read.reasoning) == (text, reasoning)
    assert [json.loads(made.arguments) for made in read.calls] == [arguments]
    assert read.usage == reply.usage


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
        assert "not a valid request" in (await response.json())["error"]["message"]


async def test_an_unknown_route_is_told_which_are_served():
    async with scripted_model([]) as url, aiohttp.ClientSession() as http:
        response = await http.post(f"{url}/embeddings", json={})
        message = (await response.json())["error"]["message"]
    assert response.status == 404
    assert "no POST /v1/embeddings. It takes POST to /chat/completions, /responses" in message


async def test_a_client_that_asks_before_it_sends_its_body_is_told_to_continue():
    body = {"messages": [{"role": "user", "content": "Hi."}]}
    async with scripted_model([ScriptedReply("Hello.")]) as url, aiohttp.ClientSession() as http:
        async with asyncio.timeout(30):
            response = await http.post(f"{url}/chat/completions", json=body, expect100=True)
        assert "Hello." in await response.text()
