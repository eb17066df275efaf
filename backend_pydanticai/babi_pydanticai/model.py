"""PydanticAI's model class and messages, tied to the shared client and the transcript."""

from dataclasses import replace

from openai import AsyncOpenAI
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ToolAvailabilityDeltaPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.settings import ModelSettings

from babi_common.agent.turn import current_turn
from babi_common.messages import Message
from babi_common.provider.exchange import MODEL_PLACEHOLDER
from babi_pydanticai.tokens import show_tokens


class VerbatimChat(OpenAIChatModel):
    """Sends the transcript as it stands, so that every backend sends the same.

    The base class adds notes of its own about tools and tags.
    """

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        """Shows tokens as it parses them, at half the cost of the agent's event stream."""
        turn = current_turn.get()
        async with self.request_stream(messages, model_settings, model_request_parameters) as reply:
            await show_tokens(reply, turn.show_text, turn.show_reasoning)
        return reply.get()

    def prepare_messages(
        self,
        messages: list[ModelMessage],
        model_request_parameters: ModelRequestParameters | None = None,
    ) -> list[ModelMessage]:
        return [_without_notes(m) if isinstance(m, ModelRequest) else m for m in messages]


class VerbatimCall(ToolCallPart):
    """The base class writes the arguments anew, in its own way."""

    def args_as_json_str(self) -> str:
        return str(self.args)


def _without_notes(request: ModelRequest) -> ModelRequest:
    parts = [part for part in request.parts if not isinstance(part, ToolAvailabilityDeltaPart)]
    return request if len(parts) == len(request.parts) else replace(request, parts=parts)


def chat_model(client: AsyncOpenAI) -> OpenAIChatModel:
    profile = OpenAIModelProfile(
        # Send each schema as it was written.
        json_schema_transformer=None,
        openai_supports_strict_tool_definition=False,
        # So that it works out the usage once, not for each chunk.
        openai_chat_streaming_repeats_usage_totals=True,
        # Text is text: by default an answer that opens with "<think>" would be rewritten.
        thinking_tags=None,  # type: ignore[typeddict-item]
    )
    provider = OpenAIProvider(openai_client=client)
    return VerbatimChat(MODEL_PLACEHOLDER, provider=provider, profile=profile)


def reply_parts(reply: Message) -> list[ModelResponsePart]:
    text = [TextPart(reply.content)] if reply.content else []
    return [*text, *(VerbatimCall(call.name, call.arguments, call.id) for call in reply.calls)]


def to_pydantic_ai(message: Message) -> ModelMessage:
    if message.role == "user":
        return ModelRequest([UserPromptPart(message.content)])
    if message.role == "tool":
        return ModelRequest([ToolReturnPart(message.tool_name, message.content, message.call_id)])
    # Without a model's name, two replies in a row would be merged into one.
    return ModelResponse(reply_parts(message), model_name=MODEL_PLACEHOLDER)
