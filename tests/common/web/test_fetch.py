import asyncio
import gzip
import re

import pytest
from aiohttp import web

from babi_common.features.web import client
from babi_common.settings import Keys, Rule
from tests.support.web import PNG, answer, hang_up

ALLOWED = {"permissions": (Rule("allow", "http_request"),)}


def redirect(location, status=302):
    return answer(status=status, location=location)


async def test_tools_without_their_key_are_not_offered(use, site):
    keyed = {"web_search", "github_api_request", "github_pinned_repos", "generate_image"}
    await use("fetch_url", url=site.url)
    assert keyed <= use.offered
    await use("fetch_url", url=site.url, settings={"keys": Keys()})
    assert keyed.isdisjoint(use.offered)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_loopback_is_refused_unless_listed(use, site, host):
    site.serve("/", answer("Hi"))
    url = f"http://{host}:{site.port}/"
    assert (await use("fetch_url", url=url, settings={"allowed_hosts": (host,)})).output == "Hi"
    # The connection that this left open is not reused.
    result = await use("fetch_url", url=url, settings={"allowed_hosts": ()})
    assert (result.state, len(site.seen)) == ("denied", 1)
    assert (
        f'loopback address. The user can allow it with `allowed_hosts = ["{host}:' in result.output
    )


async def test_a_redirect_meets_the_address_rule_and_the_users_rules(use, site, other_site):
    url = site.serve("/", redirect(other_site.serve("/inner", answer("Hi"))))
    assert (await use("fetch_url", url=url)).state == "denied"
    use.settings["allowed_hosts"] = ("127.0.0.0/8",)
    rule = Rule("deny", "fetch_url", "*/inner")
    assert (await use("fetch_url", url=url, settings={"permissions": (rule,)})).state == "denied"
    assert other_site.seen == []
    assert (await use("fetch_url", url=url)).output == f"[Redirected to {other_site.url}/inner]\nHi"


async def test_a_rule_holds_however_the_address_is_spelt(use, site):
    use.settings["permissions"] = (Rule("deny", "*", f"{site.url}/a*"), Rule("deny", "*", "/user"))
    for url in (f"HTTP://{site.host}/a", f"http://me@{site.host}/%61", f"{site.url}/b/../a"):
        assert (await use("fetch_url", url=url)).state == "denied"
    assert (await use("github_api_request", path="user/")).state == "denied"
    assert site.seen == []


async def test_a_proxy_is_used_and_the_rule_still_holds(use, site, other_site, monkeypatch):
    monkeypatch.setattr(client, "proxy_for", lambda _: other_site.url)
    other_site.serve("/page", answer("From the proxy"))
    assert (await use("fetch_url", url=f"{site.url}/page")).output == "From the proxy"
    result = await use("fetch_url", url=site.url, settings={"allowed_hosts": ()})
    assert (result.state, len(other_site.seen)) == ("denied", 1)


async def test_headers_stay_with_their_origin_and_a_signed_link_stays_whole(use, site, other_site):
    signed = "/file?sig=a%2Fb%3D&at=1%3A2"
    site.serve("/next", redirect(other_site.url + signed))
    use.settings["allowed_hosts"] = ("127.0.0.1",)
    await use("http_request", url=site.serve("/", redirect("next")), headers={"X-Key": "k"})
    assert [sent.headers.get("X-Key") for sent in site.seen + other_site.seen] == ["k", "k", None]
    assert other_site.seen[0].target == signed


@pytest.mark.parametrize(
    ("location", "said"), [("/", "more than 10 times"), ("file:///a", "not a web address")]
)
async def test_a_redirect_that_leads_nowhere(use, site, location, said):
    assert said in (await use("fetch_url", url=site.serve("/", redirect(location)))).output


async def test_a_change_does_not_follow_a_redirect(use, site):
    url = site.serve("/", redirect("/else", 307))
    result = await use("http_request", url=url, method="DELETE", settings=ALLOWED)
    assert "location: /else" in result.output.lower()
    assert len(site.seen) == 1


async def test_a_read_is_retried_twice(use, site):
    url = site.serve("/", hang_up, answer(status=503), answer("Hi"), answer("Busy", 503))
    assert (await use("fetch_url", url=url)).output == "Hi"
    result = await use("fetch_url", url=url)
    assert (result.state, len(site.seen)) == ("error", 6)
    assert result.output == f"Error: HTTP 503 Service Unavailable from {url}\nBusy"


@pytest.mark.parametrize("failure", [answer(status=404), answer(status=429, retry_after=3600)])
async def test_a_lasting_failure_is_not_retried(use, site, failure):
    result = await use("fetch_url", url=site.serve("/", failure))
    assert (result.state, len(site.seen)) == ("error", 1)


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
@pytest.mark.parametrize("failure", [hang_up, answer(status=503)])
async def test_a_change_is_never_repeated(use, site, method, failure):
    url = site.serve("/", answer("Hi"), failure)
    await use("http_request", url=url)  # Leaves a connection to reuse.
    result = await use("http_request", url=url, method=method, settings=ALLOWED)
    assert (result.state, len(site.seen)) == ("error", 2)
    assert ("may have taken effect" in result.output) is (failure is hang_up)


@pytest.mark.parametrize(
    "change",
    [
        {"method": "delete"},
        {"method": "POST", "offset": "0"},
        {"body": "x"},
        {"headers": {"X-HTTP-Method-Override": "DELETE"}},
    ],
)
async def test_whatever_can_change_something_asks_and_plan_mode_refuses_it(use, site, change):
    assert "needs approval" in (await use("http_request", url=site.url, **change)).output
    result = await use(
        "http_request", url=site.url, **change, settings=ALLOWED, turn={"plan": True}
    )
    assert (result.state, site.seen) == ("denied", [])


async def test_plan_mode_reads(use, site):
    result = await use("http_request", url=site.serve("/", answer("Hi")), turn={"plan": True})
    assert result.state == "success"
    assert "generate_image" not in use.offered


async def test_an_allowed_prefix_cannot_be_left_by_dots(use, site):
    rules = {"permissions": (Rule("allow", "http_request", f"{site.url}/safe/*"),)}
    url = f"{site.url}/safe/%2e%2e/other"
    result = await use("http_request", url=url, method="POST", settings=rules)
    assert (result.state, site.seen) == ("error", [])


async def test_a_header_cannot_hold_a_line_end(use, site):
    result = await use("http_request", url=site.url, headers={"A": "b\r\nC: d"})
    assert result.output.startswith("Error: Cannot send this request")
    assert site.seen == []


async def test_pages_fit_together_and_come_from_one_download(use, site):
    text = "".join(f"第 {number} 行\n" for number in range(8000))
    url = site.serve("/", answer(text, kind="text/plain"), answer("Changed"))
    read, offset, turn = "", 0, {"session_id": "reading"}
    while offset is not None:
        output = (await use("fetch_url", url=url, offset=offset, turn=turn)).output
        more = re.search(r"\n\[[\d,]+ more characters. Go on with offset=(\d+).]$", output)
        read += output[: more.start()] if more else output
        offset = more and int(more[1])
    assert (read, len(site.seen)) == (text, 1)
    assert "past the end" in (await use("fetch_url", url=url, offset=10**6, turn=turn)).output
    assert (await use("fetch_url", url=url, turn=turn)).output == "Changed"


async def test_reading_on_never_sends_a_change(use, site):
    result = await use("http_request", url=site.url, method="POST", offset=5)
    assert "not sent again" in result.output
    assert site.seen == []


async def test_a_body_is_capped_after_decompression(use, site):
    packed = gzip.compress(b"a" * 4 * client.MAX_BYTES, 1)
    url = site.serve("/", answer(packed, kind="text/plain", content_encoding="gzip"))
    result = await use("fetch_url", url=url, offset=client.MAX_BYTES - 2)
    assert result.output == "aa\n[The download was cut at 5,242,880 bytes.]"


async def test_time_is_capped(use, site, monkeypatch):
    async def stall(request):
        await web.StreamResponse().prepare(request)
        await asyncio.Event().wait()

    monkeypatch.setattr(client, "MAX_SECONDS", 0.05)
    result = await use("fetch_url", url=site.serve("/", stall))
    assert "no complete answer in 0.05 s" in result.output


@pytest.mark.parametrize(
    ("body", "kind", "text"),
    [
        ("<p>你好".encode("utf-8-sig"), "text/html", "你好"),
        ("<meta charset=GB2312><p>镕".encode("gbk"), "text/html", "镕"),
        ("<?xml version='1.0' encoding='gbk'?><p>镕".encode("gbk"), "text/html", "镕"),
        ("<p>你好".encode() + b"\xff", "text/html", "你好\ufffd"),
        ("“é”".encode("cp1252"), "text/plain; charset=ISO-8859-1", "“é”"),
        ("é".encode(), "text/plain; charset=nonsense", "é"),
        (b"<p>raw</p>", "text/plain", "<p>raw</p>"),
        (PNG, "image/png", "[Not text: 108 bytes of image/png.]"),
        (b"<script>draw()</script>", "text/html", "[The page has no text.]"),
    ],
)
async def test_bodies_as_servers_send_them(use, site, body, kind, text):
    assert (await use("fetch_url", url=site.serve("/", answer(body, kind=kind)))).output == text


@pytest.mark.parametrize(
    ("limit", "value"), [("MAX_CONVERSION_SECONDS", 0), ("MAX_CHARACTERS", 99)]
)
async def test_conversion_has_limits(use, site, monkeypatch, limit, value):
    monkeypatch.setattr(f"babi_common.features.web.fetch.{limit}", value)
    page = site.serve("/", answer("<a href=x>y</a>" * 50))
    assert "too tangled" in (await use("fetch_url", url=page)).output
