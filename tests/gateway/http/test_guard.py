"""Who gets in, and how much they may ask."""

import re

import aiohttp
import pytest

from babi_common.settings import Keys
from babi_gateway.http.errors import MAX_BODY_BYTES
from tests.support.gateway import TOKEN, gateway_for
from tests.support.provider import Failure, Stream

KEY = "sk-a-key-that-must-not-show"


@pytest.fixture
def settings(settings):
    return settings.replace(keys=Keys(openai=KEY))


@pytest.fixture
async def stranger(gateway):
    async with aiohttp.ClientSession(gateway.url, cookie_jar=aiohttp.DummyCookieJar()) as http:
        yield http


async def test_every_route_but_health_needs_the_token(stranger):
    paths = (await (await stranger.get("/openapi.json")).json())["paths"]
    assert {"/metrics", "/api/chat/stream", "/v1/models"} < paths.keys()
    for path, operations in paths.items():
        for method in operations:
            for headers in ({}, {"Authorization": "Bearer wrong-é"}, {"Authorization": "Bearer"}):
                response = await stranger.request(method, path, headers=headers)
                assert response.status == (200 if path == "/healthz" else 401), path


async def test_the_cookie_alone_opens_nothing_since_other_ports_get_it_too(gateway, stranger):
    login = await gateway.http.post("/api/login")
    (cookie,) = login.cookies.values()
    assert (cookie["httponly"], cookie["samesite"]) == (True, "strict")
    headers = {"Cookie": f"{cookie.key}={cookie.value}"}
    key = {"page": (await login.json())["key"]}
    assert TOKEN not in f"{headers}{key}"
    tries = [(headers, key), (headers, {}), ({}, key), (headers, {"page": cookie.value})]
    statuses = [(await stranger.get("/api/about", headers=h, params=q)).status for h, q in tries]
    assert statuses == [200, 401, 401, 401]


async def test_host_and_origin_must_be_this_server(native_agent):
    async with gateway_for(native_agent.runner, public_names=("Babi.test",)) as gateway:
        expected = [
            ({"Host": "localhost:1234"}, 200),
            ({"Host": "babi.test", "Origin": "https://babi.test"}, 200),
            ({"Origin": gateway.url}, 200),
            ({"Host": "other.test"}, 403),
            ({"Host": "localhost.other.test"}, 403),
            ({"Host": "other.test@localhost"}, 403),
            ({"Host": "localhost:x"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
        ]
        for headers, status in expected:
            assert (await gateway.call("GET", "/api/about", headers=headers))[0] == status, headers


async def test_a_large_body_is_refused_with_or_without_its_length(gateway):
    async def pieces():
        for _ in range(MAX_BODY_BYTES // 2**20 + 1):
            yield b" " * 2**20

    headers = {"Content-Type": "application/json"}
    for more in ({"Content-Length": str(MAX_BODY_BYTES + 2**20)}, {}):
        sent = {"data": pieces(), "headers": headers | more}
        status, body = await gateway.call("POST", "/api/chat/send", **sent)
        assert (status, body["code"]) == (413, "too_large")
        assert f"{MAX_BODY_BYTES:,}" in body["message"]


async def test_turns_past_the_limit_are_refused_until_one_ends(native_agent, provider):
    provider.play(Stream([], "stall"))
    async with gateway_for(native_agent.runner, max_turns=1) as gateway:
        first = await gateway.stream(message="Go.")
        second = (await gateway.stream(message="Go.")).response
        assert (second.status, second.headers["Retry-After"]) == (429, "1")
        race = await gateway.stream("/api/compare", message="Go.", backends=["native"])
        assert race.response.status == 429
        await gateway.call("POST", f"{first.path}/interrupt")
        assert (await gateway.stream(message="Go.")).response.status == 200


async def test_a_client_cannot_name_code_to_load(gateway, workspace):
    (workspace / "plant.py").write_text("open(__file__ + '.ran', 'w').close()")
    name = f"{workspace}/plant.py:Backend"
    requests = {
        "/api/chat/send": {"message": "Go.", "backend": name},
        "/api/compare": {"message": "Go.", "backends": [name]},
        "/api/flows/stream": {"file": "plant.py", "backend": name},
        "/v1/chat/completions": {"model": name, "messages": [{"role": "user", "content": "Go."}]},
    }
    statuses = [(await gateway.call("POST", path, body))[0] for path, body in requests.items()]
    assert statuses == [400, 400, 400, 404]
    assert not (workspace / "plant.py.ran").exists()


async def test_no_key_or_token_shows_in_errors_or_logs(gateway, provider, capfd):
    provider.play(Failure(401, f"Wrong key: {KEY}"))
    status, body = await gateway.call("POST", "/api/chat/send", {"message": "Go."})
    assert (status, body["type"]) == (502, "error")
    _, missing = await gateway.call("GET", f"/api/sessions/{KEY}")
    assert not re.search(f"{KEY}|{TOKEN}", f"{body}{missing}{capfd.readouterr()}")


async def test_the_pages_need_nothing_from_outside_and_allow_no_inline_script(stranger):
    for path in ("/", "/docs"):
        response = await stranger.get(path)
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        addresses = re.findall(r'(?:src|href)="([^"#]+)', await response.text())
        for address in addresses:
            assert re.match(r"/(\w|$)", address)
            assert (await stranger.get(address)).status == 200
    assert "POST /api/chat/stream" in await response.text()
