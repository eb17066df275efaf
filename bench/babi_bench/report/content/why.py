"""The first screen's answer to "why?", with no path into a request's JSON."""

import os
import re
from collections.abc import Iterator

from babi_bench.report.analysis import metrics
from babi_bench.report.analysis.edits import compact
from babi_bench.report.analysis.metrics import listed, number, tasks_of
from babi_bench.report.analysis.summary import Summary
from babi_bench.report.analysis.wire import Change, Wire
from babi_common.text import count, shortened

MAX_OTHERS = 4
_LISTED = ("packages", "env", "skills", "tools", "hooks")
_UNSET: tuple[object, ...] = (None, "", [], {})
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
    changed = [wire for wire in summary.wire if wire.changes or wire.chosen]
    alike = [w for w in summary.wire if 0 < w.requests == w.identical_requests and not w.chosen]
    for a in dict.fromkeys(wire.a for wire in alike):
        wires = [wire for wire in alike if wire.a == a]
        tasks = tasks_of(min(wire.tasks for wire in wires), summary.tasks)
        until = ""
        if any(wire.other_replies or wire.refused for wire in wires):
            until = ", for as long as they got the same replies"
        names = listed([a, *(wire.b for wire in wires)])
        yield f"{names} sent the same requests on {tasks}{until}."
    yield from [_changes(wire, summary) for wire in changed][:MAX_OTHERS]
    for name in summary.backends:
        if refused := max((wire.refused.get(name, 0) for wire in summary.wire), default=0):
            tasks = tasks_of(refused, summary.tasks)
            yield f"The provider refused or broke off a request from {name} on {tasks}."
    by_model = {
        divergence.task for divergence in summary.divergences if divergence.cause == "model"
    }
    if by_model and summary.model_kind == "live":
        yield f"The model's own replies differed on {tasks_of(len(by_model), summary.tasks)}."
    own = list(overhead_a_call(summary).values())
    if own and any(c.figure is metrics.OVERHEAD and c.significant for c in summary.comparisons):
        least, most = number(min(own), 1), number(max(own), 1)
        tasks = tasks_of(summary.shared_tasks(metrics.OVERHEAD_A_CALL), summary.tasks)
        yield f"The frameworks' own work takes {least} to {most} ms a model call, on {tasks}."


def chosen_differences(summary: Summary) -> list[str]:
    """Nothing if the contestants' names say it all."""

    def told(name: str, value: object) -> str:
        if isinstance(value, list | dict) and name in ("mcp_servers", *_LISTED):
            return f"{name} {' '.join(os.path.basename(item) for item in value)}"
        is_plain = isinstance(value, str) and name != "system_prompt"
        return f"{name} {shortened(str(value) if is_plain else compact(value), 120)}"

    found = summary.chosen
    if all(
        own.keys() <= {"backend"} and own.get("backend", who) in who for who, own in found.items()
    ):
        return []
    return [
        f"{who}: "
        + (
            ", ".join(told(*pair) for pair in own.items() if pair[1] not in _UNSET)
            or "the defaults"
        )
        for who, own in found.items()
    ]


def overhead_a_call(summary: Summary) -> dict[str, float]:
    spreads = summary.same_tasks[metrics.OVERHEAD_A_CALL.key]
    return {name: spread.typical.value for name, spread in spreads.items() if spread.typical}


def _changes(wire: Wire, summary: Summary) -> str:
    def told(changes: list[Change]) -> str:
        others = f" and makes {count(len(changes) - 1, 'other change')}" if changes[1:] else ""
        return f"{changes[0].kind} {in_words(changes[0].place)}{others}"

    text = f"Compared with {wire.a} on {tasks_of(wire.tasks, summary.tasks)}, {wire.b} "
    if not wire.chosen:
        text += told(wire.changes)
    elif wire.changes:
        text += f"{told(wire.chosen)}, as you chose. By itself, it {told(wire.changes)}. In all"
    else:
        text += f"only {told(wire.chosen)}, as you chose"
    if wire.extra_input_tokens is None:
        return f"{text}."
    if not (extra := round(wire.extra_input_tokens)):
        return f"{text}, at no cost in tokens."
    return f"{text}: {count(abs(extra), 'token')} {'more' if extra > 0 else 'fewer'} a request."


def in_words(place: str) -> str:
    matches = ((re.fullmatch(pattern, place), words) for pattern, words in _PLACES.items())
    return next((found.expand(words) for found, words in matches if found), place)
