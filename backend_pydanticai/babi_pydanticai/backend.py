"""The agent, and the capability through which the turn supplies requests and keeps replies."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from openai import AsyncOpenAI
from pydantic_ai import Agent, RunContext, ToolDefinition, UsageLimitExceeded, UsageLimits
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelResponse,
    TextPart,
    ThinkingPart,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema

from babi_common.agent.turn import Turn
from babi_common.messages import Call, Message
from babi_common.tools.definition import Tool
from babi_pydanticai.model import chat_model, reply_parts, to_pydantic_ai

# The turn checks arguments and tells the model its mistakes. Only the step limit ends that.
ANY_ARGUMENTS = SchemaValidator(core_schema.any_schema())
UNLIMITED = sys.maxsize


def _definition(tool: Tool) -> ToolDefinition:
    return ToolDefinition(
        name=tool.name, description=tool.description, parameters_json_schema=tool.parameters
    )


@dataclass
class Deps:
    turn: Turn
    convert: Callable[[Message], ModelMessage] = field(
        default_factory=lambda: cache(to_pydantic_ai)
    )
    define: Callable[[Tool], ToolDefinition] = field(default_factory=lambda: cache(_definition))


class TurnToolset(AbstractToolset[Deps]):
    @property
    def id(self) -> str:
        return "babi"

    async def get_tools(self, ctx: RunContext[Deps]) -> dict[str, ToolsetTool[Deps]]:
        return {
            tool.name: ToolsetTool(
                toolset=self,
                tool_def=ctx.deps.define(tool),
                max_retries=UNLIMITED,
                args_validator=ANY_ARGUMENTS,
            )
            for tool in ctx.deps.turn.tools
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Deps], tool: ToolsetTool[Deps]
    ) -> str:
        return (await ctx.deps.turn.run_tool(str(ctx.tool_call_id))).content


class TurnCapability(AbstractCapability[Deps]):
    async def before_model_request(
        self, ctx: RunContext[Deps], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        wanted = await ctx.deps.turn.next_request()
        parameters = replace(
            request_context.model_request_parameters,
            instruction_parts=[InstructionPart(wanted.system_prompt)],
            function_tools=[ctx.deps.define(tool) for tool in wanted.tools],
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
                "Go on.",  # Never sent: the capability supplies the history.
                deps=Deps(turn),
                usage_limits=UsageLimits(request_limit=turn.steps_left),
            )
