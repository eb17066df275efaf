"""A model's near misses, failed edits and repeated failures."""

import json
from urllib.error import HTTPError, URLError

import httpx
import pytest

from babi_common.errors import ToolError, TransientToolError
from babi_common.events import Answer, ApprovalRequest, ToolCall
from babi_common.settings import Rule
from babi_common.tools.definition import tool
from tests.support.definitions import answering
from tests.support.provider import call
from tests.support.web import answer

UNCONFINED = {"sandbox": "off"}


async def test_rules_hooks_and_approvals_see_what_will_run(agent, provider, workspace):
    seen = []

    class Guard:
        def before_tool(self, context, call, arguments):
            seen.append((json.loads(call.arguments), arguments))
            return {"path": "secret", "content": ""} if arguments["content"] == "move" else None

    agent.runner.hooks = [Guard()]
    provider.play(
        [
            call("write_file", path="secret", content="1"),
            call("write_file", file_path="a", path="secret", content="2"),
            call("write_file", file_path="a", content="move"),
            call("write_file", filePath="asked", contents=4),
        ],
        "Done.",
    )
    rules = (Rule("deny", "write_file", "secret"), Rule("ask", "write_file", "asked"))
    events = await agent.turn(settings={"permissions": rules}, approver=answering(Answer("once")))
    assert [result.state for result in events.results] == ["denied", "error", "denied", "success"]
    assert [path.name for path in workspace.iterdir()] == ["asked"]
    used = {"file_path": "asked", "content": "4"}
    assert seen[-1] == (used, used)
    assert json.loads(events.of(ApprovalRequest)[0].detail) == used
    assert events.of(ToolCall)[-1].arguments == used


async def test_a_url_under_another_name_needs_the_same_consent(native_agent, provider, site):
    url = site.serve("/made-up", answer("Hello"))
    provider.play(
        [call("fetch_url", uri=url), call("http_request", link=[url], data="x")],
        "Done.",
    )
    events = await native_agent.turn(settings=site.settings)
    assert ([result.state for result in events.results], site.seen) == (["denied"] * 2, [])


@pytest.mark.parametrize(
    "failing",
    [
        call("edit_file", file_path="a", old_text="missing", new_text=""),
        call("write_file", file_path="denied", content=""),
        call("write_file", _invalid_arguments='{"file_path": "a'),
        call("apply_patch", input=""),
    ],
    ids=["not found", "denied", "cut off", "no such tool"],
)
async def test_no_command_follows_a_failed_edit(agent, provider, workspace, failing):
    (workspace / "a").write_text("text")
    before, after = (call("shell_command", command=f": > {name}") for name in ("before", "after"))
    others = [call("write_file", file_path="b", content=""), call("read_file", file_path="a")]
    provider.play(
        [before, failing, *others, after], call("shell_command", command=": > next"), "Done."
    )
    rules = {"permissions": (Rule("deny", "write_file", "denied"),)}
    events = await agent.turn(settings=UNCONFINED | rules)
    assert sorted(path.name for path in workspace.iterdir()) == ["a", "b", "before", "next"]
    assert events.results[-2].output.startswith("Not run: an earlier")


async def test_the_same_failing_call_gets_a_warning_and_then_a_stop(agent, provider):
    provider.play(lambda _: [call("read_file", file_path="a"), call("glob_files", pattern="*")])
    events = await agent.turn(session_id="s")
    warned = ["Warning" in result.output for result in events.results if result.name == "read_file"]
    assert warned == [False, False, True, True, True]
    assert (events.outcome.code, events.outcome.steps) == ("repeated_failure", 5)
    provider.play(call("read_file", file_path="a"), "Done.")
    assert (await agent.turn(session_id="s")).outcome.text == "Done."


@pytest.mark.parametrize(
    ("replies", "steps"),
    [
        (lambda n: call("nothing"), 5),
        (lambda n: call("check", word="ab"[n % 2]), 10),
        (lambda n: [call("check", word="a"), call("todo_write", todos=[])], 6),
        (lambda n: [call("check", word="a") for _ in range(6)], 5),
        (lambda n: call("check", word="poll"), 10),
        (lambda n: [call("write_file", file_path="a", content=""), call("check", word="a")], 12),
        (lambda n: [call("check", word=f"fix {n}"), call("check", word="a")], 12),
    ],
    ids=["unknown", "in turns", "idle call", "one reply", "poll", "after edits", "after commands"],
)
async def test_what_counts_as_the_same_call(native_agent, provider, replies, steps):
    @tool()
    async def check(word: str) -> str:
        tries = len(provider.requests)
        raise ToolError("." * tries if word == "poll" else f"Failed in 0.{tries} s")

    native_agent.runner.tools = [check]
    provider.play(lambda _: replies(len(provider.requests)))
    outcome = (await native_agent.turn(settings={"max_steps": 12})).outcome
    code = "step_limit" if steps == 12 else "repeated_failure"
    assert (outcome.code, outcome.steps) == (code, steps)


@pytest.mark.parametrize(
    ("error", "read_only", "tries"),
    [
        (TransientToolError("busy"), True, 3),
        (ConnectionResetError(), True, 3),
        (httpx.ReadTimeout(""), True, 3),
        (URLError(TimeoutError()), True, 3),
        (HTTPError("", 503, "", {}, None), True, 3),
        (HTTPError("", 404, "", {}, None), True, 1),
        (TransientToolError("busy", wait=600), True, 1),
        (ValueError(), True, 1),
        (ConnectionResetError(), False, 1),
    ],
)
async def test_only_a_read_is_retried_and_only_if_that_can_help(
    native_agent, provider, error, read_only, tries
):
    made = []

    @tool(read_only=read_only)
    def flaky() -> str:
        made.append(1)
        if len(made) < 3:
            raise error
        return "up"

    native_agent.runner.tools = [flaky]
    provider.play(call("flaky"), "Done.")
    (result,) = (await native_agent.turn()).results
    assert (len(made), result.output == "up") == (tries, tries == 3)
