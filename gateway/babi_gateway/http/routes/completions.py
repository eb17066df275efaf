"""The agent behind OpenAI's chat completions protocol. The model's name picks the backend."""

import asyncio
import base64
import re
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from babi_common.agent.structured import check_schema
from babi_common.attachments import Attachment, user_message
from babi_common.errors import InputError, NotFoundError
from babi_common.events import Done, Error, Event, Notice, Reasoning, Retry, Token, ToolCall
from babi_common.messages import Message
from babi_common.provider import chat
from babi_common.provider.codec import Reply
from babi_common.session.store import new_id
from babi_common.settings import Role
from babi_gateway.http.errors import failed_turn_status, openai_error
from babi_gateway.http.jobs import Job
from babi_gateway.http.responses import JSON, SSE, Text, documented, event_stream
from babi_gateway.http.service import Served, Service

MAX_MESSAGES = 2048

_OWN_TOOLS = "The agent runs its own tools and never calls a client's."
router = APIRouter(prefix="/v1", tags=["OpenAI's protocol"])


class Part(BaseModel):
    type: str
    text: Text = ""
    image_url: dict[str, Any] | str = {}
    file: dict[str, Any] = {}

    def attachment(self, number: int) -> Attachment:
        if self.type not in ("image_url", "file"):
            raise InputError("`messages` holds a part that is not text, an image or a file.")
        url = self.image_url.get("url") if isinstance(self.image_url, dict) else self.image_url
        found = re.fullmatch(
            r"data:[^,]*;base64,(.*)", str(url or self.file.get("file_data")), re.S
        )
        with suppress(ValueError):
            if found:
                name = str(self.file.get("filename") or f"number {number}")[:200]
                return Attachment(name, base64.b64decode(found[1]))
        raise InputError(
            "Send each image or file as a base64 `data:` URL. No other URL is fetched."
        )


class ClientMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Text | list[Part] | None = None
    tool_calls: list[Any] | None = None

    def text(self) -> str:
        if self.role == "tool" or self.tool_calls:
            raise InputError(f"`messages` holds a tool call or result. {_OWN_TOOLS}")
        if not isinstance(self.content, list):
            return self.content or ""
        return "\n".join(part.text for part in self.content if part.type == "text")

    def attachments(self) -> list[Attachment]:
        parts = self.content if isinstance(self.content, list) else []
        others = [part for part in parts if part.type != "text"]
        if others and self.role != "user":
            raise InputError("Only a user's message may hold a part that is not text.")
        return [part.attachment(number) for number, part in enumerate(others, 1)]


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
    tools: list[Any] | None = Field(None, description="Ignored, unless `tool_choice` forces one.")
    tool_choice: Any = None

    async def conversation(self) -> tuple[str, list[Message], str, list[Attachment]]:
        """The client's system prompt, the earlier messages, and the prompt with its attachments."""
        choice = self.tool_choice
        if isinstance(choice, dict) and isinstance(choice.get("allowed_tools"), dict):
            choice = choice["allowed_tools"].get("mode")
        if self.tools and choice not in (None, "auto", "none"):
            raise InputError(f"`tool_choice` cannot force a call. {_OWN_TOOLS}")
        instructions, history = [], []
        for message in self.messages:
            text, attachments = message.text(), message.attachments()
            if message.role in ("user", "assistant"):
                history.append((message.role, text, attachments))
            else:
                instructions.append(text)
        if not history or history[-1][0] != "user":
            raise InputError("The last of `messages` must be the user's.")
        earlier = [
            await user_message(text, attachments) if role == "user" else Message("assistant", text)
            for role, text, attachments in history[:-1]
            if text or attachments
        ]
        return "\n\n".join(instructions), earlier, *history[-1][1:]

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


class Completion(Job):
    """A turn whose feed is OpenAI's chunks.

    That protocol cannot take text back, and until the turn ends any reply may be retried or may
    lead to a tool call. So the answer comes only at the end, and progress comes as reasoning.
    """

    is_shared = False
    disconnected: asyncio.Future[Any]

    def __init__(self, request: CompletionRequest) -> None:
        super().__init__(new_id())
        self._request = request
        body = request.model_dump(include={"model", "stream_options"})
        self._writer = chat.Writer(body, self.session_id)
        self.feed.append(self._writer.start())

    def show(self, event: Event) -> None:
        send, writer = self.feed.append, self._writer
        match event:
            case Reasoning():
                send(writer.delta(event))
            case ToolCall():
                send(writer.delta(Reasoning(f"\n[{event.name}]\n")))
            case Retry(reason, _, wait) if wait >= 1:
                send(writer.delta(Reasoning(f"\n[{reason} Trying again in {wait:.0f} s.]\n")))
            case Retry(reason) | Notice(reason):
                send(writer.delta(Reasoning(f"\n[{reason}]\n")))
            case Done():
                reply = self._reply(event)
                send(writer.delta(Token(reply.text)) + writer.end(reply))
            case Error():
                send(chat.event(openai_error(event)))

    def document(self, done: Done) -> bytes:
        return self._writer.document(self._reply(done))

    def _reply(self, done: Done) -> Reply:
        return Reply(self._request.cut_at_stop(done.text), usage=done.usage)


@router.get("/models")
async def list_models(service: Served) -> dict[str, Any]:
    """The backends."""
    return {"object": "list", "data": [_model(service, name) for name in service.backends]}


@router.get("/models/{name}")
async def read_a_model(name: str, service: Served) -> dict[str, Any]:
    """One backend."""
    return _model(service, name)


@router.post("/chat/completions", responses=documented("A completion.", "", [JSON, SSE]))
async def complete_a_chat(body: CompletionRequest, service: Served, request: Request) -> Response:
    """Run a turn on the client's history. Closing the connection stops it."""
    job = await _start(body, service)
    # With the body read, all that is left to receive is the end of the exchange.
    job.disconnected = asyncio.ensure_future(request.receive())
    job.disconnected.add_done_callback(lambda _: job.interrupt())
    if body.stream:
        return event_stream(job.feed.read(), job.feed.owner_id, job.feed.id)
    outcome = await job.wait()
    if isinstance(outcome, Done):
        return Response(job.document(outcome), media_type=JSON)
    # The openai client would otherwise run the turn again, with its edits and commands.
    headers = {"X-Should-Retry": "false"}
    return Response(openai_error(outcome), failed_turn_status(outcome), headers, JSON)


async def _start(request: CompletionRequest, service: Service) -> Completion:
    _model(service, request.model)
    system_prompt, history, prompt, attachments = await request.conversation()
    role = Role(prompt=system_prompt, output_schema=request.output_schema())
    settings = service.settings_for(request.model).replace(
        temperature=request.temperature,
        max_tokens=request.max_completion_tokens or request.max_tokens,
        reasoning_effort=request.reasoning_effort,
    )
    job = Completion(request)
    turn = partial(service.jobs.run_turn, job, prompt, settings=settings, role=role)
    await service.jobs.start(job, partial(turn, history=history, attachments=attachments))
    return job


def _model(service: Service, name: str) -> dict[str, Any]:
    if name not in service.backends:
        raise NotFoundError(
            f"There is no model {name[:100]!r}. Here a model's name is a backend: "
            f"{', '.join(service.backends)}.",
            code="model_not_found",
        )
    return {"id": name, "object": "model", "created": 0, "owned_by": "babi"}
