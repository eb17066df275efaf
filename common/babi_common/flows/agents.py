"""Does a step's work: one turn, a conversation or a command."""

import hashlib
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

from babi_common.agent.context import Approver, Provenance
from babi_common.agent.structured import parse_answer
from babi_common.errors import BabiError, StorageError
from babi_common.events import Done, Error, Event, Outcome, Usage, WorkerEvent
from babi_common.flows.commands import Ran, run_command
from babi_common.flows.graph import Conversation, Flow, Node
from babi_common.runner import Runner
from babi_common.session.leases import Lease, LeaseLostError
from babi_common.session.records import StepResult
from babi_common.session.store import Session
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

    @contextmanager
    def timing(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds += time.perf_counter() - started


@dataclass(kw_only=True)
class Agents:
    runner: Runner
    run_turn: Callable[..., Awaitable[Outcome]]
    """Takes what `Runner.run` takes."""
    settings: Settings
    run_id: str
    provenance: Provenance
    approve_steps: bool
    uniform: bool
    approver: Approver | None = None
    lease: Lease | None = None
    """Without one, nothing is stored."""
    results: dict[str, StepResult] = field(default_factory=dict)
    """Of what has finished, by key, so that neither resuming nor a retry repeats it."""
    total: Totals = field(default_factory=Totals)
    grants: list[str] = field(default_factory=list)
    """What the user has approved for the rest of the run's commands."""

    async def save(self, key: str, result: StepResult) -> None:
        if lease := self.lease:
            await lease.insist(partial(self.runner.store.save_flow_step, lease, key, result))
        self.results[key] = result

    async def command(self, name: str, command: str, timeout: float | None, network: bool) -> Ran:
        session = Session(self._session_id(f"{name}#run"), self.settings.workspace, self.run_id)
        session.state.grants = self.grants
        context = self.runner.context(self.settings, session, self.approver)
        context.provenance = self.provenance

        def forward(_: str, event: Event) -> None:
            self.runner.bus.publish(self.run_id, WorkerEvent(name, session.id, event))

        with self.runner.bus.listen(forward, session.id):
            return await run_command(self.runner, context, command, timeout, network)

    async def work(
        self, flow: Flow, step: Node, name: str, key: str, prompt: str, totals: Totals
    ) -> Any:
        if step.kind == "command":
            ran = await self.command(name, prompt, step.spec.timeout, step.spec.network)
            if step.spec.allow_failure:
                return {"passed": not ran.exit_code, **vars(ran)}
            if ran.exit_code:
                raise BabiError(ran.failure, code="command")
            return ran.output if step.schema is None else parse_answer(ran.output, step.schema)
        if conversation := step.spec.conversation:
            return await self._converse(flow, conversation, name, key, prompt, totals)
        done = await self._turn(name, role_of(flow, step, self.uniform), prompt, totals)
        return done.text if step.schema is None else done.output

    async def _converse(
        self,
        flow: Flow,
        conversation: Conversation,
        name: str,
        prefix: str,
        topic: str,
        totals: Totals,
    ) -> str:
        """Each agent keeps its own session, and is told what was said since it last spoke."""
        said: list[str] = []
        speakers = conversation.agents
        for round_, (place, speaker) in product(range(conversation.rounds), enumerate(speakers)):
            key = f"{prefix}/{len(said) + 1}"
            if key not in self.results:
                opening = (
                    f"You are {speaker}, in a conversation of {', '.join(speakers)}.\n\n{topic}"
                )
                news = said[1 - len(speakers) :]
                prompt = "\n\n".join(news if round_ else [opening, *news])
                own = f"{name}/{speaker}" + (f"-{place}" if speaker in speakers[:place] else "")
                role = allowed(flow.agents[speaker], self.uniform)
                done = await self._turn(own, role, prompt, totals)
                await self.save(key, StepResult("done", done.text))
            text = self.results[key].value
            said.append(f"{speaker}: {text}")
            if conversation.until and conversation.until in text:
                break
        return "\n\n".join(said)

    def _session_id(self, name: str) -> str:
        return f"{self.run_id[:100]}.{hashlib.sha256(name.encode()).hexdigest()[:12]}"

    async def _turn(self, name: str, role: Role, prompt: str, totals: Totals) -> Done:
        # The same session at each try and round, so that the model sees what it has already done.
        session_id = self._session_id(name)

        def forward(_: str, event: Event) -> None:
            for tally in (totals, self.total):  # Here, so that a turn that timed out counts too.
                tally.count(event)
            self.runner.bus.publish(self.run_id, WorkerEvent(name, session_id, event))

        with self.runner.bus.listen(forward, session_id):
            outcome = await self.run_turn(
                prompt,
                session_id=session_id,
                settings=self.settings,
                role=role,
                approver=self.approver,
                parent_id=self.run_id,
                provenance=self.provenance,
            )
        if isinstance(outcome, Error):
            # No fault of the step's, so its policy must not skip it for good.
            in_store = outcome.code in (StorageError.code, LeaseLostError.code)
            raise (StorageError if in_store else BabiError)(outcome.message, code=outcome.code)
        return outcome


def allowed(role: Role, uniform: bool) -> Role:
    role = role.with_implied_tools()
    return replace(role, model=None, backend=None) if uniform else role


def role_of(flow: Flow, step: Node, uniform: bool) -> Role:
    role = replace(_named_or_own(flow, step), output_schema=step.schema)
    if (team := step.spec.team) is not None:
        role = replace(role, workers=tuple(allowed(flow.agents[name], uniform) for name in team))
    return allowed(role, uniform)


def _named_or_own(flow: Flow, step: Node) -> Role:
    """The step's own agent, or a named one with what the step adds or sets in its place."""
    own = step.spec.as_role(step.name)
    if step.spec.agent is None:
        return own
    named = flow.agents[step.spec.agent]
    chosen = {key: getattr(own, key) for key in ("tools", "skills", "model", "backend")}
    prompt = "\n\n".join(filter(None, [named.prompt, own.prompt]))
    return replace(named, prompt=prompt, **{k: v for k, v in chosen.items() if v is not None})
