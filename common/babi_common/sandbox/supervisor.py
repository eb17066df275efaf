"""Runs one command, then ends every process that it started. A script, with few imports.

    supervisor.py LIFELINE COUNT COMMAND... IF_ORPHANED...

Babi writes to the pipe LIFELINE to stop the command. If the pipe closes unwritten, Babi has
died: the command is stopped all the same, and IF_ORPHANED runs in Babi's place.
"""

import _thread
import ctypes
import os
import sys

PR_SET_CHILD_SUBREAPER = 36
SIGKILL, SIGPIPE, SIGXFSZ = 9, 13, 25  # Importing `signal` would cost a third of the run time.


def main(lifeline: int, command: list[str], if_orphaned: list[str]) -> None:
    if sys.platform == "linux":
        # Daemons then become our children instead of init's, whatever session they move to.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    babi = os.getppid()
    os.set_inheritable(lifeline, False)
    leader = os.posix_spawn(
        command[0], command, os.environ, setpgroup=0, setsigdef=(SIGPIPE, SIGXFSZ)
    )
    orphaned = False

    def watch() -> None:
        nonlocal orphaned
        orphaned = not os.read(lifeline, 1)
        kill(leader)

    _thread.start_new_thread(watch, ())
    while (ended := os.wait())[0] != leader:
        pass
    kill(-leader)
    end_descendants()
    if if_orphaned and (orphaned or os.getppid() != babi):
        os.execv(if_orphaned[0], if_orphaned)
    code = os.waitstatus_to_exitcode(ended[1])
    os._exit(code if code >= 0 else 128 - code)


def end_descendants() -> None:
    """Each child that dies hands its own children to us, until there are none."""
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                killed = [child for child in children() if kill(child)]
                if not killed:
                    return  # What is left belongs to another user, as after sudo.
                for child in killed:
                    os.waitpid(child, 0)
    except ChildProcessError:
        return


def children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        if parent == os.getpid():
            found.append(int(name))
    return found


def kill(process: int) -> bool:
    try:
        os.kill(process, SIGKILL)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    count, words = int(sys.argv[2]), sys.argv[3:]
    main(int(sys.argv[1]), words[:count], words[count:])
