"""LangChain's `create_agent` on LangGraph, as its documentation teaches."""

import inspect
import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, asynccontextmanager
from functools import cache, wraps
from typing import Any, ClassVar

import langsmith
from langchain.agents import create_agent, middleware
from langchain.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage
from langchain.tools import BaseTool, ToolException, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import SecretStr

from babi_common.events import Usage
from babi_common.stock import (
    CALL_LIMIT,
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
from babi_langgraph.stock_workflow import state_graph

REQUIRES = [
    "langchain>=1,<2",
    "langchain-core>=1,<2",
    "langchain-openai>=1,<2",
    "langgraph>=1,<2",
    "langgraph-checkpoint-sqlite",
]


class StockLangGraph(StockAgent):
    offers = frozenset(
        {
            "structured output",
            "hand-off",
            "approval",
            "approval inside a tool",
            "approval after a restart",
            "stored sessions",
            "resume after a crash",
            "tracing",
            "graph workflows",
            "workflow checkpoints",
        }
    )
    options: ClassVar[Mapping[Option, str]] = {
        "tool errors": "ToolErrorMiddleware",
        "ordered writes": "max_concurrency=1",
        "call limit": "ModelCallLimitMiddleware",
        "compaction": "SummarizationMiddleware",
        "large results": "ContextEditingMiddleware",
        "finish check": "require_finish_signal=True",
        "stream retry": "ModelRetryMiddleware",
        "quick cancel": "stream_chunk_timeout=None",
        "open calls": "a ToolMessage of your own for each open call",
        "private spans": "hide_inputs and hide_outputs",
        "independent branches": "a subgraph for each branch",
    }
    elsewhere: ClassVar[Mapping[Feature | Option, str]] = {"skills": "the package deepagents"}

    def __init__(self, setup: StockSetup) -> None:
        super().__init__(setup)
        self._model = _chat_model(setup)
        self._tools = [_langchain_tool(each) for each in setup.tools]
        if setup.helper:
            self._tools.append(_subagent(self._model, setup.helper))
        self._middleware = list(_middleware(setup, self._model))
        self._in_memory = self._build(InMemorySaver())
        self._tracer = _tracer(setup) if setup.tracer_provider else None

    async def ask(self, prompt: str) -> StockAnswer:
        async with self._graph() as graph:
            closing = await self._open_calls(graph) if self.setup.option == "open calls" else []
            return await self._run(graph, {"messages": [*closing, HumanMessage(prompt)]})

    async def decide(self, approved: bool) -> StockAnswer:
        decision = {"type": "approve"} if approved else {"type": "reject", "message": DENIED}
        async with self._graph() as graph:
            return await self._run(graph, Command(resume={"decisions": [decision]}))

    async def resume(self) -> StockAnswer:
        async with self._graph() as graph:
            return await self._run(graph, None)

    async def run_workflow(self, workflow: Workflow) -> Results:
        steps = workflow.steps
        builder = state_graph(steps, subgraphs=self.setup.option == "independent branches")
        given: Any = None if workflow.is_resumed else {"results": {}}
        config: dict[str, Any] = {"recursion_limit": len(steps) + 1}
        if workflow.is_nested:  # Called in a node, it is a subgraph with its parent's checkpointer.
            return dict((await builder.compile().ainvoke(given, config))["results"])
        config["configurable"] = {"thread_id": f"workflow {self.session_id}"}
        async with self._stored() as saver:
            graph = builder.compile(checkpointer=saver or InMemorySaver())
            with self._tracing():
                return dict((await graph.ainvoke(given, config))["results"])

    async def close(self) -> None:
        if self._tracer:
            self._tracer.flush()

    @property
    def _config(self) -> dict[str, Any]:
        config = {"configurable": {"thread_id": self.session_id}}
        return config | {"max_concurrency": 1} if self.setup.option == "ordered writes" else config

    def _build(self, checkpointer: Any) -> Any:
        return create_agent(
            self._model,
            self._tools,
            system_prompt=self.setup.system_prompt,
            middleware=self._middleware,
            response_format=self.setup.output_type,
            checkpointer=checkpointer,
        )

    @asynccontextmanager
    async def _graph(self) -> AsyncIterator[Any]:
        async with self._stored() as saver:
            yield self._build(saver) if saver else self._in_memory

    @asynccontextmanager
    async def _stored(self) -> AsyncIterator[Any]:
        if self.setup.store is None:
            yield None
            return
        with if_released("AsyncSqliteSaver"):
            from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        async with AsyncSqliteSaver.from_conn_string(str(self.setup.store / "graph.db")) as saver:
            yield saver

    def _tracing(self) -> AbstractContextManager[Any]:
        """Never to LangSmith's service, even if the user's shell has LANGSMITH_TRACING."""
        return langsmith.tracing_context(enabled=bool(self._tracer), client=self._tracer)

    async def _run(self, graph: Any, given: Any) -> StockAnswer:
        state: dict[str, Any] = {}
        is_paused = False
        with self._tracing():
            modes = ["messages", "values", "updates"]
            async for mode, item in graph.astream(given, self._config, stream_mode=modes):
                if mode == "values":
                    state = item if "messages" in item else state
                elif mode == "updates":
                    is_paused = is_paused or "__interrupt__" in item
                elif isinstance(item[0], AIMessageChunk) and item[0].text:
                    self.setup.show_text(str(item[0].text))
        messages = state["messages"]
        start = max(place for place, m in enumerate(messages) if isinstance(m, HumanMessage))
        replies = [message for message in messages[start:] if isinstance(message, AIMessage)]
        counts = [reply.usage_metadata for reply in replies if reply.usage_metadata]
        usage = sum((Usage(c["input_tokens"], c["output_tokens"]) for c in counts), Usage())
        output = state.get("structured_response")
        return StockAnswer(str(messages[-1].text), len(replies), usage, output, is_paused)

    async def _open_calls(self, graph: Any) -> list[ToolMessage]:
        """The remedy on the documentation's page for INVALID_CHAT_HISTORY."""
        messages = (await graph.aget_state(self._config)).values.get("messages", [])
        answered = {m.tool_call_id for m in messages if isinstance(m, ToolMessage)}
        calls = (call["id"] for m in messages if isinstance(m, AIMessage) for call in m.tool_calls)
        return [ToolMessage("Cancelled.", tool_call_id=id_) for id_ in calls if id_ not in answered]


def _chat_model(setup: StockSetup) -> ChatOpenAI:
    options: dict[str, Any] = {}
    if setup.option == "finish check":
        if "require_finish_signal" not in ChatOpenAI.model_fields:
            raise NotOfferedError("This release has no require_finish_signal.")
        options["require_finish_signal"] = True
    if setup.option == "quick cancel":
        options["stream_chunk_timeout"] = None
    return ChatOpenAI(
        model=setup.model,
        base_url=setup.base_url,
        api_key=SecretStr(setup.api_key),
        stream_usage=True,  # Its default at OpenAI's own address.
        use_responses_api=False,
        **options,
    )


@cache
def _langchain_tool(given: StockTool) -> BaseTool:
    function = given.raising(ToolException)
    made = tool(_asking(function, given.before_approval) if given.before_approval else function)
    made.handle_tool_error = True  # For ToolException alone.
    return made


def _asking(function: Callable[..., Any], before: Callable[[], None]) -> Callable[..., Any]:
    @wraps(function)
    async def run(**arguments: Any) -> Any:
        before()
        (decision,) = interrupt(arguments)["decisions"]
        return await function(**arguments) if decision["type"] == "approve" else DENIED

    return run


def _subagent(model: ChatOpenAI, helper: Expertise) -> BaseTool:
    agent = create_agent(model, system_prompt=helper.instructions)

    @tool(helper.name, description=helper.description)
    async def call_subagent(query: str) -> str:
        result = await agent.ainvoke({"messages": [HumanMessage(query)]})
        return str(result["messages"][-1].text)

    return call_subagent


def _middleware(setup: StockSetup, model: ChatOpenAI) -> Iterator[Any]:
    if asking := [each.name for each in setup.tools if each.needs_approval]:
        yield middleware.HumanInTheLoopMiddleware(dict.fromkeys(asking, True))
    room = setup.context_tokens // 2
    match setup.option:
        case "tool errors":
            with if_released("ToolErrorMiddleware"):
                from langchain.agents.middleware import ToolErrorMiddleware

            yield ToolErrorMiddleware(lambda error, _: f"{type(error).__name__}: {error}")
        case "call limit":
            yield middleware.ModelCallLimitMiddleware(run_limit=CALL_LIMIT, exit_behavior="error")
        case "compaction":
            if "trigger" not in inspect.signature(middleware.SummarizationMiddleware).parameters:
                raise NotOfferedError("This release cannot keep a number of tokens.")
            keep: Any = ("tokens", room // 2)
            yield middleware.SummarizationMiddleware(model, trigger=("tokens", room), keep=keep)
        case "large results":
            edit = middleware.ClearToolUsesEdit(trigger=room, keep=0)
            yield middleware.ContextEditingMiddleware(edits=[edit])
        case "stream retry":
            with if_released("ModelRetryMiddleware"):
                from langchain.agents.middleware import ModelRetryMiddleware

            yield ModelRetryMiddleware(on_failure="error")


def _tracer(setup: StockSetup) -> langsmith.Client:
    """LangSmith's client is what makes the spans. Its own address is the model server's."""
    mode: dict[str, Any] = {}
    if "tracing_mode" in inspect.signature(langsmith.Client).parameters:
        mode["tracing_mode"] = "otel"
    else:  # Older releases take this only from the environment.
        os.environ.update(LANGSMITH_OTEL_ENABLED="true", LANGSMITH_OTEL_ONLY="true")
    is_private = setup.option == "private spans"
    return langsmith.Client(
        api_url=setup.base_url,
        api_key=setup.api_key,
        info={},  # Or it would ask the server for this.
        otel_tracer_provider=setup.tracer_provider,
        hide_inputs=is_private,
        hide_outputs=is_private,
        **mode,
    )
