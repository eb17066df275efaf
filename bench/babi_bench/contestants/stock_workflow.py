"""A workflow on a stock contestant: its framework's engine, and a stock agent for each step."""

from collections.abc import Iterator
from typing import Unpack

from babi_bench.contestants.backend import NOTES
from babi_bench.contestants.stock import StockSession
from babi_common.events import Notice, Outcome
from babi_common.flows.agents import allowed, role_of
from babi_common.flows.graph import Flow
from babi_common.flows.running import run_on_engine
from babi_common.flows.scheduler import schedule
from babi_common.runner import Runner, TurnOptions
from babi_common.session.store import new_id
from babi_common.settings import Role, Settings


class StockWorkflow:
    def __init__(self, runner: Runner, settings: Settings, flow: Flow) -> None:
        self._runner, self._settings, self._flow = runner, settings, flow
        self._all: list[StockSession] = []
        self._unused: list[StockSession] = []
        self._by_id: dict[str, StockSession] = {}

    async def prepare(self) -> None:
        """Build the steps' agents, which is no part of the workflow's time."""
        self._agent = await self._new(self._settings.role).prepare()
        self._unused = [self._new(role) for role in _roles(self._flow)]
        for session in self._unused:
            await session.prepare()

    async def close(self) -> None:
        for session in self._all:
            await session.close()

    async def run(self, text: str) -> Outcome:
        has_engine = "graph workflows" in self._agent.offers
        if not has_engine:
            note = "has no graph engine, so Babi's scheduler ran its workflow"
            self._runner.bus.publish(NOTES, Notice(note))
        return await run_on_engine(
            self._runner,
            self._flow,
            text,
            settings=self._settings,
            engine=self._agent.run_workflow if has_engine else schedule,
            run_turn=self._run_turn,
        )

    def _new(self, role: Role) -> StockSession:
        settings = self._settings.with_role(role)
        self._all.append(StockSession(self._runner, settings, settings.backend, new_id()))
        return self._all[-1]

    async def _run_turn(self, prompt: str, **options: Unpack[TurnOptions]) -> Outcome:
        session_id, role = options["session_id"] or "", options["role"]
        if (session := self._by_id.get(session_id)) is None:
            built = (each for each in self._unused if each.context.role == role)
            session = self._by_id[session_id] = next(built, None) or self._new(role)
            self._unused = [each for each in self._unused if each is not session]
            context = session.context
            context.session.id, context.session.parent_id = session_id, options["parent_id"]
            context.provenance = options["provenance"]
        return await session.run_apart(prompt)


def _roles(flow: Flow) -> Iterator[Role]:
    for step in (step for scheduled in flow.steps.values() for step in scheduled.chain):
        if step.nested:
            yield from _roles(step.nested)
        elif talk := step.spec.conversation:
            yield from (allowed(flow.agents[name], uniform=True) for name in talk.agents)
        elif step.kind == "agent":
            yield role_of(flow, step, uniform=True)
