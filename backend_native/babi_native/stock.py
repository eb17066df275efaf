"""The openai SDK with no framework: its own helpers, in the loop that its guide teaches."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from itertools import count
from typing import Any, ClassVar

import openai
from openai.types.chat import ChatCompletionFunctionToolParam, ParsedFunctionToolCall

from babi_common.errors import ToolError
from babi_common.events import Usage
from babi_common.stock import CALL_LIMIT, Option, StockAgent, StockAnswer, StockSetup, StockTool

REQUIRES = ["openai>=2,<4"]


class StockOpenAI(StockAgent):
    offers = frozenset({"structured output"})
    options: ClassVar[Mapping[Option, str]] = {
        "tool errors": "a try/except of your own",
        "call limit": "a counter of your own",
        "finish check": "a check of your own on finish_reason",
    }

    def __init__(self, setup: StockSetup) -> None:
        super().__init__(setup)
        self._client = openai.AsyncOpenAI(base_url=setup.base_url, api_key=setup.api_key)
        self._tools = {tool.name: tool for tool in setup.tools}
        self._specs = [_spec(tool) for tool in setup.tools]
        system = {"role": "system", "content": setup.system_prompt}
        self._histories: dict[str, list[Any]] = defaultdict(lambda: [system])

    async def ask(self, prompt: str) -> StockAnswer:
        messages, usage, option = self._histories[self.session_id], Usage(), self.setup.option
        messages.append({"role": "user", "content": prompt})
        for step in range(1, CALL_LIMIT + 1) if option == "call limit" else count(1):
            completion = await self._complete(messages)
            choice, used = completion.choices[0], completion.usage
            if option == "finish check" and not choice.finish_reason:
                raise RuntimeError("The stream ended before the reply did.")
            usage += Usage(used.prompt_tokens, used.completion_tokens) if used else Usage()
            reply = choice.message
            results = [await self._run(call) for call in reply.tool_calls or ()]
            messages += [reply, *results]
            if not results:
                return StockAnswer(reply.content or "", step, usage, reply.parsed)
        raise RuntimeError(f"Stopped at {CALL_LIMIT} model calls.")

    async def close(self) -> None:
        await self._client.close()

    async def _complete(self, messages: list[Any]) -> Any:
        strict = [spec for spec in self._specs if spec["function"]["strict"]]
        async with self._client.chat.completions.stream(
            model=self.setup.model,
            messages=messages,
            tools=strict or openai.omit,
            # Older releases of this helper refuse a tool that is not strict.
            extra_body=None if strict == self._specs else {"tools": self._specs},
            response_format=self.setup.output_type or openai.omit,
            stream_options={"include_usage": True},
        ) as stream:
            async for event in stream:
                if event.type == "content.delta" and event.delta:
                    self.setup.show_text(event.delta)
            return await stream.get_final_completion()

    async def _run(self, call: ParsedFunctionToolCall) -> dict[str, str]:
        caught = Exception if self.setup.option == "tool errors" else ToolError
        arguments: Any = call.function.parsed_arguments  # Only a strict tool's are parsed.
        try:
            if (tool := self._tools.get(call.function.name)) is None:
                raise ToolError(f"There is no tool {call.function.name}.")
            if arguments is None:
                arguments = tool.arguments_model().model_validate_json(call.function.arguments)
            result = await tool.call(**dict(arguments))
        except caught as error:
            result = f"Error: {error}"
        return {"role": "tool", "tool_call_id": call.id, "content": str(result)}


@cache
def _spec(tool: StockTool) -> ChatCompletionFunctionToolParam:
    spec = openai.pydantic_function_tool(tool.arguments_model(), description=tool.description)
    spec["function"]["strict"] = not _has_open_object(spec["function"]["parameters"])
    return spec


def _has_open_object(schema: Any) -> bool:
    """Such as a dict of headers, which OpenAI refuses in strict mode."""
    if isinstance(schema, dict):
        return bool(schema.get("additionalProperties")) or _has_open_object([*schema.values()])
    return isinstance(schema, list) and any(map(_has_open_object, schema))
