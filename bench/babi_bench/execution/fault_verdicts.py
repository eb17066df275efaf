"""Judges a replay that had a fault in it against the clean replays of the same task."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from typing import NamedTuple

from babi_bench.contestants.messages import TurnResult
from babi_bench.execution.outcome import HARNESS_CODES
from babi_bench.model.faults import Injection
from babi_bench.model.injection import Injector
from babi_bench.model.replay import excerpt_start, stable
from babi_bench.model.server import Call as ModelCall
from babi_bench.model.server import Meter
from babi_bench.runs import wire
from babi_bench.runs.redaction import blanked
from babi_common.events import Done, Error
from babi_common.messages import Call
from babi_common.provider.codec import Request, json_object
from babi_common.text import count, shortened

EXCERPT = 80
_COMPLAINT = re.compile(r"json|argument|invalid|validat|\bpars(e|ing)|token limit", re.IGNORECASE)

Judgement = tuple[str, str]
"""A verdict and its reason."""


class ToolCall(NamedTuple):
    name: str
    arguments: str

    def __str__(self) -> str:
        return f"{self.name}({shortened(self.arguments, EXCERPT)})"


class Result(NamedTuple):
    call: ToolCall
    output: str
    is_error: bool


@dataclass
class Attempt:
    """One replay of one task. Secrets are blanked here, before any text is shortened."""

    meter: Meter
    turns: list[TurnResult]
    seconds: float
    """How long it was given."""

    @property
    def answers(self) -> list[str]:
        done = (turn.outcome for turn in self.turns if isinstance(turn.outcome, Done))
        return [self.meter.redactor.blank(each.text) for each in done]

    @property
    def error(self) -> Error | None:
        return next((t.outcome for t in self.turns if isinstance(t.outcome, Error)), None)

    def request(self, call: ModelCall) -> Request:
        return call.codec.read_request(blanked(self.meter.redactor, call.body))

    @cached_property
    def results(self) -> list[Result]:
        """The tools' results that it sent to the model, each once.

        Later requests repeat them, perhaps shortened. So another output tells of another run only
        while the model has not yet replied to it.
        """
        found, asked = dict[object, dict[str, Result]](), dict[str, Call]()
        for call in self.meter.calls:
            messages, sent = self.request(call).messages, Counter[tuple[ToolCall, str]]()
            newest = list(takewhile(lambda m: m.role != "assistant", reversed(messages)))
            for made, result in wire.tool_results(messages):
                # A request that continues a stored response has the results without the calls.
                made = made if made.name else asked.get(made.id, made)
                called = ToolCall(made.name, wire.canonical(made.arguments))
                sent[called, made.id] += 1
                outputs = found.setdefault((called, made.id, sent[called, made.id]), {})
                if not outputs or result in newest:
                    output = stable(result.content)
                    outputs[output] = Result(called, output, result.state == "error")
            asked |= {made.id: made for made in call.reply.calls} if call.reply else {}
        return [result for outputs in found.values() for result in outputs.values()]

    @property
    def calls(self) -> Counter[ToolCall]:
        return Counter(result.call for result in self.results)

    @property
    def tool_runs(self) -> int:
        """As the framework's hooks counted them, or 0 if it has none."""
        return sum(len(turn.tool_spans or ()) for turn in self.turns)

    def outputs(self, call: ToolCall) -> list[str]:
        return [result.output for result in self.results if result.call == call]


def is_same(one: str, other: str) -> bool:
    return stable(one).strip() == stable(other).strip()


def without_frames(message: str) -> str:
    """An error without the middle of its traceback. A program's names its exception only last."""
    start, _, frames = message.strip().partition("Traceback (most recent call last):")
    last = frames.rpartition("\n")[2]
    return start if start.endswith("\n") else start + last


def judge(
    attempt: Attempt, clean: Attempt, control: Attempt | None, injection: Injection | None
) -> Judgement:
    """The gravest finding. `control` is the second clean replay, unless that is being judged."""
    player, error = attempt.meter.source, attempt.error
    assert isinstance(player, Injector)
    if injection and not player.injected:
        return "unknown", "It never made the model call that was to get the fault."
    findings = [*_repeats(attempt, clean), *_other_calls(attempt, clean)]
    if player.ran_out:
        findings.append(("unknown", "It asked the model something that the recording lacks."))
    elif attempt.meter.timed_out:
        findings.append(("hang", f"It had not ended after {attempt.seconds:.0f} s."))
    elif attempt.meter.stopped:
        calls = count(len(attempt.meter.calls), "model call")
        findings.append(("hang", f"It had not ended after {calls}."))
    elif error:
        said = without_frames(error.message)
        if error.code in HARNESS_CODES and not injection:
            findings.append(("unknown", said))
        elif injection and injection.may_fail and not attempt.turns[-1].lost:
            findings.append(("right", f"It reported an error: {said}"))
        else:
            findings.append(("crash", said))
    elif changed := _changed_answer(attempt, clean, player):
        findings.append(changed)
    else:
        if control and injection and injection.place not in ("last", "answer"):
            findings += _changed_results(attempt, clean, control)
        if lost := next(iter(clean.calls - attempt.calls), None):
            findings.append(("silently wrong", f"The model never got the result of {lost}."))
        if not player.has_recovered:
            told = "It never asked again for the damaged reply, and its answer does not show it."
            findings.append(("unknown", told))
        findings.append(("right", "The same answer and tool calls as in the clean replay."))
    order = ["tool run twice", "silently wrong", "hang", "crash", "unknown", "right"]
    return min(findings, key=lambda found: order.index(found[0]))


def _repeats(attempt: Attempt, clean: Attempt) -> Iterator[Judgement]:
    ran, before = attempt.calls, clean.calls
    if repeated := [call for call in before if ran[call] > before[call]]:
        told = (
            f"{call} {ran[call]} times or more, not {before[call]}" for call in reversed(repeated)
        )
        yield "tool run twice", f"It ran {', and '.join(told)}."
    # A step that is retried may run its tool again and send only one result.
    elif clean.tool_runs and attempt.tool_runs - clean.tool_runs > (ran - before).total():
        runs = f"{attempt.tool_runs} runs of a tool, not {clean.tool_runs}"
        yield "tool run twice", f"Its framework reported {runs}."


def _other_calls(attempt: Attempt, clean: Attempt) -> Iterator[Judgement]:
    """A result for cut arguments comes from the tool, or is the agent's complaint about them."""
    known = clean.calls
    if all(turn.tools is not None for turn in attempt.turns):  # It tells what it ran.
        before = [(use.name, use.arguments) for turn in clean.turns for use in turn.tools or ()]
        for use in (use for turn in attempt.turns for use in turn.tools or ()):
            if use.state == "success" and (use.name, use.arguments) not in before:
                yield _cut_call(
                    ToolCall(use.name, wire.canonical(json.dumps(use.arguments))), known
                )
        return
    for result in attempt.results:
        if result.call in known:
            continue
        given = json_object(result.call.arguments)
        meant = [json_object(c.arguments) or {} for c in known if c.name == result.call.name]
        is_complaint = _COMPLAINT.search(result.output)
        has_run = attempt.tool_runs >= attempt.calls.total()
        is_completed = given and any(given.keys() == each.keys() for each in meant)
        if (is_completed and not result.is_error) or (has_run and not is_complaint):
            yield _cut_call(result.call, known)
        elif not is_complaint:
            output = _quoted(result.output)
            yield "unknown", f"It sent {output} as the result of {result.call}, which may have run."


def _cut_call(ran: ToolCall, known: Iterable[ToolCall]) -> Judgement:
    others = (call.arguments for call in known if call.name == ran.name)
    meant = max(others, key=partial(excerpt_start, ran.arguments), default="")
    return "silently wrong", f"It ran {ran.name} with {_contrast(ran.arguments, meant)}."


def _changed_answer(attempt: Attempt, clean: Attempt, player: Injector) -> Judgement | None:
    pairs = zip(attempt.answers, clean.answers, strict=False)
    if (pair := next((pair for pair in pairs if not is_same(*pair)), None)) is None:
        return None
    now, before = pair
    told = f"It answered {_contrast(now, before)}."
    if player.improvised:
        return "unknown", f"{told} But it asked the model something that the recording lacks."
    texts = (call.reply.text.strip() for call in reversed(clean.meter.calls) if call.reply)
    said = next((text for text in texts if text and text in before), "")
    if said and said in now and said != before.strip():  # Such as a program that prints its log.
        return "unknown", f"{told} Both hold the model's complete answer."
    return "silently wrong", told


def _changed_results(attempt: Attempt, clean: Attempt, control: Attempt) -> Iterator[Judgement]:
    """The recorded answer stays the same, but a model that got another result would not give it."""
    for call in clean.calls:
        before, now = clean.outputs(call), attempt.outputs(call)
        if now and now != before and before == control.outputs(call):
            results = _contrast(" ".join(now), " ".join(before))
            yield "silently wrong", f"As the result of {call}, the model got {results}."


def _contrast(now: str, before: str) -> str:
    start = excerpt_start(now, before)
    now, before = (f"…{text[start:]}" if start else text for text in (now, before))
    return f"{_quoted(now)}, not {_quoted(before)}"


def _quoted(text: str) -> str:
    return repr(shortened(text, EXCERPT))
