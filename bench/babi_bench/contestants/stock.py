"""A framework's stock agent as a contestant: Babi's prompt and tools, and none of its help."""

import inspect
import json
import keyword
import re
import time
from contextvars import ContextVar
from functools import cache
from itertools import count
from typing import Annotated, Any, Literal, Optional, Union

from babi_bench.contestants.backend import Ask, Backend
from babi_bench.contestants.messages import TrialSetup
from babi_bench.contestants.naming import stock_reference
from babi_common import plugins
from babi_common.agent.context import Arguments, Context, Tool, ToolOutput
from babi_common.agent.hooks import Hooks, Stop
from babi_common.agent.permissions import authorize
from babi_common.errors import DeniedError, ToolError
from babi_common.events import Done, Error, Outcome, Token, ToolCall, ToolResult
from babi_common.messages import Call, Message
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.runner import Runner
from babi_common.session.store import Session, new_id
from babi_common.settings import Settings
from babi_common.stock import StockAgent, StockSetup, StockTool
from babi_common.text import well_formed

Schema = dict[str, Any]

_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool, "null": None}


class Stock(Backend):
    _session: "StockSession | None" = None

    async def conversation(self, trial: TrialSetup) -> Ask:
        if self._session:
            await self._session.close()
        self._session = StockSession(self.runner, trial.settings, trial.settings.backend, new_id())
        await self._session.prepare()
        return self._session.run


def stock_class(name: str) -> type[StockAgent]:
    """A class that has only `ask` gets the other methods' defaults, and offers no feature."""
    found = plugins.load(stock_reference(name))
    return found if issubclass(found, StockAgent) else type(name, (found, StockAgent), {})


class StockSession:
    """Publishes tokens and tool calls on the bus, as a turn of Babi's does."""

    def __init__(self, runner: Runner, settings: Settings, name: str, session_id: str) -> None:
        self._runner = runner
        self._context = runner.context(settings, Session(session_id, settings.workspace))
        self._build = stock_class(name)
        self._agent: StockAgent | None = None
        self._call_numbers = count(1)

    async def prepare(self) -> StockAgent:
        """Build the agent. An application does so once, so it is no part of a turn's time."""
        self._agent = self._agent or self._build(await self._setup())
        return self._agent

    async def close(self) -> None:
        if self._agent:
            await self._agent.close()

    async def run(self, prompt: str) -> Outcome:
        session_id = self._context.session.id
        provenance = self._context.provenance  # The session stores no prompt.
        provenance.user_texts = [*(provenance.user_texts or ()), prompt]
        _running.set(self)
        outcome: Outcome
        try:
            answer = await (await self.prepare()).ask(prompt)
            text = answer.text.encode(errors="replace").decode()
            outcome = Done(text, answer.steps, answer.usage, session_id)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
            outcome = Error("crash", cause, session_id=session_id)
        self._context.emit(outcome)
        return outcome

    async def _setup(self) -> StockSetup:
        context = self._context
        system_prompt = await self._runner.set_up(context)
        endpoint = resolve_endpoint(context.settings)
        tools = [
            _stock_tool(
                tool.name, tool.description, json.dumps(tool.parameters), not tool.read_only
            )
            for tool in filter(context.offers, context.tools.values())
        ]
        return StockSetup(
            endpoint.base_url,
            endpoint.key or "unused",
            endpoint.model,
            system_prompt,
            tools,
            lambda text: context.emit(Token(text)),
            is_limited=True,
        )

    async def call(self, name: str, arguments: str) -> str:
        context = self._context
        call = Call(f"stock{next(self._call_numbers)}", name, arguments)
        hooks = Hooks(context, self._runner.hooks)
        return await _run_tool(context, hooks, context.tools[name], call)


_running: ContextVar[StockSession] = ContextVar("stock session")


@cache
def _stock_tool(name: str, description: str, schema_text: str, writes: bool) -> StockTool:
    """A plain typed function. It is the same for every trial, as an application's tools are, so
    that what a framework works out once for a tool is no part of each trial's time."""
    schema = json.loads(schema_text)
    parameters = _parameters(schema)
    defaults = {each.name: each.default for each in parameters}
    names = {_identifier(key): key for key in schema.get("properties", ())}

    async def function(**arguments: Any) -> str:
        # Frameworks fill in the defaults, and checks expect what the model wrote.
        given = {
            names.get(key, key): value
            for key, value in arguments.items()
            if key not in defaults or value != defaults[key]
        }
        text = json.dumps(given, default=lambda model: model.model_dump(exclude_unset=True))
        return await _running.get().call(name, text)

    function.__name__, function.__doc__ = name, description
    function.__annotations__ = {each.name: each.annotation for each in parameters}
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return StockTool(function, writes=writes)


async def _run_tool(context: Context, hooks: Hooks, tool: Tool, call: Call) -> str:
    """With the user's permission rules, hooks and secrets kept. Every exception passes."""
    arguments: Arguments = json.loads(call.arguments)
    context.emit(ToolCall(call.id, call.name, arguments))
    redactor, started = context.settings.redactor, time.perf_counter()
    try:
        arguments = await hooks.apply("before_tool", call, value=arguments)
        await authorize(context, tool, arguments)
        result = await tool.run(context, arguments)
        output = ToolOutput(result) if isinstance(result, str) else result
        text, state = await hooks.apply("after_tool", call, value=output.text), output.state
    except (Stop, ToolError) as error:
        text, state = error.message, "denied" if isinstance(error, Stop | DeniedError) else "error"
    seconds = time.perf_counter() - started
    await redactor.refresh()
    text = well_formed(redactor.blank(text)) or "(no output)"
    context.provenance.results.append((call, Message("tool", text, state=state)))
    context.emit(ToolResult(call.id, call.name, state, text, seconds))
    if state != "success":
        raise ToolError(text)
    return text


def _parameters(schema: Schema) -> list[inspect.Parameter]:
    """From a JSON Schema, which is all that an MCP server's or a skill's tool has."""
    from pydantic import Field

    parameters = []
    for name, about in schema.get("properties", {}).items():
        about = about if isinstance(about, dict) else {}
        kind = _python_type(name, about)
        default: Any = inspect.Parameter.empty
        if name not in schema.get("required", ()):
            default = about.get("default")
            kind = Optional[kind] if default is None else kind  # noqa: UP045
        if description := about.get("description"):
            kind = Annotated[kind, Field(description=description)]
        name, by_name = _identifier(name), inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, by_name, default=default, annotation=kind))
    return parameters


def _identifier(name: str) -> str:
    """A schema's names can be any text, such as `from` or `max-age`."""
    is_usable = name.isidentifier() and not keyword.iskeyword(name) and name[0] != "_"
    return name if is_usable else "arg_" + re.sub(r"\W", "_", name)


def _python_type(name: str, schema: Schema) -> Any:
    from pydantic import create_model

    match schema:
        case {"enum": [_, *_] as values}:
            return Literal[tuple(values)]
        case {"anyOf": [_, *_] as options}:
            return Union[tuple(_python_type(name, each) for each in options)]  # noqa: UP007
        case {"type": "array"}:
            return list[_python_type(name, schema.get("items", {}))]  # type: ignore[misc]
        case {"properties": dict(names)} if names and all(n == _identifier(n) for n in names):
            fields: dict[str, Any] = {
                each.name: (each.annotation, ... if each.default is each.empty else each.default)
                for each in _parameters(schema)
            }
            return create_model(name.title(), **fields)
        case {"type": "object"}:
            return dict[str, _python_type(name, schema.get("additionalProperties", {}))]  # type: ignore[misc]
        case {"type": str(kind)}:
            return _SCALARS.get(kind, Any)
    return Any
