"""Answers from a recorded trial, and says where a contestant first asks something else."""

import asyncio
import json
import re
from itertools import takewhile
from typing import Any

from aiohttp import web

from babi_bench.model import wire
from babi_bench.model.blame import fault_in
from babi_bench.model.redaction import blanked
from babi_bench.model.relay import without_usage_chunk
from babi_bench.model.server import Call, Meter
from babi_bench.runs.records import Fault, WireCall

Parts = list[tuple[str, str]]

EXCERPT = 60
# What a tool prints differently each time: durations, addresses, dates and temporary paths.
_UNSTABLE = re.compile(
    r"\b\d+(\.\d+)? ?(ms|s|secs?|seconds?)\b|\b0x[0-9a-f]{6,}\b|/tmp/[\w./-]+"
    r"|\b(\d{4}-\d\d-\d\d[T ]|[A-Z][a-z]{2} +\d\d? )?\d\d:\d\d(:\d\d(\.\d+)?)?"
)


class Replay:
    """Serves one trial. A request that matches none is noted, and gets the closest one's reply."""

    def __init__(self, recording: list[WireCall], timed_out: Fault | None = None) -> None:
        """`timed_out` is the outcome of a recorded trial that ran out of time.

        A replay is quicker, so it takes that outcome when it reaches the point where time ran out.
        """
        self.strayed = ""
        self._timed_out = timed_out
        if timed_out:
            recording = [call for call in recording if call.ending != "abandoned"]
        self._unplayed = [(normalized(call.request), call) for call in recording]

    async def __call__(self, request: web.Request, call: Call, meter: Meter) -> web.StreamResponse:
        place = f"model call {len(meter.calls)}"
        if not self._unplayed:
            call.fault = self._timed_out or Fault("harness", f"The recording ends before {place}.")
            if self._timed_out:
                meter.stop(self._timed_out)
            else:
                self.strayed = self.strayed or f"{place}: the recording has ended"
            return call.answer(400, wire.JSON, wire.error_body(call.fault.message))
        asked = normalized(blanked(meter.redactor, call.request))
        # The closest, not simply the next: the calls of parallel agents come in any order.
        closest = max(self._unplayed, key=lambda entry: _likeness(entry[0], asked))
        self._unplayed.remove(closest)
        parts, recorded = closest
        if parts != asked:
            self.strayed = self.strayed or f"{place}: {_first_difference(parts, asked)}"
        return await _play(request, call, recorded)

    def finish(self) -> str:
        """Where the trial left the recording, if it did."""
        if self._unplayed and not self.strayed:
            return f"it stopped with {len(self._unplayed)} of the recorded model calls left"
        return self.strayed


async def _play(request: web.Request, call: Call, recorded: WireCall) -> web.StreamResponse:
    body = recorded.response.encode()
    kind = wire.JSON if body.lstrip().startswith(b"{") else wire.EVENT_STREAM
    unasked = kind == wire.EVENT_STREAM and not wire.wants_usage(call.request)
    sent = without_usage_chunk(body) if unasked else body
    # A status of 0 is a request that was given up before any answer.
    status = recorded.status or 504
    call.fault = recorded.fault if recorded.ending else fault_in(status, body, call.model)
    if recorded.ending in (None, "complete"):
        response: web.StreamResponse = call.answer(status, kind, sent)
        call.response = [body]
        return response
    call.status, call.response = recorded.status, [body]
    response = web.StreamResponse(status=status, headers={"Content-Type": kind})
    if recorded.status:
        await response.prepare(request)
        await response.write(sent)
    if recorded.ending == "abandoned":
        await asyncio.Event().wait()  # Until the contestant gives up, as it did then.
    call.ending = "cut"
    if request.transport:
        request.transport.close()
    return response


def normalized(request: wire.Body) -> Parts:
    """What a request tells the model, in named parts, without ids or a framework's own wording."""
    tools = sorted(_call_text(tool) for tool in request.get("tools") or ())
    parts = [("the tools", " ".join(tools))]
    for number, message in enumerate(request["messages"], 1):
        role = "system" if message.get("role") == "developer" else message.get("role")
        text = wire.text_of(message).strip()
        calls = [_call_text(call) for call in message.get("tool_calls") or ()]
        text = _UNSTABLE.sub("…", text) if role == "tool" else " ".join([text, *calls]).strip()
        parts.append((f"message {number} ({role})", text))
    return parts


def _call_text(item: Any) -> str:
    function = item.get("function") if isinstance(item, dict) else None
    if not isinstance(function, dict):
        return str(item)
    arguments = function.get("arguments", "")
    try:
        arguments = json.dumps(json.loads(arguments), sort_keys=True, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        arguments = str(arguments)
    return f"{function.get('name')}({arguments}) {function.get('description') or ''}".strip()


def _likeness(recorded: Parts, asked: Parts) -> tuple[bool, int]:
    return len(recorded) == len(asked), sum(a == b for a, b in zip(recorded, asked, strict=False))


def _first_difference(recorded: Parts, asked: Parts) -> str:
    for (old_name, old), (name, new) in zip(recorded, asked, strict=False):
        if old_name != name:
            return f"{name} stands where {old_name} was"
        if old != new:
            same = takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))
            start = max(sum(1 for _ in same) - EXCERPT // 3, 0)
            now, then = new[start : start + EXCERPT], old[start : start + EXCERPT]
            return f"in {name}, {now!r} stands where {then!r} was"
    return f"it sent {len(asked) - 1} messages, not {len(recorded) - 1}"
