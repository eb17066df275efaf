"""One fault on one contestant: a replay of each chosen task with that fault, and their verdicts."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path

from babi_bench.behaviour.timeline import brief, new_messages
from babi_bench.contestants.messages import TurnResult
from babi_bench.execution.fault_verdicts import Attempt, is_same, judge, without_frames
from babi_bench.execution.plan import TIMEOUT_SECONDS, Pairing
from babi_bench.execution.trial import Finished, TrialRunner
from babi_bench.model.faults import INJECTIONS, Injection
from babi_bench.model.injection import Injector
from babi_bench.model.replay import Replay
from babi_bench.model.server import Call, Source
from babi_bench.runs.records import NOT_APPLICABLE, SEVERITY, Behaviour, Moment, Trial, TrialDetail
from babi_bench.runs.redaction import blanked
from babi_bench.scratch import remove_folder
from babi_common.errors import describe
from babi_common.provider.codec import Request
from babi_common.text import shortened, well_formed, without_passwords

MAX_EVIDENCE, MAX_BODY = 400, 800


@dataclass
class Case:
    verdict: str
    evidence: str
    attempt: Attempt | None = None
    concern: str = ""
    is_left_out: bool = False
    """The task has no clean replay to judge by, which the control tells."""


@dataclass
class Baseline:
    """A task's two clean replays. Faults are judged only if they agree."""

    case: Case
    clean: Attempt | None = None
    seconds: float = 0.0


class FaultRunner:
    """Runs one contestant's faults on one host, which makes its own clean replays."""

    def __init__(self, runner: TrialRunner) -> None:
        self._runner = runner
        self._baselines: dict[str, Baseline] = {}
        self._replaying = asyncio.Lock()

    async def run(self, pairing: Pairing, folder: Path) -> Finished:
        injection, cases = INJECTIONS.get(pairing.task.name), dict[str, Case]()
        for replayed in pairing.replays:
            cases[replayed.task.name] = case = await self._case(replayed, injection, folder)
            if injection and injection.is_slow and case.attempt:
                break
        return self._finished(pairing, cases)

    async def _case(self, replayed: Pairing, injection: Injection | None, folder: Path) -> Case:
        name = replayed.task.name
        try:
            async with self._replaying:
                if name not in self._baselines:
                    self._baselines[name] = await self._baseline(replayed, folder)
            base = self._baselines[name]
            if injection is None:
                return base.case
            if base.case.verdict != "right" or base.clean is None:
                return Case("unknown", base.case.evidence, is_left_out=True)
            player = Injector(base.clean.meter.calls, injection)
            if unfit := player.why_unfit():
                return Case(NOT_APPLICABLE, unfit)
            seconds = self._runner.plan.timeout + base.seconds
            attempt = await self._attempt(replayed, player, folder, seconds, base.clean)
            return Case(*judge(attempt, base.clean, base.case.attempt, injection), attempt)
        except Exception as error:  # It costs this case alone.
            return Case("unknown", describe(error))

    async def _baseline(self, replayed: Pairing, folder: Path) -> Baseline:
        if (recorded := replayed.recordings.get(self._runner.contestant.name)) is None:
            return Baseline(Case("unknown", "The run has no recording of this task."))
        replay, seconds = Replay(recorded.calls), replayed.task.timeout or TIMEOUT_SECONDS
        clean = await self._attempt(replayed, replay, folder, seconds)
        strayed = replay.finish()
        strayed = strayed and f"strayed from the recording in the clean replay: {strayed}"
        if clean.error or clean.meter.is_over or not any(c.is_step for c in clean.meter.calls):
            last = clean.meter.calls[-1].fault if clean.meter.calls else None
            cause = clean.meter.stopped or clean.error or last
            said = without_frames(cause.message) if cause else ""
            text = f"The clean replay got no answer from the model. {said}"
            text += f" It {strayed}." if strayed and clean.meter.calls else ""
            return Baseline(Case("unknown", text, clean))
        began, player = time.monotonic(), Injector(clean.meter.calls, None)
        control = await self._attempt(replayed, player, folder, seconds, clean)
        found = judge(control, clean, None, None)
        if found[0] != "right":
            text = f"Two replays with no fault differ. The second: {found[1]}"
            return Baseline(Case("unknown", text, control), clean)
        case = Case("right", "Two replays with no fault agree.", control, strayed)
        return Baseline(case, clean, time.monotonic() - began)

    async def _attempt(
        self,
        replayed: Pairing,
        source: Source,
        folder: Path,
        seconds: float,
        clean: Attempt | None = None,
    ) -> Attempt:
        runner, task, turns = self._runner, replayed.task, list[TurnResult]()
        attempt = Attempt(runner.new_meter(source, task, folder), turns, seconds)
        if clean:  # Room for a recovery that starts again, but not for a loop.
            attempt.meter.max_steps = 4 * len(clean.meter.calls) + 10
            attempt.meter.has_many_turns = False

        async def prompts() -> AsyncIterator[str]:
            said = replayed.recordings[runner.contestant.name].prompts
            for prompt in said if task.user else task.prompts:
                # The rest of the recording is of another conversation.
                if clean and not all(map(is_same, attempt.answers, clean.answers)):
                    return
                yield prompt

        try:
            with runner.contention.slot():
                await runner.ask_each_prompt(
                    task, prompts(), folder, attempt.meter, seconds, turns, has_faults=True
                )
        finally:
            await asyncio.to_thread(remove_folder, folder)
        runner.refuse_bypass(turns[-1])
        return attempt

    def _finished(self, pairing: Pairing, cases: dict[str, Case]) -> Finished:
        """The verdict is the worst of the tasks that could be tried, and its evidence is shown."""

        def rank(name: str) -> tuple[bool, bool, int]:
            case = cases[name]
            return (
                not case.is_left_out,
                case.verdict != NOT_APPLICABLE,
                SEVERITY.get(case.verdict, 0),
            )

        runner, worst = self._runner, max(cases, key=rank)
        attempt, base = cases[worst].attempt, self._baselines.get(worst)
        redactor = attempt.meter.redactor if attempt else runner.secrets.redactor()

        def shown(case: Case) -> Behaviour:
            own = case.attempt.meter.redactor if case.attempt else redactor
            text = without_passwords(own.blank(well_formed(case.evidence)))
            text = shortened(" ".join(text.split()), MAX_EVIDENCE)
            return Behaviour(verdict=case.verdict, evidence=text, concern=own.blank(case.concern))

        found = shown(cases[worst])
        found.evidence = f"{worst}: {found.evidence}"
        found.tasks = {name: shown(case) for name, case in cases.items()}
        trial = Trial(
            task=pairing.task.name,
            contestant=runner.contestant.name,
            repeat=pairing.repeat,
            outcome="failed" if found.is_wrong else "passed",
            reason="" if found.verdict == "right" else found.evidence,
            usage={},
            behaviour=found,
            host=runner.host,
        )
        if found.verdict in ("unknown", NOT_APPLICABLE):
            trial.outcome = "error" if found.verdict == "unknown" else "skipped"
        detail = TrialDetail(prompts=[], answer="")
        if attempt:
            trial.model_calls = len(attempt.meter.calls)
            detail.calls = [call.record(runner.settings) for call in attempt.meter.calls]
            detail.timeline = list(_timeline(worst, attempt, base.clean if base else None))
        return trial, blanked(redactor, detail)


def _timeline(task: str, attempt: Attempt, clean: Attempt | None) -> Iterator[Moment]:
    if clean:
        lines = [*map(str, clean.calls.elements()), *map(brief, clean.answers)]
        yield Moment(f"the clean replay of {task}", "\n".join(lines))
    source, before = attempt.meter.source, Request([])
    injected = set(map(id, source.injected if isinstance(source, Injector) else ()))
    for number, call in enumerate(attempt.meter.calls, 1):
        request = attempt.request(call)
        yield Moment(f"request {number}", "\n".join(new_messages(request, before)))
        yield _reply(number, call, is_injected=id(call) in injected)
        before = request
    yield from (Moment("answer", brief(answer) or "(empty)") for answer in attempt.answers)
    if attempt.meter.is_over:
        yield Moment("it was stopped", attempt.turns[-1].stack, bad=True)
    elif attempt.error:
        yield Moment("error", attempt.error.message, bad=True)


def _reply(number: int, call: Call, *, is_injected: bool) -> Moment:
    if call.reply and not is_injected:
        lines = [call.reply.text, *(f"{made.name}({made.arguments})" for made in call.reply.calls)]
        return Moment(f"reply {number}", brief("\n".join(filter(None, lines))))
    ending = {"cut": ", then the connection breaks", "abandoned": ", then silence"}
    status = f"HTTP {call.status}" if call.status else "nothing"
    title = f"reply {number}{', the fault' if is_injected else ''}: {status}"
    body = b"".join(call.response).decode(errors="replace")
    tail = body if len(body) <= MAX_BODY else f"…{body[-MAX_BODY:]}"
    return Moment(title + ending.get(call.ending, ""), tail, bad=True)
