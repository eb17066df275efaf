"""`babi bench` as a process."""

import json
import signal

import psutil
import pytest
from click.testing import CliRunner

from babi_bench.runs.folder import RunFolder
from babi_common.settings import load_settings
from babi_gateway.cli import main
from tests.support.agent import babi, start_babi
from tests.support.bench import (
    save_manifest,
    saved_trials,
    step,
    task,
    until,
    workload,
    write_suite,
)
from tests.support.provider import Failure


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
async def test_a_stopped_run_leaves_nothing_and_resumes(tmp_path, monkeypatch, stop, status):
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    out, waiting = tmp_path / "run", tmp_path / "waiting"
    # It waits only the first time that it runs after some other trial has been saved.
    command = f"test -e {waiting} || test ! -s {out}/trials.jsonl || (touch {waiting}; sleep 600)"
    suite = write_suite(tmp_path, [task("w", step("shell_command", command=command)), *workload(2)])
    bench = ("bench", "--sandbox", "off", "--out", out)
    process = await start_babi(*bench, suite, "--backend", "native", "--trials", 2)
    await until(waiting.exists)
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(stop)
    assert await process.wait() == status
    await until(lambda: all(map(is_gone, family)))
    assert list(scratch.iterdir()) == []
    assert 0 < saved_trials(out) < 6
    assert RunFolder(out).manifest.stopped

    before = (out / "trials.jsonl").read_bytes()
    resumed = await babi(*bench, "--resume", "--format", "json")
    assert resumed.status == 0, resumed.stderr
    assert json.loads(resumed.stdout)["backends"]["native"]["passed"] == 6
    assert (out / "trials.jsonl").read_bytes().startswith(before)
    assert len({(trial.task, trial.repeat) for trial in RunFolder(out).trials()}) == 6


async def test_a_run_of_errors_exits_1_and_a_resume_runs_them_again(tmp_path, provider):
    provider.play(Failure(401, "Wrong key."))
    bench = ("bench", "--base-url", provider.url, "--sandbox", "off", "--out", tmp_path / "run")
    suite = write_suite(tmp_path, workload(2))
    ran = await babi(*bench, suite, "--backend", "native", "--model", "m")
    assert ran.status == 1
    assert "No trial has a result. The provider refused the key" in ran.stderr

    provider.play("Done.")
    assert (await babi(*bench, "--resume")).status == 0
    with (tmp_path / "run" / "trials.jsonl").open("r+") as file:
        file.write(file.read())
    assert [t.outcome for t in RunFolder(tmp_path / "run").trials()] == ["passed"] * 2


@pytest.mark.parametrize(
    "words",
    [
        "bench --temperature 0 --only a --only b --temperature=1",
        "run Hi --model a --model b",
        "compare Hi --base-url http://127.0.0.1:1 --base-url http://127.0.0.1:2",
        "skills --workspace . list --workspace ..",
    ],
)
def test_an_option_with_one_value_cannot_be_repeated(words):
    ran = CliRunner().invoke(main, words)
    assert (ran.exit_code, "is given more than once" in ran.stderr) == (2, True)


def test_a_flag_with_its_default_value_counts_as_given(tmp_path):
    save_manifest(tmp_path, settings=load_settings(max_steps=3))
    ran = CliRunner().invoke(main, f"bench --resume --out {tmp_path} --max-steps 50")
    assert "max_steps was 3, and is now 50" in ran.stderr


async def test_a_fault_gets_a_verdict(tmp_path):
    ran = await babi(
        "bench", "faults", "--backend", "native", "--limit", 2, "--out", tmp_path / "r"
    )
    assert ran.status == 0, ran.stderr
    folder = RunFolder(tmp_path / "r")
    assert [trial.verdict for trial in folder.trials()] == ["right", "right"]
    assert all(folder.detail(trial).calls[0].response for trial in folder.trials())
