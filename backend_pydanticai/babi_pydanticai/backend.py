"""An `Agent` with Babi's tools as a toolset, and the capability that ties it to the turn."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from openai import AsyncOpenAI
from pydantic_ai import Agent, RunContext, ToolDefinition, UsageLimitExceeded, UsageLimits
from pydantic_ai.capabilities import AbstractCapability, WrapToolExecuteHandler
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelResponse,
    TextPart,
    ThinkingPart,
    ToolCallPart,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema

from babi_common.agent.context import Arguments, Tool, ToolOutput
from babi_common.agent.turn import Turn
from babi_common.messages import Call, Message
from babi_pydanticai.model import chat_model, reply_parts, to_pydantic_ai

# A tool checks its own arguments and tells the model its mistakes. Only the step limit ends that.
ANY_ARGUMENTS = SchemaValidator(core_schema.any_schema())
UNLIMITED = sys.maxsize


@dataclass
class Deps:
    turn: Turn
    convert: Callable[[Message], ModelMessage] = field(
        default_factory=lambda: cache(to_pydantic_ai)
    )
    tools: dict[Tool, "ToolsetTool[Deps]"] = field(default_factory=dict)
    step: int = 0
    """The run's step that `turn.request` is for."""


class TurnToolset(AbstractToolset[Deps]):
    @property
    def id(self) -> str:
        return "babi"

    async def get_tools(self, ctx: RunContext[Deps]) -> dict[str, ToolsetTool[Deps]]:
        deps = ctx.deps
        # The agent fixes a step's tools before its request, and a hook of Babi's may change them.
        if ctx.run_step > deps.step and deps.turn.steps_left:
            deps.step = ctx.run_step
            await deps.turn.next_request()
        for tool in deps.turn.request.tools:
            if tool not in deps.tools:
                definition = ToolDefinition(
                    name=tool.name,
                    description=tool.description,
                    parameters_json_schema=tool.parameters,
                )
                deps.tools[tool] = ToolsetTool(
                    toolset=self,
                    tool_def=definition,
                    max_retries=UNLIMITED,
                    args_validator=ANY_ARGUMENTS,
                )
        return {tool.name: deps.tools[tool] for tool in deps.turn.request.tools}

    async def call_tool(
        self, name: str, tool_args: Arguments, ctx: RunContext[Deps], tool: ToolsetTool[Deps]
    ) -> ToolOutput:
        return await ctx.deps.turn.dispatcher.call(name, tool_args)


class TurnCapability(AbstractCapability[Deps]):
    async def before_model_request(
        self, ctx: RunContext[Deps], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        wanted = ctx.deps.turn.request
        parameters = replace(
            request_context.model_request_parameters,
            instruction_parts=[InstructionPart(wanted.system_prompt)],
        )
        messages = [ctx.deps.convert(message) for message in wanted.messages]
        return replace(request_context, messages=messages, model_request_parameters=parameters)

    async def after_model_request(
        self,
        ctx: RunContext[Deps],
        *,
        request_context: ModelRequestContext,
        response: ModelResponse,
    ) -> ModelResponse:
        parts = response.parts
        reply = await ctx.deps.turn.record_reply(
            "".join(part.content for part in parts if isinstance(part, TextPart)),
            "".join(part.content for part in parts if isinstance(part, ThinkingPart)),
            [Call(c.tool_call_id, c.tool_name, str(c.args)) for c in response.tool_calls],
        )
        return replace(response, parts=reply_parts(reply))

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Deps],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> str:
        return (await ctx.deps.turn.run_tool(call.tool_call_id, handler)).content


class PydanticAIBackend:
    def __init__(self, client: AsyncOpenAI) -> None:
        self._agent = Agent(
            chat_model(client),
            name="babi",
            deps_type=Deps,
            toolsets=[TurnToolset()],
            capabilities=[TurnCapability()],
            retries=UNLIMITED,
        )
        self._agent.instrument = False

    async def run(self, turn: Turn) -> None:
        with suppress(UsageLimitExceeded):
            await self._agent.run(
                "Continue.",  # Never sent: the capability supplies the history.
                deps=Deps(turn),
                usage_limits=UsageLimits(request_limit=turn.steps_left),
            )
