"""Runs one command, then ends every process that it started. A script, with few imports.

    supervisor.py LIFELINE NAMESPACES IS_WRAPPED COUNT COMMAND... IF_ORPHANED...

Babi writes to the pipe LIFELINE to stop the command. If the pipe closes unwritten, Babi has
died: the command is stopped all the same, and IF_ORPHANED runs in Babi's place.

If processes outlive the command, its status goes to standard error, and they last until Babi
stops them. A command that IS_WRAPPED reports that itself, on descriptor 3.
"""

import _thread
import ctypes
import os
import sys

PR_SET_CHILD_SUBREAPER = 36
SIGKILL, SIGPIPE, SIGXFSZ = 9, 13, 25  # Importing `signal` would cost a third of the run time.


def main(
    lifeline: int, namespaces: list[int], wrapped: bool, command: list[str], if_orphaned: list[str]
) -> None:
    if sys.platform == "linux":
        libc = ctypes.CDLL(None, use_errno=True)
        # Daemons then become our children instead of init's, whatever session they move to.
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        for namespace in namespaces:
            if libc.setns(namespace, 0):
                sys.exit(f"Cannot join the session's network: {os.strerror(ctypes.get_errno())}")
            os.close(namespace)
    babi = os.getppid()
    os.set_inheritable(lifeline, False)
    copies = [(os.POSIX_SPAWN_DUP2, 2, 3)] if wrapped else []
    leader = os.posix_spawn(
        command[0],
        command,
        os.environ,
        file_actions=[*copies, (os.POSIX_SPAWN_DUP2, 1, 2)],
        setpgroup=0,
        setsigdef=(SIGPIPE, SIGXFSZ),
    )
    orphaned, running, stopped = False, True, _thread.allocate_lock()
    stopped.acquire()

    def watch() -> None:
        nonlocal orphaned
        orphaned = not os.read(lifeline, 1)
        stopped.release()
        if running:
            kill(leader)

    _thread.start_new_thread(watch, ())
    while (ended := os.wait())[0] != leader:
        pass
    running, code = False, os.waitstatus_to_exitcode(ended[1])
    code = code if code >= 0 else 128 - code
    try:
        if not wrapped and any_left(leader):
            os.write(2, b"%d\n" % code)
            while not stopped.acquire(timeout=0.1) and any_left(leader):
                pass
    except BrokenPipeError:
        pass
    if sys.platform != "linux":
        kill(-leader)
    end_descendants()
    if if_orphaned and (orphaned or os.getppid() != babi):
        os.execv(if_orphaned[0], if_orphaned)
    os._exit(code)


def any_left(leader: int) -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return sys.platform != "linux" and kill(-leader, 0)
    return True


def end_descendants() -> None:
    """A dead child's children are reparented to this process, so repeat until none is left."""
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


def kill(process: int, signal: int = SIGKILL) -> bool:
    try:
        os.kill(process, signal)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    count, words = int(sys.argv[4]), sys.argv[5:]
    joined = list(map(int, sys.argv[2].split()))
    main(int(sys.argv[1]), joined, bool(sys.argv[3]), words[:count], words[count:])
