"""Run folders that version 0.1.0 wrote. `live` had a mock provider, and `stopped` a budget."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from babi_bench.report.render import FORMATS, render_gate, render_report, render_task
from babi_bench.runs.folder import RunFolder
from babi_bench.runs.migration import upgrade_manifest
from babi_bench.runs.records import Manifest
from babi_common.settings import load_settings
from tests.support.bench import by_task, run_bench

DATA = Path(__file__).parents[2] / "data" / "format-1"
SUITES = (str(DATA / "suite.yaml"),)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_it_opens_with_all_that_it_holds():
    folder, old = RunFolder(DATA / "live"), json.loads((DATA / "live/manifest.json").read_text())
    for now, then in zip(folder.manifest.contestants, old.pop("contestants"), strict=True):
        stored = old["settings"] | {"backend": then.pop("backend"), "model": then.pop("model")}
        assert stored.items() <= (now.settings | {"sandbox": folder.manifest.sandbox}).items()
        assert then.items() <= msgspec.to_builtins(now).items()
        assert now.provider == old["provider"]
    manifest = json.loads(msgspec.json.encode(folder.manifest))
    assert {name for name in old if manifest.get(name) != old[name]} == {
        *("format", "provider", "settings")
    }

    trials = list(folder.saved_trials())
    assert [(t.key, t.outcome, t.latency_ms) for t in trials] == [
        ((t["task"], t["contestant"], t["repeat"]), t["outcome"], t["latency_ms"])
        for t in lines(DATA / "live/trials.jsonl")
    ]
    first, second = folder.detail(by_task(folder)["reads"]).calls
    assert [m["role"] for m in second.request["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
    ]
    assert second.request["tools"] == first.request["tools"] != []
    assert (second.protocol, second.streamed) == ("chat", True)


def test_a_program_keeps_its_command():
    old = json.loads((DATA / "live/manifest.json").read_text())
    old["contestants"][0] |= {"kind": "command", "backend": "/bin/agent {prompt}"}
    program = msgspec.convert(upgrade_manifest(old), Manifest).contestants[0]
    assert (program.command, program.model) == ("/bin/agent {prompt}", "m")


@pytest.mark.parametrize("form", FORMATS)
def test_it_is_reported(form):
    assert "langgraph:stock" in render_report(RunFolder(DATA / "live"), form, full=True)


async def test_it_is_replayed_and_gated_against(tmp_path):
    old = RunFolder(DATA / "live")
    new = await run_bench(tmp_path, suites=SUITES, replay=old.path)
    assert {t.key: (t.outcome, t.usage) for t in new.trials()} == {
        t.key: (t.outcome, t.usage) for t in old.trials()
    }
    assert [t.strayed for t in new.trials() if " in message " in t.strayed] == []
    assert {(c.agent.temperature, c.agent.max_steps) for c in new.manifest.contestants} == {
        (0.5, 7)
    }
    gate = json.loads(render_gate(old, new, "json")[0])
    assert (gate["tasks"], gate["changed_tasks"]) == (2, [])
    assert "It says alpha." in render_task(old, "reads")


async def test_it_is_resumed(tmp_path):
    path = shutil.copytree(DATA / "stopped", tmp_path / "run")
    manifest = json.loads((path / "manifest.json").read_text())
    manifest["contestants"][0]["versions"] = {}  # A resume refuses other versions of packages.
    (path / "manifest.json").write_text(json.dumps(manifest))
    before = (path / "details.jsonl").read_bytes()
    folder = await run_bench(
        tmp_path, settings=load_settings(sandbox="off"), suites=SUITES, resume=True
    )
    outcomes = {trial.task: trial.outcome for trial in folder.trials()}
    assert outcomes == {"reads": "passed", "wrong": "failed", "refused": "passed"}
    assert sorted(len(folder.detail(trial).calls) for trial in folder.trials()) == [1, 1, 2]
    assert (path / "details.jsonl").read_bytes().startswith(before)
    assert json.loads((path / "manifest.json").read_text())["format"] == 2
