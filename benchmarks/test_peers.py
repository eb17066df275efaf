"""`babi bench` beside Inspect AI and pydantic-evals, as whole commands, in the same run.

Babi's figures include its model server, streaming and full records. The peers' leave their
server out, and they do not stream.
"""

import json
import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest

from babi_common.backends import BUILT_IN
from benchmarks.peers import serving, workload
from tests.support import bench

pytest.importorskip("inspect_ai", reason="needs the peers group")


class Commands:
    """Each method runs one command, and gives its CPU and wall seconds."""

    def __init__(self, folder, server):
        self.folder = folder
        urls = dict.fromkeys(("OPENAI_BASE_URL", "LOCAL_BASE_URL"), f"{server}/v1")
        self.peer_settings = urls | dict.fromkeys(("OPENAI_API_KEY", "LOCAL_API_KEY"), "none")
        for name in ("workload.py", "inspect_task.py"):
            shutil.copy(Path(workload.__file__).with_name(name), folder)

    def timed(self, *arguments, settings):
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        output = subprocess.check_output(
            [sys.executable, *map(str, arguments)], cwd=self.folder, env=os.environ | settings
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return output.decode(), {"cpu": cpu, "wall": time.perf_counter() - started}

    def babi(self, tasks, *backends):
        suite = bench.write_suite(self.folder, workload.babi_tasks(tasks))
        options = ["--jobs=10", "--format=json", *(f"--backend={name}" for name in backends)]
        output, seconds = self.timed("-m", "babi_gateway", "bench", suite, *options, settings={})
        assert [found["passed"] for found in json.loads(output)["backends"].values()] == [
            tasks
        ] * len(backends)
        return seconds

    def peer(self, *arguments):
        output, seconds = self.timed(*arguments, settings=self.peer_settings)
        assert re.search(r"accuracy\s+1\.000", output), output[-3000:]
        return seconds

    def inspect(self, tasks, kind):
        task = ["inspect_task.py", "-T", f"kind={kind}", "-T", f"tasks={tasks}"]
        options = ["--model=openai-api/local/scripted", "--display=plain", "--max-connections=10"]
        return self.peer("-m", "inspect_ai._cli.main", "eval", *task, *options, "--log-dir=out")


@pytest.fixture
def commands(tmp_path):
    with serving(workload) as server:
        yield Commands(tmp_path, server)


def compare(benchmark, unit, rounds, ours, **peers):
    seconds = {name: [] for name in ["babi", *peers]}

    def one_round():
        for name, run in {"babi": ours, **peers}.items():
            seconds[name].append(sum(taken[unit] for taken in run()))

    benchmark.pedantic(one_round, rounds=rounds)
    medians = {name: statistics.median(taken) for name, taken in seconds.items()}
    benchmark.extra_info |= {f"{name}, {unit} s": value for name, value in medians.items()}
    benchmark.extra_info |= {f"{name} / babi": medians[name] / medians["babi"] for name in peers}


def test_native_on_200_tasks(benchmark, commands):
    compare(
        benchmark,
        "cpu",
        3,
        lambda: [commands.babi(200, "native")],
        inspect=lambda: [commands.inspect(200, "react")],
        pydantic_evals=lambda: [commands.peer("workload.py", 200)],
    )


def test_three_backends_on_200_tasks(benchmark, commands):
    compare(
        benchmark,
        "cpu",
        1,
        lambda: [commands.babi(200, *BUILT_IN)],
        inspect=lambda: [
            commands.inspect(200, kind) for kind in ("sdk", "langgraph", "pydanticai")
        ],
    )


def test_one_task_from_start_to_report(benchmark, commands):
    compare(
        benchmark,
        "wall",
        5,
        lambda: [commands.babi(1, "native")],
        inspect=lambda: [commands.inspect(1, "react")],
    )
