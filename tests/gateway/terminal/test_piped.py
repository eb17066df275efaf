"""A pipe that stays open: Babi neither hangs on it nor drops what comes."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from babi_common.events import TurnStart
from babi_gateway.terminal import piped
from babi_gateway.terminal.piped import PipedInput
from babi_gateway.terminal.printer import JsonPrinter, Printer
from babi_gateway.terminal.stdin import read_prompt
from tests.support.workspace import until


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(piped, "CHECK_SECONDS", 0.02)
    monkeypatch.setattr(piped, "IDLE_SECONDS", 0.05)
    monkeypatch.setattr(piped, "PIPELINE_IDLE_SECONDS", 0.3)


@pytest.fixture
def writer(monkeypatch):
    theirs, ours = os.pipe()
    with open(theirs) as stdin, open(ours, "wb", buffering=0) as file:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield file


def test_a_diff_of_files_in_two_encodings_is_attached(writer, capsys):
    writer.write("+thé\n".encode() + "+café\n".encode("latin-1"))
    writer.close()
    (attachment,) = PipedInput(Printer()).wait()
    assert attachment.data.decode() == "+thé\n+caf\ufffd\n"
    assert "not UTF-8" in capsys.readouterr().err


async def test_an_idle_pipe_is_left_and_what_comes_later_is_used_or_reported(writer, capsys):
    source, steered = PipedInput(Printer()), []

    async def steer(attachments):
        steered.extend(attachments)
        return True

    writer.write(b"start")
    assert [attachment.data for attachment in source.wait()] == [b"start"]
    assert "--attach -" in capsys.readouterr().err
    async with source.following(steer):
        writer.write(b"late")
        await until(lambda: steered)
        writer.write(b"too late")
    assert [attachment.data for attachment in steered] == [b"late"]
    assert "too late for the model" in capsys.readouterr().err


def test_with_json_the_warning_is_the_second_event(writer, capsys):
    printer = JsonPrinter()
    assert PipedInput(printer).wait() == []
    printer(TurnStart("s", "native", "m", "compatible", "Go."))
    out, err = capsys.readouterr()
    assert [json.loads(line)["type"] for line in out.splitlines()] == ["turn_start", "notice"]
    assert err == ""


async def test_input_that_is_asked_for_is_waited_for(writer):
    waiting = asyncio.create_task(asyncio.to_thread(PipedInput(Printer()).wait, to_the_end=True))
    await asyncio.wait([waiting], timeout=0.15)
    writer.write(b"all")
    writer.close()
    assert (await waiting)[0].data == b"all"


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")
@pytest.mark.parametrize(
    ("program", "attached"),
    [("while time.process_time() < 0.5: pass", [b"done\n"]), ("time.sleep(60)", [])],
)
def test_a_pipeline_is_waited_for_while_it_computes(monkeypatch, program, attached):
    command = [sys.executable, "-c", f"import time\n{program}\nprint('done')"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as producer:
        monkeypatch.setattr(sys, "stdin", producer.stdout)
        found = PipedInput(Printer()).wait()
        producer.kill()
    assert [attachment.data for attachment in found] == attached


@pytest.mark.parametrize("data", [b"", b"diff"])
def test_a_command_that_attaches_nothing_says_so(writer, capsys, data):
    writer.write(data)
    assert read_prompt("Review.") == "Review."
    assert ("is not read" in capsys.readouterr().err) == bool(data)
