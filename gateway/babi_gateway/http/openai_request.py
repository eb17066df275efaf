"""A chat completions request, and what it means to an agent that has its own tools."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from babi_common.agent.structured import check_schema
from babi_common.errors import InputError
from babi_common.messages import Message
from babi_gateway.http.replies import Text

MAX_MESSAGES = 2048

_OWN_TOOLS = "The agent runs its own tools and never calls a client's."


class Part(BaseModel):
    type: str
    text: Text = ""


class ClientMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Text | list[Part] | None = None
    tool_calls: list[Any] | None = None

    def text(self) -> str:
        if self.role == "tool" or self.tool_calls:
            raise InputError(f"`messages` holds a tool call or result. {_OWN_TOOLS}")
        if not isinstance(self.content, list):
            return self.content or ""
        if any(part.type != "text" for part in self.content):
            raise InputError("`messages` holds a part that is not text. The agent reads only text.")
        return "\n".join(part.text for part in self.content)


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: dict[str, Any] = {}


class CompletionRequest(BaseModel):
    """Other fields, such as `top_p` and `user`, are ignored."""

    model: str = Field(description="A backend.")
    messages: list[ClientMessage] = Field(min_length=1, max_length=MAX_MESSAGES)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    max_tokens: int | None = Field(None, gt=0, description="For each model call.")
    max_completion_tokens: int | None = Field(None, gt=0)
    reasoning_effort: Text | None = None
    response_format: ResponseFormat | None = None
    stop: str | list[str] | None = Field(None, description="The answer is cut at the first.")
    n: Literal[1] | None = None
    tools: list[Any] | None = Field(None, description="Refused, unless `tool_choice` is `none`.")
    tool_choice: Any = None

    def conversation(self) -> tuple[str, list[Message], str]:
        """The client's system prompt, the earlier messages, and the prompt to answer."""
        if self.tools and self.tool_choice != "none":
            raise InputError(f"Leave `tools` out. {_OWN_TOOLS}")
        instructions, history = [], []
        for message in self.messages:
            text = message.text()
            if message.role == "user" or message.role == "assistant":
                history.append(Message(message.role, text))
            else:
                instructions.append(text)
        if not history or history[-1].role != "user":
            raise InputError("The last of `messages` must be the user's.")
        earlier = [message for message in history[:-1] if message.content]
        return "\n\n".join(instructions), earlier, history[-1].content

    def output_schema(self) -> dict[str, Any] | None:
        if self.response_format is None or self.response_format.type == "text":
            return None
        schema: dict[str, Any] = self.response_format.json_schema.get("schema", {"type": "object"})
        try:
            check_schema(schema)
        except InputError as error:
            raise InputError(f"`response_format`: {error.message}") from None
        return schema

    def cut_at_stop(self, text: str) -> str:
        stops = [self.stop] if isinstance(self.stop, str) else self.stop or []
        return text[: min((text.find(s) for s in stops if s and s in text), default=len(text))]
