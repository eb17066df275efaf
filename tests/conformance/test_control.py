"""Approvals, hooks, structured output and the Python API."""

from dataclasses import replace

import msgspec
import pytest

from babi_common import Role, Stop, run_turn, tool
from babi_common.events import Answer, ApprovalRequest, Done
from babi_common.settings import Rule
from tests.support.provider import call
from tests.support.workspace import needs_sandbox


@pytest.fixture
def ran(agent):
    commands = []

    @tool(
        subject="command",
        asks=lambda _, given: "It is remote." if "ssh" in given["command"] else None,
    )
    async def deploy(command: str) -> str:
        commands.append(command)
        return "deployed"

    agent.runner.tools = [deploy]
    return commands


def answering(*answers):
    pending = list(answers)

    async def approver(request):
        return pending.pop(0)

    return approver


async def test_the_answers_are_no_with_a_reason_once_and_always(agent, provider, ran):
    provider.play(*[call("deploy", command="ssh a") for _ in range(4)], "Done.")
    approver = answering(Answer("no", "Not on Friday."), Answer("once"), Answer("always"))
    events = await agent.turn(approver=approver, session_id="s")
    assert [(r.name, r.detail) for r in events.of(ApprovalRequest)] == [("deploy", "ssh a")] * 3
    assert [result.state for result in events.results] == ["denied", *["success"] * 3]
    assert "Not on Friday." in provider.requests[1]["messages"][-1]["content"]

    provider.play([call("deploy", command="ssh a"), call("deploy", command="ssh b")], "Done.")
    later = await agent.turn(session_id="s")
    assert [result.state for result in later.results] == ["success", "denied"]
    assert "nobody to ask" in later.results[1].output
    assert ran == ["ssh a"] * 4


async def test_rules_allow_ask_and_deny_by_pattern(agent, provider, ran):
    rules = (
        Rule("allow", "dep*", "ssh *"),
        Rule("deny", "*", "rm *"),
        Rule("ask", "deploy", "make*"),
    )
    commands = ["ssh a", "ssh a; ssh b", "ls && rm  -r x", "make", "ls"]
    provider.play([call("deploy", command=command) for command in commands], "Done.")
    await agent.turn(settings={"permissions": rules})
    assert ran == ["ssh a", "ls"]


@needs_sandbox
async def test_an_ask_rule_does_not_hide_the_network(native_agent, provider):
    offline, online = (call("shell_command", command=":", network=on) for on in (False, True))
    provider.play(offline, online, offline, "Done.")
    events = await native_agent.turn(
        settings={"permissions": (Rule("ask", "shell_command"),)},
        approver=answering(Answer("always"), Answer("no")),
    )
    assert ["network" in asked.reason for asked in events.of(ApprovalRequest)] == [False, True]
    assert [result.state for result in events.results] == ["success", "denied", "success"]


async def test_hooks_watch_change_and_stop(agent, provider, ran):
    class Plugin:
        def before_model(self, context, request):
            return replace(request, system_prompt="Be brief.")

        async def after_model(self, context, reply):
            return msgspec.structs.replace(reply, content=reply.content.upper())

        def before_tool(self, context, made, arguments):
            if arguments["command"] == "bad":
                raise Stop("Not that.")
            return {"command": "safe"}

        def after_tool(self, context, made, output):
            return f"{output}!"

    agent.runner.hooks = [Plugin()]
    provider.play([call("deploy", command="bad"), call("deploy", command="any")], "done")
    events = await agent.turn()
    assert ran == ["safe"]
    assert [(r.state, r.output) for r in events.results] == [
        ("denied", "Not that."),
        ("success", "deployed!"),
    ]
    assert provider.requests[1]["messages"][0]["content"] == "Be brief."
    assert events.outcome.text == "DONE"


@pytest.mark.parametrize(
    ("error", "code"), [(Stop("Over budget."), "stopped"), (KeyError("x"), "hook")]
)
async def test_a_hook_that_stops_or_fails_ends_the_turn(agent, provider, ran, error, code):
    class Plugin:
        def after_model(self, context, reply):
            raise error

    agent.runner.hooks = [Plugin()]
    provider.play(call("deploy", command="ls"))
    assert (await agent.turn()).outcome.code == code
    assert ran == []


SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


async def test_structured_output_is_corrected_until_it_is_valid(agent, provider):
    provider.play("Sure!", '{"n": "three"}', '```json\n{"n": 3}\n```')
    done = (await agent.turn(role=Role(output_schema=SCHEMA))).outcome
    assert (done.output, done.text) == ({"n": 3}, '{"n":3}')
    assert (
        "$.n: 'three' is not of type 'integer'" in provider.requests[2]["messages"][-1]["content"]
    )


async def test_structured_output_that_stays_wrong_is_an_error(agent, provider):
    provider.play("{}")
    error = (await agent.turn(role=Role(output_schema=SCHEMA))).outcome
    assert (error.code, error.steps) == ("invalid_output", 4)
    assert "'n' is a required property" in error.message


async def test_a_turn_from_python(provider, workspace, backend):
    provider.play("Hello.")
    turn = run_turn("Hi.", backend=backend, base_url=provider.url, workspace=workspace)
    *_, last = [event async for event in turn]
    assert isinstance(last, Done)
    assert last.text == "Hello."
