"""Turns what the model server and the worker saw into a trial's figures."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from babi_bench.contestants.messages import TurnResult
from babi_bench.model.server import Meter
from babi_bench.runs.records import ToolUse, Trial
from babi_bench.spans import covered
from babi_common.events import Usage


def count_tokens(trial: Trial, meter: Meter) -> None:
    """A finished reply without usage leaves the total unknown, since a part would mislead."""
    usage: dict[str, Usage] | None = {}
    for call in meter.calls:
        if call.was_answered:
            trial.model_calls += 1
            if usage is not None and call.usage is not None:
                usage[call.model] = usage.get(call.model, Usage()) + call.usage
            elif call.finished:
                usage = None
    trial.usage = usage


def note_figures(trial: Trial, meter: Meter, turns: Sequence[TurnResult], *, live: bool) -> None:
    """Only those that can be trusted. Contention inflates all but the wait for a live model."""
    trial.flow_steps = [step for turn in turns for step in turn.flow_steps]
    if turns[-1].lost:
        return
    trial.peak_memory_mb = round(max(turn.peak_memory_mb for turn in turns), 1)
    if live or not trial.crowded:
        split_time(trial, meter, turns)
    if not trial.crowded:  # Even CPU time grows, as workers empty each other's caches.
        trial.cpu_ms = round(sum(turn.cpu_ms for turn in turns), 3)
    if trial.crowded or meter.is_over:  # A tool that was stopped never reported its time.
        trial.overhead_ms = None


def split_time(trial: Trial, meter: Meter, turns: Sequence[TurnResult]) -> None:
    """Latency is model + tool + overhead. Time held back by a rate limit is in none of them."""
    span = started, ended = turns[0].span[0], turns[-1].span[1]
    between_turns = [(one.span[1], following.span[0]) for one, following in pairwise(turns)]
    model = [(call.started, call.ended or ended) for call in meter.calls]
    model += [wait for turn in turns for wait in turn.retry_spans]
    held, waiting = covered(meter.throttled, span), covered(model, span)
    seconds = ended - started - covered(between_turns, span)
    trial.latency_ms = _ms(seconds - held)
    trial.model_ms = _ms(waiting - held)
    if all(turn.tool_spans is not None for turn in turns):
        tools = [used for turn in turns for used in turn.tool_spans or ()]
        accounted = covered(model + tools, span)
        trial.tool_ms = _ms(accounted - waiting)
        trial.overhead_ms = _ms(seconds - accounted)
        first_tokens = [turn.first_token for turn in turns]
    else:
        first_tokens = [call.first_byte for call in meter.calls]
    if first_token := next(filter(None, first_tokens), None):
        held = covered(meter.throttled, (started, first_token))
        trial.first_token_ms = _ms(first_token - started - held)


def tool_uses(meter: Meter, turns: Sequence[TurnResult]) -> list[ToolUse]:
    """As the contestant reported them, or else from the histories that it sent to the model."""
    if turns and all(turn.tools is not None for turn in turns):
        return [use for turn in turns for use in turn.tools or ()]
    uses: dict[str, ToolUse] = {}
    calls = [*meter.calls, *filter(None, [meter.refused])]
    for message in (message for call in calls for message in call.request.messages):
        with suppress(KeyError, TypeError, ValueError):
            for made in message.calls:
                if made.id not in uses:
                    arguments = dict(json.loads(made.arguments))
                    uses[made.id] = ToolUse(str(made.name), arguments, "success", "")
            if message.role == "tool":
                uses[message.call_id].output = message.content
    return list(uses.values())


def _ms(seconds: float) -> float:
    return round(max(seconds, 0) * 1000, 3)
