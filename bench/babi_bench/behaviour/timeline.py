"""A probe's evidence: its orders, the wire and the side effects, in the order that they came."""

import json
from collections.abc import Iterator

from babi_bench.behaviour.journal import Entry
from babi_bench.behaviour.lab import Lab
from babi_bench.behaviour.orders import Ask, Decide, Order, Result, Resume, RunWorkflow
from babi_bench.behaviour.provider import Exchange, Response
from babi_bench.runs.records import Moment
from babi_common.messages import Message
from babi_common.provider.codec import Request

MAX_TEXT = 1200
FIRST_MOMENTS, LAST_MOMENTS = 24, 8


def timeline(lab: Lab) -> list[Moment]:
    timed = [(at, moment) for at, item in lab.log for moment in _told(item)]
    timed += [(entry.time, _effect(entry)) for entry in lab.journal.entries()]
    before = Request([])
    for number, exchange in enumerate(lab.provider.exchanges, 1):
        timed += [(exchange.call.started, each) for each in _wire(number, exchange, before)]
        before = exchange.call.request
    moments = [moment for _, moment in sorted(timed, key=lambda pair: pair[0])]
    if (left_out := len(moments) - FIRST_MOMENTS - LAST_MOMENTS) > 1:
        gap = Moment(f"{left_out} more entries", "details.jsonl has every request and reply.")
        moments[FIRST_MOMENTS:-LAST_MOMENTS] = [gap]
    return moments


def _told(item: Order | Result | str) -> Iterator[Moment]:
    match item:
        case str():
            yield Moment(item)
        case Ask(prompts):
            for session, prompt in prompts.items():
                where = "" if session == "main" else f" in session {session}"
                yield Moment(f"prompt{where}", brief(prompt, 200))
        case Decide(approved):
            yield Moment("the user approves" if approved else "the user denies")
        case Resume():
            yield Moment("resume")
        case RunWorkflow(source, resume):
            yield Moment("resume the workflow") if resume else Moment("workflow", brief(source))
        case Result(ending="pause"):
            yield Moment("the turn pauses for approval")
        case Result(ending="cancelled"):
            yield Moment("the turn ends as cancelled")
        case Result(ending, text, output):
            shown = text if output is None else _json(output)
            yield Moment(ending, brief(shown), bad=ending == "error")


def _effect(entry: Entry) -> Moment:
    return Moment(f"side effect: {entry.event}", brief(_json(entry.facts)) if entry.facts else "")


def _wire(number: int, exchange: Exchange, before: Request) -> Iterator[Moment]:
    request, response = exchange.call.request, exchange.response
    lines = new_messages(request, before)
    if request.tools != before.tools:
        lines += [f"tool definition: {brief(_json(tool))}" for tool in request.tools]
    yield Moment(f"request {number}", "\n".join(lines))
    if response.status != 200:
        yield Moment(f"reply {number}: HTTP {response.status}", response.text, bad=True)
    else:
        lines = [response.text, *(f"{name}({arguments})" for name, arguments in response.calls)]
        yield Moment(f"reply {number}{_manner(response)}", "\n".join(filter(None, lines)))


def new_messages(request: Request, before: Request) -> list[str]:
    old, new = ([_line(message) for message in each.messages] for each in (before, request))
    shared = len(old) if new[: len(old)] == old else 0
    return [f"(the {shared} messages of the request before)", *new[shared:]] if shared else new


def _manner(response: Response) -> str:
    if response.breaks:
        return ", dropped halfway" if response.breaks == "cut" else ", ended halfway"
    if response.finish_reason:
        return f", with finish_reason {response.finish_reason}"
    return ", held halfway" if response.midway else ""


def _line(message: Message) -> str:
    parts = [f"[reasoning: {message.reasoning}]" if message.reasoning else ""]
    text = brief(" ".join(message.content.split()), 60 if message.role == "system" else 300)
    parts += [text, *(f"{c.name}({c.arguments})" for c in message.calls)]
    return f"{message.role}: {' '.join(filter(None, parts))}"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def brief(text: str, length: int = MAX_TEXT) -> str:
    return text if len(text) <= length else f"{text[:length]}… ({len(text):,} characters)"
