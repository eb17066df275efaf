"""Turns what the meter and the worker saw into a trial's figures."""

import json
from collections.abc import Iterable
from contextlib import suppress

from babi_bench.contestants.messages import Attempt, Span
from babi_bench.model.server import Meter
from babi_bench.model.wire import text_of
from babi_bench.runs.records import ToolUse, Trial
from babi_common.events import Usage


def covered(spans: Iterable[Span], within: Span) -> float:
    """The seconds of `within` that lie in at least one of the spans."""
    total, reached = 0.0, within[0]
    for start, end in sorted(spans):
        start, end = max(start, reached), min(end, within[1])
        if end > start:
            total, reached = total + end - start, end
    return total


def count_tokens(trial: Trial, meter: Meter) -> None:
    """A whole reply without usage leaves the total unknown, since a part would pass for it."""
    usage: dict[str, Usage] | None = {}
    for call in meter.calls:
        if call.was_answered:
            trial.model_calls += 1
            finished, used = call.read_usage()
            if usage is not None and used is not None:
                usage[call.model] = usage.get(call.model, Usage()) + used
            elif finished:
                usage = None
    trial.usage = usage


def note_figures(
    trial: Trial, meter: Meter, attempt: Attempt, is_command: bool, is_live: bool
) -> None:
    """Only those that can be trusted: a crowd inflates all but the wait for a live model."""
    trial.flow_steps = attempt.flow_steps
    if attempt.lost:
        return
    trial.peak_memory_mb = round(attempt.peak_memory_mb, 1)
    if is_live or not trial.crowded:
        split_time(trial, meter, attempt, sees_tools=not is_command)
    if not trial.crowded:  # Even CPU time grows, as workers empty each other's caches.
        trial.cpu_ms = round(attempt.cpu_ms, 3)
    if (
        trial.crowded or attempt.timed_out or meter.stopped
    ):  # A tool that was stopped never told its time.
        trial.overhead_ms = None


def split_time(trial: Trial, meter: Meter, attempt: Attempt, *, sees_tools: bool) -> None:
    """Latency is model + tool + overhead. Time held back by a rate limit is in none of them."""
    span = started, ended = attempt.span
    model = [(call.started, call.ended or ended) for call in meter.calls] + attempt.retry_spans
    held, waiting = covered(meter.throttled, span), covered(model, span)
    seconds = ended - started - covered(attempt.between_turns, span)
    trial.latency_ms = _ms(seconds - held)
    trial.model_ms = _ms(waiting - held)
    first_token = attempt.first_token
    if sees_tools:
        accounted = covered(model + attempt.tool_spans, span)
        trial.tool_ms = _ms(accounted - waiting)
        trial.overhead_ms = _ms(seconds - accounted)
    else:
        first_token = next((call.first_byte for call in meter.calls if call.first_byte), None)
    if first_token is not None:
        held = covered(meter.throttled, (started, first_token))
        trial.first_token_ms = _ms(first_token - started - held)


def tools_on_the_wire(meter: Meter) -> list[ToolUse]:
    """Tool calls that no worker reported, from the histories that went back to the model."""
    uses: dict[str, ToolUse] = {}
    calls = [*meter.calls, *filter(None, [meter.refused])]
    for message in (message for call in calls for message in call.request["messages"]):
        with suppress(KeyError, TypeError, ValueError):
            for made in message.get("tool_calls") or ():
                if made["id"] not in uses:
                    arguments = dict(json.loads(made["function"]["arguments"]))
                    uses[made["id"]] = ToolUse(
                        str(made["function"]["name"]), arguments, "success", ""
                    )
            uses[message["tool_call_id"]].output = text_of(message)
    return list(uses.values())


def _ms(seconds: float) -> float:
    return round(max(seconds, 0) * 1000, 3)
