"""The workspace tools as an agent uses them: work, approvals, plan mode and crashes."""

import signal

import pytest

from babi_common.events import Answer, ApprovalRequest
from tests.support.agent import start_babi
from tests.support.provider import call
from tests.support.workspace import lay_out, needs_git, needs_sandbox, processes_in, until


async def approve(request):
    return Answer("once")


@pytest.fixture
def no_sandbox(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))


async def test_an_agent_finds_fixes_and_checks_a_bug(agent, provider, workspace):
    lay_out(workspace, {"src/add.sh": "echo $((2 - 3))\n"})
    provider.play(
        [call("glob_files", pattern="**/*.sh"), call("code_search", pattern="echo")],
        [
            call("edit_file", file_path="src/add.sh", old_text="-", new_text="+"),
            call("read_file", file_path="src/add.sh"),
            call("write_file", file_path="new/check.sh", content="sh src/add.sh; exit 1"),
            call("shell_command", command="sh new/check.sh"),
        ],
        "Fixed.",
    )
    events = await agent.turn(settings={"sandbox": "off"})
    assert {result.name: (result.state, result.output) for result in events.results} == {
        "glob_files": ("success", "src/add.sh"),
        "code_search": ("success", "src/add.sh:1:echo $((2 - 3))"),
        "edit_file": ("success", "Edited src/add.sh: 1 replacement.\n1\techo $((2 + 3))"),
        "read_file": ("success", "1\techo $((2 + 3))"),
        "write_file": ("success", "Wrote 21 bytes to new/check.sh."),
        "shell_command": ("error", "Error: The command failed with exit code 1.\n5"),
    }
    assert events.results[2].display == {
        "path": "src/add.sh",
        "diff": "--- a/src/add.sh\n+++ b/src/add.sh\n@@ -1 +1 @@\n"
        "-echo $((2 - 3))\n+echo $((2 + 3))\n",
    }


@needs_sandbox
async def test_only_a_command_that_wants_the_network_asks(agent, provider):
    wishes = (False, True, "true", 1)
    provider.play([call("shell_command", command="true", network=w) for w in wishes], "Done.")
    events = await agent.turn()
    assert [result.state for result in events.results] == ["success"] + ["denied"] * 3


@pytest.mark.usefixtures("no_sandbox")
async def test_without_a_sandbox_a_command_needs_consent(agent, provider, workspace):
    provider.play(call("shell_command", command=": > ran"), "Done.")
    (refused,) = (await agent.turn()).results
    assert refused.state == "denied"
    assert "apt install bubblewrap" in refused.output
    assert "--sandbox off" in refused.output
    assert not (workspace / "ran").exists()

    provider.play(call("shell_command", command=": > ran"), "Done.")
    events = await agent.turn(approver=approve)
    assert [request.detail for request in events.of(ApprovalRequest)] == [": > ran"]
    assert (workspace / "ran").exists()


@pytest.mark.parametrize(("approver", "questions"), [(approve, 1), (None, 0)])
async def test_with_the_sandbox_off_a_command_asks_if_it_can(agent, provider, approver, questions):
    provider.play(call("shell_command", command="echo ran"), "Done.")
    events = await agent.turn(approver=approver, settings={"sandbox": "off"})
    assert (len(events.of(ApprovalRequest)), events.results[0].output) == (questions, "ran")


@needs_sandbox
@pytest.mark.parametrize("sandbox", ["auto", "off"])
async def test_in_plan_mode_the_shell_only_reads(agent, provider, workspace, sandbox):
    lay_out(workspace, {"a": "text"})
    commands = [{"command": "cat a"}, {"command": "rm a"}, {"command": "true", "network": True}]
    provider.play([call("shell_command", **command) for command in commands], "Done.")
    events = await agent.turn(plan=True, settings={"sandbox": sandbox})
    assert [result.state for result in events.results] == ["success", "error", "denied"]
    assert (workspace / "a").exists()


@pytest.mark.usefixtures("no_sandbox")
async def test_in_plan_mode_no_consent_runs_a_command_unconfined(agent, provider, workspace):
    provider.play(call("shell_command", command=": > ran"), "Done.")
    events = await agent.turn(plan=True, approver=approve, settings={"sandbox": "off"})
    assert events.results[0].state == "denied"
    assert not (workspace / "ran").exists()


@needs_git
@pytest.mark.parametrize("sandbox", [pytest.param("auto", marks=needs_sandbox), "off"])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
async def test_no_process_outlives_babi(provider, workspace, sandbox, ending):
    command = """git init; : > .git/hooks/pre-commit; trap '' INT TERM HUP
        (setsid sleep 300 &); sleep 300 & : > started; wait"""
    job = call("shell_command", command="setsid sleep 300 & sleep 300", background=True)
    provider.play(
        *([job] if ending == signal.SIGKILL else []), call("shell_command", command=command)
    )
    options = ["--workspace", workspace, "--base-url", provider.url, "--model", "test-model"]
    process = await start_babi("run", "Go.", "--sandbox", sandbox, *options)
    await until((workspace / "started").exists)
    assert processes_in(workspace)
    process.send_signal(ending)
    await process.communicate()
    await until(lambda: not processes_in(workspace))
    assert (workspace / ".git/hooks/pre-commit").exists() == (sandbox == "off")
