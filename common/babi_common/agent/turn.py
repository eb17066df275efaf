"""All that a backend sees of Babi while it runs its loop."""

import time
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass

from msgspec.structs import replace

from babi_common import planning
from babi_common.agent.context import Context
from babi_common.agent.dispatch import Dispatcher
from babi_common.agent.failover import Failover
from babi_common.agent.hooks import Hooks
from babi_common.errors import BabiError
from babi_common.events import Reasoning, Step, Token
from babi_common.messages import Call, Message
from babi_common.provider.exchange import Exchange
from babi_common.session.history import History
from babi_common.tools.definition import Tool


@dataclass(frozen=True)
class ModelRequest:
    system_prompt: str
    messages: list[Message]
    tools: list[Tool]


@dataclass
class Turn:
    context: Context
    system_prompt: str
    history: History
    hooks: Hooks
    dispatcher: Dispatcher
    exchange: Exchange
    failover: Failover
    steps: int = 0

    def __post_init__(self) -> None:
        self._offered: list[Tool] = []
        self._step_started = 0.0

    @property
    def steps_left(self) -> int:
        return self.context.settings.max_steps - self.steps

    @property
    def tools(self) -> list[Tool]:
        """The tools on offer now. They can change from step to step."""
        return [tool for tool in self.context.tools.values() if self.context.offers(tool)]

    async def next_request(self) -> ModelRequest:
        """What the next model call must send. Call it from the framework's before-model hook."""
        self.exchange.model = self.failover.model
        messages = list(await self.history.messages())
        prompt = "\n\n".join(filter(None, [self.system_prompt, planning.mode_note(self.context)]))
        request = await self.hooks.apply(
            "before_model", value=ModelRequest(prompt, messages, self.tools)
        )
        self.exchange.history, self._offered = request.messages, request.tools
        self._step_started = time.perf_counter()
        return request

    def show_text(self, text: str) -> None:
        self.context.emit(Token(text))

    def show_reasoning(self, text: str) -> None:
        self.context.emit(Reasoning(text))

    async def record_reply(self, text: str, reasoning: str, calls: Iterable[Call]) -> Message:
        """Store the reply as the framework parsed it. Go on with the one returned."""
        ending, model = self.exchange.ending, self.exchange.model
        if ending is None:
            raise BabiError("The backend recorded a reply that did not end whole.", code="backend")
        seconds = time.perf_counter() - self._step_started
        self.failover.succeeded()
        self.context.add_usage(ending.usage)
        self.steps += 1
        reply = Message("assistant", text, reasoning, tuple(calls), ending.echo, model)
        reply = replace(reply, backend=self.context.settings.backend, usage=ending.usage)
        reply = await self.hooks.apply("after_model", value=reply)
        self.context.session.append(reply)
        self.exchange.used_call_ids.update(call.id for call in reply.calls)
        self.context.emit(Step(self.steps, model, ending.finish_reason, ending.usage, seconds))
        self.dispatcher.accept(reply.calls, {tool.name: tool for tool in self._offered})
        return reply

    async def run_tool(self, call_id: str) -> Message:
        """The result of one of the last reply's calls. Start them all at once: Babi orders them."""
        return await self.dispatcher.run(call_id)


current_turn: ContextVar[Turn] = ContextVar("current_turn")
"""For the parts of a framework that are given no context of the run, such as its model class."""
