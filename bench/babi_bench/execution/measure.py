"""Turns what the model server and the worker saw into a trial's figures."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from babi_bench.contestants.messages import TurnResult
from babi_bench.model.server import Meter
from babi_bench.runs.records import ToolUse, Trial
from babi_bench.runs.wire import tool_results
from babi_bench.spans import covered
from babi_common.events import Done, ToolState, Usage
from babi_common.messages import Call
from babi_common.provider.codec import json_object
from babi_common.provider.markup import split_reasoning, without_reasoning

_JSON_STRING = re.compile(r'"(?>(?:[^"\\]|\\.)*)"')


def answer_in(text: str, meter: Meter) -> str:
    """Without the model's reasoning, also where the agent put a reply into an object or a list."""
    if not text.startswith(("{", "[")):
        return without_reasoning(text)
    thoughts = {split_reasoning(call.reply.text)[0] for call in meter.calls if call.reply} - {""}

    def cleaned(string: re.Match[str]) -> str:
        with suppress(ValueError):
            reasoning, answer = split_reasoning(json.loads(string[0]))
            if reasoning in thoughts:
                return json.dumps(answer, ensure_ascii=False)
        return string[0]

    return without_reasoning(_JSON_STRING.sub(cleaned, text) if thoughts else text)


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
    trial.notes += [note for turn in turns for note in turn.notes]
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
    tools = [used for turn in turns for used in turn.tool_spans or ()]
    has_events = all(turn.tools is not None for turn in turns)
    # An agent may run its tools by itself, where its framework's hooks do not see them.
    is_timed = has_events or tools or not _sent_a_result(meter)
    if is_timed and all(turn.tool_spans is not None for turn in turns):
        accounted = covered(model + tools, span)
        trial.tool_ms = _ms(accounted - waiting)
        trial.overhead_ms = _ms(seconds - accounted)
    first_tokens = [turn.first_token for turn in turns]
    if not (has_events or any(first_tokens)):
        first_tokens = [call.first_byte for call in meter.calls]
    if first_token := next(filter(None, first_tokens), None):
        held = covered(meter.throttled, (started, first_token))
        trial.first_token_ms = _ms(first_token - started - held)


def _sent_a_result(meter: Meter) -> bool:
    return any(m.role == "tool" for call in meter.calls for m in call.request.messages)


def tool_uses(meter: Meter, turns: Sequence[TurnResult]) -> list[ToolUse]:
    """As the contestant reported them, or else from the wire.

    A reply has a call, and a later request has its result. One that ends the turn has no result.
    """
    if turns and all(turn.tools is not None for turn in turns):
        return [use for turn in turns for use in turn.tools or ()]
    uses: list[ToolUse] = []
    waiting: list[tuple[Call, ToolUse]] = []
    seen: set[tuple[str, str]] = set()
    unanswered: ToolState = "interrupted"
    if turns and isinstance(turns[-1].outcome, Done):
        unanswered = "success"
    for number, call in enumerate([*meter.calls, *filter(None, [meter.refused])]):
        new = []
        for made, result in reversed(tool_results(call.request.messages)):
            is_new = (made.id, made.name) not in seen
            use = _take(waiting, made, is_new)
            # The agent made this call itself. Those in the first request are only examples.
            if use is None and is_new and number and made.name:
                new.append(use := _use(made, unanswered))
            if use:
                use.state, use.output = result.state or "success", result.content
            seen.add((made.id, made.name))
        asked = [(made, _use(made, unanswered)) for made in call.reply.calls] if call.reply else []
        waiting += asked
        uses += [*reversed(new), *(use for _, use in asked)]
    timed = [turn.tool_spans for turn in turns if turn.tool_spans is not None]
    none_ran = timed and sum(map(len, timed)) == len(uses) - len(waiting)
    for _, use in waiting:
        use.is_output_unknown = unanswered == "success" and not none_ran
    return uses


def _use(made: Call, state: ToolState) -> ToolUse:
    return ToolUse(made.name, json_object(made.arguments) or {}, state, "")


def _take(waiting: list[tuple[Call, ToolUse]], made: Call, is_new: bool) -> ToolUse | None:
    """Some providers repeat ids, and some agents change them. So the arguments count too."""

    def likeness(at: int) -> tuple[bool, bool, int]:
        asked, use = waiting[at]
        is_alike = is_new and (use.name, use.arguments) == (made.name, json_object(made.arguments))
        return is_alike, asked.id == made.id, at

    *alike, at = max(map(likeness, range(len(waiting))), default=(False, False, 0))
    return waiting.pop(at)[1] if any(alike) else None


def _ms(seconds: float) -> float:
    return round(max(seconds, 0) * 1000, 3)
