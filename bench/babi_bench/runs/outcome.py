"""Decides whether a trial passed, failed, or was spoilt by the provider or the harness."""

from pathlib import Path

from babi_bench.faults.judging import judge
from babi_bench.model.meter import Meter
from babi_bench.runs.plan import Plan
from babi_bench.runs.protocol import Attempt
from babi_bench.runs.records import Trial, TrialDetail
from babi_bench.suites.checks import run_checks
from babi_bench.suites.task import Evidence, Task
from babi_common.events import Error, Usage

MAX_REASON = 500
_NOT_THE_CONTESTANTS_FAULT = {"harness", "storage", "provider", "network", "rate_limit"}
_NOT_THE_CONTESTANTS_FAULT |= {"auth", "billing", "model", "content_filter", "tools_unsupported"}


async def decide(
    trial: Trial, detail: TrialDetail, task: Task, attempt: Attempt | None, meter: Meter, plan: Plan
) -> None:
    """Fill in the outcome and its reason. Raises BabiError if a check cannot be made."""
    if task.quirk:
        outcome = None if attempt is None or attempt.timed_out else attempt.outcome
        trial.verdict, reason = judge(task.quirk, outcome, detail.tools)
        trial.outcome = "passed" if trial.verdict == "right" else "failed"
    elif attempt is None:
        trial.outcome, reason = "error", "The worker hung, and was killed."
    elif attempt.timed_out:
        # A live model can dawdle, and that is a result. A script or a recording cannot.
        # The last call may still be under way, as the retry of one that failed.
        failure = max((call.failure for call in list(meter.calls)[-2:]), default="")
        dawdled = plan.model_kind == "live" and trial.model_calls and not failure
        trial.outcome = "failed" if dawdled else "error"
        reason = f"Out of time after {task.timeout or plan.timeout:g} s. {failure}".strip()
    elif isinstance(error := attempt.outcome, Error):
        failure = meter.calls[-1].failure if meter.calls else ""
        excused = error.code in _NOT_THE_CONTESTANTS_FAULT or (
            failure and error.code != "context_overflow"
        )
        # The relay's words name the real provider, and the worker's only the relay.
        trial.outcome, reason = "error" if excused else "failed", failure or error.message
    else:
        evidence = Evidence(
            answer=detail.answer,
            tools=detail.tools,
            # A reply that the provider cut off, and that was asked for again, is not a step.
            model_calls=sum(call.was_answered and not call.failure for call in meter.calls),
            usage=sum((trial.usage or {}).values(), Usage()),
        )
        confined = plan.settings.sandbox != "off"
        detail.checks = await run_checks(task, evidence, Path(meter.workspace), confined=confined)
        unmet = [f"{check.check}: {check.detail}" for check in detail.checks if not check.passed]
        trial.outcome, reason = ("failed", unmet[0]) if unmet else ("passed", "")
    trial.reason = reason


def shorten_reason(trial: Trial, detail: TrialDetail) -> None:
    """Keep the start, which names what failed, and the end, where an output gives the cause."""
    if len(reason := trial.reason) > MAX_REASON:
        start = reason.partition("\n")[0][: MAX_REASON // 4]
        trial.reason = f"{start} … {reason[len(start) + 3 - MAX_REASON :]}"
        detail.error = "" if detail.checks else reason
