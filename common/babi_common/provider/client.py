"""The one openai client that every backend shares."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import httpx2
from openai import AsyncOpenAI, AsyncStream, NotGiven, Omit
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from babi_common.provider.exchange import current_exchange
from babi_common.provider.repair import chunks_in
from babi_common.provider.transport import RepairTransport

if TYPE_CHECKING:
    from openai.resources.chat import AsyncChat

# The transport supplies the real address, key and headers.
_BASE_URL = "http://provider.invalid"
_REQUEST_OPTIONS = {"extra_headers", "extra_query", "extra_body", "timeout"}

T = TypeVar("T")


class SharedClient(AsyncOpenAI):
    """Streams chat completions for whichever turn is current. It never retries: the Runner does."""

    def __init__(self) -> None:
        http = httpx2.AsyncClient(transport=RepairTransport(), trust_env=False)
        http.headers.clear()
        super().__init__(base_url=_BASE_URL, api_key="unused", max_retries=0, http_client=http)

    @property
    def default_headers(self) -> dict[str, str | Omit]:
        return {}

    async def post(self, path: str, *, body: Any = None, **options: Any) -> Any:
        content = current_exchange.get().encode_request(body)
        return await super().post(_BASE_URL + path, content=content, **options)

    @cached_property
    def chat(self) -> "AsyncChat":
        """`chat.completions.create` less the SDK's typed walk over every message and schema.

        That walk changes nothing in plain dicts, and is most of a call's cost in a long session.
        """
        from openai.resources.chat import AsyncChat  # Slow, and the native loop needs none of it.

        async def create(**parameters: Any) -> Any:
            body = {
                name: value
                for name, value in parameters.items()
                if name not in _REQUEST_OPTIONS and not isinstance(value, NotGiven | Omit)
            }
            return await self.post(
                "/chat/completions",
                body=body | (parameters.get("extra_body") or {}),
                cast_to=ChatCompletion,
                options={"headers": parameters.get("extra_headers") or {}},
                stream=True,
                stream_cls=_WellFormedStream[ChatCompletionChunk],
            )

        chat = AsyncChat(self)
        chat.completions.create = create  # type: ignore[method-assign]
        return chat


class _WellFormedStream(AsyncStream[T]):
    """The SDK's chunks, less its slow and lenient way of reading them, as repair has been first."""

    async def __stream__(self) -> AsyncIterator[Any]:
        async with aclosing(self.response):
            async for events in self.response.aiter_raw():
                for chunk in chunks_in(events):
                    yield ChatCompletionChunk.model_validate_json(chunk)
