"""Whether bubblewrap works here, how to make it work, and a network that sandboxes can share."""

import contextlib
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

from babi_common.errors import ToolError
from babi_common.sandbox import mounts
from babi_common.sandbox.environment import find_program

ROOT = Path("/")

_OR_OFF = "Or pass `--sandbox off` to run commands unconfined."
_APPARMOR = (
    "AppArmor blocks its user namespaces, as it does by default on Ubuntu 24.04 and later. Allow "
    "them for bubblewrap alone: `echo 'abi <abi/4.0>, profile bwrap {path} flags=(unconfined) "
    "{{ userns, }}' | sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r "
    "/etc/apparmor.d/bwrap`."
)
_CONTAINERS = {
    "run/.containerenv": "Podman blocks it by default. Start the container with `--security-opt "
    "unmask=ALL --security-opt label=disable`.",
    ".dockerenv": "Docker blocks it by default. Start the container with `--security-opt "
    "seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`.",
}
_SWITCHES = {"kernel.unprivileged_userns_clone": 1, "user.max_user_namespaces": 15000}


def sandbox_problem(workspace: Path | None = None) -> str | None:
    """Why there is no working sandbox, with the remedies, or None if there is one."""
    if (bwrap := find_program("bwrap", workspace or Path.cwd())) is None:
        is_linux = sys.platform == "linux"
        remedy = "Install it: `apt install bubblewrap`." if is_linux else "It needs Linux."
        return f"There is no sandbox: bubblewrap is not installed. {remedy} {_OR_OFF}"
    cause = _probe(bwrap)
    return cause and f"There is no sandbox: {cause}. {_remedy(bwrap)} {_OR_OFF}"


@functools.cache
def _probe(bwrap: str) -> str | None:
    command = [bwrap, *mounts.ISOLATION, *mounts.system(), "/bin/sh", "-c", ":"]
    try:
        probe = subprocess.run(command, input=b"", capture_output=True, timeout=30, env={})
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap does not start ({error})"
    said = probe.stderr.decode(errors="replace").strip()
    return f"bubblewrap does not work here ({said})" if probe.returncode else None


def _remedy(bwrap: str) -> str:
    for marker, remedy in _CONTAINERS.items():
        if (ROOT / marker).exists():
            return remedy
    for name, value in _SWITCHES.items():
        if _kernel_setting(name) == "0":
            return f"User namespaces are off. Turn them on: `sudo sysctl -w {name}={value}`."
    if _kernel_setting("kernel.apparmor_restrict_unprivileged_userns") == "1":
        return _APPARMOR.format(path=os.path.realpath(bwrap))
    return "Let bubblewrap make user namespaces."


def _kernel_setting(name: str) -> str:
    with contextlib.suppress(OSError):
        return ROOT.joinpath("proc/sys", *name.split(".")).read_text().strip()
    return ""


def private_network(workspace: Path) -> list[int]:
    """Make a network with only a loopback. It lasts until these descriptors are closed.

    To join it, enter each namespace in turn.
    """
    bwrap, pipe = find_program("bwrap", workspace) or "bwrap", subprocess.PIPE
    info, theirs = os.pipe()
    # With no `--dev`, for which bubblewrap would leave the user namespace that owns the network.
    command = [bwrap, *mounts.ISOLATION, "--ro-bind", "/", "/", "--info-fd", str(theirs)]
    command += ["/bin/sh", "-c", "echo; read _"]
    try:
        with open(info, "rb") as report:
            try:
                holder = subprocess.Popen(
                    command, stdin=pipe, stdout=pipe, pass_fds=[theirs], env={}
                )
            finally:
                os.close(theirs)
            with holder:
                assert holder.stdout
                holder.stdout.readline()  # Its namespaces are ready.
                folder = f"/proc/{json.load(report)['child-pid']}/ns"
                is_own = os.path.samefile(f"{folder}/user", "/proc/self/ns/user")
                kinds = ["net"] if is_own else ["user", "net"]
                return [os.open(f"{folder}/{kind}", os.O_RDONLY) for kind in kinds]
    except (OSError, ValueError) as error:
        raise ToolError(
            f"Commands cannot share a network here ({error}), so none can run in the background. "
            "Start the server and its client in one command."
        ) from None
