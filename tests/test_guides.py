"""Runs the commands in the guides' `console` blocks, and compares their output with the page.

In a block, `$ ` starts a command, `> ` is typed into it, and `...` stands for any output. A command
must succeed unless `echo $?` follows it. A block after `<!-- slow -->` runs only with `--slow`.
"""

import asyncio
import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.manual import matches
from tests.support.provider import call
from tests.support.workspace import needs_sandbox

ROOT = Path(__file__).parents[1]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
BLOCK = re.compile(r"^(<!-- slow -->\n)?```console\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)
TYPED = re.compile(r"^> (.*\n)", re.MULTILINE)

# What the stand-in for a live model replies to each prompt.
REPLIES = {
    "Where is my order 1008?": [call("get_order", order_id="1008"), "Order 1008 has shipped."],
    "How much did I pay for order 1002?": [call("get_order", order_id="1002"), "You paid $48."],
    "Please refund order 1006.": [call("refund", order_id="1006"), "I have refunded $120."],
    "Fix the failing test.": [
        call("read_file", file_path="leap.py"),
        call(
            "edit_file",
            file_path="leap.py",
            old_text="year % 4 == 0",
            new_text="year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)",
        ),
        "is_leap ignored the rule for centuries. I added it.",
    ],
    "Delete the tests.": [call("shell_command", command="rm test_leap.py"), "I deleted them."],
}


def stand_in(request):
    messages = request["messages"]
    asked = max(at for at, message in enumerate(messages) if message["role"] == "user")
    step = sum(message["role"] == "assistant" for message in messages[asked:])
    return REPLIES[messages[asked]["content"]][step]


@dataclass
class Command:
    line: str
    typed: str
    shown: str


def commands(page, with_slow):
    for is_slow, block in BLOCK.findall(page.read_text()):
        if with_slow or not is_slow:
            parts = COMMAND.split(block)[1:]
            for line, rest in zip(parts[::2], parts[1::2], strict=True):
                yield Command(line, "".join(TYPED.findall(rest)), TYPED.sub("", rest))


@needs_sandbox
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
async def test_guide(page, provider, tmp_path, request):
    steps = list(commands(page, request.config.getoption("slow")))
    assert steps
    provider.play(stand_in)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    script = "".join(
        f"{{ {step.line}\n}} {f'<<< {shlex.quote(step.typed)}' if step.typed else '< /dev/null'}\n"
        "status=$?; printf '\\0%s\\0' $status; (exit $status)\n"
        for step in steps
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = await asyncio.create_subprocess_exec(
        *("bash", "-c", script),
        cwd=tmp_path,
        env={**os.environ, "PATH": path, "COLUMNS": "80", "OPENAI_BASE_URL": provider.url},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    parts = (await shell.communicate())[0].decode().split("\0")
    following = [step.line for step in steps[1:]] + [""]
    for step, after, output, status in zip(
        steps, following, parts[:-1:2], parts[1::2], strict=True
    ):
        told = f"$ {step.line}\n{output}"
        assert status == "0" or after == "echo $?", told
        assert matches(step.shown, output), told


def test_output_may_differ_from_the_page_only_in_what_varies():
    shown = "ours passed 30 of 30\n...\nCosts 29 ms.\n"
    assert matches(shown, "ours passed\n30 of 30\nMore.\nCosts 1,031.5 ms.")
    assert not matches(shown, "ours passed 29 of 30\nCosts 29 ms.")
    assert not matches(shown, "ours passed 30 of 30\nCosts 29 ms.\nA warning.")
