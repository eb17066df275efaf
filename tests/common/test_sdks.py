"""The official SDKs as clients of the codecs' server side: streamed and not, with tool calls."""

import json

import anthropic
import dashscope.client
import dashscope.errors
import openai
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from babi_common.events import Usage
from babi_common.messages import Call
from babi_common.provider.codec import Reply
from babi_common.provider.framing import ChunkReader
from babi_common.provider.protocols import CODECS
from tests.support.provider import Failure, Stream, call, chunk, reply, streamed

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "weather", "description": "The weather.", "parameters": SCHEMA}
TOOL = {"type": "function", "function": FUNCTION}
QUESTION = {"role": "user", "content": "Weather?"}


async def ask_chat(provider, history, stream):
    client = openai.AsyncOpenAI(base_url=provider.url, api_key="k", max_retries=0)
    given = {"model": "m", "messages": history, "tools": [TOOL]}
    async with client:
        if stream:
            given["stream_options"] = {"include_usage": True}
            async with client.chat.completions.stream(**given) as chunks:
                whole = await chunks.get_final_completion()
        else:
            whole = await client.chat.completions.create(**given)
    return _continue_chat(history, whole.choices[0].message), whole.usage.prompt_tokens


def _continue_chat(history, message):
    history.append(message.model_dump(exclude_none=True))
    for made in message.tool_calls or ():
        city = json.loads(made.function.arguments)["city"]
        history.append({"role": "tool", "tool_call_id": made.id, "content": f"Rain in {city}"})
    return message.content


async def ask_responses(provider, history, stream):
    client = openai.AsyncOpenAI(base_url=provider.url, api_key="k", max_retries=0)
    given = {"model": "m", "input": history, "tools": [{"type": "function", **FUNCTION}]}
    async with client:
        if stream:
            async with client.responses.stream(**given, store=False) as events:
                whole = await events.get_final_response()
        else:
            whole = await client.responses.create(**given)
    history += [item.model_dump(exclude_none=True) for item in whole.output]
    for made in whole.output:
        if made.type == "function_call":
            output = f"Rain in {json.loads(made.arguments)['city']}"
            history.append(
                {"type": "function_call_output", "call_id": made.call_id, "output": output}
            )
    return whole.output_text, whole.usage.input_tokens


async def ask_anthropic(provider, history, stream):
    client = anthropic.AsyncAnthropic(base_url=provider.root, api_key="k", max_retries=0)
    tool = {"name": "weather", "description": "The weather.", "input_schema": SCHEMA}
    given = {"model": "m", "messages": history, "tools": [tool], "max_tokens": 99}
    async with client:
        if stream:
            async with client.messages.stream(**given) as events:
                whole = await events.get_final_message()
        else:
            whole = await client.messages.create(**given)
    history.append({"role": "assistant", "content": whole.content})
    results = [
        {"type": "tool_result", "tool_use_id": made.id, "content": f"Rain in {made.input['city']}"}
        for made in whole.content
        if made.type == "tool_use"
    ]
    history.append({"role": "user", "content": results})
    return "".join(b.text for b in whole.content if b.type == "text"), whole.usage.input_tokens


async def ask_dashscope(provider, history, stream, multimodal=False):
    url = f"{provider.root}/api/v1"
    client = dashscope.client.AsyncClient(
        api_key="k", base_url=url, protocol="native", max_retries=0
    )
    async with client:
        resource = client.multimodal.chat if multimodal else client.chat.completions
        whole = await resource.create(model="m", messages=history, tools=[TOOL], stream=stream)
        if stream:
            whole = await whole.get_final_message()
    return _continue_chat(history, whole.choices[0].message), whole.usage.input_tokens


async def ask_dashscope_multimodal(provider, history, stream):
    return await ask_dashscope(provider, history, stream, multimodal=True)


CLIENTS = [ask_chat, ask_responses, ask_anthropic, ask_dashscope, ask_dashscope_multimodal]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("ask", CLIENTS)
async def test_an_sdk_holds_a_conversation_with_calls(provider, ask, stream):
    calls = call("weather", city="Oslo"), call("weather", city="北京")
    provider.play(reply("Let me look.", *calls, reasoning="Two cities"), "It rains.")
    history = [QUESTION]
    assert await ask(provider, history, stream) == ("Let me look.", 10)
    assert await ask(provider, history, stream) == ("It rains.", 10)
    question, calling, *results = provider.requests[1]["messages"]
    assert (question, provider.requests[1]["tools"]) == (QUESTION, [TOOL])
    assert calling["reasoning_content"] == "Two cities"
    assert [(r["tool_call_id"], r["content"]) for r in results] == [
        (calls[0]["id"], "Rain in Oslo"),
        (calls[1]["id"], "Rain in 北京"),
    ]


@pytest.mark.parametrize("ask", CLIENTS[:4])
async def test_an_sdk_raises_for_a_refusal_and_for_an_error_in_a_stream(provider, ask):
    limited = (openai.RateLimitError, anthropic.RateLimitError, dashscope.errors.RateLimitError)
    failed = (openai.APIError, anthropic.APIError, dashscope.errors.DashScopeError)
    broken = Stream(
        [chunk({"role": "assistant", "content": "Half"}), {"error": {"message": "Gone"}}]
    )
    provider.play(Failure(429, "Slow down"), broken)
    with pytest.raises(limited, match="Slow down"):
        await ask(provider, [QUESTION], False)
    with pytest.raises(failed, match="Gone"):
        await ask(provider, [QUESTION], True)


@pytest.mark.parametrize(
    ("protocol", "event_type", "document_type"),
    [("responses", ResponseStreamEvent, Response), ("anthropic", RawMessageStreamEvent, Message)],
)
@pytest.mark.parametrize("ending", ["tool_calls", "length", "content_filter"])
def test_all_that_is_written_has_the_sdks_own_types(protocol, event_type, document_type, ending):
    whole = Reply("Text", "Hmm", (Call("c1", "weather", "{}"),), ending, Usage(9, 5, 2, 1, 3))
    codec = CODECS[protocol]
    document_type.model_validate_json(codec.Writer({"model": "m"}, "1").document(whole))
    for event in ChunkReader().feed(streamed(codec, whole)):
        TypeAdapter(event_type).validate_python(event)
