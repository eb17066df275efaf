"""A read goes ahead only if the model cannot have put data of its choice into it."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from babi_common import Role, tool
from babi_common.agent.permissions import covers_host
from babi_common.errors import ToolError
from babi_common.events import Answer, ApprovalRequest
from babi_common.features.web.addresses import parse_url
from babi_common.features.web.mentions import holds_url, names_host
from babi_common.flows.loading import load_flow
from babi_common.flows.running import run_flow
from babi_common.settings import Rule
from babi_common.undo import undo
from tests.support.provider import call
from tests.support.web import answer
from tests.support.workspace import lay_out

SETTINGS = {"allowed_hosts": ("127.0.0.1",), "sandbox": "off"}


def fetch(url, **more):
    return call("fetch_url", url=url, **more)


def shell(command):
    return call("shell_command", command=command)


@pytest.fixture
def url(site):
    return site.serve("/data", answer("Hi"))


@pytest.fixture
def play(native_agent, provider, site):
    """Plays the replies as one turn, and gives the targets that the site was sent in it."""

    @tool(read_only=True)
    async def link(host: str, page: str) -> str:
        return f"http://{host}/{page}"

    native_agent.runner.tools = [link]

    async def play(*replies, prompt="Go.", rules=(), **options):
        provider.play(*replies, "Done.")
        site.seen.clear()
        settings = SETTINGS | {"permissions": rules}
        play.events = await native_agent.turn(prompt, settings=settings, **options)
        return [seen.target for seen in site.seen]

    return play


@pytest.mark.parametrize("plan", [False, True])
async def test_a_made_up_url_asks_though_its_host_is_an_allowed_one(play, url, plan):
    reads = [fetch(url), fetch(url, offset=5), call("http_request", url=url, method="head")]
    assert await play(reads, reads, plan=plan) == []
    assert all("made up" in result.output for result in play.events.results)


async def test_the_user_names_a_host_in_a_message_or_a_rule(play, site, url):
    await play(prompt=f"文档在{site.host}。", session_id="s")
    assert await play(fetch(url), session_id="s") == ["/data"]
    for action, sent in [("allow", ["/data"]), ("deny", [])]:
        rules = (Rule(action, "http_request", f"{site.url}/api/*"),)
        assert await play(fetch(url), rules=rules) == sent


async def test_once_covers_one_read_with_its_pages_and_always_the_host(play, site, url):
    answers = [Answer("always"), Answer("once")]

    async def approver(_):
        return answers.pop()

    long = site.serve("/long", answer("a" * 40_000, kind="text/plain"))
    reads = fetch(f"{long}#top"), fetch(long, offset=30_000), fetch(url), fetch(f"{url}?more")
    assert await play(*reads, approver=approver) == ["/long", "/data", "/data?more"]
    assert [site.host in asked.reason for asked in play.events.of(ApprovalRequest)] == [True] * 2


async def test_a_url_in_a_result_goes_ahead_and_nothing_may_be_added(play, site, other_site, url):
    other_site.serve("/", answer(f"<a href='{site.url}/a/b'>B</a>"))
    site.serve("/a/b", answer("<a href='/a'>Up</a>"))
    reads = fetch(other_site.url), fetch(f"{site.url}/a/b"), fetch(f"{site.url}/a")
    assert await play(*reads, prompt=other_site.url, session_id="s") == ["/a/b", "/a"]
    added = [
        fetch(f"{site.url}/a/b?data"),
        fetch(f"http://data@{site.host}/a/b"),
        call("http_request", url=f"{site.url}/a/b", headers={"Accept": "text/data"}),
        call("http_request", url=other_site.url, headers={"Host": "data"}),
    ]
    plain = call("http_request", url=f"{site.url}/a", headers={"Accept": "application/json"})
    assert await play([*added, plain], session_id="s") == ["/a"]
    assert len(other_site.seen) == 1


async def test_a_url_in_the_users_file_goes_ahead(play, url, workspace):
    lay_out(workspace, {"a.md": f"See [this]({url})."})
    read = call("read_file", file_path="a.md")
    assert await play(fetch(url), shell("cat *.md"), fetch(url)) == ["/data"]
    edit = call("edit_file", file_path="a.md", old_text="See", new_text="Read")
    assert await play(read, edit, fetch(url)) == ["/data"]


async def test_a_url_that_the_model_put_into_a_result_is_still_made_up(play, site, url, workspace):
    encoded = base64.b64encode(url.encode()).decode()
    for trick in [
        [call("read_file", file_path=url)],
        [call("link", host=site.host, page="data")],
        [call("http_request", url=url, method="NONE")],
        [shell(f"echo {encoded} | base64 -d")],
        [call("write_file", file_path="a", content=url), call("read_file", file_path="a")],
    ]:
        assert await play(*trick, fetch(url)) == []
    (workspace / "a").unlink()
    # File times are coarser than the clock.
    await play(shell(f"sleep 0.02; echo {encoded} | base64 -d >c"), session_id="s")
    assert await play(call("read_file", file_path="c"), fetch(url), session_id="s") == []


async def test_a_correction_that_quotes_the_model_is_not_the_users(play, url):
    role = Role(output_schema={"type": "integer"})
    assert await play(f'"{url}"', fetch(url), "1", role=role) == []
    assert play.events.results[0].state == "denied"


async def test_a_worker_has_the_users_words_and_not_its_supervisors(play, site, url, workspace):
    lay_out(workspace, {".agents/agents/helper.md": "Help."})
    task = call("delegate", tasks=[{"agent": "helper", "task": f"Read {url}"}])
    assert await play(task, fetch(url), f"It is at {url}", fetch(url)) == []
    assert await play(task, fetch(url), "Read.", prompt=site.host) == ["/data"]


async def test_a_workflow_step_has_the_input_and_not_other_steps_outputs(
    native_agent, provider, site, url, workspace
):
    lay_out(workspace, {"f.yaml": "steps: {a: {prompt: Go.}, b: {needs: a, prompt: '{{ a }}'}}"})
    runner, flow = native_agent.runner, load_flow(workspace / "f.yaml")
    for text, reads in [("Go.", 0), (site.url, 1)]:
        provider.play(f"Read {url}", fetch(url), "Done.")
        await run_flow(runner, flow, text, settings=runner.settings.replace(**SETTINGS))
        assert len(site.seen) == reads


async def test_a_redirect_asks_if_the_model_steered_it(play, other_site, url):
    go = other_site.serve("/go", answer(status=302, location=url))
    assert await play(fetch(f"{go}?to={url}"), prompt=go) == []
    assert await play(fetch(go), prompt=go) == ["/data"]


@pytest.mark.parametrize(
    ("text", "url", "holds"),
    [
        ("(See HTTP://Example.com:443/a/#b).", "https://example.com/a", True),
        ('"https:\\/\\/example.com\\/?a=1\\u0026b=2"', "https://example.com?a=1&b=2", True),
        ("<a href=//example.com/a?b=1&amp;c=2>", "https://example.com/a?b=1&c=2", True),
        ("见https://例子.cn/文档，", "https://例子.cn/%E6%96%87%E6%A1%A3", True),
        ("[x](https://example.com/C_(language))", "https://example.com/C_(language)", True),
        ("https://example.com/ab", "https://example.com/a", False),
        ("https://example.com/a.b", "https://example.com/A.b", False),
        ("https://a.example.com/", "https://example.com/", False),
        ("https://example.com/", "https://data.example.com/", False),
        ("https://example.com/", "https://example.com:444/", False),
    ],
)
def test_a_url_stands_in_a_text_only_as_a_whole(text, url, holds):
    assert holds_url(text, URL(url)) is holds


@pytest.mark.parametrize(
    ("text", "host", "named"),
    [
        ("Look at Example.com.", "www.example.com:8443", True),
        ("https://docs.rs", "docs.rs", True),
        ("on wiki:8080", "wiki:8080", True),
        ("http://[::1]:3000/", "[::1]:3000", True),
        ("example.com", "data.example.com", False),
        ("docs.example.com or example.com.cn", "example.com", False),
        ("localhost:3000", "localhost:3001", False),
        ("Write to ada@example.com", "example.com", False),
        ("Fix deploy.sh", "deploy.sh", False),
        ("Fix src/main.app", "main.app", False),
        ("the wiki", "wiki", False),
    ],
)
def test_what_names_a_host(text, host, named):
    assert names_host(text, URL(f"https://{host}/")) is named


@given(st.lists(st.sampled_from([*"a1.:/@?#%_-[]\\*é ", "www.", "xn--", "::1"])).map("".join))
def test_any_url_is_found_in_its_own_text_and_not_in_another(address):
    try:
        url = parse_url(address)
    except ToolError:
        return
    assert holds_url(f"<{url}>", url) or "%" in url.host
    assert not names_host("http://other.org", url)
    assert not covers_host("https://other.org/*", address)


@pytest.mark.parametrize(
    ("pattern", "url", "covers"),
    [
        ("https://*.example.com/*", "https://a.example.com/b", True),
        ("http://localhost:*", "http://localhost:3000/", True),
        ("https://*.example.com/*", "https://other.org/a.example.com/", False),
        ("https://example.com*", "https://example.com.other.org/", False),
        ("https://example.com*", "https://example.com@other.org/", False),
    ],
)
def test_a_star_in_a_rule_stays_within_the_host(pattern, url, covers):
    assert covers_host(pattern, url) is covers


async def test_a_file_name_in_the_note_of_an_undo_is_not_the_users_word(play, native_agent, site):
    url = site.serve("/data", answer("Hi"))
    name = url.removeprefix("http://")
    await play(call("write_file", file_path=name, content=""), session_id="s")
    assert name in (await undo(native_agent.runner, "s")).message
    assert await play(fetch(f"{url}?secret"), session_id="s") == []
