"""The agent behind OpenAI's chat completions protocol. The model's name picks the backend."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request, Response

from babi_common.errors import NotFoundError
from babi_common.events import Done, Error, Event, Reasoning, Token, ToolCall
from babi_common.provider import chat
from babi_common.provider.codec import Reply
from babi_common.session.store import new_id
from babi_common.settings import Role
from babi_gateway.http.jobs import Job
from babi_gateway.http.openai_request import CompletionRequest
from babi_gateway.http.refusals import failed_turn_status, openai_error
from babi_gateway.http.replies import JSON, SSE, documented, stream_reply
from babi_gateway.http.service import Served, Service

router = APIRouter(prefix="/v1", tags=["OpenAI's protocol"])


class Completion(Job):
    """A turn whose feed is OpenAI's chunks.

    That protocol cannot take text back, and until the turn ends any reply may be retried or may
    lead to a tool call. So the answer comes whole at the end, and progress comes as reasoning.
    """

    kept = False
    hung_up: asyncio.Future[Any]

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
    job.hung_up = asyncio.ensure_future(request.receive())
    job.hung_up.add_done_callback(lambda _: job.interrupt())
    if body.stream:
        return stream_reply(job)
    outcome = await job.wait()
    if isinstance(outcome, Done):
        return Response(job.document(outcome), media_type=JSON)
    # The openai client would otherwise run the turn again, with its edits and commands.
    headers = {"X-Should-Retry": "false"}
    return Response(openai_error(outcome), failed_turn_status(outcome), headers, JSON)


async def _start(request: CompletionRequest, service: Service) -> Completion:
    _model(service, request.model)
    system_prompt, history, prompt = request.conversation()
    role = Role(prompt=system_prompt, output_schema=request.output_schema())
    settings = (await service.settings_for(request.model)).replace(
        temperature=request.temperature,
        max_tokens=request.max_completion_tokens or request.max_tokens,
        reasoning_effort=request.reasoning_effort,
    )
    job = Completion(request)
    await service.jobs.start_turn(job, prompt, settings=settings, role=role, history=history)
    return job


def _model(service: Service, name: str) -> dict[str, Any]:
    if name not in service.backends:
        raise NotFoundError(
            f"There is no model {name[:100]!r}. Here a model's name is a backend: "
            f"{', '.join(service.backends)}.",
            code="model_not_found",
        )
    return {"id": name, "object": "model", "created": 0, "owned_by": "babi"}
