"""The `AsyncOpenAI` that frameworks are given. The current turn's model client serves it."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from functools import cached_property
from typing import Any

import httpx2
import msgspec
from openai import AsyncOpenAI, AsyncStream, NotGiven, Omit
from openai.resources.chat import AsyncChat, AsyncCompletions
from openai.types.chat import ChatCompletionChunk

from babi_common.agent.backlog import Backlog
from babi_common.agent.turn import current_turn
from babi_common.errors import BabiError
from babi_common.events import Usage
from babi_common.messages import Message
from babi_common.provider import chat
from babi_common.provider.codec import Body, Reply, Request

_REQUEST_OPTIONS = {"extra_headers", "extra_query", "extra_body", "timeout"}


class SharedClient(AsyncOpenAI):
    """Streams chat completions, whatever the provider speaks. It never retries: the turn does."""

    def __init__(self) -> None:
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(_respond), trust_env=False)
        url = "http://provider.invalid"
        super().__init__(base_url=url, api_key="unused", max_retries=0, http_client=http)

    @cached_property
    def chat(self) -> AsyncChat:
        return _Chat(self)


class _Chat(AsyncChat):
    def __init__(self, client: AsyncOpenAI) -> None:
        super().__init__(client)
        self.direct = _Completions(client)

    @cached_property
    def completions(self) -> AsyncCompletions:
        return self.direct


class _Completions(AsyncCompletions):
    async def create(self, **parameters: Any) -> Any:
        """Skips the SDK's typed walk over each message and chunk, which is most of its cost."""
        if "X-Stainless-Raw-Response" in (parameters.get("extra_headers") or ()):
            parameters["stream"] = True
            return await super().create(**parameters)
        body = {
            name: value
            for name, value in parameters.items()
            if name not in _REQUEST_OPTIONS and not isinstance(value, NotGiven | Omit)
        }
        return _Stream(_chunks(body | (parameters.get("extra_body") or {})))


class _Stream(AsyncStream[ChatCompletionChunk]):
    def __init__(self, chunks: AsyncGenerator[bytes]) -> None:
        self.chunks = chunks
        self.response = httpx2.Response(200)

    def __aiter__(self) -> AsyncIterator[ChatCompletionChunk]:
        return self

    async def __anext__(self) -> ChatCompletionChunk:
        return ChatCompletionChunk.model_validate_json(await anext(self.chunks))

    async def close(self) -> None:
        await self.chunks.aclose()


def _respond(request: httpx2.Request) -> httpx2.Response:
    """For a framework that asks the SDK for the raw response."""

    async def events() -> AsyncIterator[bytes]:
        if not request.url.path.endswith("/chat/completions"):
            raise BabiError("A backend's client serves only chat completions.", code="backend")
        async with aclosing(_chunks(msgspec.json.decode(request.content))) as chunks:
            async for chunk in chunks:
                yield chat.event(chunk)

    return httpx2.Response(200, headers={"Content-Type": "text/event-stream"}, content=events())


async def _chunks(body: Body) -> AsyncGenerator[bytes]:
    """The reply as JSON chunks. The last holds the calls, each complete, and the usage."""
    turn, request = current_turn.get(), chat.read_request(body)
    _restore(request, turn.request.messages)
    arrived = Backlog()

    # In a task of its own, since a framework may wait between chunks and the client must not.
    async def read() -> None:
        try:
            async for part in turn.exchange.stream(request):
                arrived.put(part)
        except Exception as error:
            arrived.put(error)

    reading = asyncio.create_task(read())
    writer, opening = chat.Writer({}, "reply"), {"role": "assistant"}
    try:
        while not isinstance(part := await arrived.get(), Reply):
            if isinstance(part, Exception):
                raise part
            yield writer.chunk(opening | chat.write_delta(part))
            opening = {}
    finally:
        if reading.cancel():
            await asyncio.wait([reading])  # It counts the tokens of a reply that was interrupted.
    calls = [{"index": index, **call.to_openai()} for index, call in enumerate(part.calls)]
    delta = opening | ({"tool_calls": calls} if calls else {})
    yield writer.chunk(delta, part.finish_reason, part.usage or Usage())


def _restore(request: Request, transcript: Sequence[Message]) -> None:
    """Give each message back the parts that a framework's own messages do not carry."""

    def identity(message: Message) -> tuple[str, str]:
        call_id = message.calls[0].id if message.calls else message.call_id
        return message.role, call_id or message.content

    known: dict[tuple[str, str], deque[Message]] = defaultdict(deque)
    for message in transcript:
        known[identity(message)].append(message)
    for message in request.messages:
        if same := known.get(identity(message)):
            own = same.popleft()
            message.reasoning, message.echo, message.model = own.reasoning, own.echo, own.model
            message.images, message.tool_name, message.state = own.images, own.tool_name, own.state
