"""A framework's stock agent as a contestant: Babi's prompt and tools, and none of its help."""

import asyncio
import contextvars
import inspect
import json
import keyword
import os
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import count
from typing import Annotated, Any, Literal, Optional, Union

from babi_bench.contestants.naming import stock_reference
from babi_common import plugins
from babi_common.agent import structured
from babi_common.agent.context import Arguments, Context, Tool, ToolOutput
from babi_common.agent.hooks import Hooks, Stop
from babi_common.agent.permissions import authorize
from babi_common.bus import Listener
from babi_common.errors import DeniedError, ToolError
from babi_common.events import Done, Error, Outcome, Token, ToolCall, ToolResult, Usage
from babi_common.messages import Call, Message
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.runner import Runner
from babi_common.session.store import Session, new_id
from babi_common.settings import Role, Settings
from babi_common.stock import StockAgent, StockSetup, StockTool
from babi_common.text import well_formed

Schema = dict[str, Any]

_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool, "null": None}


def stock_class(name: str) -> type[StockAgent]:
    """A class that has only `ask` gets the other methods' defaults, and offers no feature."""
    found = plugins.load(stock_reference(name))
    return found if issubclass(found, StockAgent) else type(name, (found, StockAgent), {})


@contextmanager
def certificates_on_demand() -> Iterator[None]:
    """For building a stock agent, whose HTTP client only ever calls the model server.

    A new client reads all of a file of certificates, but a folder of them only when it must.
    """
    names = ("SSL_CERT_FILE", "SSL_CERT_DIR")
    before = {name: os.environ.pop(name) for name in names if name in os.environ}
    os.environ["SSL_CERT_DIR"] = ssl.get_default_verify_paths().openssl_capath
    try:
        yield
    finally:
        del os.environ["SSL_CERT_DIR"]
        os.environ.update(before)


class StockSession:
    """Publishes tokens and tool calls on the bus, as a turn of Babi's does."""

    def __init__(
        self,
        runner: Runner,
        settings: Settings,
        name: str,
        session_id: str,
        parent: Context | None = None,
    ) -> None:
        self._runner, self._name = runner, name
        session = Session(session_id, settings.workspace, parent.session.id if parent else None)
        self.context = runner.context(settings, session, parent=parent)
        self.context.run_worker = self._run_worker
        self._build = stock_class(name)
        self._agent: StockAgent | None = None
        self._call_numbers = count(1)
        self._steps = 0

    async def prepare(self) -> StockAgent:
        """Build the agent. An application does so once, so it is no part of a turn's time."""
        self._agent = self._agent or self._build(await self._setup())
        return self._agent

    async def close(self) -> None:
        if self._agent:
            await self._agent.close()

    async def run(self, prompt: str) -> Outcome:
        provenance = self.context.provenance  # The session stores no prompt.
        provenance.user_texts = [*(provenance.user_texts or ()), prompt]
        return await self._answer(prompt)

    async def run_apart(self, prompt: str) -> Outcome:
        """As a step or a worker. In its caller's context, it would share the framework's state."""
        return await asyncio.create_task(self._answer(prompt), context=contextvars.Context())

    async def _answer(self, prompt: str) -> Outcome:
        _running.set(self)
        context = self.context
        context.usage, self._steps = Usage(), 0
        outcome: Outcome
        try:
            text, output = await self._checked_answer(prompt)
            outcome = Done(text, self._steps, context.usage, context.session.id, output=output)
        except Exception as error:
            is_own = isinstance(error, structured.InvalidAnswerError)
            cause = well_formed(str(error) if is_own else f"{type(error).__name__}: {error}")
            outcome = Error("crash", cause, self._steps, context.usage, context.session.id)
        context.emit(outcome)
        return outcome

    async def _checked_answer(self, prompt: str) -> tuple[str, Any]:
        """A step's schema is part of its policy, so it is held as it is on Babi's backends."""
        schema, corrections = self.context.role.output_schema, 0
        while True:
            answer = await (await self.prepare()).ask(prompt)
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError  # Some frameworks make an answer of it.
            self._steps += answer.steps
            self.context.add_usage(answer.usage)
            text = answer.text.encode(errors="replace").decode()
            try:
                return text, None if schema is None else structured.parse_answer(text, schema)
            except structured.InvalidAnswerError as mistake:
                if (corrections := corrections + 1) > structured.MAX_CORRECTIONS:
                    raise
                prompt = f"{mistake.message}\n{structured.CORRECTION}"

    async def _run_worker(
        self, parent: Context, task: str, role: Role, listener: Listener
    ) -> Outcome:
        """A worker of `delegate` is a stock agent too."""
        settings = parent.settings.with_role(replace(role, backend=None))
        worker = StockSession(self._runner, settings, self._name, new_id(), parent)
        try:
            with self._runner.bus.listen(listener, worker.context.session.id):
                return await worker.run_apart(task)
        finally:
            await worker.close()

    async def _setup(self) -> StockSetup:
        context = self.context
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
        context = self.context
        call = Call(f"stock{next(self._call_numbers)}", name, arguments)
        hooks = Hooks(context, self._runner.hooks)
        return await _run_tool(context, hooks, context.tools[name], call)


_running = contextvars.ContextVar[StockSession]("stock session")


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
