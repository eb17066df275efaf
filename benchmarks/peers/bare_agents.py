"""Each library's streaming agent as its own examples write it, with no storage and no events.

Each builder takes the URL, the system prompt, the tools' specs and the one function that serves
them all. It returns `async run(messages)`, which gives the last reply's text.
"""

import json

import aiohttp
import msgspec

from babi_common.provider import chat
from babi_common.provider.endpoint import Endpoint
from babi_common.provider.protocols import CODECS
from babi_common.settings import Settings


def floor(url, system, specs, tool):
    """aiohttp and msgspec alone: no SDK, checks, storage or events."""

    async def run(messages):
        messages = [{"role": "system", "content": system}, *messages]
        async with aiohttp.ClientSession() as http:
            while True:
                body = {"model": "m", "messages": messages, "tools": specs, "stream": True}
                data = msgspec.json.encode(body)
                async with http.post(f"{url}/chat/completions", data=data) as response:
                    lines = (await response.read()).splitlines()
                chunks = [msgspec.json.decode(line[6:]) for line in lines if line[6:7] == b"{"]
                deltas = [chunk["choices"][0]["delta"] for chunk in chunks if chunk["choices"]]
                text = "".join(delta.get("content", "") for delta in deltas)
                pieces = [delta["tool_calls"][0] for delta in deltas if "tool_calls" in delta]
                if not pieces:
                    return text
                arguments = "".join(piece["function"]["arguments"] for piece in pieces)
                call = pieces[0] | {"function": pieces[0]["function"] | {"arguments": arguments}}
                messages.append({"role": "assistant", "content": text, "tool_calls": [call]})
                result = await tool(**msgspec.json.decode(arguments))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    return run


def sdk(url, system, specs, tool):
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=url, api_key="unused")

    async def run(messages):
        messages = [{"role": "system", "content": system}, *messages]
        while True:
            text, calls = [], {}
            stream = await client.chat.completions.create(
                model="m", messages=messages, tools=specs, stream=True
            )
            async for chunk in stream:
                for choice in chunk.choices:
                    text.append(choice.delta.content or "")
                    for piece in choice.delta.tool_calls or ():
                        call = calls.setdefault(piece.index, (piece.id, piece.function.name, []))
                        call[2].append(piece.function.arguments or "")
            if not calls:
                return "".join(text)
            made = [
                {
                    "id": id_,
                    "type": "function",
                    "function": {"name": name, "arguments": "".join(pieces)},
                }
                for id_, name, pieces in calls.values()
            ]
            await answer_calls(messages, "".join(text), made, tool)

    return run


async def answer_calls(messages, text, calls, tool):
    messages.append({"role": "assistant", "content": text, "tool_calls": calls})
    for call in calls:
        result = await tool(**json.loads(call["function"]["arguments"]))
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def first_request(protocol, system, specs, messages):
    """The start of the conversation in another protocol. It is written before the first step."""
    body = {"messages": [{"role": "system", "content": system}, *messages], "tools": specs}
    endpoint = Endpoint("compatible", "", "m", "", protocol)
    return CODECS[protocol].write_request(chat.read_request(body), endpoint, Settings())


def responses_sdk(url, system, specs, tool):
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=url, api_key="unused")

    async def run(messages):
        request = first_request("responses", system, specs, messages)
        while True:
            text, output = [], []
            async for event in await client.responses.create(**request):
                if event.type == "response.output_text.delta":
                    text.append(event.delta)
                elif event.type == "response.completed":
                    output = event.response.output
            if not (calls := [item for item in output if item.type == "function_call"]):
                return "".join(text)
            request["input"] += [item.to_dict() for item in output]
            for call in calls:
                result = {
                    "call_id": call.call_id,
                    "output": await tool(**json.loads(call.arguments)),
                }
                request["input"].append({"type": "function_call_output", **result})

    return run


def anthropic_sdk(url, system, specs, tool):
    from anthropic import AsyncAnthropic

    client = AsyncAnthropic(base_url=url.removesuffix("/v1"), api_key="unused")

    async def run(messages):
        request = first_request("anthropic", system, specs, messages)
        while True:
            text, calls = [], []
            async for event in await client.messages.create(**request):
                if event.type == "content_block_start" and event.content_block.type == "tool_use":
                    calls.append((event.content_block, []))
                elif event.type == "content_block_delta" and event.delta.type == "text_delta":
                    text.append(event.delta.text)
                elif event.type == "content_block_delta":
                    calls[-1][1].append(event.delta.partial_json)
            if not calls:
                return "".join(text)
            made = [use.to_dict() | {"input": json.loads("".join(parts))} for use, parts in calls]
            results = [
                {
                    "type": "tool_result",
                    "tool_use_id": use["id"],
                    "content": await tool(**use["input"]),
                }
                for use in made
            ]
            request["messages"] += [
                {"role": "assistant", "content": [{"type": "text", "text": "".join(text)}, *made]},
                {"role": "user", "content": results},
            ]

    return run


def dashscope_sdk(url, system, specs, tool):
    from dashscope.client import AsyncClient

    client = AsyncClient(base_url=url, api_key="unused", protocol="native")

    async def run(messages):
        messages = [{"role": "system", "content": system}, *messages]
        while True:
            stream = await client.chat.completions.create(
                model="m", messages=messages, tools=specs, stream=True
            )
            reply = (await stream.get_final_message()).choices[0].message
            if not reply.tool_calls:
                return reply.content
            made = [call.model_dump(exclude_none=True) for call in reply.tool_calls]
            await answer_calls(messages, reply.content, made, tool)

    return run


def agno(url, system, specs, tool):
    from agno.agent import Agent
    from agno.models.message import Message
    from agno.models.openai import OpenAIChat
    from agno.tools.function import Function

    tools = [
        Function(**spec["function"], entrypoint=tool, skip_entrypoint_processing=True)
        for spec in specs
    ]
    model = OpenAIChat(id="m", base_url=url, api_key="unused")
    agent = Agent(model=model, system_message=system, tools=tools, telemetry=False)

    async def run(messages):
        stream = agent.arun([Message(**message) for message in messages], stream=True)
        return "".join([event.content or "" async for event in stream])

    return run


def langgraph(url, system, specs, tool):
    from langchain.agents import create_agent
    from langchain_core.tools import StructuredTool
    from langchain_openai import ChatOpenAI

    tools = [
        StructuredTool(
            name=f["name"],
            description=f["description"],
            args_schema=f["parameters"],
            coroutine=tool,
        )
        for f in (spec["function"] for spec in specs)
    ]
    model = ChatOpenAI(model="m", base_url=url, api_key="unused", use_responses_api=False)
    graph = create_agent(model, tools, system_prompt=system)

    async def run(messages):
        stream = graph.astream({"messages": messages}, stream_mode="messages")
        return "".join([message.content async for message, _ in stream])

    return run


def pydanticai(url, system, specs, tool):
    from pydantic_ai import Agent, Tool
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from babi_common.messages import Call, Message
    from babi_pydanticai.model import to_pydantic_ai

    tools = [
        Tool.from_schema(tool, f["name"], f["description"], f["parameters"])
        for f in (spec["function"] for spec in specs)
    ]
    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="unused"))
    agent = Agent(model, instructions=system, tools=tools)

    def converted(message):
        calls = tuple(Call(c["id"], **c["function"]) for c in message.get("tool_calls", ()))
        answers = {"call_id": message.get("tool_call_id", ""), "tool_name": "read_file"}
        return to_pydantic_ai(Message(message["role"], message["content"], calls=calls, **answers))

    async def drain(_, events):
        async for _ in events:
            pass

    async def run(messages):
        history = [converted(message) for message in messages[:-1]]
        prompt = messages[-1]["content"]
        return (await agent.run(prompt, message_history=history, event_stream_handler=drain)).output

    return run
