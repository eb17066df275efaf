"""LangChain's model class and messages, tied to the shared client and the transcript."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from openai.types.chat import ChatCompletionChunk
from pydantic import SecretStr

from babi_common.agent.turn import current_turn
from babi_common.messages import Message
from babi_common.provider.exchange import MODEL_PLACEHOLDER


class ShownCompletions:
    """Shows each chunk as ChatOpenAI takes it, since LangChain's own streams lack the reasoning."""

    def __init__(self, client: AsyncOpenAI) -> None:
        self._completions = client.chat.completions

    async def create(self, **parameters: Any) -> aclosing[AsyncGenerator[ChatCompletionChunk]]:
        return aclosing(self._chunks(parameters))

    async def _chunks(self, parameters: dict[str, Any]) -> AsyncGenerator[ChatCompletionChunk]:
        turn = current_turn.get()
        async with await self._completions.create(**parameters) as stream:
            async for chunk in stream:
                delta = chunk.choices[0].delta
                if delta.content:
                    turn.show_text(delta.content)
                elif reasoning := delta.model_extra.get("reasoning_content"):
                    turn.show_reasoning(reasoning)
                yield chunk


def chat_model(client: AsyncOpenAI) -> ChatOpenAI:
    return ChatOpenAI(
        model=MODEL_PLACEHOLDER,
        api_key=SecretStr("unused"),
        root_async_client=client,
        async_client=ShownCompletions(client),
        streaming=True,
        use_responses_api=False,
        stream_chunk_timeout=None,  # The model client has the idle timeout.
    )


def to_langchain(message: Message) -> AnyMessage:
    if message.role == "user":
        return HumanMessage(message.content)
    if message.role == "tool":
        return ToolMessage(message.content, tool_call_id=message.call_id)
    reply = AIMessage(message.content)
    if message.calls:
        # Set late and raw, or LangChain would parse the arguments and write them its own way.
        reply.additional_kwargs["tool_calls"] = [call.to_openai() for call in message.calls]
    return reply
