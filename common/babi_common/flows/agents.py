"""Does a step's work with agents: one turn, or a conversation."""

import hashlib
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from babi_common.agent.context import Approver, Provenance, Role
from babi_common.agent.runner import Runner
from babi_common.delegation import NamedAgent
from babi_common.errors import BabiError
from babi_common.events import Done, Error, Event, Outcome, Usage, WorkerEvent
from babi_common.flows.format import Conversation
from babi_common.flows.graph import Flow, Step
from babi_common.flows.journal import Journal, Result
from babi_common.settings import Settings


@dataclass
class Spent:
    usage: Usage = field(default_factory=Usage)
    model_calls: int = 0
    seconds: float = 0.0
    """At work, not waiting for a slot or a person."""

    def count(self, event: Event) -> None:
        """Add what an event of a turn tells, its workers' part included."""
        if isinstance(event, Outcome):
            self.usage += event.usage
        while isinstance(event, WorkerEvent):
            event = event.event
        if isinstance(event, Outcome):
            self.model_calls += event.steps


@dataclass
class Agents:
    runner: Runner
    settings: Settings
    run_id: str
    journal: Journal
    approver: Approver | None
    approve_steps: bool
    uniform: bool
    provenance: Provenance
    total: Spent = field(default_factory=Spent)

    async def work(self, flow: Flow, step: Step, name: str, prompt: str, spent: Spent) -> Any:
        if conversation := step.spec.conversation:
            return await self._converse(flow, conversation, name, prompt, spent)
        agent, team = _agent_of(flow, step), step.spec.team
        role = replace(agent.role, output_schema=step.schema)
        if team is not None:
            role = replace(role, workers=tuple(self._cast(flow.agents[n]) for n in team))
        if team and role.tools is not None:
            role = replace(role, tools=role.tools | {"delegate"})
        done = await self._turn(name, agent, role, prompt, spent)
        return done.text if step.schema is None else done.output

    async def _converse(
        self, flow: Flow, conversation: Conversation, name: str, topic: str, spent: Spent
    ) -> str:
        """Each agent keeps its own session, and is told what was said since it last spoke."""
        said: list[str] = []
        speakers = conversation.agents
        for round_, (seat, speaker) in product(range(conversation.rounds), enumerate(speakers)):
            key = f"{name}/{len(said) + 1}"
            if key not in self.journal.results:
                opening = (
                    f"You are {speaker}, in a conversation of {', '.join(speakers)}.\n\n{topic}"
                )
                news = said[1 - len(speakers) :]
                prompt = "\n\n".join(news if round_ else [opening, *news])
                agent = flow.agents[speaker]
                seat_name = f"{name}/{speaker}" + (f"-{seat}" if speaker in speakers[:seat] else "")
                done = await self._turn(seat_name, agent, agent.role, prompt, spent)
                self.journal.save(key, Result("done", done.text))
            text = self.journal.results[key].value
            said.append(f"{speaker}: {text}")
            if conversation.until and conversation.until in text:
                break
        return "\n\n".join(said)

    def _cast(self, agent: NamedAgent) -> NamedAgent:
        return replace(agent, model=None, backend=None) if self.uniform else agent

    async def _turn(
        self, name: str, agent: NamedAgent, role: Role, prompt: str, spent: Spent
    ) -> Done:
        # The same session at each try, so that the model sees what its tools have already done.
        session_id = f"{self.run_id[:100]}.{hashlib.sha256(name.encode()).hexdigest()[:12]}"

        def forward(_: str, event: Event) -> None:
            for tally in (spent, self.total):  # Here, so that a turn that timed out counts too.
                tally.count(event)
            self.runner.bus.publish(self.run_id, WorkerEvent(name, session_id, event))

        agent = self._cast(agent)
        with self.runner.bus.listen(forward, session_id):
            outcome = await self.runner.run(
                prompt,
                session_id=session_id,
                settings=agent.settings(self.settings),
                role=replace(role, provenance=self.provenance),
                approver=self.approver,
                parent_id=self.run_id,
            )
        if isinstance(outcome, Error):
            raise BabiError(outcome.message, code=outcome.code)
        return outcome


def _agent_of(flow: Flow, step: Step) -> NamedAgent:
    """The step's own agent, or a named one with what the step adds or sets in its place."""
    own = step.spec.as_agent(step.name, flow.path)
    if step.spec.agent is None:
        return own
    named = flow.agents[step.spec.agent]
    chosen = {key: getattr(own, key) for key in ("tools", "skills", "model", "backend")}
    prompt = "\n\n".join(filter(None, [named.prompt, own.prompt]))
    return replace(named, prompt=prompt, **{k: v for k, v in chosen.items() if v is not None})
