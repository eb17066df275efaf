import asyncio
from contextlib import asynccontextmanager

import aiohttp
import pytest

from babi_bench.model import relay
from babi_bench.model.relay import Relay
from babi_bench.model.server import Meter, ModelServer
from babi_common.events import Usage
from babi_common.provider.client import ModelClient
from babi_common.settings import Keys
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


async def test_a_key_that_the_provider_echoes_goes_no_further(provider, settings):
    provider.play(Failure(401, f"Incorrect API key: {KEY}"))
    async with relayed(settings.replace(keys=Keys(openai=KEY))) as (ask, meter, _):
        response = await ask()
        assert (response.status, KEY in await response.text()) == (401, False)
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
