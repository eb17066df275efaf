"""Proves the instrument on real workers: it finds what is planted, and nothing else."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.bench import workload, write_suite

TASKS, CALLS, PLANTED_MS = 60, 5, 2


def race(benchmark, folder, root, *backends, jobs=1):
    command = [sys.executable, "-m", "babi_gateway", "bench"]
    command += [write_suite(folder, workload(TASKS, CALLS)), "--format=json", f"--jobs={jobs}"]
    command += [f"--backend={name}" for name in backends]
    options = {"env": os.environ | {"BABI_HOME": str(folder / "home")}, "cwd": root}
    report = json.loads(benchmark.pedantic(subprocess.check_output, (command,), options))
    (overhead,) = [found for found in report["comparisons"] if found["metric"] == "overhead_ms"]
    benchmark.extra_info["overhead"] = overhead
    return report, overhead


def test_a_backend_raced_against_itself_shows_no_verdict(benchmark, tmp_path, pytestconfig):
    report, _ = race(benchmark, tmp_path, pytestconfig.rootpath, "native", "native")
    assert [found for found in report["comparisons"] if found["significant"]] == []


@pytest.mark.parametrize("jobs", [1, 10])
def test_a_planted_delay_is_found_and_measured(benchmark, tmp_path, pytestconfig, jobs):
    contestants = ("tests.support.bench:slowed", "native")
    _, overhead = race(benchmark, tmp_path, pytestconfig.rootpath, *contestants, jobs=jobs)
    assert overhead["significant"]
    assert overhead["difference"] / CALLS == pytest.approx(PLANTED_MS, rel=0.2)
