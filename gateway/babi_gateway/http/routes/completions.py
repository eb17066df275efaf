"""The agent behind OpenAI's chat completions protocol. The model's name picks the backend."""

import asyncio
import time
from contextlib import suppress
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response

from babi_common.agent.context import Role
from babi_common.errors import BabiError, NotFoundError
from babi_common.events import Done, Error, Event, Outcome, Reasoning, ToolCall
from babi_common.provider.usage import openai_usage
from babi_common.session.store import new_id
from babi_gateway.http.jobs import Job
from babi_gateway.http.openai_request import CompletionRequest
from babi_gateway.http.refusals import failed_turn_status, openai_error
from babi_gateway.http.replies import JSON, SSE, documented, json_reply, stream_reply
from babi_gateway.http.service import Served, Service

router = APIRouter(prefix="/v1", tags=["OpenAI's protocol"])


class Completion(Job):
    """A turn whose feed is OpenAI's chunks.

    That protocol cannot take text back, and until the turn ends any reply may be retried or may
    lead to a tool call. So the answer comes whole at the end, and progress comes as reasoning.
    """

    kept = False
    hung_up: asyncio.Future[Any]

    def __init__(self, service: Service, request: CompletionRequest) -> None:
        super().__init__(new_id())
        self._store = service.runner.store
        self._request = request
        self._head = {
            "id": f"chatcmpl-{self.session_id}",
            "created": int(time.time()),
            "model": request.model,
        }
        self._delta({"role": "assistant", "content": ""})

    def show(self, event: Event) -> None:
        match event:
            case Reasoning():
                self._delta({"reasoning_content": event.text})
            case ToolCall():
                self._delta({"reasoning_content": f"\n[{event.name}]\n"})
            case Done():
                self._delta({"content": self._request.cut_at_stop(event.text)})
                self._delta({}, "stop")
                if self._request.stream_options and self._request.stream_options.include_usage:
                    self._chunk(choices=[], usage=openai_usage(event.usage))
                self.feed.append(b"data: [DONE]\n\n")
            case Error():
                self._send(openai_error(event))
        if isinstance(event, Outcome):
            self.discard_session()

    def whole(self, done: Done) -> dict[str, Any]:
        message = {"role": "assistant", "content": self._request.cut_at_stop(done.text)}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        usage = openai_usage(done.usage)
        return {**self._head, "object": "chat.completion", "choices": choices, "usage": usage}

    def discard_session(self) -> None:
        """The client keeps the history, and sends all of it again with each request."""
        with suppress(BabiError):
            self._store.delete(self.session_id)

    def _delta(self, delta: dict[str, str], finish_reason: str | None = None) -> None:
        self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _chunk(self, **fields: Any) -> None:
        self._send({**self._head, "object": "chat.completion.chunk", **fields})

    def _send(self, value: object) -> None:
        self.feed.append(b"data: %b\n\n" % msgspec.json.encode(value))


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
        return json_reply(job.whole(outcome))
    # The openai client would otherwise run the turn again, with its edits and commands.
    headers = {"X-Should-Retry": "false"}
    return json_reply(openai_error(outcome), failed_turn_status(outcome), headers)


async def _start(request: CompletionRequest, service: Service) -> Completion:
    _model(service, request.model)
    system_prompt, history, prompt = request.conversation()
    role = Role(prompt=system_prompt, output_schema=request.output_schema())
    settings = (await service.settings_for(request.model)).replace(
        temperature=request.temperature,
        max_tokens=request.max_completion_tokens or request.max_tokens,
        reasoning_effort=request.reasoning_effort,
    )
    job = Completion(service, request)
    owner = f"v1:{job.session_id}"  # A session that has one is not listed.
    try:
        if history:
            with service.runner.store.hold(job.session_id, settings.workspace, owner) as session:
                for message in history:
                    session.append(message)
        service.jobs.start_turn(job, prompt, settings=settings, role=role, parent_id=owner)
    except BabiError:
        job.discard_session()
        raise
    return job


def _model(service: Service, name: str) -> dict[str, Any]:
    if name not in service.backends:
        raise NotFoundError(
            f"There is no model {name[:100]!r}. Here a model's name is a backend: "
            f"{', '.join(service.backends)}.",
            code="model_not_found",
        )
    return {"id": name, "object": "model", "created": 0, "owned_by": "babi"}
