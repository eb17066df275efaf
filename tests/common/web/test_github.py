import base64
import time

import pytest

from babi_common.settings import Rule
from tests.support.web import answer, pins

TOOL = "github_api_request"


async def test_a_request_is_as_github_wants_it(use, site):
    site.serve("/api/v3/user", answer({"login": "ada"}))
    use.settings["github_api_url"] = f"{site.url}/api/v3/"
    for path in ("user/", "/user", f"{site.url}/api/v3/user"):
        assert (await use(TOOL, path=path)).output == '{"login":"ada"}'
    headers = site.seen[0].headers
    assert (headers["User-Agent"], headers["X-GitHub-Api-Version"]) == ("babi", "2022-11-28")
    site.serve("/api/graphql", pins("viewer"))
    assert '"name":"babi"' in (await use("github_pinned_repos")).output


async def test_the_token_goes_to_github_alone(use, site, other_site):
    use.settings["allowed_hosts"] = ("127.0.0.1",)
    for path in (other_site.url, f"//{other_site.host}/", f"@{other_site.host}/"):
        assert (await use(TOOL, path=path)).state == "error"
    site.serve("/list", answer([1], link=f'<{other_site.url}/list>; rel="next"'))
    assert (await use(TOOL, path="/list")).output == "1"
    assert other_site.seen == []
    log = other_site.serve("/log", answer("All good", kind="text/plain"))
    site.serve("/logs", answer(status=302, location=log))
    assert (await use(TOOL, path="/logs")).output == "All good"
    assert "Authorization" not in other_site.seen[0].headers


async def test_paging_stops_and_says_how_to_go_on(use, site):
    link = f'<{site.url}/list?page=2>; rel="next"'
    more = "\n[There is more. Go on with path=/list?page=2]"
    site.serve("/list", answer([1], link=link))
    assert (await use(TOOL, path="/list?per_page=1")).output == "1" + more
    assert (await use(TOOL, path="/list")).output == "\n".join("1" * 10) + more
    site.serve("/list", answer([1], link=link), answer({"message": "Gone"}, 410))
    output = (await use(TOOL, path="/list")).output
    assert output.startswith("1\n[The next page failed: GitHub said (HTTP 410")
    assert output.endswith(more)


async def test_a_file_is_decoded_and_api_links_are_left_out(use, site):
    content = base64.encodebytes("# 说明\n".encode() * 20).decode()
    file = {"git_url": f"{site.url}/blob", "html_url": "https://example.com/f"}
    site.serve("/readme", answer(file | {"encoding": "base64", "content": content}))
    result = await use(TOOL, path="/readme")
    assert result.output == '{"html_url":"https://example.com/f"}\n\n' + "# 说明\n" * 20


@pytest.mark.parametrize(
    "limited",
    [
        answer({}, 403, retry_after=0),
        answer({}, 429, x_ratelimit_remaining=0, x_ratelimit_reset=1),
    ],
)
async def test_a_short_rate_limit_is_waited_out(use, site, limited):
    site.serve("/user", limited, answer([]))
    assert (await use(TOOL, path="/user")).output == "[]"


async def test_a_long_rate_limit_or_a_refusal_is_reported_at_once(use, site):
    reset = int(time.time()) + 3600
    for refusal, said in [
        (answer({}, 403, x_ratelimit_remaining=0, x_ratelimit_reset=reset), "Try again in 3"),
        (answer({"message": "a secondary rate limit"}, 403), "Try again in 60 s"),
        (answer({"message": "Not accessible"}, 403), "Error: GitHub said (HTTP 403"),
        (answer({"message": "Bad credentials"}, 401), "Check GITHUB_TOKEN"),
    ]:
        site.serve("/user", refusal)
        assert said in (await use(TOOL, path="/user")).output
    assert len(site.seen) == 4


async def test_a_change_asks_and_is_sent_once(use, site):
    site.serve("/issues", answer({}, 502))
    arguments = {"path": "/issues", "method": "POST", "body": {"title": "Bug"}}
    assert (await use(TOOL, **arguments)).state == "denied"
    rules = {"permissions": (Rule("allow", TOOL, "/issues"),)}
    assert (await use(TOOL, **arguments, settings=rules)).state == "error"
    assert [sent.json for sent in site.seen] == [{"title": "Bug"}]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({"data": {"repositoryOwner": None}}, "GitHub has no account 'nobody'"),
        ({"errors": [{"message": "Missing scope."}]}, "GitHub said: Missing scope."),
        ("<html>", "unexpected answer"),
    ],
)
async def test_pins_that_cannot_be_had(use, site, body, said):
    site.serve("/graphql", answer(body))
    assert said in (await use("github_pinned_repos", username="nobody")).output
