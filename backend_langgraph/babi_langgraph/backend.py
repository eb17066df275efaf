"""The graph, and the middleware through which the turn supplies requests and keeps replies."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import langsmith
import msgspec
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, SystemMessage, ToolMessage
from langgraph.errors import GraphRecursionError
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command
from openai import AsyncOpenAI

from babi_common.agent.turn import Turn, current_turn
from babi_common.messages import Call, Message
from babi_langgraph.model import chat_model, to_langchain

NODES_PER_STEP = 2  # The model, then the tools.


@dataclass
class RunContext:
    turn: Turn
    convert: Callable[[Message], AnyMessage] = field(default_factory=lambda: cache(to_langchain))


class TurnMiddleware(AgentMiddleware[AgentState[Any], RunContext]):
    async def awrap_model_call(
        self,
        request: ModelRequest[RunContext],
        handler: Callable[[ModelRequest[RunContext]], Awaitable[ModelResponse[Any]]],
    ) -> AIMessage:
        context = request.runtime.context
        wanted = await context.turn.next_request()
        response = await handler(
            request.override(
                system_message=SystemMessage(wanted.system_prompt),
                messages=[context.convert(message) for message in wanted.messages],
                tools=[tool.spec for tool in wanted.tools],
            )
        )
        parsed = response.result[0]
        calls = [
            Call(call["id"], call["function"]["name"], call["function"]["arguments"])
            for call in parsed.additional_kwargs.get("raw_calls", ())
        ]
        reasoning = parsed.additional_kwargs.get("reasoning_content", "")
        reply = await context.turn.record_reply(str(parsed.content), reasoning, calls)
        tool_calls = [
            {"id": call.id, "name": call.name, "args": msgspec.json.decode(call.arguments)}
            for call in reply.calls
        ]
        return AIMessage(reply.content, tool_calls=tool_calls)

    async def awrap_tool_call(
        self,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]],
    ) -> ToolMessage:
        # Tools come and go within a turn, so they are served here instead of being registered.
        result = await current_turn.get().run_tool(str(request.tool_call["id"]))
        return ToolMessage(result.content, tool_call_id=result.call_id, name=result.tool_name)


class LangGraphBackend:
    def __init__(self, client: AsyncOpenAI) -> None:
        self._graph = create_agent(
            chat_model(client), middleware=[TurnMiddleware()], context_schema=RunContext
        )

    async def run(self, turn: Turn) -> None:
        # A LANGSMITH_TRACING left in the user's shell must not upload their code.
        with langsmith.tracing_context(enabled=False), suppress(GraphRecursionError):
            await self._graph.ainvoke(
                {"messages": []},  # The middleware supplies the history.
                {"recursion_limit": NODES_PER_STEP * turn.steps_left},
                context=RunContext(turn),
            )
