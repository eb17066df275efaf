"""Runs a workflow from its start, or from where it stopped."""

from __future__ import annotations

import asyncio
import graphlib
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from babi_common.agent.context import Approver, Provenance
from babi_common.backends import backend_reference
from babi_common.errors import BabiError, InputError, StorageError, first_cause
from babi_common.events import ApprovalAnswer, ApprovalRequest, Done, Error, Event, Outcome
from babi_common.flows.agents import Agents, Totals
from babi_common.flows.events import FlowStart, FlowStep, StepState
from babi_common.flows.graph import Flow, Node, variable_for
from babi_common.flows.progress import recording, step_infos
from babi_common.flows.templates import SKIPPED, Template
from babi_common.provider.endpoint import resolve_endpoint
from babi_common.provider.retries import backoff
from babi_common.runner import Runner
from babi_common.session.leases import Lease
from babi_common.session.records import Ending, FlowRun, StepResult, StepStatus
from babi_common.session.store import Store, new_id
from babi_common.settings import MAX_PROMPT, Role, Settings
from babi_common.tasks import cancel_once
from babi_common.text import well_formed


async def run_flow(
    runner: Runner,
    flow: Flow,
    text: str | None,
    *,
    settings: Settings | None = None,
    run_id: str | None = None,
    approver: Approver | None = None,
    approve_steps: bool = False,
    uniform: bool = False,
    lease: Lease | None = None,
) -> Outcome:
    """Publishes the run's events under `run_id`, and returns the last. Cancel it to interrupt.

    A `run_id` that exists is resumed, and then `text`, the input, may be None.
    With `approve_steps`, no step waits for a person; its tool calls still may.
    With `uniform`, every step runs on the backend and model of `settings`.
    `lease` is the run's, if the caller holds it already.
    """
    settings, run_id = settings or runner.settings, run_id or new_id()
    if text is not None and len(text) > MAX_PROMPT:
        raise InputError(f"The input is over the limit of {MAX_PROMPT:,} characters.")
    settings.check_workspace()
    steps = dict(flow.walk())
    for model in {None if uniform else step.spec.model for step in steps.values()}:
        resolve_endpoint(settings.with_role(Role(model=model)))
    backends = {(not uniform and s.spec.backend) or settings.backend for s in steps.values()}
    for backend in backends:
        backend_reference(backend)

    store = runner.store
    async with store.lease(run_id, lease) as lease:
        run = await _begin(store, run_id, flow, str(settings.workspace), text and well_formed(text))
        results = await store.flow_steps(run_id)
        for name, step in steps.items():  # One that has not finished may be fixed meanwhile.
            if name in results and results[name].fingerprint != step.fingerprint:
                cause = f"`{name}` has changed since it finished"
                raise InputError(f"Run {run_id} cannot continue: {cause}.")
        statuses = {name: StepStatus() for name in steps} | await store.flow_statuses(run_id)
        await store.save_flow_run(lease, run, step_infos(flow))
        # A step's prompt holds other steps' outputs, so only its template is the user's.
        provenance = Provenance(
            user_texts=[run.input, *(step.spec.prompt for step in steps.values())]
        )
        agents = Agents(
            runner, settings, lease, results, approver, approve_steps, uniform, provenance
        )
        scheduler = Scheduler(flow, agents, asyncio.Semaphore(flow.max_parallel))
        if task := asyncio.current_task():
            lease.on_lost = partial(cancel_once, task)
        async with recording(runner.bus, store, lease, statuses):
            runner.bus.publish(run_id, FlowStart(run_id, list(steps)))
            outcome = await _outcome(scheduler, run.input, backends)
            lease.on_lost = lambda: None
        run.ending = Ending.of(outcome, time.time())
        with suppress(StorageError, asyncio.CancelledError):  # Every step is stored already.
            await lease.insist(partial(store.save_flow_run, lease, run))
    runner.bus.publish(run_id, outcome)
    return outcome


async def _begin(
    store: Store, run_id: str, flow: Flow, workspace: str, text: str | None
) -> FlowRun:
    """A new run with the input `text`, or the stored one if nothing of it has changed."""
    if text is not None and not await store.find_flow_run(run_id):
        return FlowRun(str(flow.path), workspace, text, id=run_id, created=time.time())
    run = await store.flow_run(run_id)
    if (run.path, run.workspace) != (str(flow.path), workspace):
        raise InputError(f"Run {run_id} is of {run.path}, in the workspace {run.workspace}.")
    if text not in (None, run.input):
        raise InputError(f"Run {run_id} began with another input. Resume it without one.")
    run.ending = None
    return run


async def _outcome(scheduler: Scheduler, text: str, backends: set[str]) -> Outcome:
    total, run_id = scheduler.agents.total, scheduler.agents.run_id
    try:
        # Importing a framework takes seconds, which must not count against a step's timeout.
        for backend in backends:
            await scheduler.agents.runner.ready(backend)
        value = (await scheduler.run(text)).value
    except asyncio.CancelledError:
        code, message = "interrupted", "The workflow was interrupted."
        if lost := scheduler.agents.lease.lost:
            code, message = lost.code, lost.message
    except BabiError as error:
        code, message = error.code, error.message
    except Exception as error:  # Such as an approver's. Listeners wait for the last event.
        code, message = "internal", f"{type(error).__name__}: {error}"
    else:
        answer = "" if value is None else as_text(value)
        output = None if isinstance(value, str) else value
        return Done(answer, total.model_calls, total.usage, run_id, output=output)
    return Error(code, message, total.model_calls, total.usage, run_id)


class ApprovalNeededError(BabiError):
    """Stops the run whatever the step's policy, since a person can still approve it on resuming."""

    code = "approval_needed"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


@dataclass
class Scheduler:
    """Starts each step as soon as those that it needs have finished, and handles its failure.

    A nested workflow gets a scheduler of its own, with the same `slots`.
    """

    flow: Flow
    agents: Agents
    slots: asyncio.Semaphore
    prefix: str = ""

    async def run(self, text: str) -> StepResult:
        self._values: dict[str, Any] = {"input": text}
        self._results: dict[str, StepResult] = {}
        sorter = graphlib.TopologicalSorter(self.flow.waits_for)
        sorter.prepare()

        async def run_step(name: str) -> None:
            result = self._results[name] = await self._run_step(self.flow.steps[name])
            self._values[variable_for(name)] = result.value if result.state == "done" else SKIPPED
            sorter.done(name)
            start_ready()

        def start_ready() -> None:
            for name in sorter.get_ready():
                tasks.create_task(run_step(name))

        try:
            async with asyncio.TaskGroup() as tasks:
                start_ready()
        except ExceptionGroup as failures:
            raise first_cause(failures) from None
        return self._results[self.flow.output]

    async def _run_step(self, step: Node) -> StepResult:
        name = self.prefix + step.name
        if result := self.agents.results.get(name):
            if result.state == "done":
                self._emit(FlowStep(name, "done", output=as_text(result.value), restored=True))
            else:
                self._emit(FlowStep(name, "skipped", restored=True))
            return result

        totals = Totals()

        def report(state: StepState, **details: Any) -> None:
            self._emit(
                FlowStep(name, state, totals.seconds, totals.usage, totals.model_calls, **details)
            )

        async def finish(result: StepResult) -> StepResult:
            await self.agents.save(name, StepResult(result.state, result.value, step.fingerprint))
            return result

        try:
            if reason := await self._reason_to_bypass(step):
                result = await finish(StepResult("bypassed"))
                report("skipped", reason=reason)
                return result
            prompt = await self._approved(step, name, await self._render(step, step.prompt))
            result = await finish(await self._attempts(step, name, prompt, totals))
            if result.state == "done":
                report("done", output=as_text(result.value))
            else:
                report("skipped", reason="its workflow skipped its output")
            return result
        except (asyncio.CancelledError, StorageError, ApprovalNeededError):
            report("interrupted")
            raise
        except BabiError as error:
            if step.spec.on_failure == "skip":
                result = await finish(StepResult("given_up"))
                report("skipped", reason=error.message)
                return result
            report("failed", reason=error.message)
            if step.fallback is None:
                cause = f"The step `{name}` failed. {error.message}"
                raise BabiError(cause, code="step_failed") from None
        return await finish(await self._run_step(step.fallback))

    async def _render(self, step: Node, template: Template) -> str:
        values = {name: self._values[name] for name in template.variables}
        return await template.render_async(values, step.spec.timeout)

    async def _reason_to_bypass(self, step: Node) -> str | None:
        if step.when:
            return None if await self._render(step, step.when) else "its condition is false"
        if step.needs and all(self._results[need].state == "bypassed" for need in step.needs):
            return "it is on a branch that was not taken"
        return None

    async def _approved(self, step: Node, name: str, prompt: str) -> str:
        if not step.spec.approval or self.agents.approve_steps:
            return prompt
        if self.agents.approver is None:
            raise ApprovalNeededError(
                f"The step `{name}` needs approval, and there is nobody to ask. "
                "Continue at a terminal, or with --yes."
            )
        reason = step.spec.description or "This step waits for your approval."
        request = ApprovalRequest(new_id(), "step", name, reason, prompt)
        self._emit(FlowStep(name, "waiting"))
        self._emit(request)
        answer = await self.agents.approver(request)
        self._emit(ApprovalAnswer(request.id, answer))
        if answer.decision == "no":
            raise BabiError(f"It was not approved. {answer.reason}".strip(), code="denied")
        return answer.edited or prompt

    async def _attempts(self, step: Node, name: str, prompt: str, totals: Totals) -> StepResult:
        for failures in range(1, step.spec.retries + 1):
            try:
                return await self._attempt(step, name, prompt, totals)
            except (StorageError, ApprovalNeededError):
                raise
            except BabiError as error:
                self._emit(FlowStep(name, "retrying", reason=error.message))
            await asyncio.sleep(backoff(failures))
        return await self._attempt(step, name, prompt, totals)

    async def _attempt(self, step: Node, name: str, prompt: str, totals: Totals) -> StepResult:
        # A nested workflow takes no slot, or it could leave none for its own steps.
        async with nullcontext() if step.nested else self.slots:
            self._emit(FlowStep(name, "running"))
            started = time.perf_counter()
            try:
                async with asyncio.timeout(step.spec.timeout):
                    if step.nested:
                        inner = Scheduler(step.nested, self.agents, self.slots, f"{name}/")
                        return await inner.run(prompt)
                    output = await self.agents.work(self.flow, step, name, prompt, totals)
                    return StepResult("done", output)
            except TimeoutError:
                cause = f"It timed out after {step.spec.timeout:g} s."
                raise BabiError(cause, code="timeout") from None
            finally:
                totals.seconds += time.perf_counter() - started

    def _emit(self, event: Event) -> None:
        self.agents.runner.bus.publish(self.agents.run_id, event)
