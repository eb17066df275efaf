"""`create_agent` with Babi's tools, and the middleware that ties it to the turn."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import langsmith
import msgspec
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, SystemMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.errors import GraphRecursionError
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command
from openai import AsyncOpenAI

from babi_common.agent.context import Arguments, ToolOutput
from babi_common.agent.turn import Turn, current_turn
from babi_common.messages import Call, Message
from babi_langgraph.model import chat_model, to_langchain

NODES_PER_STEP = 2  # The model, then the tools.


@lru_cache(maxsize=1024)
def langchain_tool(name: str) -> StructuredTool:
    """Its arguments come in one object, since LangChain keeps names such as `config` for itself.

    The model sees the tool's own description and schema, which each request supplies.
    """

    async def run(arguments: Arguments) -> tuple[str, ToolOutput]:
        output = await current_turn.get().dispatcher.call(name, arguments)
        return output.text, output

    return StructuredTool(
        name=name,
        args_schema={"type": "object", "properties": {"arguments": {"type": "object"}}},
        coroutine=run,
        response_format="content_and_artifact",
    )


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
        turn, wanted = context.turn, await context.turn.next_request()
        response = await handler(
            request.override(
                system_message=SystemMessage(wanted.system_prompt),
                messages=[context.convert(message) for message in wanted.messages],
                tools=[tool.spec for tool in wanted.tools],
            )
        )
        # ChatOpenAI drops the reasoning, and keeps a call's arguments only as parsed.
        parsed, received = response.result[0], turn.exchange.reply
        assert isinstance(parsed, AIMessage)
        assert received is not None
        texts = {call.id: call.arguments for call in received.calls}
        calls = [Call(id_ := str(c["id"]), c["name"], texts[id_]) for c in parsed.tool_calls]
        reply = await turn.record_reply(str(parsed.content), received.reasoning, calls)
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
        call = request.tool_call

        async def execute(arguments: Arguments) -> ToolOutput:
            tool = request.tool or langchain_tool(call["name"])  # A skill or a hook added it.
            wrapped = call | {"args": {"arguments": arguments}}
            message = await handler(request.override(tool=tool, tool_call=wrapped))
            assert isinstance(message, ToolMessage)
            assert isinstance(message.artifact, ToolOutput)
            return message.artifact

        result = await current_turn.get().run_tool(str(call["id"]), execute)
        return ToolMessage(result.content, tool_call_id=result.call_id, name=result.tool_name)


class LangGraphBackend:
    def __init__(self, client: AsyncOpenAI) -> None:
        self._model = chat_model(client)
        self._graph_with = lru_cache(maxsize=64)(self._build)

    def _build(self, tool_names: tuple[str, ...]) -> Any:
        tools = list(map(langchain_tool, tool_names))
        middleware = [TurnMiddleware()]
        return create_agent(self._model, tools, middleware=middleware, context_schema=RunContext)

    async def run(self, turn: Turn) -> None:
        graph = self._graph_with(tuple(turn.context.tools))
        # A LANGSMITH_TRACING left in the user's shell must not upload their code.
        with langsmith.tracing_context(enabled=False), suppress(GraphRecursionError):
            await graph.ainvoke(
                {"messages": []},  # The middleware supplies the history.
                {"recursion_limit": NODES_PER_STEP * turn.steps_left},
                context=RunContext(turn),
            )
