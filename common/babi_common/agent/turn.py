"""One turn: what a backend sees of Babi, and what takes the turn to its answer.

The transcript is the only state. Whatever goes wrong, the remedy is to run the backend again.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

import msgspec

from babi_common.agent import structured
from babi_common.agent.context import Context, Tool
from babi_common.agent.dispatch import Dispatcher, Execute
from babi_common.agent.hooks import Hooks
from babi_common.errors import BabiError, first_cause
from babi_common.events import Done, Notice, Reasoning, Retry, Step, Token, Usage
from babi_common.messages import Call, Message
from babi_common.provider.codec import Delta, Reply, Request
from babi_common.provider.exchange import Exchange
from babi_common.provider.failures import (
    AnswerCutError,
    ContextOverflowError,
    RoleOrderError,
    TransientError,
)
from babi_common.session.history import MIN_BUDGET, History, estimate_tokens, summary_request


class Backend(Protocol):
    """Built once, then run for many turns at a time."""

    async def run(self, turn: "Turn") -> None:
        """Loop until the model answers without calls, or for `turn.steps_left` model calls.

        Each step: `turn.next_request()`, stream the reply through `turn.show_text` and
        `turn.show_reasoning`, `turn.record_reply`, then `turn.run_tool` for each call.
        Let exceptions pass: the turn will run the backend again from the transcript.
        """


@dataclass(frozen=True)
class ModelRequest:
    system_prompt: str
    messages: list[Message]
    tools: list[Tool]


class Turn:
    def __init__(
        self, context: Context, system_prompt: str, hooks: Hooks, exchange: Exchange
    ) -> None:
        self.context = context
        self.system_prompt = system_prompt
        self.exchange = exchange
        self.steps = 0
        self.request = ModelRequest(system_prompt, [], [])
        """What the latest model call was to send."""
        self.dispatcher = Dispatcher(context, hooks)
        self._hooks = hooks
        self._step_started = 0.0

        settings, session = context.settings, context.session
        specs = msgspec.json.encode([tool.spec for tool in context.tools.values()]).decode()
        room = max(settings.context_tokens - estimate_tokens(system_prompt + specs), MIN_BUDGET)
        self._history = History(
            session,
            budget=None if settings.history == "full" else room,
            summarize=self._summarize if settings.history == "summary" else None,
            request_position=len(session.messages) - 1,
        )
        exchange.used_call_ids.update(c.id for message in session.messages for c in message.calls)

    # What a backend calls.

    @property
    def steps_left(self) -> int:
        return self.context.settings.max_steps - self.steps

    @property
    def tools(self) -> list[Tool]:
        """The tools on offer now. They can change from step to step."""
        return [tool for tool in self.context.tools.values() if self.context.offers(tool)]

    async def next_request(self) -> ModelRequest:
        """What the next model call must send. Call it from the framework's before-model hook."""
        messages = list(await self._history.messages())
        prompt = "\n\n".join(filter(None, [self.system_prompt, self.context.mode_note]))
        request = ModelRequest(prompt, messages, self.tools)
        self.request = await self._hooks.apply("before_model", value=request)
        self._step_started = time.perf_counter()
        return self.request

    def stream(self, request: ModelRequest) -> AsyncGenerator[Delta | Reply]:
        """Call the model with no framework and no SDK: each delta, and then the reply."""
        messages = [Message("system", request.system_prompt), *request.messages]
        return self.exchange.stream(Request(messages, [tool.spec for tool in request.tools]))

    def show_text(self, text: str) -> None:
        self.context.emit(Token(text))

    def show_reasoning(self, text: str) -> None:
        self.context.emit(Reasoning(text))

    async def record_reply(self, text: str, reasoning: str, calls: Iterable[Call]) -> Message:
        """Store the reply as the framework parsed it. Continue with the one returned."""
        context, received, endpoint = self.context, self.exchange.reply, self.exchange.endpoint
        if received is None:
            raise BabiError("The backend recorded a reply that was not complete.", code="backend")
        seconds, usage = time.perf_counter() - self._step_started, received.usage or Usage()
        self.exchange.succeeded()
        context.add_usage(usage)
        self.steps += 1
        echo = received.echo and msgspec.structs.replace(received.echo, origin=endpoint.origin)
        source = endpoint.model, context.settings.backend
        reply = Message("assistant", text, reasoning, tuple(calls), echo, *source, usage)
        reply = await self._hooks.apply("after_model", value=reply)
        context.session.messages.append(reply)
        await context.session.save()
        self.exchange.used_call_ids.update(call.id for call in reply.calls)
        context.emit(Step(self.steps, endpoint.model, received.finish_reason, usage, seconds))
        self.dispatcher.accept(reply.calls, {tool.name: tool for tool in self.request.tools})
        return reply

    async def run_tool(self, call_id: str, execute: Execute | None = None) -> Message:
        """The result of one of the last reply's calls. Start them all at once: Babi orders them.

        With `execute`, the framework runs the tool, once the call's order and permission allow.
        """
        return await self.dispatcher.run(call_id, execute)

    # What the Runner calls.

    async def run(self, backend: Backend) -> Done:
        context, schema = self.context, self.context.settings.role.output_schema
        current_turn.set(self)  # The turn has its own task, so this is the turn's alone.
        corrections = 0
        while True:
            reply = await self._final_reply(backend)
            text, output = reply.content, None
            if schema is not None:
                try:
                    output = structured.parse_answer(text, schema)
                except structured.InvalidAnswerError as mistake:
                    corrections += 1
                    if corrections > structured.MAX_CORRECTIONS or not self.steps_left:
                        raise
                    request = f"{mistake.message}\n{structured.CORRECTION}"
                    context.session.messages.append(Message("user", request))
                    context.emit(Retry(mistake.message, reply.model))
                    continue
                text = msgspec.json.encode(output).decode()
            return Done(text, self.steps, context.usage, context.session.id, reply.model, output)

    async def _final_reply(self, backend: Backend) -> Message:
        self._cut_at_step = -1
        while error := await self._attempt(backend):
            reason, wait = self._recover(error)
            self.context.emit(Retry(reason, self.exchange.endpoint.model, wait))
            await asyncio.sleep(wait)

        last = self.context.session.messages[-1]
        if last.role == "assistant" and not last.calls:
            return last
        if self.steps_left > 0:
            raise BabiError("The backend stopped before the model answered.", code="backend")
        raise BabiError(
            f"Stopped at the limit of {self.steps} model calls. Continue in the same session, or "
            "raise --max-steps.",
            code="step_limit",
        )

    async def _attempt(self, backend: Backend) -> BaseException | None:
        try:
            await backend.run(self)
        except Exception as error:
            return first_cause(error)  # A framework may run the call in a task group.
        return None

    def _recover(self, error: BaseException) -> tuple[str, float]:
        """Why and when to run the backend again. Raises if that cannot help."""
        match error:
            case TransientError():
                return error.message, self.exchange.wait_after(error)
            case ContextOverflowError() if self._history.shrink():
                return "The context overflowed, so it is being compacted.", 0
            case ContextOverflowError():
                advice = (
                    'The session is too long for the model. Set history = "summary", or start anew.'
                    if self._history.budget is None
                    else "The request is too long for the model, even compacted. Shorten it or "
                    "change model."
                )
                raise ContextOverflowError(f"{advice} {error.message}")
            case RoleOrderError() if not self.exchange.alternate_roles:
                self.exchange.alternate_roles = True
                return "The provider wants the roles to alternate.", 0
            case AnswerCutError():
                # A full context cuts an answer too, but not when the user set the limit.
                hopeless = self._cut_at_step == self.steps or self.context.settings.max_tokens
                if hopeless or not self._history.shrink(once=True):
                    advice = "Raise max_tokens (--max-tokens), or ask for less at a time."
                    raise AnswerCutError(f"{error.message} {advice}")
                self._cut_at_step = self.steps
                return error.message, 0
        raise error

    async def _summarize(self, earlier: str, conversation: str) -> str:
        self.context.emit(Notice("Summarising older messages to fit the context."))
        pieces = []
        try:
            async for part in self.exchange.stream(Request(summary_request(earlier, conversation))):
                if isinstance(part, Token):
                    pieces.append(part.text)
                elif isinstance(part, Reply) and part.usage:
                    self.context.add_usage(part.usage)
        except AnswerCutError:
            # Otherwise a small `max_tokens` would fail every later turn of the session.
            if not pieces:
                raise
            pieces.append("\n[The token limit cut this summary short.]")
        if summary := "".join(pieces).strip():
            return summary
        raise TransientError("The model wrote no summary.", code="empty_reply")


current_turn: ContextVar[Turn] = ContextVar("current_turn")
"""For the parts of a framework that are given no context of the run, such as its model class."""
