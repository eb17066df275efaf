"""Why contestants differ: where each task's conversations diverge, and what each changes in all."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, Literal

import msgspec
from msgspec import Struct

from babi_bench.report.analysis.chosen import Choices
from babi_bench.report.analysis.edits import Edit, Kind, clip, compact, edits
from babi_bench.report.analysis.losses import losses, packed
from babi_bench.report.analysis.run import Run
from babi_bench.runs.records import Contestant, TrialDetail, WireCall
from babi_bench.runs.wire import common_form, read_reply, read_request

MAX_TASKS = 500
MAX_PLACES_SHOWN = 8
MAX_CHANGES = 50


class Divergence(Struct):
    task: str
    a: str
    b: str
    cause: Literal["choice", "framework", "model", "provider", "tool"]
    point: str
    diff: list[str]
    """Lines that begin with `- ` are a's, and those with `+ ` are b's."""


class Change(Struct):
    kind: Kind
    place: str
    example: str
    requests: int = 0
    tokens: float = 0
    """Estimated, for each request that has the change."""


Changes = dict[tuple[Kind, str], Change]


class Wire(Struct):
    """What b sends that a does not, while the model has told both the same."""

    a: str
    b: str
    tasks: int = 0
    requests: int = 0
    identical_requests: int = 0
    other_replies: int = 0
    """Tasks on which the model then answered the two differently."""
    refused: dict[str, int] = {}
    """For each of the two, the tasks on which it diverged from the other at a failed request."""
    extra_input_tokens: float | None = None
    """Metered, for one request."""
    changes: list[Change] = []
    """Those that a framework made by itself."""
    chosen: list[Change] = []
    """Those that follow from a difference that the user chose."""


class ModelCall:
    """A recorded call, read once through its codec."""

    def __init__(self, call: WireCall) -> None:
        self.response = call.response
        self.request, reply = read_request(call), read_reply(call)
        self.body = common_form(self.request)
        self.text, self.usage = reply.text, reply.usage
        self.tool_calls = [(made.name, msgspec.json.decode(made.arguments)) for made in reply.calls]
        self.failure = "" if reply.finish_reason else "no complete reply"
        """Why there is no complete reply: a refusal, or a stream that broke."""
        if call.status not in (0, 200):
            self.failure = f"HTTP {call.status}"

    def reply_lines(self) -> list[str]:
        if self.failure:
            return [self.failure]
        return [_call_line(*call) for call in self.tool_calls] or [clip(compact(self.text))]


class WireLog:
    """One trial's model calls and tool calls."""

    def __init__(self, detail: TrialDetail) -> None:
        self.calls, self.tools = list(map(ModelCall, detail.calls)), detail.tools


def compare_wires(run: Run, tasks: list[str] | None = None) -> tuple[list[Wire], list[Divergence]]:
    """Each contestant is compared with the first with its model, or else the first of all."""
    entries = run.manifest.contestants
    readers = []
    for entry in entries[1:]:
        peer = next(other for other in entries if other.model == entry.model)
        readers.append(PairReader(entries[0] if peer is entry else peer, entry))
    if not readers:
        return [], []
    divergences: list[Divergence] = []
    for task, trials in run.samples(tasks or run.tasks_by_interest(MAX_TASKS)).items():
        logs = {name: WireLog(run.folder.detail(found[0])) for name, found in trials.items()}
        for reader in readers:
            if (a := logs.get(reader.wire.a)) and (b := logs.get(reader.wire.b)):
                divergences += reader.read(task, a, b)
    # A quirk's usage is canned: it says nothing of the request that it answers.
    metered = not any(tally.verdicts for tally in run.tallies.values())
    return [reader.finish(metered) for reader in readers], divergences


class PairReader:
    def __init__(self, a: Contestant, b: Contestant, *, across_runs: bool = False) -> None:
        self.wire = Wire(a.name, b.name)
        self._choices = Choices(a, b, across_runs=across_runs)
        self._changes: Changes = {}
        self._chosen: Changes = {}
        self._extra_tokens: list[int] = []
        self.losses: dict[str, set[str]] = defaultdict(set)
        """What a sent and b did not, with the tasks on which that happened."""

    def read(self, task: str, a: WireLog, b: WireLog) -> list[Divergence]:
        """The first request that differs, then the first point where what they do differs."""
        return list(self._divergences(task, a, b))

    def _divergences(self, task: str, a: WireLog, b: WireLog) -> Iterator[Divergence]:
        if not (a.calls or b.calls):
            return
        self.wire.tasks += 1
        names, diverged = (task, self.wire.a, self.wire.b), False
        # A tool that prints a time or a random name gives each contestant another result.
        varied = {use.output for use in a.tools} != {use.output for use in b.tools}
        pairs = zip_longest(*_by_conversation(a.calls, b.calls))
        for number, (first, second) in enumerate(pairs, 1):
            if first is None or second is None:
                sender, sign = (self.wire.b, "+") if first is None else (self.wire.a, "-")
                lines = [f"{sign} {line}" for line in (first or second).reply_lines()]
                point = f"request {number}, which only {sender} sent"
                yield Divergence(*names, "framework", point, ["  which was answered:", *lines])
                return
            found, chosen = list[Edit](), list[Edit]()
            for edit in edits(first.body, second.body):
                (chosen if self._choices.explains(edit) else found).append(edit)
            chosen = [edit for edit in chosen if edit.path != "model"]  # The first line tells it.
            if chosen and number == 1:
                yield Divergence(*names, "choice", "request 1, as you chose", _diff(chosen))
            own = [edit for edit in found if not (varied and _is_tool_output(edit))]
            if any(edit.is_content for edit in found):
                old, new = map(self._choices.shared_part, (first.request, second.request))
                for loss in losses(old, new, tools_varied=varied):
                    self.losses[loss].add(task)
            if found and not diverged:
                diverged = True
                point = f"request {number}" if own else f"a tool's result in request {number}"
                yield Divergence(*names, "framework" if own else "tool", point, _diff(own or found))
            self.wire.requests += 1
            self.wire.identical_requests += not own
            _count(self._changes, own)
            _count(self._chosen, chosen)
            if len(own) == len(found) and first.usage and second.usage:
                self._extra_tokens.append(second.usage.input_tokens - first.usage.input_tokens)
            if divergence := self._compare_replies(task, number, first, second):
                yield divergence
                return
        # Calls that overlap end in any order, and a command's own tools are not seen at all.
        ran = [sorted(_call_line(use.name, use.arguments) for use in d.tools) for d in (a, b)]
        if ran[0] != ran[1] and all(ran):
            yield Divergence(*names, "framework", "the tool calls that ran", _two_sides(*ran))

    def _compare_replies(
        self, task: str, number: int, a: ModelCall, b: ModelCall
    ) -> Divergence | None:
        names = task, self.wire.a, self.wire.b
        if a.failure != b.failure:
            for name, call in ((self.wire.a, a), (self.wire.b, b)):
                if call.failure:
                    self.wire.refused[name] = self.wire.refused.get(name, 0) + 1
            point = f"request {number}, which the provider refused or broke off"
            return Divergence(*names, "provider", point, _reply_diff(a, b))
        if not a.failure and (a.text, a.tool_calls) != (b.text, b.tool_calls):
            self.wire.other_replies += 1
            point = f"the model's reply to request {number}"
            return Divergence(*names, "model", point, _reply_diff(a, b))
        return None

    def finish(self, metered: bool = True) -> Wire:
        self.wire.changes, self.wire.chosen = _ranked(self._changes), _ranked(self._chosen)
        if metered and self._extra_tokens:
            self.wire.extra_input_tokens = sum(self._extra_tokens) / len(self._extra_tokens)
        return self.wire


def _count(changes: Changes, found: list[Edit]) -> None:
    for key, alike in _by_place(found).items():
        if key not in changes:
            changes[key] = Change(*key, " → ".join(filter(None, alike[0].shown())))
        changes[key].requests += 1
        changes[key].tokens += sum(edit.tokens for edit in alike)


def _ranked(changes: Changes) -> list[Change]:
    ranked = sorted(changes.values(), key=lambda c: (-abs(c.tokens), -c.requests))
    for change in ranked:
        change.tokens /= change.requests
    return ranked[:MAX_CHANGES]


def _by_conversation(a: list[ModelCall], b: list[ModelCall]) -> Sequence[list[ModelCall]]:
    """Agents that work at once reach the server in any order, so group each one's calls."""

    def openings(call: ModelCall) -> list[object]:
        """The first prompt with its system prompt, and alone in case that has changed."""
        first = {str(m.role): packed(m.content) for m in reversed(call.request.messages[:2])}
        system, user = first.get("system", ""), first.get("user", "")
        return [(system, user), user]

    keys = dict.fromkeys(key for call in a for key in openings(call))
    order = {key: place for place, key in enumerate(keys)}

    def place(call: ModelCall) -> int:
        return next((order[key] for key in openings(call) if key in order), len(order))

    return (a, b) if len(order) <= 2 else (sorted(a, key=place), sorted(b, key=place))


def _is_tool_output(edit: Edit) -> bool:
    return edit.place == "messages[tool].content" and edit.kind == "rewrites"


def _by_place(found: list[Edit]) -> dict[tuple[Kind, str], list[Edit]]:
    grouped = defaultdict(list)
    for edit in found:
        grouped[edit.kind, edit.place].append(edit)
    return grouped


def _diff(found: list[Edit]) -> list[str]:
    groups, lines = list(_by_place(found).values()), []
    for first, *others in groups[:MAX_PLACES_SHOWN]:
        more = f" (and {len(others)} like it)" if others else ""
        lines += [f"@ {clip(first.path)}{more}", *first.lines()]
    if len(groups) > MAX_PLACES_SHOWN:
        lines.append(f"@ and {len(groups) - MAX_PLACES_SHOWN} more places")
    return lines


def _reply_diff(a: ModelCall, b: ModelCall) -> list[str]:
    if a.reply_lines() != b.reply_lines():
        return _two_sides(a.reply_lines(), b.reply_lines())
    # They differ past what a line shows, so cut to the place.
    old, new = ({"text": call.text, "calls": call.tool_calls} for call in (a, b))
    return _diff(list(edits(old, new)))


def _two_sides(a: list[str], b: list[str]) -> list[str]:
    only_a, only_b = [x for x in a if x not in b] or a, [x for x in b if x not in a] or b
    shown = MAX_PLACES_SHOWN
    return [f"- {line}" for line in only_a[:shown]] + [f"+ {line}" for line in only_b[:shown]]


def _call_line(name: str, arguments: Any) -> str:
    return clip(f"{name} {compact(arguments)}")
