"""Snapshots of 50,000 files, beside `git status` in the same repository and the same run."""

import os
import shutil
import statistics
import subprocess
import time

import pytest

from babi_common.features.undo.archive import Record, archive_folder, opened
from babi_common.features.undo.recording import Call, Recorder
from babi_common.features.undo.restoring import Changes, apply_plan, make_plan
from tests.support.workspace import git, needs_git

FILES = 50_000
ROUNDS = 15


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@needs_git
@pytest.mark.parametrize("per_folder", [10, 100])
def test_snapshot(benchmark, tmp_path, per_folder):
    workspace = tmp_path / "workspace"
    for number in range(FILES):
        folder = workspace / f"package{number // 1000}" / f"module{number // per_folder}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file_{number}.py").write_text(f"value = {number}\n" * 100)
    for command in ("init", "add .", "-c gc.auto=0 commit -m One", "gc"):
        git(workspace, *command.split())
    root, stored = os.fsencode(workspace), archive_folder(tmp_path / "home", workspace)

    def recorder():
        return Recorder(stored, Call(Record("s", 1, "", root, time.time()), [root], is_deep=True))

    def status():
        subprocess.run(["git", "status"], cwd=workspace, capture_output=True, check=True)

    call = recorder()
    figures = {"first snapshot, s": timed(call.begin)}
    call.end()
    status()
    times = {"git status": [], "before a command": [], "after a command": []}

    def round_():
        (folder / "changed.py").write_text(str(time.time()))
        times["git status"].append(timed(status))
        call = recorder()
        times["before a command"].append(timed(call.begin))
        (folder / "changed.py").write_text(str(time.time()))
        times["after a command"].append(timed(call.end))

    benchmark.pedantic(round_, rounds=ROUNDS)
    for name, seconds in times.items():
        figures[f"{name}, ms"] = statistics.median(seconds) * 1000
    for name in ("before a command", "after a command"):
        ratios = sorted(
            ours / its for ours, its in zip(times[name], times["git status"], strict=True)
        )
        spread = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        figures[f"{name} / git status"] = spread

    call = recorder()
    call.begin()
    shutil.rmtree(workspace)
    call.end()

    def restore():
        with opened(stored) as archive:
            (record,) = archive.records()
            changes = Changes(archive, record, archive.batches(record))
            apply_plan(changes, make_plan(changes, force=False))

    figures["undo of rm -rf, s"] = timed(restore)
    assert git(workspace, "status", "--short", "--untracked-files=no") == ""
    benchmark.extra_info |= figures
    shutil.rmtree(tmp_path)
