"""The model server's sources that need no provider and no recording."""

from collections.abc import Sequence

from aiohttp import web

from babi_bench.model.blame import fault_in
from babi_bench.model.quirks import QuirkPlayer
from babi_bench.model.scripted import play
from babi_bench.model.server import Call, Meter, Source
from babi_bench.quirk import Quirk
from babi_bench.runs.records import Fault
from babi_bench.script import ScriptedReply


def from_script(script: Sequence[ScriptedReply]) -> Source:
    async def respond(_: web.Request, call: Call, meter: Meter) -> web.StreamResponse:
        # In one write, so that the time a contestant takes to read it is the contestant's.
        played = play(script, call.request)
        call.usage = played.usage
        if played.usage is None:
            message = f"The script has no reply for model call {len(meter.calls)}."
            call.fault = Fault("harness", message)
        elif played.usage.output_tokens == played.usage.reasoning_tokens:
            call.fault = Fault("contestant", "The model's reply was empty.")
        return call.answer(played.status, played.content_type, b"".join(played.pieces))

    return respond


def from_quirk(quirk: Quirk) -> Source:
    player = QuirkPlayer(quirk)

    async def respond(request: web.Request, call: Call, _: Meter) -> web.StreamResponse:
        position = len(player.sent)
        try:
            return await player.respond(request, call.request)
        finally:
            for status, text in player.sent[position : position + 1]:
                call.status, call.response = status, [text.encode()]
                call.fault = fault_in(status, call.response[0], call.model)
                call.ending, call.has_reply = "complete", call.was_answered

    return respond
