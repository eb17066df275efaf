"""Loading suites, making workspaces and checking trials."""

import asyncio
import csv
import itertools
import json
import subprocess
import sys

import pytest
import yaml

from babi_bench.suites.checks import run_checks
from babi_bench.suites.loading import load_suites
from babi_bench.suites.task import Evidence, Task
from babi_bench.suites.workspace import copy_workspace, lay_down
from babi_common.events import Usage

EVIDENCE = Evidence(answer="It is fixed.", tools=[], model_calls=2, usage=Usage(100, 10))


def test_load_the_built_in_suite(benchmark):
    assert benchmark(load_suites, [])


@pytest.mark.parametrize("count", [10_000, 100_000])
@pytest.mark.parametrize("name", ["cases.csv", "cases.jsonl", "suite.yaml"])
def test_load_rows(benchmark, tmp_path, name, count):
    rows = [
        {"id": f"{n:06}", "prompt": f"Refund order {n}, please.", "expected": f"{n}.50"}
        for n in range(count)
    ]
    with (tmp_path / "cases.csv").open("w") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
    call = {"name": "refund", "arguments": {"order": "{{ id }}", "amount": "{{ expected }}"}}
    task = {
        "each": "cases.csv",
        "name": "refund-{{ id }}",
        "prompt": "{{ prompt }}",
        "checks": [{"tool_called": call}, {"answer_matches": r"\b{{ expected }}\b"}],
        "script": [{"tool_calls": [call]}, {"text": "I refunded {{ expected }}."}],
    }
    (tmp_path / "suite.yaml").write_text(json.dumps({"tasks": [task]}))
    assert len(benchmark.pedantic(load_suites, ([str(tmp_path / name)],), rounds=3)) == count


@pytest.mark.parametrize("count", [2000, 8000])
def test_load_a_yaml_suite(benchmark, tmp_path, count):
    tasks = [
        {
            "name": f"task-{number}",
            "prompt": "Fix it.",
            "files": {"calc.py": "x = 1\n" * 50},
            "checks": [{"command": "python check.py"}, {"answer_matches": f"fixed {number}"}],
            "script": [{"tool_calls": [{"name": "read_file"}]}, {"text": "It is fixed."}],
        }
        for number in range(count)
    ]
    (tmp_path / "suite.yaml").write_text(yaml.dump({"tasks": tasks}, Dumper=yaml.CSafeDumper))
    loaded = benchmark.pedantic(load_suites, ([str(tmp_path / "suite.yaml")],), rounds=3)
    assert len(loaded) == count


@pytest.mark.parametrize("count", [500, 5000])
@pytest.mark.parametrize("copier", ["babi", "cp"])
def test_copy_a_workspace(benchmark, tmp_path, count, copier):
    source = tmp_path / "source"
    source.mkdir()
    lay_down({f"src/{number // 20}/{number}.py": "x" * 4000 for number in range(count)}, source)
    targets = (tmp_path / str(number) for number in itertools.count())
    copy = {
        "babi": lambda: copy_workspace(source, next(targets)),
        "cp": lambda: subprocess.run(["cp", "-a", source, next(targets)], check=True),
    }
    benchmark.pedantic(copy[copier], rounds=3)


def check(benchmark, task, workspace):
    with asyncio.Runner() as loop:
        results = benchmark(lambda: loop.run(run_checks(task, EVIDENCE, workspace, confined=False)))
    assert all(result.passed for result in results)


@pytest.mark.parametrize("count", [30, 300])
def test_checks_with_no_command(benchmark, tmp_path, count):
    checks = ({"answer_contains": "fixed"}, {"answer_matches": "fixed"}, {"max_steps": 5})
    check(benchmark, Task(name="t", prompts=(), checks=checks * (count // 3)), tmp_path)


def test_a_python_check(benchmark, tmp_path):
    checks = ({"command": "python check.py"},)
    check(
        benchmark, Task(name="t", prompts=(), check_files={"check.py": ""}, checks=checks), tmp_path
    )


def test_bare_python_for_comparison(benchmark):
    benchmark(subprocess.run, [sys.executable, "-c", ""], check=True)
