"""What a whole `babi bench` costs, workers and model server included, and a compare's copies."""

import json
import os
import subprocess
import sys

import pytest

from babi_bench.compare.changes import file_changes, snapshot
from babi_bench.suites.workspace import copy_workspace
from benchmarks.figures import children_cpu
from benchmarks.test_own_agent import AGENTS
from tests.support.bench import workload, write_suite


@pytest.mark.parametrize(
    ("tasks", "backends"),
    [(1, "native"), (200, "native"), (2000, "native"), (200, "native langgraph pydanticai")],
)
def test_whole_command(benchmark, tmp_path, tasks, backends):
    """Tasks of five model calls, ten at a time, from the start of the command to its report."""
    command = [
        sys.executable,
        "-m",
        "babi_gateway",
        "bench",
        write_suite(tmp_path, workload(tasks)),
    ]
    command += ["--jobs=10", "--format=json", *(f"--backend={name}" for name in backends.split())]
    environment = os.environ | {"BABI_HOME": str(tmp_path / "home")}
    before = children_cpu()
    output = benchmark.pedantic(subprocess.check_output, (command,), {"env": environment})
    benchmark.extra_info["cpu_seconds"] = round(children_cpu() - before, 2)
    found = json.loads(output)["backends"]
    assert [(found[name]["passed"], found[name]["model_calls"]) for name in backends.split()] == [
        (tasks, tasks * 5)
    ] * len(found)


@pytest.mark.parametrize("rows", [100, 1000])
def test_each_use_of_a_run(benchmark, tmp_path, rows):
    """CPU seconds of whole commands, for two contestants. One row in ten fails."""
    lines = [f"{n},Refund order {n}.,tag{n % (rows // 10)}" for n in range(rows)]
    (tmp_path / "cases.csv").write_text("\n".join(["id,prompt,tag", *lines]))
    task = {"each": "cases.csv", "prompt": "{{ prompt }}", "tags": ["{{ tag }}"]}
    task |= {"script": [{"text": "Refunded {{ id }}."}], "checks": [{"answer_matches": r"[0-8]\."}]}
    suite, agent = write_suite(tmp_path, [task]), AGENTS / "functions.py:agent"
    bench = ["bench", suite, f"--agent=a={agent}", f"--agent=b={agent}"]
    commands = {
        "each": [*bench, "--out=run"],
        "--replay": [*bench, "--replay=run", "--out=replay"],
        "--regrade": ["bench", suite, "--regrade=run"],
        "report": ["report", "run", "--format=html"],
        "gate": ["report", "run", "replay"],
    }

    def run_all():
        for name, arguments in commands.items():
            before = children_cpu()
            command = [sys.executable, "-m", "babi_gateway", *arguments]
            subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
            benchmark.extra_info[name] = children_cpu() - before

    benchmark.pedantic(run_all)


@pytest.mark.parametrize("files", [1000, 10_000])
def test_copy_and_find_changes(benchmark, tmp_path, files):
    original, copy = tmp_path / "original", tmp_path / "copy"
    for number in range(files):
        path = original / f"package{number // 50}" / f"module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {number}\n" * 300)

    def one_backend():
        copy_workspace(original, copy)
        before = snapshot(copy)
        (copy / "package0" / "module0.py").write_text("changed\n")
        return file_changes(original, copy, before)

    assert len(benchmark.pedantic(one_backend)) == 1


def test_first_command(benchmark, tmp_path):
    """Plain `babi bench`. The goal is under 30 s on two idle cores."""
    command = [sys.executable, "-m", "babi_gateway", "bench", "--format=json"]
    environment = os.environ | {"BABI_HOME": str(tmp_path / "home")}
    before = children_cpu()
    output = benchmark.pedantic(subprocess.check_output, (command,), {"env": environment}, rounds=3)
    benchmark.extra_info["cpu_seconds"] = round((children_cpu() - before) / 3, 2)
    assert not json.loads(output)["warnings"]
