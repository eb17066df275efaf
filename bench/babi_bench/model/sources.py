"""The model server's sources that need no provider and no recording."""

from collections.abc import Sequence

from aiohttp import web

from babi_bench.faults.player import QuirkPlayer
from babi_bench.faults.quirk import Quirk
from babi_bench.model.meter import Call, Meter, Source
from babi_bench.model.script import ScriptedReply
from babi_bench.model.scripted import play


def from_script(script: Sequence[ScriptedReply]) -> Source:
    async def respond(_: web.Request, call: Call, meter: Meter) -> web.StreamResponse:
        # In one write, so that the time a contestant takes to read it is the contestant's.
        played = play(script, call.request)
        call.usage = played.usage
        if played.usage is None:
            call.failure = f"The script has no reply for model call {len(meter.calls)}."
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

    return respond
