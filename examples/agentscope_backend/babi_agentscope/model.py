"""AgentScope's model class and messages, tied to the shared client and the transcript."""

from typing import Any

from agentscope.credential import OpenAICredential
from agentscope.formatter import OpenAIChatFormatter
from agentscope.message import AssistantMsg, Msg, TextBlock, ToolCallBlock, ToolResultBlock, UserMsg
from agentscope.model import OpenAIChatModel
from openai import AsyncOpenAI
from pydantic import SecretStr

from babi_common.messages import Message
from babi_common.provider.exchange import MODEL_PLACEHOLDER

AGENT_NAME = "babi"


class PlainFormatter(OpenAIChatFormatter):
    """Sends what the other backends send: no speakers' names, and text as a string."""

    async def format(self, msgs: list[Msg]) -> list[dict[str, Any]]:
        messages = await super().format(msgs)
        for message in messages:
            del message["name"]
            if isinstance(message["content"], list):
                message["content"] = "".join(part["text"] for part in message["content"])
        return messages


def chat_model(client: AsyncOpenAI) -> OpenAIChatModel:
    model = OpenAIChatModel(
        OpenAICredential(api_key=SecretStr("unused")),
        MODEL_PLACEHOLDER,
        max_retries=0,  # The Runner retries.
        formatter=PlainFormatter(),
    )
    model.client = client
    return model


def to_agentscope(message: Message) -> Msg:
    if message.role == "user":
        return UserMsg("user", message.content)
    if message.role == "tool":
        result = ToolResultBlock(id=message.call_id, name=message.tool_name, output=message.content)
        return AssistantMsg(AGENT_NAME, [result])
    return AssistantMsg(AGENT_NAME, list(reply_blocks(message)))


def reply_blocks(reply: Message) -> list[TextBlock | ToolCallBlock]:
    calls = [
        ToolCallBlock(id=call.id, name=call.name, input=call.arguments) for call in reply.calls
    ]
    text = [TextBlock(text=reply.content)] if reply.content or not calls else []
    return [*text, *calls]
