"""A backend of Babi's behind the stock interface, so that the same probes judge it."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from babi_common.agent.context import Arguments, Context, Tool, ToolOutput
from babi_common.agent.permissions import decide
from babi_common.errors import BabiError
from babi_common.events import Answer, ApprovalRequest, Error, Event, Outcome, Token, Usage
from babi_common.runner import Runner
from babi_common.settings import Role, Settings
from babi_common.stock import StockAgent, StockAnswer, StockSetup, StockTool
from babi_common.tools.definition import tool

REASON = "This call needs approval."


class BackendAgent(StockAgent):
    # An approval waits in the process that asked for it, so it does not outlast a restart.
    offers = frozenset(
        {
            "structured output",
            "hand-off",
            "approval",
            "approval inside a tool",
            "stored sessions",
            "resume after a crash",
            "tracing",
            "skills",
            "graph workflows",
            "workflow checkpoints",
        }
    )

    def __init__(self, setup: StockSetup, settings: Settings) -> None:
        super().__init__(setup)
        for skill in setup.skills:
            (folder := settings.workspace / ".agents/skills" / skill.name).mkdir(parents=True)
            head = f"---\nname: {skill.name}\ndescription: {skill.description}\n---\n"
            (folder / "SKILL.md").write_text(head + skill.instructions)
        # The user's permission rules are for their own tools, and could skip an approval.
        settings = settings.replace(role=_role(setup), permissions=(), home=setup.store)
        self._runner = Runner(settings, tools=[_tool(each) for each in setup.tools])
        self._opened = AsyncExitStack()
        self._opening = asyncio.create_task(self._open())

    async def ask(self, prompt: str) -> StockAnswer:
        return await self._start(prompt, retry=False)

    async def resume(self) -> StockAnswer:
        return await self._start("", retry=True)

    async def decide(self, approved: bool) -> StockAnswer:
        self._answer.set_result(Answer("once" if approved else "no"))
        return await self._until_end_or_pause()

    async def runner(self) -> Runner:
        await self._opening
        return self._runner

    async def close(self) -> None:
        await self._opening
        await self._opened.aclose()

    async def _open(self) -> None:
        bus = self._runner.bus
        self._opened.enter_context(bus.listen(self._show))
        if self.setup.tracer_provider:
            from babi_common.spans import Spans

            self._opened.enter_context(bus.listen(Spans(self.setup.tracer_provider).record))
        await self._opened.enter_async_context(self._runner)

    def _show(self, _: str, event: Event) -> None:
        if isinstance(event, Token):
            self.setup.show_text(event.text)

    async def _start(self, prompt: str, *, retry: bool) -> StockAnswer:
        await self._opening
        turn = self._runner.run(prompt, session_id=self.session_id, retry=retry, approver=self._ask)
        self._turn: asyncio.Task[Outcome] = asyncio.create_task(turn)
        return await self._until_end_or_pause()

    async def _ask(self, _: ApprovalRequest) -> Answer:
        self._answer: asyncio.Future[Answer] = asyncio.Future()
        self._paused.set_result(None)
        return await self._answer

    async def _until_end_or_pause(self) -> StockAnswer:
        self._paused: asyncio.Future[None] = asyncio.Future()
        try:
            either: list[asyncio.Future[Any]] = [self._turn, self._paused]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._turn.cancel()
            await asyncio.wait([self._turn])
            raise
        if not self._turn.done():
            return StockAnswer("", 0, Usage(), needs_approval=True)
        if isinstance(outcome := self._turn.result(), Error):
            raise BabiError(outcome.message)
        return StockAnswer(outcome.text, outcome.steps, outcome.usage, outcome.output)


def _role(setup: StockSetup) -> Role:
    workers = tuple(
        Role(each.name, each.instructions, frozenset(), description=each.description)
        for each in filter(None, [setup.helper])
    )
    return Role(
        prompt=setup.system_prompt,
        tools=frozenset(each.name for each in setup.tools),
        skills=frozenset(skill.name for skill in setup.skills),
        output_schema=setup.output_type.model_json_schema() if setup.output_type else None,
        workers=workers,
    ).with_implied_tools()


def _tool(given: StockTool) -> Tool:
    asks = (lambda *_: REASON) if given.needs_approval else None
    made = tool(read_only=not given.writes, asks=asks)(given.function)
    if (before := given.before_approval) is None:
        return made

    async def run(context: Context, arguments: Arguments) -> str | ToolOutput:
        before()
        await decide(context, made, arguments, REASON)
        return await made.run(context, arguments)

    return replace(made, run=run)
