import asyncio
from contextlib import asynccontextmanager

import aiohttp
import pytest

from babi_bench.model import relay
from babi_bench.model.relay import Relay
from babi_bench.model.rewriting import plain_endpoint, with_system_prompt
from babi_bench.model.server import Meter, ModelServer
from babi_common.events import Usage
from babi_common.messages import Message
from babi_common.provider.client import ModelClient
from babi_common.provider.codec import Request
from babi_common.provider.protocols import CODECS
from babi_common.settings import Keys, Settings
from tests.support.provider import Failure, Stream, chunk, reply

KEY = "sk-a-real-looking-key"
ASK = {"model": "test-model", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}


@asynccontextmanager
async def relayed(settings):
    server = ModelServer()
    async with (
        server.running(),
        ModelClient() as client,
        aiohttp.ClientSession() as http,
    ):
        source = Relay(client, settings, {})
        meter = Meter(source, "/nowhere", ("test-model",), redactor=settings.redactor)
        async with server.route(meter) as url:

            async def ask(at=url, **changes):
                return await http.post(f"{at}/chat/completions", json=ASK | changes)

            yield ask, meter, url


async def test_text_is_passed_on_before_the_reply_ends(provider, settings):
    go_on = asyncio.Event()
    provider.play(Stream([chunk({"content": "early"}), go_on, chunk({}, "stop")]))
    async with relayed(settings) as (ask, meter, _):
        response = await ask()
        assert b"early" in await response.content.readline()
        go_on.set()
        await response.read()
    assert (meter.calls[0].finished, meter.calls[0].usage) == (True, None)


async def test_usage_is_metered_for_a_client_that_did_not_ask_for_it(provider, settings):
    provider.play("Hello.")
    async with relayed(settings) as (ask, meter, _):
        text = await (await ask()).text()
    assert provider.requests[0]["stream_options"] == {"include_usage": True}
    assert "Hello." in text
    assert "usage" not in text
    assert (meter.calls[0].finished, meter.calls[0].usage) == (True, Usage(10, 5))


async def test_the_provider_gets_the_key_and_the_settings_in_its_own_words(provider, settings):
    provider.play("Hello.")
    dashscope = {"keys": Keys(dashscope=KEY), "dashscope_base_url": provider.root, "max_tokens": 9}
    settings = type(settings)(model="test-model", **dashscope)
    async with relayed(settings) as (ask, *_):
        await (await ask(max_tokens=9, model="a-dearer-model")).read()
    (request,) = provider.requests
    assert provider.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert (request["model"], request["max_completion_tokens"]) == ("test-model", 9)
    assert "max_tokens" not in request


async def test_only_the_holder_of_the_address_can_use_it(provider, settings):
    async with relayed(settings) as (ask, _, url):
        assert (await ask(url.rsplit("/", 2)[0] + "/guess/v1")).status == 404
    assert provider.requests == []


@pytest.mark.parametrize("status", [401, 200])
async def test_a_key_that_the_provider_echoes_goes_no_further(provider, settings, status):
    said = f"Incorrect API key: {KEY}"
    provider.play(Failure(401, said) if status == 401 else Stream([{"error": {"message": said}}]))
    async with relayed(settings.replace(keys=Keys(openai=KEY))) as (ask, meter, _):
        response = await ask()
        assert (response.status, KEY in await response.text()) == (status, False)
    assert "refused the key" in meter.calls[0].fault.message


async def test_a_rate_limit_is_waited_out_until_patience_ends(provider, settings, monkeypatch):
    busy = Failure(429, "slow down", headers={"Retry-After": "0.01"})
    in_stream = Stream([{"error": {"code": "Throttling.RateQuota", "message": "Later."}}])
    provider.play(*[busy, in_stream] * 4, "Hello.", busy)
    async with relayed(settings) as (ask, meter, _):
        assert "Hello." in await (await ask()).text()
        assert (len(meter.calls), len(provider.requests)) == (1, 9)
        assert {start for start, _ in meter.throttled} == {meter.calls[0].started}
        monkeypatch.setattr(relay, "PATIENCE_SECONDS", 0)
        response = await ask()
        assert (response.status, response.headers["Retry-After"]) == (429, "0.01")


@pytest.mark.parametrize("then", ["cut", "stall"])
async def test_a_broken_stream_reaches_the_contestant_broken(provider, settings, then):
    provider.play(Stream(reply("one two").items[:2], then))
    async with relayed(settings.replace(idle_timeout=0.3)) as (ask, meter, _):
        with pytest.raises(aiohttp.ClientError):
            await (await ask()).read()
    assert meter.calls[0].fault.blame == "provider"


async def test_usage_is_not_asked_for_again_once_that_is_refused(provider, settings):
    provider.play(Failure(422, "stream_options: Extra inputs are not permitted"), "Hello.")
    async with relayed(settings) as (ask, meter, _):
        for _ in range(2):
            assert "Hello." in await (await ask()).text()
    assert ["stream_options" in body for body in provider.bodies] == [True, False, False]
    assert [(call.fault, call.refused_settings) for call in meter.calls] == [(None, set())] * 2


async def test_a_named_provider_gets_each_request_in_its_protocol_with_its_headers(provider):
    provider.play("Hello.")
    keys = Keys(dashscope=KEY, openai="another")
    settings = Settings(keys=keys, base_url="http://127.0.0.1:1", dashscope_base_url=provider.root)
    own = {"Anthropic-Beta": "a-beta", "X-Api-Key": "unused", "OpenAI-Organization": "theirs"}
    native = "/services/aigc/multimodal-generation/generation"
    async with relayed(settings) as (_, meter, url), aiohttp.ClientSession() as http:
        meter.models = ("qwen-plus@dashscope",)
        await (await http.post(f"{url}/messages", json=ASK | {"max_tokens": 9}, headers=own)).read()
        answer = await (await http.post(url + native, json={"input": {"prompt": "Hi"}})).json()
    assert provider.paths == ["/apps/anthropic/v1/messages", f"/api/v1{native}"]
    assert [provider.headers[0].get(name) for name in own] == ["a-beta", KEY, None]
    assert answer["output"]["choices"][0]["message"]["content"] == [{"text": "Hello."}]


@pytest.mark.parametrize("protocol", CODECS)
@pytest.mark.parametrize("own", ["", "Own."])
def test_a_system_prompt_is_added_after_the_contestants_own(protocol, own):
    codec, messages = CODECS[protocol], [Message("system", own)] if own else []
    request = Request([*messages, Message("user", "Hi")])
    body = codec.write_request(request, plain_endpoint("m", protocol), Settings())
    system, user = codec.read_request(with_system_prompt(protocol, body, "More.")).messages
    assert (system.content.split(), user.content) == ([*own.split(), "More."], "Hi")
