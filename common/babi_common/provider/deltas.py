"""Reads a repaired stream without the SDK's chunk models, which are most of a token's cost."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import httpx2
import msgspec
from openai import AsyncOpenAI

from babi_common.provider.repair import chunks_in


class FunctionCall(msgspec.Struct):
    name: str
    arguments: str


class ToolCall(msgspec.Struct):
    id: str
    function: FunctionCall


class Delta(msgspec.Struct):
    content: str = ""
    reasoning_content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()


class _Choice(msgspec.Struct):
    delta: Delta


class _Chunk(msgspec.Struct):
    choices: tuple[_Choice]


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


async def stream_deltas(client: AsyncOpenAI, body: dict[str, Any]) -> AsyncGenerator[Delta]:
    """A reply's deltas. Repair has made each event whole, and each call."""
    response = await client.post(
        "/chat/completions", body=body, cast_to=httpx2.Response, stream=True
    )
    async with aclosing(response):
        async for events in response.aiter_raw():
            for chunk in chunks_in(events):
                yield _decode_chunk(chunk).choices[0].delta
