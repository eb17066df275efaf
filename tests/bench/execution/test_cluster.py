"""A real Ray cluster of two nodes, in a network of its own that has nothing but loopback."""

import asyncio
import os
import subprocess
import sys
import time
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

from babi_bench.runs.folder import RunFolder
from babi_common.sandbox import sandbox_problem
from tests.support.bench import step, task, write_suite

TASKS = 16


@pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")
async def test_a_lost_node_loses_no_trial_and_splits_no_pair(tmp_path, pytestconfig):
    if problem := sandbox_problem():
        pytest.skip(f"needs bubblewrap, to keep Ray off the network: {problem}")
    # Without this file Ray probes for cloud metadata, even with usage statistics off.
    (Path.home() / "ray_bootstrap_config.yaml").write_text("{}")
    nap = step("shell_command", command="sleep 0.1")
    write_suite(tmp_path, [task(f"task-{number}", nap) for number in range(TASKS)])
    confined = ["bwrap", "--dev-bind", "/", "/", "--proc", "/proc", "--tmpfs", "/dev/shm"]
    confined += ["--unshare-net", "--unshare-pid", "--die-with-parent"]
    process = await asyncio.create_subprocess_exec(
        *(*confined, sys.executable, __file__, tmp_path),
        env=os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    assert process.returncode == 0, output.decode()

    trials = list(RunFolder(tmp_path / "run").trials())
    assert [trial.outcome for trial in trials] == ["passed"] * TASKS * 2
    assert set(Counter((trial.task, trial.host) for trial in trials).values()) == {2}
    (_, on_survivor), (_, on_lost) = Counter(trial.host for trial in trials).most_common()
    assert on_survivor > on_lost
    assert len(list(tmp_path.glob("babi-bench-*"))) <= 1  # The lost node could not clean up.


def run_and_lose_a_node(folder):
    os.environ |= {
        "RAY_USAGE_STATS_ENABLED": "0",
        # Ray then takes loopback for its address, and looks for no route to the internet.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_TMPDIR": "/dev/shm",  # Short enough for the paths of its sockets.
        "TMPDIR": str(folder),
        "RAY_health_check_initial_delay_ms": "0",
        "RAY_health_check_period_ms": "500",
    }
    from ray.cluster_utils import Cluster

    cluster = Cluster(shutdown_at_exit=False, enable_token_auth=True)
    small = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80 * 2**20}
    cluster.add_node(include_dashboard=False, **small)
    second = cluster.add_node(**small)

    command = [sys.executable, "-m", "babi_gateway", "bench", folder / "suite.yaml"]
    command += ["--backend=native", "--backend=native", "--executor=ray", f"--out={folder}/run"]
    command += ["--sandbox=off"]
    bench = subprocess.Popen(command, env=os.environ | {"RAY_ADDRESS": cluster.address})
    trials = folder / "run" / "trials.jsonl"
    while bench.poll() is None and not (
        trials.exists() and second.node_id[:8] in trials.read_text()
    ):
        time.sleep(0.02)
    cluster.remove_node(second, allow_graceful=False)
    sys.exit(bench.wait(timeout=200))  # The rest of the cluster ends with its process namespace.


if __name__ == "__main__":
    run_and_lose_a_node(Path(sys.argv[1]))
