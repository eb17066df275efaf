"""A model with no delay, which times each gap from a reply's first byte to the next request.

`POST /begin` sets the workload of the next turn, and `GET /gaps` gives that turn's gaps.
"""

import asyncio
import json
import time
from functools import partial

from aiohttp import web

from babi_common.events import Token, Usage
from babi_common.messages import Call
from babi_common.provider.codec import Reply
from babi_common.provider.protocols import CODECS

HEAD = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
FRAGMENT = 32


def event(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return f"data: {json.dumps(HEAD | {'choices': [choice]})}\n\n".encode()


def pieces_of(call, step):
    arguments = json.dumps(call["arguments"]).replace("STEP", str(step))
    return [arguments[at : at + FRAGMENT] for at in range(0, len(arguments), FRAGMENT)]


def reply(step, tokens, call, read):
    events = [event({"role": "assistant"}), *[event({"content": " word"})] * tokens]
    if call:
        opening = {"id": f"step{step}", "type": "function"}
        opening["function"] = {"name": call["name"], "arguments": ""}
        pieces = pieces_of(call, step)
        for fragment in [opening, *({"function": {"arguments": piece}} for piece in pieces)]:
            events.append(event({"tool_calls": [{"index": 0, **fragment}]}))
    usage = {"prompt_tokens": read, "completion_tokens": tokens, "total_tokens": read + tokens}
    events.append(event({}, "tool_calls" if call else "stop"))
    events.append(f"data: {json.dumps(HEAD | {'choices': [], 'usage': usage})}\n\n".encode())
    return [*events, b"data: [DONE]\n\n"]


def reply_in(protocol, step, tokens, call, read):
    writer = CODECS[protocol].Writer({"parameters": {"incremental_output": True}}, "c", "")
    events = [writer.start(), *(writer.delta(Token(" word")) for _ in range(tokens))]
    if call:
        events.append(writer.start_call(Call(f"step{step}", call["name"], "")))
        events += map(writer.arguments, pieces_of(call, step))
    ending = Reply(finish_reason="tool_calls" if call else "stop", usage=Usage(read, tokens))
    return [*filter(None, events), writer.end(ending)]


class Model:
    async def begin(self, request):
        self.plan = await request.json()
        protocol = self.plan.get("protocol", "chat")
        self.write = reply if protocol == "chat" else partial(reply_in, protocol)
        self.gaps, self.replied = [], None
        return web.json_response(None)

    async def chat(self, request):
        body = await request.read()
        if self.replied:
            self.gaps.append(time.perf_counter() - self.replied)
        plan, step = self.plan, len(self.gaps)
        call = plan["call"] if step < plan["steps"] else None
        # About four bytes a token. A multiple of 1,024 would look like a full context.
        events = self.write(step, plan["tokens"], call, len(body) // 64 * 16 + 8)
        pieces = events if plan["trickle"] else [b"".join(events)]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self.replied = time.perf_counter()
        await response.prepare(request)
        for piece in pieces:
            await response.write(piece)
        return response

    async def report(self, _):
        return web.json_response(self.gaps)


async def main():
    model, app = Model(), web.Application(client_max_size=2**28)
    app.router.add_post("/begin", model.begin)
    app.router.add_post("/v1/{path:.*}", model.chat)
    app.router.add_get("/gaps", model.report)
    server = web.AppRunner(app, access_log=None)
    await server.setup()
    await web.TCPSite(server, "127.0.0.1", 0).start()
    print(f"http://127.0.0.1:{server.addresses[0][1]}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
