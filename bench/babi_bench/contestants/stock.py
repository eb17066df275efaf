"""Runs a framework's stock agent with Babi's prompt and tools, and none of its help."""

from __future__ import annotations

from itertools import count
from typing import TYPE_CHECKING, Any

import msgspec

from babi_common import plugins
from babi_common.errors import InputError
from babi_common.events import Done, Error, Outcome, Token
from babi_common.messages import Call
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.settings import Settings
from babi_common.stock import ENTRY_POINT_GROUP, StockAgent, StockSetup, StockTool

if TYPE_CHECKING:
    from babi_common.agent.context import Context, Tool
    from babi_common.runner import Runner


def stock_names() -> list[str]:
    """The backends that have a stock agent."""
    return sorted(plugins.registered(ENTRY_POINT_GROUP))


def _stock_class(name: str) -> Any:
    if name not in stock_names():
        raise InputError(f"{name} has no stock agent. These have: {', '.join(stock_names())}.")
    return plugins.load(plugins.registered(ENTRY_POINT_GROUP)[name])


class StockSession:
    """Tells the bus of tokens and tool calls as a turn of Babi's would."""

    def __init__(self, runner: Runner, settings: Settings, name: str, session_id: str) -> None:
        from babi_common.session.store import Session

        self._runner = runner
        self._context: Context = runner.context(settings, Session(session_id, settings.workspace))
        self._build = _stock_class(name)
        self._agent: StockAgent | None = None
        self._call_numbers = count(1)

    async def prepare(self) -> StockAgent:
        """Build the agent. An application does so once, so it is no part of a turn's time."""
        self._agent = self._agent or self._build(await self._setup())
        return self._agent

    async def run(self, prompt: str) -> Outcome:
        session_id = self._context.session.id
        provenance = self._context.provenance  # The session stores no prompt.
        provenance.user_texts = [*(provenance.user_texts or ()), prompt]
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
        return StockSetup(
            endpoint.base_url,
            endpoint.key or "unused",
            endpoint.model,
            system_prompt,
            [self._stock_tool(tool) for tool in context.tools.values() if context.offers(tool)],
            lambda text: context.emit(Token(text)),
        )

    def _stock_tool(self, tool: Tool) -> StockTool:
        from babi_common.agent.dispatch import Dispatcher
        from babi_common.agent.hooks import Hooks

        async def call(**arguments: Any) -> str:
            # A dispatcher for each call: the same permissions and output, but no ordering.
            number = next(self._call_numbers)
            made = Call(f"stock{number}", tool.name, msgspec.json.encode(arguments).decode())
            dispatcher = Dispatcher(self._context, Hooks(self._context, self._runner.hooks))
            dispatcher.accept((made,), {tool.name: tool})
            return (await dispatcher.run(made.id)).content

        return StockTool(tool.name, tool.description, tool.parameters, call)
