"""How to hold a conversation with each kind of object that `--agent` can name."""

from __future__ import annotations

import dataclasses
import inspect
import json
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import cache, partial
from importlib import import_module
from typing import Any

from babi_bench.contestants.interface import HarnessError
from babi_bench.contestants.own.project import Heap, is_a

NO_LIMIT = 1_000_000
"""In place of a framework's default, since the model server limits every contestant's steps."""


class ToolTimer:
    def __init__(self) -> None:
        self.spans: list[tuple[float, float]] = []
        self._started: dict[object, list[float]] = {}

    def start(self, key: object) -> None:
        self._started.setdefault(key, []).append(time.monotonic())

    def end(self, key: object) -> None:
        if started := self._started.get(key):
            self.spans.append((started.pop(0), time.monotonic()))


class Conversation:
    """One trial's. `ask` gives the answer, or an awaitable of it."""

    timer: ToolTimer | None = None

    def ask(self, prompt: str) -> Any:
        raise NotImplementedError


def built(agent: Any) -> Any:
    """A function that takes no prompt is one that builds the agent."""
    if inspect.isfunction(agent) and not inspect.signature(agent).parameters:
        return agent()
    return agent


def conversations(agent: Any, heap: Heap) -> Callable[[], Conversation]:
    if is_a(agent, "langgraph.Pregel"):
        return partial(Graph, agent, is_async=_needs_async(agent, heap))
    if is_a(agent, "pydantic_ai.AbstractAgent", "pydantic_ai.Agent"):
        return partial(PydanticAgent, agent)
    if is_a(agent, "agents.Agent"):
        import_module("agents").set_tracing_disabled(True)
        return partial(SdkAgent, agent)
    if is_a(agent, "langgraph.StateGraph"):
        raise HarnessError("This graph is not compiled. Name the result of its `compile()`.")
    if callable(agent) and not isinstance(agent, type) and not hasattr(agent, "invoke"):
        return partial(Function, agent, takes_session=_takes_session(agent))
    raise HarnessError(
        f"It is of type {type(agent).__name__}. Name a compiled LangGraph graph, a PydanticAI or "
        "OpenAI Agents SDK agent, or a function that takes the prompt and returns the answer."
    )


def tool_names(heap: Heap) -> list[str]:
    """Also of those that it offers only later, such as after a hand-off."""
    tools = heap.of("langchain_core.BaseTool", "pydantic_ai.Tool", "agents.FunctionTool")
    names = [getattr(tool, "name", None) for tool in tools]
    names += [handoff.tool_name for handoff in heap.of("agents.Handoff")]
    for agent in heap.of("agents.Agent"):
        others = (other for other in agent.handoffs if is_a(other, "agents.Agent"))
        names += map(import_module("agents").Handoff.default_tool_name, others)
    for spec in heap.by_type[dict]:
        if type(function := spec.get("function")) is dict and "parameters" in function:
            names.append(function.get("name"))
    return sorted({name for name in names if isinstance(name, str)})


class Function(Conversation):
    def __init__(self, function: Any, *, takes_session: bool) -> None:
        self._function = function
        self._session: list[dict[str, Any]] = [{}] if takes_session else []

    def ask(self, prompt: str) -> Any:
        answer = self._function(prompt, *self._session)
        if inspect.isasyncgen(answer):
            return _joined(answer)
        return "".join(map(as_text, answer)) if inspect.isgenerator(answer) else answer


async def _joined(pieces: Any) -> str:
    return "".join([as_text(piece) async for piece in pieces])


def _takes_session(function: Any) -> bool:
    signature = inspect.signature(function)
    with suppress(TypeError):
        signature.bind("")
        return list(signature.parameters)[1:2] == ["session"]
    with suppress(TypeError):
        signature.bind("", {})
        return True
    raise HarnessError(f"It takes {signature}, but must take (prompt) or (prompt, session).")


class Graph(Conversation):
    """A checkpointer keeps the conversation if there is one. If not, the state is passed back."""

    def __init__(self, graph: Any, *, is_async: bool) -> None:
        self._graph, self._is_async = graph, is_async
        self._state: dict[str, Any] = {}
        self._is_paused = False
        self.timer = ToolTimer()
        self._config = {
            "configurable": {"thread_id": str(uuid.uuid4())},
            "callbacks": [_langchain_callback()(self.timer)],
            "recursion_limit": (graph.config or {}).get("recursion_limit", NO_LIMIT),
        }

    def ask(self, prompt: str) -> Any:
        if self._is_async:
            return self._ask_async(prompt)
        return self._answer(self._graph.invoke(self._input(prompt), self._config))

    async def _ask_async(self, prompt: str) -> Any:
        return self._answer(await self._graph.ainvoke(self._input(prompt), self._config))

    def _input(self, prompt: str) -> Any:
        if self._is_paused:
            reply: Any = prompt
            with suppress(ValueError):
                reply = json.loads(prompt) if prompt.startswith(("{", "[")) else prompt
            return import_module("langgraph.types").Command(resume=reply)
        message = import_module("langchain_core.messages").HumanMessage(prompt)
        if self._graph.checkpointer:
            return {"messages": [message]}
        return self._state | {"messages": [*self._state.get("messages", ()), message]}

    def _answer(self, state: Any) -> Any:
        if not isinstance(state, dict):
            return state
        if pauses := state.pop("__interrupt__", None):
            self._is_paused = bool(self._graph.checkpointer)
            return "\n".join(as_text(pause.value) for pause in pauses)
        if "messages" not in state:
            raise HarnessError(
                "The graph's state has no `messages`. Name a function that takes the prompt, "
                "calls the graph and returns the answer."
            )
        self._is_paused = False
        self._state = {name: v for name, v in state.items() if name != "structured_response"}
        return state


@cache
def _langchain_callback() -> Any:
    base: Any = import_module("langchain_core.callbacks").BaseCallbackHandler

    class Callback(base):  # type: ignore[misc]
        run_inline = ignore_llm = ignore_chain = ignore_retriever = True

        def __init__(self, timer: ToolTimer) -> None:
            self.timer = timer

        def on_chat_model_start(self, *_: Any, **__: Any) -> None:
            pass

        def on_tool_start(self, *_: Any, run_id: Any, **__: Any) -> None:
            self.timer.start(run_id)

        def on_tool_end(self, *_: Any, run_id: Any, **__: Any) -> None:
            self.timer.end(run_id)

        on_tool_error = on_tool_end

    return Callback


def _needs_async(graph: Any, heap: Heap) -> bool:
    """`ainvoke` is not always possible: some checkpointers and middleware are only synchronous."""
    saver = type(graph.checkpointer).__name__
    if saver in ("SqliteSaver", "PostgresSaver"):
        return False
    for part in heap.of("langchain_core.Runnable"):
        fields = vars(part)
        if not fields.get("func") and (fields.get("afunc") or fields.get("coroutine")):
            return True
    for middleware in heap.of("langchain.AgentMiddleware"):
        own = vars(type(middleware))
        if any(f"a{n}" in own and n not in own for n in ("wrap_model_call", "wrap_tool_call")):
            return True
    return saver.startswith("Async")


class PydanticAgent(Conversation):
    def __init__(self, agent: Any) -> None:
        self._agent = agent
        self._history: Any = None
        self.timer: ToolTimer = ToolTimer()
        self._limits = import_module("pydantic_ai.usage").UsageLimits(request_limit=None)
        self._capability = _pydantic_capability()

    async def ask(self, prompt: str) -> Any:
        options = {"message_history": self._history, "usage_limits": self._limits}
        if self._capability:
            timing = self._capability(self.timer)
            result = await self._agent.run(prompt, capabilities=[timing], **options)
        else:
            result = await self._iterate(prompt, options)
        self._history = result.all_messages()
        return as_text(result.output)

    async def _iterate(self, prompt: str, options: dict[str, Any]) -> Any:
        """Older releases have no hook around a tool, only events before and after it."""
        async with self._agent.iter(prompt, **options) as run:
            async for node in run:
                if is_a(node, "pydantic_ai.CallToolsNode"):
                    async with node.stream(run.ctx) as events:
                        async for event in events:
                            if event.event_kind == "function_tool_call":
                                self.timer.start(event.part.tool_call_id)
                            elif event.event_kind == "function_tool_result":
                                self.timer.end(event.tool_call_id)
        return run.result


@cache
def _pydantic_capability() -> Any:
    if "capabilities" not in inspect.signature(import_module("pydantic_ai").Agent.run).parameters:
        return None
    base: Any = import_module("pydantic_ai.capabilities").AbstractCapability

    @dataclasses.dataclass
    class Timing(base):  # type: ignore[misc]
        timer: ToolTimer

        async def wrap_tool_execute(self, _: Any, *, args: Any, handler: Any, **__: Any) -> Any:
            self.timer.start(handler)
            try:
                return await handler(args)
            finally:
                self.timer.end(handler)

    return Timing


class SdkAgent(Conversation):
    """After a hand-off, the next turn goes to the agent that answered last."""

    def __init__(self, agent: Any) -> None:
        self._first = self._agent = agent
        self._history: list[Any] = []
        self.timer = ToolTimer()
        self._hooks = _sdk_hooks()(self.timer)

    async def ask(self, prompt: str) -> Any:
        items = [*self._history, {"role": "user", "content": prompt}]
        async with AsyncExitStack() as stack:
            for server in _mcp_servers(self._first):
                await stack.enter_async_context(server)
            result = await sys.modules["agents"].Runner.run(
                self._agent, items, hooks=self._hooks, max_turns=NO_LIMIT
            )
        self._agent, self._history = result.last_agent, result.to_input_list()
        return as_text(result.final_output)


def _mcp_servers(first: Any) -> list[Any]:
    """The SDK leaves it to its caller to connect them."""
    agents = [first]
    for agent in agents:
        known = set(map(id, agents))
        agents += [a for a in agent.handoffs if is_a(a, "agents.Agent") and id(a) not in known]
    return list({id(server): server for agent in agents for server in agent.mcp_servers}.values())


@cache
def _sdk_hooks() -> Any:
    base: Any = import_module("agents").RunHooks

    class Hooks(base):  # type: ignore[misc]
        def __init__(self, timer: ToolTimer) -> None:
            self.timer = timer

        async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
            self.timer.start(tool.name)

        async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
            self.timer.end(tool.name)

    return Hooks


def as_text(answer: Any) -> str:
    """A structured answer becomes JSON. A function may return its framework's own result."""
    if answer is None or isinstance(answer, str):
        return answer or ""
    if isinstance(answer, dict) and isinstance(messages := answer.get("messages"), list):
        if (structured := answer.get("structured_response")) is not None:
            return as_text(structured)
        return _message_text(messages[-1]) if messages else ""
    if is_a(answer, "langchain_core.BaseMessage"):
        return _message_text(answer)
    if is_a(answer, "pydantic_ai.AgentRunResult"):
        return as_text(answer.output)
    if is_a(answer, "agents.RunResultBase"):
        return as_text(answer.final_output)
    return json.dumps(answer, ensure_ascii=False, default=_as_data)


def _message_text(written: Any) -> str:
    """A graph that added no message has no answer, though the prompt may hold the right words."""
    if "langchain_core" not in sys.modules:
        is_reply = isinstance(written, dict) and written.get("role") == "assistant"
        return as_text(written.get("content")) if is_reply else ""
    (message,) = import_module("langchain_core.messages").convert_to_messages([written])
    if message.type == "human":
        return ""
    parts = [message.content] if isinstance(message.content, str) else message.content
    texts = (p for p in parts if isinstance(p, str) or p.get("type") in ("text", "output_text"))
    return "".join(part if isinstance(part, str) else part["text"] for part in texts)


def _as_data(value: Any) -> Any:
    if is_a(value, "pydantic.BaseModel"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    return value.value if is_a(value, "enum.Enum") else str(value)
