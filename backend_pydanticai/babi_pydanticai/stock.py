"""PydanticAI's `Agent`, as its documentation teaches."""

from collections.abc import AsyncIterable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack
from functools import cache
from typing import Any, ClassVar

import pydantic_ai
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    InstrumentationSettings,
    ModelRetry,
    RunContext,
    Tool,
    ToolDenied,
    UsageLimits,
    capture_run_messages,
)
from pydantic_ai.messages import (
    AgentStreamEvent,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider

from babi_common.events import Usage
from babi_common.stock import (
    DENIED,
    Expertise,
    Feature,
    NotOfferedError,
    Option,
    Results,
    StockAgent,
    StockAnswer,
    StockSetup,
    StockTool,
    Workflow,
    if_released,
)
from babi_pydanticai.stock_workflow import run_graph
from babi_pydanticai.tokens import show_tokens

REQUIRES = ["pydantic-ai-slim[openai]>=1.1,<3", "pydantic-graph"]

# For an expected failure. Before there was ToolFailed, the documentation taught ModelRetry.
FAILURE: Callable[[str], Exception] = getattr(pydantic_ai, "ToolFailed", ModelRetry)
FINISH_CHECK = "openai_chat_streaming_requires_finish_reason"
RECENT_MESSAGES = 3


class StockPydanticAI(StockAgent):
    offers = frozenset(
        {
            "structured output",
            "hand-off",
            "approval",
            "approval inside a tool",
            "approval after a restart",
            "stored sessions",
            "tracing",
            "skills",
            "graph workflows",
        }
    )
    options: ClassVar[Mapping[Option, str]] = {
        "tool errors": "an on_tool_execute_error hook",
        "ordered writes": "sequential=True",
        "compaction": "ProcessHistory",
        "finish check": f"{FINISH_CHECK}=True",
        "stream retry": "RetryOnModelErrors",
        "private spans": "include_content=False",
    }
    elsewhere: ClassVar[Mapping[Feature | Option, str]] = {
        "resume after a crash": "the package pydantic-ai-harness, or an engine such as Temporal",
        "workflow checkpoints": "an engine such as Temporal",
        "large results": "the package pydantic-ai-harness",
    }

    def __init__(self, setup: StockSetup) -> None:
        super().__init__(setup)
        model = _chat_model(setup)
        tools = [_pydantic_tool(each, setup.option) for each in setup.tools]
        output_type: Any = setup.output_type or str
        if any(each.needs_approval or each.before_approval for each in setup.tools):
            output_type = [output_type, DeferredToolRequests]
        capabilities = list(_capabilities(setup))
        newer: dict[str, Any] = {"capabilities": capabilities} if capabilities else {}
        self._agent: Agent[None, Any] = Agent(
            model,
            name="stock",
            instructions=setup.system_prompt,
            tools=[*tools, _delegate(model, setup.helper)] if setup.helper else tools,
            output_type=output_type,
            **newer,
        )
        if setup.tracer_provider:
            self._agent.instrument = InstrumentationSettings(
                tracer_provider=setup.tracer_provider,
                include_content=setup.option != "private spans",
            )
        self._histories: dict[str, list[ModelMessage]] = {}
        self._entered = AsyncExitStack()

    async def ask(self, prompt: str) -> StockAnswer:
        return await self._run(prompt)

    async def decide(self, approved: bool) -> StockAnswer:
        parts = [part for message in self._load() for part in message.parts]
        answered = {part.tool_call_id for part in parts if isinstance(part, ToolReturnPart)}
        results = DeferredToolResults()
        for part in parts:
            if isinstance(part, ToolCallPart) and part.tool_call_id not in answered:
                results.approvals[part.tool_call_id] = approved or ToolDenied(DENIED)
        return await self._run(None, results)

    async def run_workflow(self, workflow: Workflow) -> Results:
        return await run_graph(workflow.steps)

    async def close(self) -> None:
        await self._entered.aclose()

    async def _run(
        self, prompt: str | None, decisions: DeferredToolResults | None = None
    ) -> StockAnswer:
        await self._entered.enter_async_context(self._agent)  # It keeps its connections open.
        with capture_run_messages() as messages:  # So that a run that raises is stored too.
            try:
                result = await self._agent.run(
                    prompt,
                    message_history=self._load(),
                    deferred_tool_results=decisions,
                    event_stream_handler=self._show,
                    usage_limits=UsageLimits(request_limit=None) if self.setup.is_limited else None,
                )
            except BaseException:
                self._save(messages or self._load())
                raise
        self._save(result.all_messages())
        used: Any = result.usage
        used = used if hasattr(used, "requests") else used()  # A method before version 2.
        usage, output = Usage(used.input_tokens, used.output_tokens), result.output
        if isinstance(output, str):
            return StockAnswer(output, used.requests, usage)
        if isinstance(output, DeferredToolRequests):
            return StockAnswer("", used.requests, usage, needs_approval=True)
        return StockAnswer("", used.requests, usage, output)

    async def _show(self, _: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
        await show_tokens(events, self.setup.show_text, lambda _: None)

    def _load(self) -> list[ModelMessage]:
        if self.setup.store and (file := self.setup.store / f"{self.session_id}.json").exists():
            return ModelMessagesTypeAdapter.validate_json(file.read_bytes())
        return self._histories.get(self.session_id, [])

    def _save(self, messages: list[ModelMessage]) -> None:
        self._histories[self.session_id] = messages
        if self.setup.store:
            file = self.setup.store / f"{self.session_id}.json"
            file.write_bytes(ModelMessagesTypeAdapter.dump_json(messages))


def _chat_model(setup: StockSetup) -> OpenAIChatModel:
    profile: Any = None
    if setup.option == "finish check":
        if FINISH_CHECK not in OpenAIModelProfile.__annotations__:
            raise NotOfferedError(f"This release has no {FINISH_CHECK}.")
        profile = {FINISH_CHECK: True}
    provider = OpenAIProvider(base_url=setup.base_url, api_key=setup.api_key)
    return OpenAIChatModel(setup.model, provider=provider, profile=profile)


@cache
def _pydantic_tool(given: StockTool, option: Option | None) -> Tool[None]:
    function = given.raising(FAILURE)
    return Tool(
        _asking(given, function) if given.before_approval else function,
        requires_approval=given.needs_approval,
        sequential=given.writes and option == "ordered writes",
    )


def _asking(given: StockTool, function: Callable[..., Any]) -> Callable[..., Any]:
    """A tool whose only parameter is a model has that model's fields as its schema."""

    async def run(ctx: RunContext[None], arguments: Any) -> Any:
        assert given.before_approval
        given.before_approval()
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return await function(**dict(arguments))

    run.__name__, run.__doc__ = given.name, given.description
    run.__annotations__["arguments"] = given.arguments_model()
    return run


def _delegate(model: OpenAIChatModel, helper: Expertise) -> Tool[None]:
    agent = Agent(model, name=helper.name, instructions=helper.instructions)

    async def delegate(ctx: RunContext[None], task: str) -> str:
        return (await agent.run(task, usage=ctx.usage)).output

    return Tool(delegate, name=helper.name, description=helper.description)


def _capabilities(setup: StockSetup) -> Iterator[Any]:
    for skill in setup.skills:
        with if_released("capabilities that load on demand"):
            from pydantic_ai.capabilities import Capability

        about, instructions = skill.description, skill.instructions
        yield Capability(
            id=skill.name, description=about, instructions=instructions, defer_loading=True
        )
    match setup.option:
        case "tool errors":
            with if_released("Hooks"):
                from pydantic_ai.capabilities import Hooks

            yield Hooks(tool_execute_error=_tell_the_model)
        case "compaction":
            with if_released("ProcessHistory"):
                from pydantic_ai.capabilities import ProcessHistory

            yield ProcessHistory(_keep_recent)
        case "stream retry":
            with if_released("RetryOnModelErrors"):
                from pydantic_ai.capabilities import RetryOnModelErrors

            yield RetryOnModelErrors()


async def _tell_the_model(_: RunContext[Any], /, *, error: Exception, **__: Any) -> Any:
    raise FAILURE(f"{type(error).__name__}: {error}")


async def _keep_recent(messages: list[ModelMessage]) -> list[ModelMessage]:
    return messages[-RECENT_MESSAGES:]
