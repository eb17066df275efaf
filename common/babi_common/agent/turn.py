"""One turn: what a backend sees of Babi, and what takes the turn to its answer.

The transcript is the only state. Whatever goes wrong, the remedy is to run the backend again.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import msgspec

from babi_common.agent import structured
from babi_common.agent.context import Context, Tool
from babi_common.agent.dispatch import Dispatcher, Execute
from babi_common.agent.hooks import Hooks
from babi_common.agent.steering import Steering
from babi_common.agent.toolbox import Toolbox
from babi_common.errors import BabiError, first_cause
from babi_common.events import Done, Notice, Reasoning, Retry, Step, Token, Usage
from babi_common.messages import Call, Message
from babi_common.provider.codec import Delta, Reply, Request
from babi_common.provider.exchange import Exchange
from babi_common.provider.failures import (
    AnswerCutError,
    ContextDroppedError,
    ContextOverflowError,
    ProviderError,
    TransientError,
)
from babi_common.provider.markup import without_reasoning
from babi_common.provider.text_calls import before_calls
from babi_common.provider.truncation import is_round, tokens_read
from babi_common.session.history import MIN_BUDGET, History, estimate_tokens, summary_request
from babi_common.session.records import ContextUse
from babi_common.text import well_formed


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
        self,
        context: Context,
        system_prompt: str,
        hooks: Hooks,
        exchange: Exchange,
        steering: Steering | None = None,
    ) -> None:
        self.context = context
        self.system_prompt = system_prompt
        self.exchange = exchange
        self.steps = 0
        self.request = ModelRequest(system_prompt, [], [])
        """What the latest model call was to send."""
        self.dispatcher = Dispatcher(context, hooks)
        self._hooks = hooks
        self._steering = steering or Steering(context)
        self._toolbox = Toolbox(context)
        self._step_started = 0.0
        self._limit_told = 0
        self._counted = 0
        """The provider's count of the last step's tokens that stay in the history."""

        settings, session = context.settings, context.session
        listed = self._toolbox.fit(list(context.tools.values()))
        specs = msgspec.json.encode([tool.spec for tool in listed]).decode()
        self._fixed_tokens = estimate_tokens(system_prompt + specs)
        room = max(settings.context_tokens - self._fixed_tokens, MIN_BUDGET)
        self._history = History(
            session,
            budget=None if settings.history == "full" else room,
            summarize=self._summarize if settings.history == "summary" else None,
            request_position=session.request_position,
            remind=partial(context.reminders, context) if context.reminders else None,
        )
        exchange.watcher = context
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
        self.dispatcher.repeats.check()
        if self._steering.deliver():
            await self.context.session.save()
        self._keep_to_known_limit()
        messages = list(await self._history.messages())
        prompt = "\n\n".join(filter(None, [self.system_prompt, self.context.mode_note]))
        request = ModelRequest(prompt, messages, self.tools)
        request = await self._hooks.apply("before_model", value=request)
        tools = self._toolbox.fit(request.tools)
        self.request = request if tools is request.tools else replace(request, tools=tools)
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
        if self.exchange.is_revised:
            self._show_again(received)
        if self.exchange.had_markup:  # The framework saw only what could be sorted as it streamed.
            text, reasoning = received.text, received.reasoning
        self.steps += 1
        self._counted = usage.input_tokens + usage.output_tokens - usage.reasoning_tokens
        echo = received.echo and msgspec.structs.replace(received.echo, origin=endpoint.origin)
        source = endpoint.model, context.settings.backend
        reply = Message("assistant", text, reasoning, tuple(calls), echo, *source, usage)
        try:
            reply = await self._hooks.apply("after_model", value=reply)
        except BabiError:
            context.shown.clear()  # What a hook has refused is not kept.
            raise
        context.shown.clear()
        context.session.messages.append(reply)
        await context.session.save()
        self.exchange.used_call_ids.update(call.id for call in reply.calls)
        context.emit(Step(self.steps, endpoint.model, received.finish_reason, usage, seconds))
        self.dispatcher.accept(reply.calls, self._toolbox.callable)
        if any(call.name in self._toolbox.unlisted for call in reply.calls):
            async with asyncio.TaskGroup() as tools:  # A framework runs only what it listed.
                for call in reply.calls:
                    tools.create_task(self.dispatcher.run(call.id))
        return reply

    async def run_tool(self, call_id: str, execute: Execute | None = None) -> Message:
        """The result of one of the last reply's calls. Start them all at once: Babi orders them.

        With `execute`, the framework runs the tool, once the call's order and permission allow.
        """
        return await self.dispatcher.run(call_id, execute)

    # What the Runner calls.

    async def run(self, backend: Backend) -> Done:
        current_turn.set(self)  # The turn has its own task, so this is the turn's alone.
        try:
            return await self._answer(backend)
        except (Exception, asyncio.CancelledError):
            await self._keep_shown_text()
            raise
        finally:
            self._note_context_use()

    async def compact(self, focus: str) -> None:
        """In place of `run`: summarise the whole session. What a failure leaves out stays."""

        async def summarize(earlier: str, conversation: str) -> str:
            return await self._summary_with_retries(summary_request(earlier, conversation, focus))

        history, end = self._history, len(self.context.session.messages)
        self._history = history = replace(history, summarize=summarize, request_position=end)
        self._keep_to_known_limit()
        try:
            while self.context.session.state.window.start < end:
                try:
                    await history.compact()
                except ContextOverflowError:
                    if not history.shrink():
                        raise
        finally:
            self._note_context_use()

    def _note_context_use(self) -> None:
        limits = self.exchange.profile.context.tokens, self.context.settings.context_tokens
        # The estimate decides when to compact, and the provider's count when a request is refused.
        tokens = max(self._fixed_tokens + self._history.size, self._counted)
        self.context.session.state.context_use = ContextUse(tokens, min(filter(None, limits)))

    async def _keep_shown_text(self) -> None:
        """The user may refer to it. A provider would refuse half a call or unsigned reasoning."""
        context = self.context
        if not (text := before_calls(without_reasoning("".join(context.shown))).rstrip()):
            return
        reply = Message("assistant", well_formed(text), usage=Usage(), state="interrupted")
        reply.model, reply.backend = self.exchange.endpoint.model, context.settings.backend
        with suppress(BabiError):  # It is kept only if the hooks let it pass.
            if text := (await self._hooks.apply("after_model", value=reply)).content:
                kept = msgspec.structs.replace(reply, content=text, usage=None)
                context.session.messages.append(kept)

    async def _answer(self, backend: Backend) -> Done:
        context, schema = self.context, self.context.settings.role.output_schema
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
                    context.session.messages.append(Message("user", request, from_babi=True))
                    context.emit(Retry(mistake.message, reply.model))
                    continue
                text = msgspec.json.encode(output).decode()
            return Done(text, self.steps, context.usage, context.session.id, reply.model, output)

    async def _final_reply(self, backend: Backend) -> Message:
        self._cut_at_step = -1
        while self.steps_left > 0:
            while error := await self._attempt(backend):
                await self._retry(*self._recover(error))
            last = self.context.session.messages[-1]
            if last.role == "assistant" and not (last.calls or last.is_unfinished):
                if not self._steering.waiting:
                    return last
            elif self.steps_left > 0:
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

    def _show_again(self, reply: Reply) -> None:
        """Take back text that proved to be reasoning or a call only when more had come."""
        self.context.emit(Retry("That text was reasoning or markup, and not the answer."))
        for delta in Reasoning(reply.reasoning), Token(reply.text):
            if delta.text:
                self.context.emit(delta)

    async def _retry(self, reason: str, wait: float) -> None:
        self.context.emit(Retry(reason, self.exchange.endpoint.model, wait))
        await asyncio.sleep(wait)

    def _recover(self, error: BaseException) -> tuple[str, float]:
        """Why and when to run the backend again. Raises if that cannot help."""
        if not isinstance(error, ProviderError):
            raise error
        if change := self._toolbox.recover(error):
            return change, 0
        if isinstance(error, ContextOverflowError):
            return self.exchange.adjust(error) or self._compact(error), 0
        if not isinstance(error, AnswerCutError):
            return self.exchange.recover(error)
        is_first_cut, self._cut_at_step = self._cut_at_step != self.steps, self.steps
        if not self._context_is_full(error):
            advice = "Raise max_tokens (--max-tokens), or ask for less at a time."
        elif is_first_cut and self._history.shrink(once=True):
            return error.message, 0
        else:
            advice = "The context is full. Ask for less at a time, or use a longer context."
        raise AnswerCutError(f"{error.message} {advice}")

    def _compact(self, error: ContextOverflowError) -> str:
        history, limit = self._history, self.exchange.profile.context.tokens
        if isinstance(error, ContextDroppedError) and limit and history.can_shrink:
            if limit != self._limit_told:
                self._limit_told = limit
                setting = f"Until then, context_tokens = {limit} avoids this extra call."
                self.context.emit(Notice(f"{error.message} {setting}"))
            if self._keep_to_known_limit() and history.is_over_budget:
                return "The server dropped part of the context, so it is being compacted."
        if history.shrink():
            return "The context overflowed, so it is being compacted."
        advice = (
            'The session is too long for the model. Set history = "summary", or start anew.'
            if history.budget is None
            else "The request is too long for the model, even compacted. Shorten it or "
            "change model."
        )
        if self.context.settings.max_tokens:
            advice += " Many servers count max_tokens (--max-tokens) too, so try a lower one."
        raise ContextOverflowError(f"{advice} {error.message}")

    def _keep_to_known_limit(self) -> bool:
        """Returns whether this lowered the history's budget."""
        if not (limit := self.exchange.profile.context.tokens):
            return False
        return self._history.limit(max(limit - self._fixed_tokens, MIN_BUDGET), limit)

    def _context_is_full(self, error: AnswerCutError) -> bool:
        """Whether less history could cure a cut answer. Usually the limit on output cut it."""
        settings, usage = self.context.settings, error.usage or Usage()
        if error.context_is_full:
            return True
        if settings.max_tokens and not 0 < usage.output_tokens < settings.max_tokens * 0.9:
            return False
        limit = self.exchange.profile.context.tokens or settings.context_tokens
        read = tokens_read(usage)
        used = (read or self._fixed_tokens + self._history.size) + usage.output_tokens
        # A context that nobody has told us of ends at a round total, where the output does not.
        ends_at_limit = _is_limit(used) and not _is_limit(usage.output_tokens)
        return used > limit * 0.8 or (read > used / 4 and ends_at_limit)

    async def _summarize(self, earlier: str, conversation: str) -> str | None:
        self.context.emit(Notice("Summarising older messages to fit the context."))
        try:
            return await self._summary_with_retries(summary_request(earlier, conversation))
        except ProviderError as error:
            if isinstance(error, ContextOverflowError) and self._history.can_shrink:
                raise
            remedy = "For now the model sees only excerpts of the older messages."
            self.context.emit(Notice(f"The summary failed. {remedy} {error.message}"))
            return None
        finally:
            self.exchange.reset_retries()

    async def _summary_with_retries(self, messages: list[Message]) -> str:
        empty_replies = 0
        while True:
            try:
                return await self._summary(messages)
            except ContextOverflowError:
                raise
            except ProviderError as error:
                empty_replies += error.code == "empty_reply"
                if empty_replies > 1:
                    raise
                await self._retry(*self.exchange.recover(error))

    async def _summary(self, messages: list[Message]) -> str:
        pieces = []
        try:
            async for part in self.exchange.stream(Request(list(messages))):
                if isinstance(part, Token):
                    pieces.append(part.text)
                elif isinstance(part, Reply):
                    pieces = [part.text]
        except AnswerCutError:
            # Otherwise a small `max_tokens` would leave the session without any summary.
            if not (start := without_reasoning("".join(pieces)).strip()):
                raise
            return f"{start}\n[The token limit cut this summary short.]"
        if summary := "".join(pieces).strip():
            return summary
        raise TransientError("The model wrote no summary.", code="empty_reply")


def _is_limit(tokens: int) -> bool:
    return is_round(tokens) or (tokens > 0 and tokens % 1000 == 0)


current_turn: ContextVar[Turn] = ContextVar("current_turn")
"""For the parts of a framework that are given no context of the run, such as its model class."""
