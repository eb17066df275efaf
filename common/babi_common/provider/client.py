"""The one openai client that every backend shares."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import httpx2
from openai import AsyncOpenAI, AsyncStream, NotGiven, Omit

from babi_common.provider.exchange import current_exchange
from babi_common.provider.transport import RepairTransport

if TYPE_CHECKING:
    from openai.resources.chat import AsyncChat

_REQUEST_OPTIONS = {"extra_headers", "extra_query", "extra_body", "timeout"}


class SharedClient(AsyncOpenAI):
    """Streams chat completions for whichever turn is current. It never retries: the Runner does."""

    def __init__(self) -> None:
        http = httpx2.AsyncClient(transport=RepairTransport(), trust_env=False)
        # The transport supplies the real address and key.
        super().__init__(
            base_url="http://provider.invalid", api_key="unused", max_retries=0, http_client=http
        )

    async def post(self, path: str, *, body: Any = None, **options: Any) -> Any:
        content = current_exchange.get().encode_request(body)
        return await super().post(path, content=content, **options)

    @cached_property
    def chat(self) -> "AsyncChat":
        """`chat.completions.create` less the SDK's typed walk over every message and schema.

        That walk changes nothing in plain dicts, and is most of a call's cost in a long session.
        """
        from openai.resources.chat import AsyncChat  # Slow, and the native loop needs none of it.
        from openai.types.chat import ChatCompletion, ChatCompletionChunk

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
                stream_cls=AsyncStream[ChatCompletionChunk],
            )

        chat = AsyncChat(self)
        chat.completions.create = create  # type: ignore[method-assign]
        return chat
