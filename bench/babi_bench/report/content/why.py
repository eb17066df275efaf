"""The first screen's answer to "why?", with no path into a request's JSON."""

import re
from collections.abc import Iterator

from babi_bench.report.analysis import metrics
from babi_bench.report.analysis.figures import Figures
from babi_bench.report.analysis.metrics import counted, listed, number
from babi_bench.report.analysis.summary import Summary
from babi_bench.report.analysis.wire import Wire

MAX_RIVALS = 4
_PLACES = {
    r"messages\[(\w+)\](\.content.*)?": r"\1 messages",
    r"messages\[\w+\]\.tool_calls.*": "the tool calls that it sends back",
    r"messages\[(\w+)\]\.(\w+).*": r"`\2` in \1 messages",
    r"tools\[\]": "tools",
    r"tools\[\].*\.(\w+)(\[\])?": r"`\1` in the tools' definitions",
    r"tools.*": "the tools' definitions",
    r"(\w+).*": r"the setting `\1`",
}


def why(summary: Summary) -> Iterator[str]:
    if summary.quirks:  # What a contestant sends is not what a quirk puts to the test.
        return
    alike = [w for w in summary.wire if w.requests and w.requests == w.identical_requests]
    for a in dict.fromkeys(wire.a for wire in alike):
        wires = [wire for wire in alike if wire.a == a]
        until = " until the model answered differently" * any(w.other_replies for w in wires)
        yield f"{listed([a, *(wire.b for wire in wires)])} sent the same requests{until}."
    yield from [_changes(wire) for wire in summary.wire if wire.changes][:MAX_RIVALS]
    by_model = {parting.task for parting in summary.partings if parting.cause == "model"}
    if by_model and summary.model_kind == "live":
        yield f"The model's own replies differed on {counted(len(by_model), 'task')}."
    own = [ms for ms in map(overhead_a_call, summary.backends.values()) if ms is not None]
    if own and any(c.figure is metrics.OVERHEAD and c.significant for c in summary.comparisons):
        least, most = number(min(own), 1), number(max(own), 1)
        yield f"The frameworks' own work takes {least} to {most} ms a model call."


def overhead_a_call(figures: Figures) -> float | None:
    calls = figures.estimate(metrics.MODEL_CALLS)
    if figures.overhead_ms is None or not calls or not calls.value:
        return None
    return figures.overhead_ms / calls.value


def _changes(wire: Wire) -> str:
    first, others = wire.changes[0], len(wire.changes) - 1
    text = f"{wire.b} {first.kind} {_in_words(first.place)}"
    text += f" and makes {counted(others, 'other change')}" * bool(others)
    if wire.extra_input_tokens is None:
        return f"{text}."
    if not (extra := round(wire.extra_input_tokens)):
        return f"{text}, at no cost in tokens."
    return f"{text}: {counted(abs(extra), 'token')} {'more' if extra > 0 else 'fewer'} a request."


def _in_words(place: str) -> str:
    matches = ((re.fullmatch(pattern, place), words) for pattern, words in _PLACES.items())
    return next((found.expand(words) for found, words in matches if found), place)
