"""`babi bench` beside Inspect AI and pydantic-evals, as whole commands, in interleaved rounds.

Workload W is 200 tasks of five model calls. For Babi it is a YAML suite with four files in each
task. Babi's figures include its model server and full records, and its backends stream. The peers'
figures leave their server out, and they do not stream.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from babi_common.backends import BUILT_IN
from benchmarks.figures import children_cpu, show, show_ratio
from benchmarks.peers import serving, workload

pytest.importorskip("inspect_ai", reason="needs the peers group")

TASKS = 200


class Commands:
    """Each method runs one command, and requires that every task passed."""

    def __init__(self, folder, server):
        self.folder = folder
        urls = dict.fromkeys(("OPENAI_BASE_URL", "LOCAL_BASE_URL"), f"{server}/v1")
        self.peer_settings = urls | dict.fromkeys(("OPENAI_API_KEY", "LOCAL_API_KEY"), "none")
        # Inspect would download a tokenizer if it had to count tokens.
        self.peer_settings |= {"https_proxy": server, "no_proxy": "127.0.0.1"}
        for name in ("workload.py", "inspect_task.py", "same_agent.py"):
            shutil.copy(Path(workload.__file__).with_name(name), folder)
        for tasks in (1, TASKS):
            (folder / f"w{tasks}.yaml").write_text(workload.babi_suite(tasks))

    def run(self, *arguments, settings):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.check_output(command, cwd=self.folder, env=os.environ | settings).decode()

    def babi(self, *contestants, tasks=TASKS):
        options = [f"w{tasks}.yaml", f"--jobs={workload.AT_ONCE}", "--format=json", *contestants]
        report = json.loads(self.run("-m", "babi_gateway", "bench", *options, settings={}))
        found = [(each["passed"], each["model_calls"]) for each in report["backends"].values()]
        assert found == [(tasks, 5 * tasks)] * len(contestants)

    def peer(self, *arguments):
        output = self.run(*arguments, settings=self.peer_settings)
        assert re.search(r"accuracy\s+1\.000", output), output[-3000:]

    def pydantic_evals(self):
        self.peer("workload.py", TASKS)

    def inspect(self, kind, tasks=TASKS):
        task = ["inspect_task.py", "-T", f"kind={kind}", "-T", f"tasks={tasks}"]
        options = ["--model=openai-api/local/scripted", "--display=plain", "--log-dir=out"]
        options.append(f"--max-connections={workload.AT_ONCE}")
        self.peer("-m", "inspect_ai._cli.main", "eval", *task, *options)


@pytest.fixture
def commands(tmp_path):
    with serving(workload) as server:
        yield Commands(tmp_path, server)


def race(benchmark, clock, rounds, runs):
    """The seconds of each run in each round."""
    seconds = {name: [] for name in runs}

    def one_round():
        for name, run in runs.items():
            before = clock()
            run()
            seconds[name].append(clock() - before)

    benchmark.pedantic(one_round, rounds=rounds)
    return seconds


def test_workload_w(benchmark, commands):
    """One race, so that a slow peer's run serves each ratio that needs it."""
    bridged = {kind: f"Inspect, bridge to {kind}" for kind in ("sdk", "langgraph", "pydanticai")}
    runs = {
        "Inspect, its own agent": partial(commands.inspect, "react"),
        "Babi, native": partial(commands.babi, "--backend=native"),
        "pydantic-evals": commands.pydantic_evals,
        "Babi, the same agent": partial(commands.babi, "--agent=same_agent.py:agent"),
        **{name: partial(commands.inspect, kind) for kind, name in reversed(bridged.items())},
        "Babi, three backends": partial(commands.babi, *(f"--backend={n}" for n in BUILT_IN)),
    }
    seconds = race(benchmark, children_cpu, 3, runs)
    rounds = zip(*(seconds[name] for name in bridged.values()), strict=True)
    seconds["Inspect, three agents"] = [*map(sum, rounds)]
    for name, values in seconds.items():
        show(benchmark, f"{name}: CPU s", values)
    for peer, babi, goal in [
        ("Inspect, its own agent", "Babi, native", " (goal: 8)"),
        ("pydantic-evals", "Babi, native", " (goal: 3.5)"),
        ("Inspect, three agents", "Babi, three backends", " (goal: 4)"),
        ("pydantic-evals", "Babi, the same agent", ""),
        (bridged["pydanticai"], "Babi, the same agent", ""),
    ]:
        show_ratio(benchmark, f"{peer} / {babi}{goal}", seconds[peer], seconds[babi])


def test_one_task_from_start_to_report(benchmark, commands):
    runs = {
        "Babi": partial(commands.babi, "--backend=native", tasks=1),
        "Inspect": partial(commands.inspect, "react", tasks=1),
    }
    seconds = race(benchmark, time.perf_counter, 3, runs)
    for name, values in seconds.items():
        show(benchmark, f"{name}: wall s", values)
    show_ratio(benchmark, "Inspect / Babi", seconds["Inspect"], seconds["Babi"])
