"""AgentScope's agent, and the middleware through which the turn supplies and keeps everything."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import cache
from typing import Any

from agentscope.agent import Agent, InjectionConfig, ReActConfig
from agentscope.event import TextBlockDeltaEvent, ThinkingBlockDeltaEvent
from agentscope.message import AssistantMsg, SystemMsg, TextBlock, ThinkingBlock, ToolCallBlock
from agentscope.middleware import MiddlewareBase
from agentscope.model import ChatResponse, FinishedReason
from agentscope.permission import PermissionBehavior, PermissionDecision
from agentscope.tool import ToolBase, ToolResponse
from openai import AsyncOpenAI

from babi_agentscope.model import AGENT_NAME, chat_model, reply_blocks, to_agentscope
from babi_common.agent.turn import Turn
from babi_common.messages import Call
from babi_common.tools.definition import Tool

Handler = Callable[..., Any]


class SharedTool(ToolBase):
    """Lets every call through, since `turn.run_tool` checks arguments, permission and order."""

    def __init__(self, tool: Tool) -> None:
        super().__init__()
        self.name = tool.name
        self.description = tool.description
        self.input_schema = {"type": "object", "properties": {}}
        self.is_read_only = tool.read_only
        self.is_concurrency_safe = True

    async def check_permissions(self, tool_input: Any, context: Any) -> PermissionDecision:
        return PermissionDecision(behavior=PermissionBehavior.ALLOW, message="Babi decides.")


class TurnMiddleware(MiddlewareBase):
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._convert = cache(to_agentscope)
        self._registered: set[str] = set()

    async def on_compress_context(
        self, agent: Agent, input_kwargs: dict[str, Any], next_handler: Handler
    ) -> None:
        """Does nothing, since the turn's history has its own window."""

    async def on_reasoning(
        self, agent: Agent, input_kwargs: dict[str, Any], next_handler: Handler
    ) -> AsyncGenerator[Any]:
        if self._turn.steps_left:
            async for event in next_handler():
                yield event
        else:  # At its own limit, AgentScope would make one more call to ask for a summary.
            yield AssistantMsg(AGENT_NAME, "")

    async def on_model_call(
        self, agent: Agent, input_kwargs: dict[str, Any], next_handler: Handler
    ) -> AsyncGenerator[ChatResponse]:
        return self._stream_reply(agent, next_handler)

    async def _stream_reply(
        self, agent: Agent, call_model: Handler
    ) -> AsyncGenerator[ChatResponse]:
        request = await self._turn.next_request()
        for tool in request.tools:
            if tool.name not in self._registered:
                self._registered.add(tool.name)
                await agent.toolkit.add_tool(SharedTool(tool))
        system = SystemMsg("system", request.system_prompt)
        response = await call_model(
            messages=[system, *map(self._convert, request.messages)],
            tools=[tool.spec for tool in request.tools],
        )
        if isinstance(response, ChatResponse):  # What the model class makes of a cancellation.
            raise asyncio.CancelledError
        async with aclosing(response) as chunks:
            async for chunk in chunks:
                yield await self._record(chunk) if chunk.is_last else chunk

    async def _record(self, whole: ChatResponse) -> ChatResponse:
        if whole.finished_reason == FinishedReason.INTERRUPTED:
            raise asyncio.CancelledError
        blocks = whole.content
        reply = await self._turn.record_reply(
            "".join(block.text for block in blocks if isinstance(block, TextBlock)),
            "".join(block.thinking for block in blocks if isinstance(block, ThinkingBlock)),
            [Call(b.id, b.name, b.input) for b in blocks if isinstance(b, ToolCallBlock)],
        )
        return ChatResponse(content=list(reply_blocks(reply)), is_last=True, usage=whole.usage)

    async def on_acting(
        self, agent: Agent, input_kwargs: dict[str, Any], next_handler: Handler
    ) -> AsyncGenerator[ToolResponse]:
        # Served here, since AgentScope does not tell a tool which call it is answering.
        result = await self._turn.run_tool(input_kwargs["tool_call"].id)
        yield ToolResponse(id=result.call_id, content=[TextBlock(text=result.content)])


class AgentScopeBackend:
    def __init__(self, client: AsyncOpenAI) -> None:
        self._model = chat_model(client)

    async def run(self, turn: Turn) -> None:
        # An Agent holds the state of one conversation, so each run has its own.
        agent = Agent(
            AGENT_NAME,
            turn.system_prompt,
            self._model,
            middlewares=[TurnMiddleware(turn)],
            react_config=ReActConfig(
                max_iters=turn.steps_left + 1, interruption_raise_cancelled_error=True
            ),
            injection_config=InjectionConfig(inject_runtime_state=False),
        )
        async for event in agent.reply_stream():
            if isinstance(event, TextBlockDeltaEvent):
                turn.show_text(event.delta)
            elif isinstance(event, ThinkingBlockDeltaEvent):
                turn.show_reasoning(event.delta)
