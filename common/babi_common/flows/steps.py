"""The steps' policy: conditions, templates, approval, retries, loops and fallbacks.

An engine decides only when each step starts, so this is the same on Babi's and on a framework's.
A step's result is stored under a key, which is its full name with the round of each loop around
it, such as `outer#2/inner`.
"""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import msgspec

from babi_common.errors import BabiError, StorageError
from babi_common.events import ApprovalAnswer, ApprovalRequest, Event
from babi_common.flows.agents import Agents, Totals
from babi_common.flows.events import FlowStep, StepState
from babi_common.flows.graph import Flow, Node, variable_for
from babi_common.flows.quoting import Command
from babi_common.flows.scheduler import Engine
from babi_common.flows.templates import SKIPPED, Template
from babi_common.provider.retries import backoff
from babi_common.session.records import StepResult
from babi_common.session.store import new_id
from babi_common.stock import Results, Workflow, WorkflowStep
from babi_common.text import count

_ROUND = re.compile(r"#\d+")


class ApprovalNeededError(BabiError):
    """Stops the run whatever the step's policy, since a person can still approve it on resuming."""

    code = "approval_needed"


class EngineError(BabiError):
    code = "engine"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def final_results(results: Mapping[str, StepResult]) -> Iterator[tuple[str, StepResult]]:
    """Those that a resume would use as they are, by full name. Not those of a finished round."""
    for key, result in results.items():
        if not any(key[: found.end()] in results for found in _ROUND.finditer(key)):
            yield _ROUND.sub("", key), result


def latest_outputs(results: Mapping[str, StepResult]) -> dict[str, str]:
    """By full name. In a loop, that of the last round in which the step was done."""
    keys = [k for k, r in results.items() if r.state == "done" and "#" not in k.split("/")[-1]]
    keys.sort(key=lambda key: [int(number[1:]) for number in _ROUND.findall(key)])
    return {_ROUND.sub("", key): as_text(results[key].value) for key in keys}


@dataclass
class Steps:
    """Of one run of a workflow. A nested workflow gets its own, with the same `slots`."""

    flow: Flow
    text: str
    agents: Agents
    engine: Engine
    slots: asyncio.Semaphore
    prefix: str = ""
    """Of its steps' keys."""

    def __post_init__(self) -> None:
        self.names = {variable_for(name): name for name in self.flow.steps}

    async def run(self) -> StepResult:
        steps = [
            WorkflowStep(name, self.flow.waits_for[name], partial(self._run_step, step))
            for name, step in self.flow.steps.items()
        ]
        results = await self.engine(Workflow(steps, is_nested=bool(self.prefix)))
        if missing := [name for name in self.flow.steps if name not in results]:
            raise EngineError(f"The engine ended without the step `{missing[0]}`.")
        return StepResult(**results[self.flow.output])

    async def _run_step(self, step: Node, results: Results) -> dict[str, Any]:
        if early := [need for need in self.flow.waits_for[step.name] if need not in results]:
            raise EngineError(f"The engine started `{step.name}` before `{early[0]}` had ended.")
        result = await StepRun(self, step, results).result()
        return {"state": result.state, "value": result.value}


@dataclass
class StepRun:
    steps: Steps
    step: Node
    results: Results
    """Of the steps before it, as the engine has kept them."""
    totals: Totals = field(default_factory=Totals)
    round: int = 0
    latest: Any = field(default_factory=lambda: SKIPPED)
    """Its output in the last round that has ended."""

    def __post_init__(self) -> None:
        self._agents = self.steps.agents
        self._key = self.steps.prefix + self.step.name
        self._name = _ROUND.sub("", self._key)

    async def result(self) -> StepResult:
        step = self.step
        if result := self._agents.results.get(self._key):
            if result.state == "done":
                self._report("done", output=as_text(result.value), restored=True)
            else:
                self._report("skipped", restored=True)
            return result
        try:
            if reason := await self._reason_to_bypass():
                result = await self._finish(StepResult("bypassed"))
                self._report("skipped", reason=reason)
                return result
            work = self._loop(step.until) if step.until else self._once(self._key)
            result = await self._finish(await work)
            if result.state == "done":
                self._report("done", output=as_text(result.value))
            else:
                self._report("skipped", reason="its workflow skipped its output")
            return result
        except (asyncio.CancelledError, StorageError, ApprovalNeededError):
            self._report("interrupted")
            raise
        except BabiError as error:
            if step.spec.on_failure == "skip":
                result = await self._finish(StepResult("given_up"))
                self._report("skipped", reason=error.message)
                return result
            self._report("failed", reason=error.message)
            if step.fallback is None:
                cause = f"The step `{self._name}` failed. {error.message}"
                raise BabiError(cause, code="step_failed") from None
        return await self._finish(await StepRun(self.steps, step.fallback, self.results).result())

    async def _finish(self, result: StepResult) -> StepResult:
        stored = StepResult(result.state, result.value, self.step.fingerprint)
        await self._agents.save(self._key, stored)
        return result

    async def _reason_to_bypass(self) -> str | None:
        step = self.step
        if step.when:
            return None if await self._render(step.when) else "its condition is false"
        if step.needs and all(self.results[need]["state"] == "bypassed" for need in step.needs):
            return "it is on a branch that was not taken"
        return None

    async def _loop(self, until: Template) -> StepResult:
        """Each round is stored, and so is the decision to begin another."""
        stored, last_round, feedback = self._agents.results, self.step.spec.max_rounds or 1, ""
        while True:
            self.round += 1
            key = f"{self._key}#{self.round}"
            if key not in stored:
                await self._agents.save(key, await self._once(key, feedback))
            result, again = stored[key], stored.get(f"{key}#again")
            self.latest = result.value if result.state == "done" else SKIPPED
            if again and self.round < last_round:
                feedback = again.value
                continue
            if (unmet := await self._unmet(until)) is None:
                return result
            if self.round >= last_round:
                cause = f"`until` was not met in {count(self.round, 'round')}. {unmet}"
                raise BabiError(cause.rstrip(), code="max_rounds")
            feedback = unmet
            await self._agents.save(f"{key}#again", StepResult("done", feedback))

    async def _unmet(self, until: Template) -> str | None:
        """None if the loop can end, and otherwise what the next round is told."""
        rendered, spec = await self._render(until), self.step.spec
        if not isinstance(until, Command):
            return None if rendered else ""
        async with self.steps.slots:
            with self.totals.timing():
                ran = await self._agents.command(self._name, rendered, spec.timeout, spec.network)
        return f"The check is `{rendered.strip()}`. {ran.failure}" if ran.exit_code else None

    async def _once(self, key: str, feedback: str = "") -> StepResult:
        prompt = await self._render(self.step.prompt)
        if feedback and self.step.spec.run is None:
            prompt += f"\n\n{feedback}"
        prompt = await self._approved(prompt)
        for failures in range(1, self.step.spec.retries + 1):
            try:
                return await self._attempt(key, prompt)
            except BabiError as error:
                if isinstance(error, StorageError | ApprovalNeededError) or error.code == "denied":
                    raise
                self._report("retrying", reason=error.message)
            await asyncio.sleep(backoff(failures))
        return await self._attempt(key, prompt)

    async def _approved(self, prompt: str) -> str:
        spec, approver = self.step.spec, self._agents.approver
        if not spec.approval or self._agents.approve_steps:
            return prompt
        if approver is None:
            raise ApprovalNeededError(
                f"The step `{self._name}` needs approval, and there is nobody to ask. "
                "Continue at a terminal, or with --yes."
            )
        reason = spec.description or "This step waits for your approval."
        request = ApprovalRequest(new_id(), "step", self._name, reason, prompt)
        self._report("waiting")
        self._emit(request)
        answer = await approver(request)
        self._emit(ApprovalAnswer(request.id, answer))
        if answer.decision == "no":
            raise BabiError(f"It was not approved. {answer.reason}".strip(), code="denied")
        return answer.edited or prompt

    async def _attempt(self, key: str, prompt: str) -> StepResult:
        steps, step, spec = self.steps, self.step, self.step.spec
        # A nested workflow takes no slot, or it could leave none for its own steps.
        async with nullcontext() if step.nested else steps.slots:
            self._report("running")
            try:
                # A command has its own clock, which leaves out the wait for a permission.
                async with asyncio.timeout(spec.timeout if spec.run is None else None):
                    with self.totals.timing():
                        if step.nested:
                            inner = replace(steps, flow=step.nested, text=prompt, prefix=f"{key}/")
                            return await inner.run()
                        work = self._agents.work(
                            steps.flow, step, self._name, key, prompt, self.totals
                        )
                        return StepResult("done", await work)
            except TimeoutError:
                cause = f"It timed out after {spec.timeout:g} s."
                raise BabiError(cause, code="timeout") from None

    async def _render(self, template: Template) -> str:
        values = {variable: self._value(variable) for variable in template.variables}
        return await template.render_async(values, self.step.spec.timeout)

    def _value(self, variable: str) -> Any:
        if variable == variable_for(self.step.name) and self.step.until:
            return self.latest
        if name := self.steps.names.get(variable):
            result = self.results[name]
            return result["value"] if result["state"] == "done" else SKIPPED
        return self.steps.text if variable == "input" else self.round

    def _report(self, state: StepState, **details: Any) -> None:
        spent = self.totals.seconds, self.totals.usage, self.totals.model_calls
        self._emit(FlowStep(self._name, state, *spent, round=self.round, **details))

    def _emit(self, event: Event) -> None:
        self._agents.runner.bus.publish(self._agents.run_id, event)
