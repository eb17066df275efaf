"""`babi bench` as a process."""

import json
import signal

import psutil
import pytest

from babi_bench.runs.folder import RunFolder
from tests.support.agent import babi, start_babi
from tests.support.bench import saved_trials, step, task, until, workload, write_suite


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
    process = await start_babi("bench", suite, "--backend", "native", "--trials", 2, "--out", out)
    await until(waiting.exists)
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(stop)
    assert await process.wait() == status
    await until(lambda: all(map(is_gone, family)))
    assert list(scratch.iterdir()) == []
    assert 0 < saved_trials(out) < 6
    assert RunFolder(out).manifest.stopped

    before = (out / "trials.jsonl").read_bytes()
    resumed = await babi("bench", "--resume", "--out", out, "--format", "json")
    assert resumed.status == 0, resumed.stderr
    assert json.loads(resumed.stdout)["backends"]["native"]["passed"] == 6
    assert (out / "trials.jsonl").read_bytes().startswith(before)
    assert len({(trial.task, trial.repeat) for trial in RunFolder(out).trials()}) == 6


async def test_a_fault_gets_a_verdict(tmp_path):
    ran = await babi(
        "bench", "faults", "--backend", "native", "--limit", 2, "--out", tmp_path / "r"
    )
    assert ran.status == 0, ran.stderr
    folder = RunFolder(tmp_path / "r")
    assert [trial.verdict for trial in folder.trials()] == ["right", "right"]
    assert all(folder.detail(trial).calls[0].response for trial in folder.trials())
