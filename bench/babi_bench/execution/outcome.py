"""Decides a trial's outcome.

What a contestant or its model caused is a failure. What the provider, the harness or a check
caused is an error. The model server's view comes first, since it is the same for every contestant.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from babi_bench.contestants.kinds import abilities
from babi_bench.contestants.messages import TurnResult
from babi_bench.model.quirks import QuirkPlayer
from babi_bench.model.server import Call, Meter
from babi_bench.runs.records import NOT_APPLICABLE, Contestant, Fault, Trial, TrialDetail
from babi_bench.suites import faults
from babi_bench.suites.checks import run_checks
from babi_bench.suites.judge import Ask
from babi_bench.suites.scores import note_scores
from babi_bench.suites.task import Evidence, Task
from babi_bench.suites.tools import parameters_offered, tools_offered
from babi_common.events import Done, Error, Usage
from babi_common.messages import INVALID_ARGUMENTS
from babi_common.text import start_and_end

MAX_REASON = 500
MIN_STALL_SECONDS = 0.5
MAX_LOST_SHARE = 0.1
"""Of a trial's time. If the provider wasted more, the contestant might have finished."""

HARNESS_CODES = ("harness", "storage", "network")


def out_of_time(timeout: float) -> str:
    return f"Out of time after {timeout:g} s."


async def decide(
    trial: Trial,
    detail: TrialDetail,
    task: Task,
    last: TurnResult,
    meter: Meter,
    *,
    timeout: float,
    confined: bool,
    contestant: Contestant,
    judge: Ask | None = None,
) -> None:
    """Fill in the outcome and its reason. Raises BabiError if a check cannot be made."""
    if isinstance(meter.source, QuirkPlayer) and meter.source.unfit:
        trial.outcome, trial.verdict, trial.reason = "skipped", NOT_APPLICABLE, meter.source.unfit
        return
    if task.quirk and not meter.calls:
        said = last.outcome.message if isinstance(last.outcome, Error) else ""
        _blame(trial, meter.unserved or Fault("harness", f"It made no model call. {said}".strip()))
        return
    if task.quirk:
        outcome = None if meter.timed_out else last.outcome
        counts = abilities(contestant).has_babi_tools
        trial.verdict, trial.reason = faults.judge(task.quirk, outcome, detail.tools, counts=counts)
        if last.lost and outcome:
            trial.verdict, trial.reason = "crash", last.lost
        trial.outcome = "passed" if trial.verdict == "right" else "failed"
        return
    _note_stalls(meter, last, timeout)
    fault = meter.stopped or _why_unanswered(task, last, meter, timeout)
    if fault:
        _blame(trial, meter.unserved or fault)
        if trial.outcome == "failed":
            note_scores(trial, task, [])
        return
    offered = {id(tool): tool for call in meter.calls for tool in call.request.tools}.values()
    evidence = Evidence(
        prompts=detail.prompts,
        answer=detail.answer,
        answers=detail.answers,
        tools=detail.tools,
        model_calls=sum(call.is_step for call in meter.calls),
        usage=sum((trial.usage or {}).values(), Usage()),
        known_tools=known_tools(contestant, offered, made_calls=bool(meter.calls)),
        parameters=parameters_offered(offered),
    )
    workspace, outage = Path(meter.workspace), meter.unserved or _outage(meter.calls)
    await grade(trial, detail, task, evidence, workspace, judge, confined=confined, outage=outage)


def known_tools(
    contestant: Contestant, offered: Iterable[Any], *, made_calls: bool
) -> list[str] | None:
    is_babi = abilities(contestant).has_babi_tools
    names = sorted({*tools_offered(offered, is_babi=is_babi), *contestant.tool_names})
    return names if names or made_calls else None


async def grade(
    trial: Trial,
    detail: TrialDetail,
    task: Task,
    evidence: Evidence,
    workspace: Path | None,
    judge: Ask | None,
    *,
    confined: bool,
    outage: Fault | None,
) -> None:
    """For a trial that was answered. It can be, despite a request that Babi could not serve."""
    detail.was_answered = True
    detail.checks = await run_checks(task, evidence, workspace, confined=confined, judge=judge)
    note_scores(trial, task, detail.checks)
    unmeasured = [check for check in detail.checks if check.unmeasured]
    trial.unmeasured = [check.check for check in unmeasured]
    if unmet := [check for check in detail.checks if not (check.passed or check.unmeasured)]:
        _blame(trial, outage or Fault("contestant", f"{unmet[0].check}: {unmet[0].detail}"))
    elif unmeasured:
        _blame(trial, Fault("harness", f"Not measured. {unmeasured[0].detail}"))
    else:
        trial.outcome, trial.reason, trial.unchecked = "passed", "", not task.checks


def _blame(trial: Trial, fault: Fault) -> None:
    trial.outcome = "failed" if fault.blame == "contestant" else "error"
    trial.reason = fault.message


def _why_unanswered(task: Task, turn: TurnResult, meter: Meter, timeout: float) -> Fault | None:
    calls = meter.calls
    last = calls[-1].fault if calls else None
    if isinstance(turn.outcome, Done) and not meter.timed_out:
        # An agent may apologise for an outage. A check such as `tool_not_called` would then hold
        # only because the model never got to act.
        if (outage := _outage(calls)) and (outage.blame == "provider" or _awaits_reply(calls[-1])):
            return outage
        made = calls[-1].reply.calls if calls and calls[-1].reply else ()
        if not turn.outcome.text.strip() and any(INVALID_ARGUMENTS in c.arguments for c in made):
            return Fault("contestant", "It ended with no answer, at a call that cannot be parsed.")
        # A program may exit with 0 after a refusal, and a framework may accept an empty reply.
        return None if task.checks and any(call.is_step for call in calls) else last
    outage = _outage(calls)
    if meter.timed_out:
        wasted = [call for call in calls if call.fault and call.fault.blame != "contestant"]
        if sum(call.ended - call.started for call in wasted) > timeout * MAX_LOST_SHARE:
            outage = outage or wasted[-1].fault
        stack = f"It was at:\n{turn.stack}" if turn.stack else ""
        cause = outage or last or Fault("contestant", turn.lost or stack)
        return Fault(cause.blame, f"{out_of_time(timeout)} {cause.message}".strip())
    error = turn.outcome
    assert isinstance(error, Error)
    if turn.lost:
        return outage or Fault("contestant", turn.lost)
    own = Fault("harness" if error.code in HARNESS_CODES else "contestant", error.message)
    # The server's words name the real provider, and the worker's only the server.
    cause = outage or (own if own.blame == "harness" else last or own)
    if error.code == "exception" and cause is not own:
        return Fault(cause.blame, f"{cause.message}\n{error.message}")
    return cause


def _awaits_reply(call: Call) -> bool:
    """A script may lack a reply for an extra call, such as one for a title, but not for this."""
    return bool(call.fault) and any(m.role == "tool" for m in call.request.messages[-1:])


def _outage(calls: Sequence[Call]) -> Fault | None:
    """A fault that was not the contestant's, and after which its conversation got no answer."""
    unresolved: dict[str, Fault] = {}
    for call in calls:
        conversation = next((m.content for m in call.request.messages if m.role == "user"), "")
        if call.fault and call.fault.blame != "contestant":
            unresolved[conversation] = call.fault
        elif call.fault or call.is_step:
            unresolved.pop(conversation, None)
    return next(reversed(unresolved.values()), None)


def _note_stalls(meter: Meter, turn: TurnResult, timeout: float) -> None:
    """Blame the provider for a call that was given up after an unusually long silence."""
    calls = meter.calls
    usual = max((call.silence for call in calls if call.ending == "complete"), default=0)
    limit = max(2 * usual, min(MIN_STALL_SECONDS, timeout * MAX_LOST_SHARE))
    for call in calls:
        # A client may leave as soon as it has the complete reply.
        was_waiting = not call.is_step or (call is calls[-1] and meter.timed_out)
        if call.ending == "abandoned" and was_waiting and not call.fault and call.silence > limit:
            call.fault = Fault("provider", f"The provider sent nothing for {call.silence:.1f} s.")
    if calls and (last := calls[-1]).ending == "cut" and not isinstance(turn.outcome, Done):
        last.fault = last.fault or Fault("provider", "The provider cut the connection.")


def shorten_reason(trial: Trial, detail: TrialDetail) -> None:
    if len(reason := trial.reason) > MAX_REASON:
        trial.reason = start_and_end(reason, MAX_REASON)
        detail.error = "" if detail.checks else reason
