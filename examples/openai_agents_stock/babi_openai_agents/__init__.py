"""The OpenAI Agents SDK's `Agent` and `Runner`, as its documentation teaches.

It uses chat completions, which the documentation teaches for any provider but OpenAI itself.
"""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any, ClassVar

import agents
from agents import (
    Agent,
    FunctionTool,
    ModelSettings,
    OpenAIChatCompletionsModel,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunResultStreaming,
    SQLiteSession,
    UserError,
    default_tool_error_function,
    function_tool,
)
from openai import AsyncOpenAI

from babi_common.errors import ToolError
from babi_common.events import Usage
from babi_common.stock import (
    Feature,
    NotOfferedError,
    Option,
    StockAgent,
    StockAnswer,
    StockSetup,
    StockTool,
    if_released,
)

REQUIRES = ["openai-agents>=0.6,<1"]

NO_LIMIT = 10**6
RECENT_ITEMS = 2
TEXT_DELTA = "response.output_text.delta"

agents.set_trace_processors([])  # The default one uploads every trace to OpenAI.


class StockOpenAIAgents(StockAgent):
    offers = frozenset(
        {"structured output", "hand-off", "approval", "approval after a restart", "stored sessions"}
    )
    options: ClassVar[Mapping[Option, str]] = {
        "ordered writes": "max_function_tool_concurrency=1",
        "unknown tools": 'tool_not_found_behavior="return_error_to_model"',
        "optional parameters": "strict_mode=False",
        "reasoning": "should_replay_reasoning_content",
        "compaction": "session_input_callback",
        "large results": "ToolOutputTrimmer",
        "stream retry": "ModelRetrySettings",
    }
    elsewhere: ClassVar[Mapping[Feature | Option, str]] = {
        "resume after a crash": "an engine such as Temporal",
        "tracing": "other vendors' packages, since its own spans are not OpenTelemetry's",
        "skills": "SandboxAgent, which reads skills as files in a sandbox of its own",
    }

    def __init__(self, setup: StockSetup) -> None:
        super().__init__(setup)
        self._client = AsyncOpenAI(base_url=setup.base_url, api_key=setup.api_key)
        common: dict[str, Any] = {
            "model": _chat_model(setup, self._client),
            "model_settings": _model_settings(setup),
        }
        helpers: list[Any] = [
            Agent(each.name, each.description, instructions=each.instructions, **common)
            for each in filter(None, [setup.helper])
        ]
        is_strict = setup.option != "optional parameters"
        self._agent = Agent(
            name="stock",
            instructions=setup.system_prompt,
            tools=[_function_tool(each, is_strict) for each in setup.tools],
            handoffs=helpers,
            output_type=setup.output_type,
            **common,
        )
        self._config = RunConfig(tracing_disabled=True, **_run_options(setup))
        self._sessions: dict[str, SQLiteSession] = {}
        self._paused: dict[str, str] = {}

    async def ask(self, prompt: str) -> StockAnswer:
        return await self._run(prompt)

    async def decide(self, approved: bool) -> StockAnswer:
        file = self.setup.store and self.setup.store / f"{self.session_id}.json"
        saved = file.read_text() if file else self._paused.pop(self.session_id)
        state = await agents.RunState.from_string(self._agent, saved)
        for interruption in state.get_interruptions():
            (state.approve if approved else state.reject)(interruption)
        return await self._run(state)

    async def close(self) -> None:
        for session in self._sessions.values():
            session.close()
        await self._client.close()

    async def _run(self, given: Any) -> StockAnswer:
        store, limit = self.setup.store, {"max_turns": NO_LIMIT} if self.setup.is_limited else {}
        if self.session_id not in self._sessions:
            path = store / "sessions.db" if store else ":memory:"
            self._sessions[self.session_id] = SQLiteSession(self.session_id, path)
        session = self._sessions[self.session_id]
        result = Runner.run_streamed(
            self._agent, given, session=session, run_config=self._config, **limit
        )
        showing = asyncio.create_task(self._show(result))
        try:
            await asyncio.shield(showing)
        except asyncio.CancelledError:
            result.cancel()  # The documented way to stop a streamed run.
            showing.cancel()
            await asyncio.gather(showing, return_exceptions=True)
            raise
        used, output = result.context_wrapper.usage, result.final_output
        steps, usage = len(result.raw_responses), Usage(used.input_tokens, used.output_tokens)
        if getattr(result, "interruptions", None):
            self._paused[self.session_id] = saved = result.to_state().to_string()
            if store:
                (store / f"{self.session_id}.json").write_text(saved)
            return StockAnswer("", steps, usage, needs_approval=True)
        if isinstance(output, str):
            return StockAnswer(output, steps, usage)
        return StockAnswer("", steps, usage, output)

    async def _show(self, result: RunResultStreaming) -> None:
        async for event in result.stream_events():
            if event.type == "raw_response_event" and event.data.type == TEXT_DELTA:
                self.setup.show_text(event.data.delta)


def _keyword(function: Callable[..., Any], name: str, value: Any) -> dict[str, Any]:
    if name not in inspect.signature(function).parameters:
        raise NotOfferedError(f"This release has no {name}.")
    return {name: value}


def _chat_model(setup: StockSetup, client: AsyncOpenAI) -> OpenAIChatCompletionsModel:
    options = {}
    if setup.option == "reasoning":  # By default, only for a model with DeepSeek's name.
        name = "should_replay_reasoning_content"
        options = _keyword(OpenAIChatCompletionsModel, name, lambda _: True)
    return OpenAIChatCompletionsModel(setup.model, client, **options)


def _model_settings(setup: StockSetup) -> ModelSettings:
    settings = ModelSettings(include_usage=True)  # Its default at OpenAI's own address.
    if setup.option == "stream retry":
        with if_released("ModelRetrySettings"):
            from agents import ModelRetrySettings, retry_policies

        settings.retry = ModelRetrySettings(max_retries=2, policy=retry_policies.network_error())
    return settings


def _run_options(setup: StockSetup) -> dict[str, Any]:
    match setup.option:
        case "ordered writes":
            with if_released("ToolExecutionConfig"):
                from agents import ToolExecutionConfig

            return {"tool_execution": ToolExecutionConfig(max_function_tool_concurrency=1)}
        case "unknown tools":
            return _keyword(RunConfig, "tool_not_found_behavior", "return_error_to_model")
        case "compaction":
            return {"session_input_callback": lambda history, new: history[-RECENT_ITEMS:] + new}
        case "large results":
            with if_released("ToolOutputTrimmer"):
                from agents.extensions import ToolOutputTrimmer

            return {"call_model_input_filter": ToolOutputTrimmer(recent_turns=1)}
    return {}


@cache
def _function_tool(given: StockTool, is_strict: bool) -> FunctionTool:
    approval = _keyword(function_tool, "needs_approval", True) if given.needs_approval else {}
    make = partial(function_tool, given.function, failure_error_function=_failure, **approval)
    with suppress(UserError):  # Strict mode takes no open object, such as a dict of headers.
        return make(strict_mode=is_strict)
    return make(strict_mode=False)


def _failure(context: RunContextWrapper[Any], error: Exception) -> str:
    """The model must read an expected failure. Any other gets the SDK's default."""
    if isinstance(error, ToolError):
        return error.message
    return default_tool_error_function(context, error)
