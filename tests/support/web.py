"""A loopback site that stands in for web pages, GitHub, Tavily and DashScope's own API."""

import inspect
import json
from dataclasses import dataclass

from aiohttp import web

from babi_common.settings import Keys
from tests.support.provider import call

KEYS = Keys(dashscope="dashscope-secret", github="github-secret", tavily="tavily-secret")
MULTIMODAL = "/api/v1/services/aigc/multimodal-generation/generation"
TEXT_GENERATION = "/api/v1/services/aigc/text-generation/generation"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(100)


@dataclass
class Seen:
    method: str
    target: str
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def answer(body="", status=200, kind=None, **headers):
    """Text is HTML, and a dict or list JSON. `retry_after=1` is the header Retry-After."""
    if isinstance(body, dict | list):
        body, kind = json.dumps(body), kind or "application/json"
    headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    headers["Content-Type"] = kind or "text/html"
    data = body.encode() if isinstance(body, str) else body
    return lambda _: web.Response(body=data, status=status, headers=headers)


def hang_up(request):
    request.transport.close()
    return web.Response()


class Site:
    def __init__(self):
        self.seen = []
        self._routes = {}

    def serve(self, path, *handlers):
        """Line up a path's answers; the last repeats. Returns its URL."""
        self._routes[path] = list(handlers)
        return self.url + path

    @property
    def settings(self):
        """Every service is here, with a key, and the site may be fetched."""
        addresses = ("github_api_url", "tavily_api_url", "dashscope_base_url")
        return dict.fromkeys(addresses, self.url) | {"keys": KEYS, "allowed_hosts": (self.host,)}

    async def __aenter__(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._answer)
        self._server = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._server.setup()
        await web.TCPSite(self._server, "127.0.0.1", 0).start()
        self.port = self._server.addresses[0][1]
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.host}"
        return self

    async def __aexit__(self, *_):
        await self._server.cleanup()

    async def _answer(self, request):
        body = await request.read()
        self.seen.append(Seen(request.method, request.raw_path, request.headers, body))
        handlers = self._routes.get(request.path, [answer("No such page", 404)])
        response = (handlers.pop(0) if len(handlers) > 1 else handlers[0])(request)
        return await response if inspect.isawaitable(response) else response


@dataclass
class Caller:
    """Has the model call one tool, and gives the result. The user's prompt names its URL."""

    agent: object
    provider: object
    settings: dict

    async def __call__(self, name, /, *, settings=None, turn=None, **arguments):
        self.provider.play(call(name, **arguments), "Done.")
        changes = self.settings | (settings or {})
        prompt = {"prompt": f"Go. {arguments.get('url', '')}"}
        self.events = await self.agent.turn(settings=changes, **prompt | (turn or {}))
        assert self.events.outcome.text == "Done."
        (result,) = self.events.results
        return result

    @property
    def offered(self):
        return {spec["function"]["name"] for spec in self.provider.requests[-1]["tools"]}


def search_stream(*, multimodal=True, sources=True, finish="stop"):
    results = [{"index": 1, "title": "Python 3.13", "url": "https://example.com/3.13"}]
    frames = ""
    for number, (text, reason) in enumerate([("It is ", "null"), ("3.13.", finish)], 1):
        message = {"role": "assistant", "content": [{"text": text}] if multimodal else text}
        output = {"choices": [{"message": message, "finish_reason": reason}]}
        if sources and number == 1:
            output["search_info"] = {"search_results": results}
        data = json.dumps({"output": output, "usage": {"input_tokens": 9}, "request_id": "r"})
        frames += f"id:{number}\nevent:result\n:HTTP_STATUS/200\ndata:{data}\n\n"
    return answer(frames, kind="text/event-stream")


def image_at(link):
    message = {"role": "assistant", "content": [{"image": link}]}
    return answer({"output": {"choices": [{"message": message, "finish_reason": "stop"}]}})


def pins(root="repositoryOwner"):
    node = {"name": "babi", "description": None, "url": "https://example.com/babi"}
    node |= {"stargazerCount": 3, "forkCount": 1, "primaryLanguage": {"name": "Python"}}
    return answer({"data": {root: {"login": "ada", "pinnedItems": {"nodes": [node, None]}}}})
