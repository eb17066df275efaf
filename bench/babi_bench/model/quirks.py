"""Serves a quirk as a strict provider would, which refuses a history that it could not take."""

from typing import Any

from aiohttp import web

from babi_bench.model.sending import send
from babi_bench.model.server import Call, Meter
from babi_bench.model.translation import has_counterpart, planned_for
from babi_bench.quirk import Quirk, Response
from babi_bench.runs.records import Fault
from babi_bench.runs.wire import common_form, form, function_of

_MESSAGE_ECHOES = ("reasoning_content", "reasoning_details", "extra_content")
_CALL_FIELDS = {"index", "id", "type", "function"}


class QuirkPlayer:
    """The Nth request gets the Nth response, and the last repeats."""

    def __init__(self, quirk: Quirk) -> None:
        self.unfit = ""
        """Why the quirk does not apply to this contestant, if it does not."""
        self._quirk = quirk
        self._played: list[Response] = []

    async def __call__(self, http: web.Request, call: Call, meter: Meter) -> web.StreamResponse:
        if unfit := self._why_unfit(call):
            self.unfit = unfit
            meter.stop(Fault("harness", unfit))
            return call.refuse(Fault("harness", unfit))
        if fault := call.codec.history_fault(call.body) or self._lost_echo(_echoes(call)):
            return call.refuse(Fault("contestant", f"The history has {fault}."))
        responses = self._quirk.responses
        self._played.append(response := responses[min(len(self._played), len(responses) - 1)])
        return await send(http, call, planned_for(call, response, str(len(self._played))))

    def _why_unfit(self, call: Call) -> str:
        if not has_counterpart(self._quirk, call.protocol, streamed=call.streamed):
            return f"It has no counterpart in {form(call.protocol, streamed=call.streamed)}."
        offered = {function_of(tool).get("name") for tool in call.request.tools}
        expected = () if self._played else self._quirk.expect.tool_calls
        lacking = next((made.name for made in expected if made.name not in offered), "")
        return lacking and f"It needs the tool {lacking}, which this contestant does not offer."

    def _lost_echo(self, messages: list[dict[str, Any]]) -> str | None:
        """Pairs the history's tool-calling messages with the complete replies that had calls.

        It looks at the quirk's own data. The codec's reading of it is part of what is tested.
        """
        replies = [_deltas(played) for played in self._played if played.then == "close"]
        replies = [deltas for deltas in replies if any(d.get("tool_calls") for d in deltas)]
        calling = [message for message in messages if message.get("tool_calls")]
        for deltas, message in zip(reversed(replies), reversed(calling), strict=False):
            for name in _MESSAGE_ECHOES:
                if any(delta.get(name) for delta in deltas) and not message.get(name):
                    return f"a tool-calling message that lost its {name}"
            fragments = [call for delta in deltas for call in delta.get("tool_calls") or ()]
            for name in {key for call in fragments for key in call if call[key]} - _CALL_FIELDS:
                if not any(call.get(name) for call in message["tool_calls"]):
                    return f"a call that lost its {name}"
        return None


def _echoes(call: Call) -> list[dict[str, Any]]:
    """The messages that must keep what they came with. Two of the protocols demand nothing."""
    if call.protocol == "anthropic":
        return [m.to_openai() | {"reasoning_content": m.reasoning} for m in call.request.messages]
    return common_form(call.request)["messages"] if call.protocol == "chat" else []


def _deltas(played: Response) -> list[dict[str, Any]]:
    chunks = [chunk for chunk in played.sse or [played.json] if isinstance(chunk, dict)]
    choices = [choice for chunk in chunks for choice in chunk.get("choices") or [chunk]]
    deltas = (choice.get("delta") or choice.get("message") for choice in choices)
    return [delta for delta in deltas if isinstance(delta, dict)]
