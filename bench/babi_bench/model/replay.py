"""Answers from a recorded trial, and says where a contestant first asks something else."""

import asyncio
import re
from dataclasses import replace
from itertools import takewhile

from aiohttp import web

from babi_bench.model.rewriting import must_hide_usage, usage_request, without_usage
from babi_bench.model.scripted import write_reply
from babi_bench.model.server import EVENT_STREAM, JSON, Call, Meter
from babi_bench.runs import wire
from babi_bench.runs.records import Fault, WireCall
from babi_bench.runs.redaction import blanked
from babi_common.provider.codec import Request

Parts = list[tuple[str, str]]

EXCERPT = 60
# What a tool prints differently each time: durations, addresses, dates and temporary paths.
_UNSTABLE = re.compile(
    r"\b\d+(\.\d+)? ?(ms|s|secs?|seconds?)\b|\b0x[0-9a-f]{6,}\b|/tmp/[\w./-]+"
    r"|\b(\d{4}-\d\d-\d\d[T ]|[A-Z][a-z]{2} +\d\d? )?\d\d:\d\d(:\d\d(\.\d+)?)?"
)
# The part of Babi's system prompt that tells of the machine. Older recordings have none.
_ENVIRONMENT = re.compile(r"\n\n# Environment\n\n- Platform: .*(\n- .*)+")


class Replay:
    """Serves one trial. A request that matches none is noted, and gets the closest one's reply."""

    def __init__(self, recording: list[WireCall], timed_out: Fault | None = None) -> None:
        """`timed_out` is the outcome of a recorded trial that ran out of time.

        A replay is quicker, so it takes that outcome when it reaches the point where time ran out.
        """
        self.strayed = ""
        self._other_tools = ""
        """Told only if nothing else differs, since a reworded tool would hide all the rest."""
        self._timed_out = timed_out
        if timed_out:
            recording = [call for call in recording if call.ending != "abandoned"]
        self._unplayed = [(normalized(wire.read_request(call)), call) for call in recording]

    async def __call__(self, http: web.Request, call: Call, meter: Meter) -> web.StreamResponse:
        place = f"model call {len(meter.calls)}"
        if not self._unplayed:
            fault = self._timed_out or Fault("harness", f"The recording ends before {place}.")
            if self._timed_out:
                meter.stop(self._timed_out)
            else:
                self.strayed = self.strayed or f"{place}: the recording has ended"
            return call.refuse(fault)
        asked = normalized(call.codec.read_request(blanked(meter.redactor, call.body)))
        # The closest, not simply the next: the calls of parallel agents come in any order.
        closest = max(self._unplayed, key=lambda entry: likeness(entry[0], asked))
        self._unplayed.remove(closest)
        parts, recorded = closest
        if meter.has_many_turns:  # A workflow puts a command's output in the next step's prompt.
            parts, asked = _with_stable_prompts(parts), _with_stable_prompts(asked)
        if parts[1:] != asked[1:]:
            difference = _first_difference([asked[0], *parts[1:]], asked)
            self.strayed = self.strayed or f"{place}: {difference}"
        elif parts != asked:
            self._other_tools = self._other_tools or f"{place}: {_first_difference(parts, asked)}"
        return await _play(http, call, recorded)

    def finish(self) -> str:
        """Where the trial left the recording, if it did."""
        if self._unplayed and not self.strayed:
            return f"it stopped with {len(self._unplayed)} of the recorded model calls left"
        return self.strayed or self._other_tools


async def _play(http: web.Request, call: Call, recorded: WireCall) -> web.StreamResponse:
    body = _body_for(call, recorded)
    kind = JSON if body.lstrip().startswith(b"{") else EVENT_STREAM
    is_unasked = kind == EVENT_STREAM and must_hide_usage(call.protocol, call.body)
    sent = without_usage(body) if is_unasked else body
    # A status of 0 is a request that was given up before any answer.
    status = recorded.status or 504
    call.note(call.reader().read_all(status, body))
    if recorded.ending:
        call.fault = recorded.fault
    if recorded.ending in (None, "complete"):
        response: web.StreamResponse = call.answer(status, kind, sent)
        call.response = [body]
        return response
    call.status, call.response = recorded.status, [body]
    response = web.StreamResponse(status=status, headers={"Content-Type": kind})
    if recorded.status:
        await response.prepare(http)
        await response.write(sent)
    if recorded.ending == "abandoned":
        await asyncio.Event().wait()  # Until the contestant gives up, as it did then.
    call.ending = "cut"
    if http.transport:
        http.transport.close()
    return response


def _body_for(call: Call, recorded: WireCall) -> bytes:
    """As it was recorded, unless the call asks for another protocol or another framing."""
    asked = wire.reader_for(call.protocol, call.body), call.streamed
    if asked != (wire.reader_for(recorded.protocol, recorded.request), recorded.streamed):
        reply = wire.read_reply(recorded)
        if reply.finish_reason:
            metered = replace(call, body=call.body | usage_request(call.protocol, call.body))
            return b"".join(write_reply(metered, reply)[1])
    return recorded.response.encode()


def stable(text: str) -> str:
    """Without what differs from run to run, or by how a framework writes JSON."""
    return _UNSTABLE.sub("…", wire.canonical(text) if text.startswith(("{", "[")) else text)


def normalized(request: Request) -> Parts:
    """What a request tells the model, in named parts, without ids or a framework's own wording."""
    tools = (wire.function_of(tool) for tool in request.tools)
    named = sorted(
        f"{tool.get('name')}() {tool.get('description') or ''}".strip() for tool in tools
    )
    parts = [("the tools", " ".join(named))]
    for number, message in enumerate(request.messages, 1):
        calls = [f"{made.name}({wire.canonical(made.arguments)})" for made in message.calls]
        text = " ".join([message.content.strip(), *calls]).strip()
        text = stable(text) if message.role == "tool" else _ENVIRONMENT.sub("", text)
        parts.append((f"message {number} ({message.role})", text))
    return parts


def _with_stable_prompts(parts: Parts) -> Parts:
    return [(name, stable(text) if name.endswith("(user)") else text) for name, text in parts]


def likeness(recorded: Parts, asked: Parts) -> tuple[bool, int]:
    return len(recorded) == len(asked), sum(a == b for a, b in zip(recorded, asked, strict=False))


def excerpt_start(one: str, other: str) -> int:
    """A little before the place where two texts part."""
    same = takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
    return max(sum(1 for _ in same) - EXCERPT // 3, 0)


def _first_difference(recorded: Parts, asked: Parts) -> str:
    for (old_name, old), (name, new) in zip(recorded, asked, strict=False):
        if old_name != name:
            return f"{name} stands where {old_name} was"
        if old != new:
            start = excerpt_start(old, new)
            now, then = new[start : start + EXCERPT], old[start : start + EXCERPT]
            return f"in {name}, {now!r} stands where {then!r} was"
    return f"it sent {len(asked) - 1} messages, not {len(recorded) - 1}"
