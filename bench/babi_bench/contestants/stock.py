"""A framework's stock agent as a contestant: Babi's prompt and tools, and none of its help."""

from itertools import count
from typing import Any

import msgspec

from babi_bench.contestants.backend import Ask, Backend
from babi_bench.contestants.messages import TrialSetup
from babi_bench.contestants.naming import stock_reference
from babi_common import plugins
from babi_common.agent.context import Tool
from babi_common.agent.dispatch import Dispatcher
from babi_common.agent.hooks import Hooks
from babi_common.events import Done, Error, Outcome, Token
from babi_common.messages import Call
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.runner import Runner
from babi_common.session.store import Session, new_id
from babi_common.settings import Settings
from babi_common.stock import StockAgent, StockSetup, StockTool


class Stock(Backend):
    async def conversation(self, trial: TrialSetup) -> Ask:
        session = StockSession(self.runner, trial.settings, trial.settings.backend, new_id())
        await session.prepare()
        return session.run


class StockSession:
    """Publishes tokens and tool calls on the bus, as a turn of Babi's does."""

    def __init__(self, runner: Runner, settings: Settings, name: str, session_id: str) -> None:
        self._runner = runner
        self._context = runner.context(settings, Session(session_id, settings.workspace))
        self._build = plugins.load(stock_reference(name))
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
        async def call(**arguments: Any) -> str:
            # A dispatcher for each call: the same permissions and output, but no ordering.
            number = next(self._call_numbers)
            made = Call(f"stock{number}", tool.name, msgspec.json.encode(arguments).decode())
            dispatcher = Dispatcher(self._context, Hooks(self._context, self._runner.hooks))
            dispatcher.accept((made,), {tool.name: tool})
            return (await dispatcher.run(made.id)).content

        return StockTool(tool.name, tool.description, tool.parameters, call)
