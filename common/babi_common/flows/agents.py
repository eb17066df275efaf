"""Does a step's work with agents: one turn, or a conversation."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

from babi_common.agent.context import Approver, Provenance
from babi_common.errors import BabiError, StorageError
from babi_common.events import Done, Error, Event, Outcome, Usage, WorkerEvent
from babi_common.flows.graph import Conversation, Flow, Node
from babi_common.runner import Runner
from babi_common.session.leases import Lease, LeaseLostError
from babi_common.session.records import StepResult
from babi_common.settings import Role, Settings


@dataclass
class Totals:
    usage: Usage = field(default_factory=Usage)
    model_calls: int = 0
    seconds: float = 0.0
    """At work, not waiting for a slot or a person."""

    def count(self, event: Event) -> None:
        """Add the usage and model calls of a turn's event, including its workers'."""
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
    lease: Lease
    results: dict[str, StepResult]
    """Of the steps that have finished, so that resuming repeats none."""
    approver: Approver | None
    approve_steps: bool
    uniform: bool
    provenance: Provenance
    total: Totals = field(default_factory=Totals)

    @property
    def run_id(self) -> str:
        return self.lease.id

    async def save(self, name: str, result: StepResult) -> None:
        await self.lease.insist(partial(self.runner.store.save_flow_step, self.lease, name, result))
        self.results[name] = result

    async def work(self, flow: Flow, step: Node, name: str, prompt: str, totals: Totals) -> Any:
        if conversation := step.spec.conversation:
            return await self._converse(flow, conversation, name, prompt, totals)
        role = replace(_role_of(flow, step), output_schema=step.schema)
        if (team := step.spec.team) is not None:
            role = replace(role, workers=tuple(self._allowed(flow.agents[n]) for n in team))
        done = await self._turn(name, role, prompt, totals)
        return done.text if step.schema is None else done.output

    async def _converse(
        self, flow: Flow, conversation: Conversation, name: str, topic: str, totals: Totals
    ) -> str:
        """Each agent keeps its own session, and is told what was said since it last spoke."""
        said: list[str] = []
        speakers = conversation.agents
        for round_, (place, speaker) in product(range(conversation.rounds), enumerate(speakers)):
            key = f"{name}/{len(said) + 1}"
            if key not in self.results:
                opening = (
                    f"You are {speaker}, in a conversation of {', '.join(speakers)}.\n\n{topic}"
                )
                news = said[1 - len(speakers) :]
                prompt = "\n\n".join(news if round_ else [opening, *news])
                own = f"{name}/{speaker}" + (f"-{place}" if speaker in speakers[:place] else "")
                done = await self._turn(own, flow.agents[speaker], prompt, totals)
                await self.save(key, StepResult("done", done.text))
            text = self.results[key].value
            said.append(f"{speaker}: {text}")
            if conversation.until and conversation.until in text:
                break
        return "\n\n".join(said)

    def _allowed(self, role: Role) -> Role:
        role = role.with_implied_tools()
        return replace(role, model=None, backend=None) if self.uniform else role

    async def _turn(self, name: str, role: Role, prompt: str, totals: Totals) -> Done:
        # The same session at each try, so that the model sees what its tools have already done.
        session_id = f"{self.run_id[:100]}.{hashlib.sha256(name.encode()).hexdigest()[:12]}"

        def forward(_: str, event: Event) -> None:
            for tally in (totals, self.total):  # Here, so that a turn that timed out counts too.
                tally.count(event)
            self.runner.bus.publish(self.run_id, WorkerEvent(name, session_id, event))

        with self.runner.bus.listen(forward, session_id):
            outcome = await self.runner.run(
                prompt,
                session_id=session_id,
                settings=self.settings,
                role=self._allowed(role),
                approver=self.approver,
                parent_id=self.run_id,
                provenance=self.provenance,
            )
        if isinstance(outcome, Error):
            # No fault of the step's, so its policy must not skip it for good.
            in_store = outcome.code in (StorageError.code, LeaseLostError.code)
            raise (StorageError if in_store else BabiError)(outcome.message, code=outcome.code)
        return outcome


def _role_of(flow: Flow, step: Node) -> Role:
    """The step's own agent, or a named one with what the step adds or sets in its place."""
    own = step.spec.as_role(step.name)
    if step.spec.agent is None:
        return own
    named = flow.agents[step.spec.agent]
    chosen = {key: getattr(own, key) for key in ("tools", "skills", "model", "backend")}
    prompt = "\n\n".join(filter(None, [named.prompt, own.prompt]))
    return replace(named, prompt=prompt, **{k: v for k, v in chosen.items() if v is not None})
