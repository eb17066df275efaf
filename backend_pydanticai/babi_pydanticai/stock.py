"""PydanticAI as its documentation sets it up, for the harness to compare against."""

from collections.abc import AsyncIterable
from typing import Any

from pydantic_ai import Agent, RunContext, Tool, UsageLimits
from pydantic_ai.messages import AgentStreamEvent, ModelMessage
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from babi_common.events import Usage
from babi_common.stock import StockAnswer, StockSetup
from babi_pydanticai.tokens import show_tokens


class StockPydanticAI:
    def __init__(self, setup: StockSetup) -> None:
        provider = OpenAIProvider(base_url=setup.base_url, api_key=setup.api_key)
        self._agent = Agent(
            OpenAIChatModel(setup.model, provider=provider),
            instructions=setup.system_prompt,
            tools=[
                Tool.from_schema(t.call, t.name, t.description, t.parameters) for t in setup.tools
            ],
        )
        self._show_text = setup.show_text
        self._messages: list[ModelMessage] = []

    async def ask(self, prompt: str) -> StockAnswer:
        async with self._agent:
            result = await self._agent.run(
                prompt,
                message_history=self._messages,
                event_stream_handler=self._show,
                # Its own limit of 50 would override a higher one at the model server.
                usage_limits=UsageLimits(request_limit=None),
            )
        self._messages = result.all_messages()
        used = result.usage
        return StockAnswer(
            result.output, used.requests, Usage(used.input_tokens, used.output_tokens)
        )

    async def _show(self, _: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
        await show_tokens(events, self._show_text, lambda _: None)
