"""Each contestant runs as its own agent says, through one interface."""

import subprocess
import sys
from pathlib import Path

import pytest

import babi_bench
from babi_common.events import Usage
from babi_common.settings import Provider as Named
from babi_common.settings import load_settings
from tests.support.bench import by_task, run_bench, task
from tests.support.provider import Failure, Provider, call

SDKS = """
import sys
sdk = __import__(sys.argv[1])
asked = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
if sys.argv[1] == "openai":
    print(sdk.OpenAI().responses.create(model="m", input="Hi").output_text)
elif sys.argv[1] == "anthropic":
    print(sdk.Anthropic().messages.create(**asked, max_tokens=9).content[0].text)
else:
    client = sdk.Client(protocol="native")
    print(client.chat.completions.create(**asked).choices[0].message.content)
"""


def read_then_answer(body):
    is_read = body["messages"][-1]["role"] == "tool"
    return "Done." if is_read else call("read_file", file_path="a.txt")


async def test_a_fallback_is_asked_at_its_own_provider_in_its_own_protocol(tmp_path, provider):
    provider.play(Failure(500))
    async with Provider() as other:
        other.play("Done.")
        spare = {"spare": Named(other.url, "anthropic")}
        settings = load_settings(base_url=provider.url, sandbox="off", max_retries=0)
        settings = settings.replace(providers=spare, fallback_model="n@spare")
        folder = await run_bench(tmp_path, [task("t")], settings=settings, models=("m",))
    assert (provider.paths, other.paths) == (["/v1/chat/completions"], ["/v1/messages"])
    assert (other.bodies[0]["model"], list(by_task(folder)["t"].usage)) == ("n", ["n@spare"])
    assert folder.manifest.contestants[0].provider_of("n@spare") in other.url


async def test_a_setting_that_the_provider_refuses_is_left_out_and_named(tmp_path, provider):
    def strict(body):
        refused = body.keys() & {"temperature", "stream_options"}
        return Failure(400, f"Unsupported parameter: {min(refused)}") if refused else "Done."

    provider.play(strict)
    settings = load_settings(base_url=provider.url, sandbox="off", temperature=1)
    folder = await run_bench(tmp_path, [task("t")], settings=settings, models=("m",))
    trial, note = by_task(folder)["t"], "ran without the setting `temperature`"
    assert (trial.outcome, [text[: len(note)] for text in trial.notes]) == ("passed", [note])
    assert "temperature" not in folder.detail(trial).calls[-1].request


async def test_each_official_sdk_finds_the_model_server_by_its_variables(tmp_path):
    (tmp_path / "sdks.py").write_text(SDKS)
    tasks = [task(name) for name in ("openai", "anthropic", "dashscope")]
    command = f"{sys.executable} {tmp_path / 'sdks.py'} {{prompt}}"
    folder = await run_bench(tmp_path, tasks, backends=(), commands=(command,), jobs=3)
    found = {name: folder.detail(trial) for name, trial in by_task(folder).items()}
    assert {name: (d.answer, d.calls[0].protocol) for name, d in found.items()} == {
        "openai": ("Done.", "responses"),
        "anthropic": ("Done.", "anthropic"),
        "dashscope": ("Done.", "dashscope"),
    }


@pytest.mark.parametrize("protocol", ["responses", "anthropic", "dashscope"])
async def test_a_call_is_relayed_in_its_protocol_and_replayed_in_any(tmp_path, provider, protocol):
    provider.play(read_then_answer)
    settings = load_settings(base_url=provider.url, sandbox="off", protocol=protocol, max_tokens=99)
    tasks = [task("t", files={"a.txt": "alpha"}, checks=[{"tool_called": "read_file"}])]
    live = await run_bench(tmp_path, tasks, settings=settings, models=("m",))
    settings = settings.replace(protocol="chat")
    again = await run_bench(tmp_path, settings=settings, replay=live.path, out="again")
    for folder, spoken in ((live, protocol), (again, "chat")):
        trial = by_task(folder)["t"]
        assert (trial.outcome, trial.strayed, trial.usage) == ("passed", "", {"m": Usage(20, 10)})
        assert [made.protocol for made in folder.detail(trial).calls] == [spoken] * 2
    assert all("tokens': 99" in str(body) for body in provider.bodies)


def test_the_worker_needs_only_the_standard_library():
    code = "import sys; sys.path += sys.argv[1:]; import babi_bench.contestants.own.driver"
    code += ", babi_bench.contestants.worker"
    command = [sys.executable, "-I", "-S", "-c", code, Path(babi_bench.__file__).parents[1]]
    assert subprocess.run(command).returncode == 0
