import signal
import subprocess
import sys

import pytest

from babi_common.processes import kill_tree

SLEEP = "import subprocess; child = subprocess.Popen(['sleep', '60'], start_new_session={})"


@pytest.mark.parametrize("orphan", [False, True])
def test_a_child_in_another_session_and_an_orphan_both_end(orphan):
    script = f"{SLEEP.format(not orphan)}; print(flush=True); {orphan} or child.wait()"
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        if orphan:
            process.wait()
        kill_tree(process.pid)
        process.communicate(timeout=20)  # The pipe closes only when `sleep` has ended too.
    assert process.returncode == (0 if orphan else -signal.SIGKILL)
