"""AgentScope 1's `ReActAgent`, as its documentation taught."""

import inspect
import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, ClassVar

import agentscope
from agentscope.agent import ReActAgent
from agentscope.formatter import OpenAIChatFormatter
from agentscope.message import Msg, TextBlock
from agentscope.model import OpenAIChatModel
from agentscope.session import JSONSession
from agentscope.token import TokenCounterBase
from agentscope.tool import Toolkit, ToolResponse

from babi_common.events import Usage
from babi_common.stock import (
    Expertise,
    Feature,
    Option,
    StockAgent,
    StockAnswer,
    StockSetup,
)

NO_LIMIT = 10**6
CHARACTERS_PER_TOKEN = 4

_usages = ContextVar[list[Usage]]("usages")


class StockAgentScope(StockAgent):
    offers = frozenset({"structured output", "hand-off", "stored sessions", "tracing"})
    options: ClassVar[Mapping[Option, str]] = {
        "parallel calls": "parallel_tool_calls=True",
        "compaction": "the formatter's max_tokens",
    }
    elsewhere: ClassVar[Mapping[Feature | Option, str]] = {
        "skills": "register_agent_skill, whose files the model must open with a file tool",
    }

    def __init__(self, setup: StockSetup) -> None:
        super().__init__(setup)
        address = {"base_url": setup.base_url}
        self._model = _CountingModel(setup.model, setup.api_key, client_kwargs=address)
        self._toolkit = self._new_toolkit()
        self._agents: dict[str, ReActAgent] = {}
        self._store = setup.store and JSONSession(save_dir=str(setup.store))

    async def ask(self, prompt: str) -> StockAnswer:
        if self.setup.tracer_provider:
            from babi_agentscope.tracing import trace_with

            trace_with(self.setup.tracer_provider)
            # The only switch for tracing. The exporter that it adds is never given a span.
            agentscope.init(tracing_url=self.setup.base_url)
        if (agent := self._agents.get(self.session_id)) is None:
            agent = self._agents[self.session_id] = self._new_agent()
            if self._store:
                await self._store.load_session_state(self.session_id, agent=agent)
        _usages.set(usages := list[Usage]())
        reply = await agent(Msg("user", prompt, "user"), structured_model=self.setup.output_type)
        if self._store:
            await self._store.save_session_state(self.session_id, agent=agent)
        output = reply.metadata if self.setup.output_type else None
        return StockAnswer(
            reply.get_text_content() or "", len(usages), sum(usages, Usage()), output
        )

    async def close(self) -> None:
        await self._model.client.close()

    def _new_toolkit(self) -> Toolkit:
        toolkit = Toolkit()
        for each in self.setup.tools:
            toolkit.register_tool_function(_responding(each.function))
        if self.setup.helper:
            toolkit.register_tool_function(_worker(self._model, self.setup.helper))
        return toolkit

    def _new_agent(self) -> ReActAgent:
        setup, shown = self.setup, dict[str, int]()
        window = {"token_counter": _RoughCounter(), "max_tokens": setup.context_tokens // 2}
        agent = ReActAgent(
            "stock",
            setup.system_prompt,
            self._model,
            OpenAIChatFormatter(**window if setup.option == "compaction" else {}),
            self._new_toolkit() if self._agents else self._toolkit,
            parallel_tool_calls=setup.option == "parallel calls",
            **{"max_iters": NO_LIMIT} if setup.is_limited else {},
        )

        def show(_: ReActAgent, printed: dict[str, Any]) -> None:
            """Each print has all of its message so far."""
            message = printed["msg"]
            text = message.get_text_content() or ""
            if new := text[shown.get(message.id, 0) :]:
                shown[message.id] = len(text)
                setup.show_text(new)

        agent.set_console_output_enabled(False)
        agent.register_instance_hook("pre_print", "show", show)
        return agent


class _CountingModel(OpenAIChatModel):
    """The agent's reply has no usage, but the model's has."""

    async def __call__(self, *arguments: Any, **options: Any) -> AsyncIterator[Any]:
        async def counted(responses: AsyncIterator[Any]) -> AsyncIterator[Any]:
            used = None
            async for response in responses:
                used = response.usage or used
                yield response
            _usages.get().append(Usage(used.input_tokens, used.output_tokens) if used else Usage())

        return counted(await super().__call__(*arguments, **options))


class _RoughCounter(TokenCounterBase):
    """AgentScope's own counter for OpenAI downloads a vocabulary."""

    async def count(self, messages: list[dict[str, Any]], **_: Any) -> int:
        return len(json.dumps(messages)) // CHARACTERS_PER_TOKEN


def _response(result: Any) -> ToolResponse:
    return ToolResponse(content=[TextBlock(type="text", text=str(result))])


@cache
def _responding(function: Callable[..., Any]) -> Callable[..., Any]:
    """A tool must return a `ToolResponse`."""

    async def run(**arguments: Any) -> ToolResponse:
        return _response(await function(**arguments))

    def block(**arguments: Any) -> ToolResponse:
        return _response(function(**arguments))

    return wraps(function)(run if inspect.iscoroutinefunction(function) else block)


def _worker(model: OpenAIChatModel, helper: Expertise) -> Callable[..., Any]:
    async def hand_off(task: str) -> ToolResponse:
        worker = ReActAgent(helper.name, helper.instructions, model, OpenAIChatFormatter())
        worker.set_console_output_enabled(False)
        return _response((await worker(Msg("user", task, "user"))).get_text_content())

    hand_off.__name__, hand_off.__doc__ = helper.name, helper.description
    return hand_off
