import asyncio
import json
import os
import signal

import pytest

from tests.support.agent import babi, start_babi
from tests.support.provider import Stream, call, chunk
from tests.support.terminal import at_terminal, said

pytestmark = pytest.mark.usefixtures("configured")


async def test_a_prompt_is_piped_in_and_the_answer_out(provider):
    provider.play(Stream([chunk({"content": "Withdrawn"})], then="cut"), "你好 **there**")
    finished = await babi("run", "-", stdin="\ufeff一\r\n二\r\n".encode())
    assert (finished.status, finished.stdout) == (0, "你好 **there**\n")
    assert said(provider.requests[0]) == ["一\n二"]
    assert "Withdrawn" not in finished.stderr


@pytest.mark.parametrize(("ending", "steps"), [("stop", "1 step"), ("length", "0 steps")])
async def test_tokens_that_the_provider_does_not_report_are_unknown(provider, ending, steps):
    provider.play(Stream([chunk({"content": "Hi"}, ending)]))
    assert f"{steps} · tokens unknown · " in (await babi("run", "Go.")).stderr


async def test_a_slow_pipe_is_attached_as_data(provider):
    provider.play(call("fetch_url", url="https://other.example/?made=up"), "Fine.")
    process = await start_babi("run", "Review this", stdin=asyncio.subprocess.PIPE)
    assert b"Waiting for standard input" in await process.stderr.readline()
    stdout, _ = await process.communicate("\ufeff+ 见 other.example\r\n".encode())
    assert stdout == b"Fine.\n"
    attachment = '<attachment name="standard input">\n+ 见 other.example\n</attachment>'
    assert said(provider.requests[0]) == [f"Review this\n\n{attachment}"]
    assert "needs approval" in said(provider.requests[1], "tool")[0]


async def test_with_a_schema_the_output_is_the_json_alone(provider, workspace):
    (workspace / "schema.json").write_text('{"type": "object", "required": ["n"]}')
    provider.play("Sure!", '```json\n{"n": 1}\n```')
    finished = await babi("run", "Count.", "--schema", "schema.json")
    assert (finished.status, finished.stdout) == (0, '{"n":1}\n')


async def test_with_no_terminal_nobody_is_asked_and_a_failed_turn_exits_1(provider):
    provider.play(call("submit_plan", steps=["Do it"]))
    finished = await babi("run", "Go.", "--json", "--plan", "--max-steps", 1, stdin=b"y\n")
    *events, last = map(json.loads, finished.stdout.splitlines())
    assert (finished.status, last["code"]) == (1, "step_limit")
    assert "Nobody is here" in events[-1]["output"]


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        (["-"], "hi".encode("utf-16"), "not UTF-8"),
        (["Go.", "--continue"], b"", "no session to continue"),
        (["Go.", "--continue", "--session", "x"], b"", "not both"),
    ],
)
async def test_a_wrong_call_exits_2(arguments, stdin, cause):
    finished = await babi("run", *arguments, stdin=stdin)
    assert (finished.status, finished.stdout) == (2, "")
    assert cause in finished.stderr


@pytest.mark.parametrize("option", ["--max-steps=0", "--sandbox=maybe"])
async def test_a_bad_option_is_the_one_json_event(command, option):
    result = await command("run", "Go.", "--json", option)
    event = json.loads(result.stdout)
    assert (result.exit_code, event["type"], event["code"]) == (2, "error", "bad_input")
    assert option.partition("=")[0] in event["message"]


async def test_with_no_provider_it_says_what_to_set(monkeypatch):
    monkeypatch.delenv("BABI_BASE_URL")
    finished = await babi("run", "Go.", "--json")
    assert (finished.status, json.loads(finished.stdout)["code"]) == (2, "no_provider")
    assert "DASHSCOPE_API_KEY" in finished.stderr


async def test_a_session_goes_on_in_its_own_folder(native_agent, provider, workspace, tmp_path):
    provider.play("Done.")
    other = tmp_path / "other"
    other.mkdir()
    await native_agent.turn("Here.", session_id="here")
    await native_agent.turn("There.", session_id="there", settings={"workspace": other})

    await babi("run", "Again.", "--continue")
    assert said(provider.requests[-1]) == ["Here.", "Again."]

    provider.play(call("write_file", file_path="made", content=""), "Done.")
    finished = await babi("run", "Write.", "--session", "there")
    assert f"Working in {other}" in finished.stderr
    assert ((other / "made").exists(), (workspace / "made").exists()) == (True, False)

    other.rename(tmp_path / "moved")
    finished = await babi("run", "Write.", "--session", "there")
    assert (finished.status, "Pass --workspace" in finished.stderr) == (2, True)
    assert (await babi("run", "Go.", "--session", "there", "--workspace", ".")).status == 0


async def test_a_reader_that_is_gone_stops_the_turn(provider):
    provider.play(Stream([chunk({"content": "on and on"})], then="stall"))
    reader, writer = os.pipe()
    os.close(reader)
    process = await start_babi("run", "Go.", "--json", stdout=writer)
    os.close(writer)
    assert (await asyncio.wait_for(process.communicate(), 60))[1] == b""
    assert process.returncode == 1


async def test_a_terminal_shows_text_as_it_arrives_and_is_left_as_it_was(provider):
    provider.play(Stream([chunk({"content": "So **far** \x1b]0;x\x07"})], then="stall"))
    async with at_terminal("run", "Go.") as terminal:
        await terminal.expect("So far \\x1b]0;x\\x07")
        terminal.process.send_signal(signal.SIGTERM)
        assert await terminal.status() == 130
        assert terminal.echoes
