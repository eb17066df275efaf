"""LangChain's model class and messages, tied to the shared client and the transcript."""

from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic import SecretStr

from babi_common.agent.turn import current_turn
from babi_common.messages import Message
from babi_common.provider.exchange import MODEL_PLACEHOLDER


class StreamingChat(ChatOpenAI):
    """Shows tokens as it parses them, at half the cost of the graph's "messages" stream."""

    def _convert_chunk_to_generation_chunk(
        self,
        chunk: dict[str, Any],
        default_chunk_class: type,
        base_generation_info: dict[str, Any] | None,
    ) -> ChatGenerationChunk | None:
        parsed = super()._convert_chunk_to_generation_chunk(
            chunk, default_chunk_class, base_generation_info
        )
        assert parsed is not None  # Only a null delta gives None, and repair sends none.
        delta = chunk["choices"][0]["delta"]
        if text := delta.get("content"):
            current_turn.get().show_text(text)
        # ChatOpenAI drops the reasoning, and keeps arguments only as parsed.
        if reasoning := delta.get("reasoning_content"):
            current_turn.get().show_reasoning(reasoning)
            parsed.message.additional_kwargs["reasoning_content"] = reasoning
        if calls := delta.get("tool_calls"):
            parsed.message.additional_kwargs["raw_calls"] = calls
        return parsed


def chat_model(client: AsyncOpenAI) -> ChatOpenAI:
    return StreamingChat(
        model=MODEL_PLACEHOLDER,
        api_key=SecretStr("unused"),
        root_async_client=client,
        async_client=client.chat.completions,
        streaming=True,
        use_responses_api=False,
        stream_chunk_timeout=None,  # The transport has the idle timeout.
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
