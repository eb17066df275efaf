"""Ends a child process and everything that it started."""

import os
import signal
from contextlib import suppress


def kill_tree(pid: int) -> None:
    """Kill a process, its descendants, and the process group that it leads, if there is one.

    The group covers orphans, even after the process has ended. The descendants cover those that
    moved to another group. The caller still has to wait for the process.
    """
    import psutil

    tree = []
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        tree = [process, *process.children(recursive=True)]
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    for process in tree:
        with suppress(psutil.Error):
            process.kill()


def is_running(pid: int) -> bool:
    """Whether it is known to have a core, or to want one. macOS says so of sleeping ones too."""
    import psutil

    with suppress(psutil.Error):
        return psutil.LINUX and psutil.Process(pid).status() == psutil.STATUS_RUNNING
    return False


def has_ended(pid: int) -> bool:
    """Also while its parent has not yet waited for it."""
    import psutil

    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error:
        return not psutil.pid_exists(pid)
