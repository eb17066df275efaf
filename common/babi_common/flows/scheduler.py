"""Starts each step as soon as those that it needs have finished, and handles its failure."""

import asyncio
import graphlib
import time
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import msgspec

from babi_common.errors import BabiError, StorageError, first_cause
from babi_common.events import ApprovalAnswer, ApprovalRequest, Event
from babi_common.flows.agents import Agents, Spent
from babi_common.flows.events import FlowStep, StepState
from babi_common.flows.graph import Flow, Step, variable_for
from babi_common.flows.templates import SKIPPED, Template
from babi_common.provider.retries import backoff
from babi_common.session.records import StepResult
from babi_common.session.store import new_id


class ApprovalNeededError(BabiError):
    """Stops the run whatever the step's policy, since a person can still approve it on resuming."""

    code = "approval_needed"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


@dataclass
class Scheduler:
    """Runs one workflow. A nested one gets a scheduler of its own, with the same `slots`."""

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

    async def _run_step(self, step: Step) -> StepResult:
        name = self.prefix + step.name
        if result := self.agents.results.get(name):
            if result.state == "done":
                self._emit(FlowStep(name, "done", output=as_text(result.value), restored=True))
            else:
                self._emit(FlowStep(name, "skipped", restored=True))
            return result

        spent = Spent()

        def report(state: StepState, **details: Any) -> None:
            self._emit(
                FlowStep(name, state, spent.seconds, spent.usage, spent.model_calls, **details)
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
            result = await finish(await self._attempts(step, name, prompt, spent))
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

    async def _render(self, step: Step, template: Template) -> str:
        values = {name: self._values[name] for name in template.variables}
        return await template.render_async(values, step.spec.timeout)

    async def _reason_to_bypass(self, step: Step) -> str | None:
        if step.when:
            return None if await self._render(step, step.when) else "its condition is false"
        if step.needs and all(self._results[need].state == "bypassed" for need in step.needs):
            return "it is on a branch that was not taken"
        return None

    async def _approved(self, step: Step, name: str, prompt: str) -> str:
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

    async def _attempts(self, step: Step, name: str, prompt: str, spent: Spent) -> StepResult:
        for failures in range(1, step.spec.retries + 1):
            try:
                return await self._attempt(step, name, prompt, spent)
            except (StorageError, ApprovalNeededError):
                raise
            except BabiError as error:
                self._emit(FlowStep(name, "retrying", reason=error.message))
            await asyncio.sleep(backoff(failures))
        return await self._attempt(step, name, prompt, spent)

    async def _attempt(self, step: Step, name: str, prompt: str, spent: Spent) -> StepResult:
        # A nested workflow takes no slot, or it could leave none for its own steps.
        async with nullcontext() if step.nested else self.slots:
            self._emit(FlowStep(name, "running"))
            started = time.perf_counter()
            try:
                async with asyncio.timeout(step.spec.timeout):
                    if step.nested:
                        inner = Scheduler(step.nested, self.agents, self.slots, f"{name}/")
                        return await inner.run(prompt)
                    output = await self.agents.work(self.flow, step, name, prompt, spent)
                    return StepResult("done", output)
            except TimeoutError:
                cause = f"It timed out after {step.spec.timeout:g} s."
                raise BabiError(cause, code="timeout") from None
            finally:
                spent.seconds += time.perf_counter() - started

    def _emit(self, event: Event) -> None:
        self.agents.runner.bus.publish(self.agents.run_id, event)
