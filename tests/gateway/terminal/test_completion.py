import shutil
import subprocess

import pytest


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
async def test_the_script_is_for_the_user_s_shell(command, shell):
    result = await command("completion", env={"SHELL": f"/bin/{shell}"})
    assert f"_BABI_COMPLETE={shell}_complete" in result.stdout


@pytest.mark.skipif(not shutil.which("zsh"), reason="zsh is not installed")
async def test_the_script_loads_in_a_zsh_that_is_not_set_up(command):
    script = (await command("completion", "zsh")).stdout
    check = ["zsh", "-fc", 'eval "$0"; echo $_comps[babi]', script]
    assert subprocess.run(check, capture_output=True, timeout=60).stdout == b"_babi_completion\n"


async def test_an_unknown_shell_is_refused(command):
    assert (await command("completion", env={"SHELL": "/bin/csh"})).exit_code == 2


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("babi ses", "sessions"),
        ("babi run --sch", "--schema"),
        ("babi run --backend lang", "langgraph"),
        ("babi chat --session fi", "first"),
        ("babi sessions show ", "first"),
    ],
)
async def test_completions(command, native_agent, provider, line, offered):
    provider.play("Done.")
    await native_agent.turn(session_id="first")
    words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    result = await command(env={"_BABI_COMPLETE": "bash_complete", **words}, prog_name="babi")
    assert result.stdout == f"plain,{offered}\n"
